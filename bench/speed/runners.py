"""How each Python imputer is called and timed. Making a runner imports its library."""

import os
from importlib import import_module
from pathlib import Path
from time import perf_counter
from typing import Any

import pandas as pd

from bench.checkout import use_checkout
from bench.speed.coding import decode, encode, incomplete
from bench.speed.trees import count_trees


class Absent(Exception):
    """This machine lacks what a contestant needs."""


def synchronize(device: str, stream_only: bool = False) -> None:
    """Wait for the GPU's queued work, or only for that of this thread's stream."""
    if device != "cpu":
        cuda = import_module("cupy").cuda
        (cuda.get_current_stream() if stream_only else cuda.Device()).synchronize()


def require_gpu() -> None:
    try:
        import_module("cupy").cuda.runtime.getDeviceCount()
    except RuntimeError:
        raise Absent("no GPU") from None


class Runner:
    """Of its methods only `impute` is timed. `details` has further figures on the last run."""

    library = "pandas"

    def __init__(self, device: str = "cpu", **options: Any) -> None:
        if device != "cpu":
            require_gpu()
        self.module, self.device, self.options = import_module(self.library), device, options
        self.pid, self.table = os.getpid(), None
        self.done: list[Any] = []
        self.details: dict[str, Any] = {}

    def load(self, table: pd.DataFrame) -> None:
        self.table = table

    def run(self, m: int, seed: int) -> float:
        """The seconds from table in to m tables out."""
        synchronize(self.device)
        began = perf_counter()
        self.done = self.impute(m, seed)
        synchronize(self.device)
        return perf_counter() - began

    def impute(self, m: int, seed: int) -> list[Any]:
        raise NotImplementedError

    def tables(self) -> list[Any]:
        """The last run's completed tables."""
        return self.done


class Ours(Runner):
    """gpumixgb, from `checkout` if one is given. It counts the trees that each run grows."""

    library = "gpumixgb"

    def __init__(self, device: str, checkout: Path | None = None, **options: Any) -> None:
        use_checkout(checkout)
        super().__init__(device, **options)
        self._rounds = count_trees()
        import_module(self.module.impute.__module__)  # The package imports lazily, and no run should wait.

    def run(self, m: int, seed: int) -> float:
        self._rounds.clear()
        seconds = super().run(m, seed)
        self.details["trees"] = sum(self._rounds)
        return seconds

    def impute(self, m: int, seed: int) -> list[Any]:
        return list(self.module.impute(self.table, m=m, seed=seed, device=self.device, **self.options))


class OursFit(Ours):
    """`Imputer.fit`, which gives no tables."""

    def impute(self, m: int, seed: int) -> list[Any]:
        self.module.Imputer(m=m, seed=seed, device=self.device, **self.options).fit(self.table)
        return []


class OursOnCudf(Ours):
    def __init__(self, device: str, **options: Any) -> None:
        super().__init__(device, **options)
        self._cudf = import_module("cudf")

    def load(self, table: pd.DataFrame) -> None:
        self.table = self._cudf.from_pandas(table)


class Plain(Runner):
    library = "bench.speed.plain"

    def impute(self, m: int, seed: int) -> list[Any]:
        return self.module.impute(self.table, m, seed, self.device)


class Bare(Runner):
    library = "bench.speed.plain"

    def run(self, m: int, seed: int) -> float:
        return self.module.bare_fits(self.table, m, seed)


class Miceforest(Runner):
    library = "miceforest"

    def impute(self, m: int, seed: int) -> list[Any]:
        kernel = self.module.ImputationKernel(self.table, num_datasets=m, random_state=seed)
        kernel.mice(**self.options)
        return [kernel.complete_data(number) for number in range(m)]


class Iterative(Runner):
    """m posterior draws. Categories go in as codes, and come out rounded."""

    library = "sklearn.experimental.enable_iterative_imputer"

    def impute(self, m: int, seed: int) -> list[Any]:
        values, filled, tables = encode(self.table, "float64"), incomplete(self.table), []
        for number in range(m):
            draw = self.module.IterativeImputer(
                sample_posterior=True, skip_complete=True, random_state=seed * m + number, **self.options
            ).fit_transform(values)
            tables.append(decode(self.table, ((at, draw[:, at]) for at in filled)))
        return tables
