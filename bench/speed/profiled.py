"""gpumixgb with clocks around its chains and its calls to XGBoost. Only for a process of its own."""

import threading
from collections import defaultdict
from time import perf_counter
from typing import Any

from bench.speed.runners import Ours


class Profiled(Ours):
    """Builds no completed table, so that the peak memory is working memory."""

    def __init__(self, device: str, **options: Any) -> None:
        super().__init__(device, **options)
        from xgboost import Booster

        from gpumixgb.device import CPU, Device
        from gpumixgb.engine import run
        from gpumixgb.methods.boosting import Trainer

        self._wait = (CPU if device == "cpu" else Device(0)).synchronize
        self._spans: dict[str, list[tuple[float, float]]] = defaultdict(list)
        self._thread = threading.local()
        self._clock(run, "run_chain")
        for owner, name in (
            (Trainer, "quantise"),
            (Trainer, "hold_out"),
            (Trainer, "train"),
            (Booster, "inplace_predict"),
        ):
            self._clock(owner, name)

    def _clock(self, owner: Any, name: str) -> None:
        inner, is_chain = getattr(owner, name), name == "run_chain"

        def timed(*args: Any, **kwargs: Any) -> Any:
            in_chain = getattr(self._thread, "in_chain", False)
            if in_chain == is_chain:  # Only what a chain itself calls is a part of its time.
                return inner(*args, **kwargs)
            self._thread.in_chain = is_chain
            self._wait()  # Work that is queued on this thread's stream belongs to the caller.
            began = perf_counter()
            try:
                return inner(*args, **kwargs)
            finally:
                self._wait()
                self._spans[name].append((began, perf_counter()))
                self._thread.in_chain = in_chain

        setattr(owner, name, timed)

    def impute(self, m: int, seed: int) -> list[Any]:
        self._spans.clear()
        self.module.impute(self.table, m=m, seed=seed, device=self.device, **self.options)
        seconds = {name: sum(end - start for start, end in spans) for name, spans in self._spans.items()}
        chains, total = self._spans["run_chain"], seconds.pop("run_chain")
        self.details = {
            "chains_at_once": max(sum(start <= now < end for start, end in chains) for now, _ in chains),
            "chains_seconds": max(end for _, end in chains) - min(start for start, _ in chains),
            "xgboost_shares": {name: part / total for name, part in seconds.items()},
        }
        return []
