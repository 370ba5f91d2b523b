"""gpumixgb with timers around XGBoost's own classes. It patches them, so it needs a process of its own."""

import threading
from collections import defaultdict
from time import perf_counter
from typing import Any

from bench.speed.runners import Ours, synchronize

PARTS = {
    "quantising": [("QuantileDMatrix", "__init__"), ("DMatrix", "__init__")],
    "training": [("Booster", "update"), ("Booster", "boost"), ("Booster", "eval_set")],
    "predicting": [("Booster", "inplace_predict"), ("Booster", "predict")],
}


class Profiled(Ours):
    """Builds no completed table, so that the peak memory is working memory.

    Each thread that the run has alive at once is taken for a chain. A part's share is its time, summed over
    the threads, divided by the run's time and by the number of chains at once.
    """

    def __init__(self, device: str, **options: Any) -> None:
        super().__init__(device, **options)
        import xgboost

        self._seconds: dict[str, list[float]] = defaultdict(list)
        self._thread, self._most_threads = threading.local(), 0
        for part, methods in PARTS.items():
            for owner, name in methods:
                self._time(getattr(xgboost, owner), name, part)
        start = threading.Thread.start

        def counted_start(thread: threading.Thread) -> None:
            self._most_threads = max(self._most_threads, threading.active_count() + 1)
            start(thread)

        threading.Thread.start = counted_start

    def _time(self, owner: type, name: str, part: str) -> None:
        method = getattr(owner, name)

        def timed(*args: Any, **kwargs: Any) -> Any:
            if getattr(self._thread, "timing", False):  # One timed method has called another.
                return method(*args, **kwargs)
            self._thread.timing = True
            synchronize(self.device, stream_only=True)  # Queued work belongs to the caller.
            began = perf_counter()
            try:
                return method(*args, **kwargs)
            finally:
                synchronize(self.device, stream_only=True)
                self._seconds[part].append(perf_counter() - began)
                self._thread.timing = False

        setattr(owner, name, timed)

    def impute(self, m: int, seed: int) -> list[Any]:
        self._seconds.clear()
        self._most_threads = idle_threads = threading.active_count()
        began = perf_counter()
        self.module.impute(self.table, m=m, seed=seed, device=self.device, **self.options)
        chains = min(max(self._most_threads - idle_threads, 1), m)
        total = chains * (perf_counter() - began)
        self.details["chains_at_once"] = chains
        self.details["xgboost_shares"] = {part: sum(self._seconds[part]) / total for part in PARTS}
        return []
