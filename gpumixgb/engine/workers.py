"""Running tasks side by side on threads, each on its own stream."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from threading import Event

import xgboost  # noqa: F401  (loads the OpenMP runtime that the controller looks for)
from threadpoolctl import ThreadpoolController

from gpumixgb.device import Device
from gpumixgb.process import one_blas_thread, restored_warnings

# On a table of many cells, five chains on fewer cores finish sooner together than in uneven waves.
_FEWEST_WORKERS, _WORKERS_PER_GPU = 5, 8
_MANY_CELLS = 5_000_000
# A smaller table's time goes to the interpreter, for which threads would only compete.
_FEW_CELLS = 20_000


class Stopped(Exception):
    """Another task has failed, or the user has interrupted."""


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


def available_threads() -> int:
    """Count the cores that this process may use, as limited by `OMP_NUM_THREADS` or threadpoolctl."""
    return min((pool["num_threads"] for pool in _pools().select(user_api="openmp").info()), default=1)


def one_thread() -> AbstractContextManager[object]:
    """Give a context in which XGBoost starts no threads."""
    return _pools().limit(limits=1, user_api="openmp")


class Workers:
    """A share-out of `cores` among `tasks`: `count` run at once, within `room`, with `threads` each."""

    def __init__(self, device: Device, tasks: int, cores: int, room: int, cells: int) -> None:
        cores = 1 if cells < _FEW_CELLS else cores
        fewest = _FEWEST_WORKERS if cores > 1 and cells >= _MANY_CELLS else 1
        most = _WORKERS_PER_GPU if device.is_gpu else max(cores, fewest)
        waves = -(-tasks // min(most, room))
        self.count = -(-tasks // waves)
        self.threads = 1 if device.is_gpu else max(1, cores // self.count)
        self._device, self._stop = device, Event()

    @contextmanager
    def open(self) -> Iterator[None]:
        """Enter the context for a run's work. Small matrix products are fastest on the calling thread."""
        with self._device.pooled(), one_blas_thread(), restored_warnings():
            warnings.filterwarnings(
                "ignore", "Some inputs do not have OOB scores"
            )  # From a forest of few trees.
            yield

    def check(self) -> None:
        """Raise if the run is to stop. Tasks call this between steps, so all end soon after one fails."""
        if self._stop.is_set():
            raise Stopped

    def run(self, task: Callable[[int], None], tasks: int) -> None:
        """Call task(0), task(1), ... and raise the first failure."""

        def work(number: int) -> None:
            self.check()
            with self._device.worker():
                task(number)

        if not self._device.is_gpu and min(self.count, tasks) == 1:
            for number in range(tasks):
                task(number)
            return
        self._device.synchronize()
        with ThreadPoolExecutor(self.count, "gpumixgb") as pool:
            try:
                running = {pool.submit(work, number) for number in range(tasks)}
                while running:  # Once Polars is imported, Ctrl-C does not end a wait that has no time limit.
                    done, running = wait(running, 0.2, FIRST_EXCEPTION)
                    for future in done:
                        future.result()
            except BaseException:
                self._stop.set()
                raise
