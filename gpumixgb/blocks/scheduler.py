"""Where tasks run and their results are kept: on a Dask cluster, or else in this process and on disk."""

import pickle
import shutil
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, reduce
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import mkdtemp
from threading import RLock
from typing import Any, NamedTuple
from uuid import uuid4

import dask
import pyarrow as pa
from dask.delayed import Delayed
from distributed import Status, get_client, get_worker
from distributed.system import MEMORY_LIMIT

from gpumixgb.device import choose
from gpumixgb.engine.cluster import device_of, naming_failures
from gpumixgb.errors import InputError

_FAN_IN = 8
_BUFFER_SHARE = 0.05  # Of a worker's memory, for each of the two buffers of its shuffles.
_CHECK_SECONDS, _CHECKS_OF_A_STALL = 15.0, 3
_CONFIG_LOCK = RLock()


class Memory(NamedTuple):
    """The bytes that one task has on the host, and on its GPU if it has one."""

    host: int
    gpu: int | None


class Opaque:
    """A task's argument that Dask neither searches for collections nor rebuilds."""

    def __init__(self, content: Any) -> None:
        self.content = content


def task(function: Callable[..., Any], *arguments: Any) -> Delayed:
    """Make a task of a call. Arguments that are tasks stand for their results."""
    name = function.__name__.strip("_")
    passed = (each if isinstance(each, Delayed) else Opaque(each) for each in arguments)
    return dask.delayed(_call)(Opaque(function), *passed, dask_key_name=f"{name}-{uuid4().hex}")


def _call(*parts: Any) -> Any:
    function, *arguments = (each.content if isinstance(each, Opaque) else each for each in parts)
    _limit_unmanaged_memory()  # Here it also reaches a worker that has just started.
    return function(*arguments)


def _limit_unmanaged_memory() -> None:
    """Limit what a worker's shuffles hold. Dask cannot spill that, and would pause the worker for good."""
    try:
        worker = get_worker()
    except ValueError:
        return
    # Arrow's own pool keeps several times a partition's size after it is freed.
    pa.set_memory_pool(pa.system_memory_pool())
    # The buffers hold up to 1.1 GB, however little memory the worker has.
    plugin, limit = worker.extensions["shuffle"], worker.memory_manager.memory_limit or MEMORY_LIMIT
    for buffer in plugin.memory_limiter_comms, plugin.memory_limiter_disk:
        buffer.limit = min(buffer.limit, int(_BUFFER_SHARE * limit))


def _reduce(add: Callable[[Any, Any], Any], *terms: Any) -> Any:
    present = [term for term in terms if term is not None]
    return reduce(add, present) if present else None


@contextmanager
def dask_settings(settings: dict[str, Any] | None = None) -> Iterator[None]:
    """Build graphs in this context, in which Dask leaves the types of text and objects alone."""
    with _CONFIG_LOCK, dask.config.set({"dataframe.convert-string": False, **(settings or {})}):
        yield


class Scheduler(ABC):
    """Runs tasks. `device` names the device on which they compute."""

    device: str

    @staticmethod
    def of(client: Any, device: str) -> "Scheduler":
        """Choose the client's workers, or else those of Dask's current client, or else this process."""
        if client is None:
            with suppress(ValueError):
                client = get_client()
        return Local(device) if client is None else Cluster(client, device)

    @abstractmethod
    def compute(self, tasks: Sequence[Delayed]) -> list[Any]:
        """Fetch the results of tasks."""

    @abstractmethod
    def keep(
        self,
        tasks: Sequence[Delayed],
        summarise: Callable[[Any], Any],
        advance: Callable[[], None] = lambda: None,
    ) -> tuple[list[Delayed], list[Any]]:
        """Compute results, and keep them out of this process. Return them, and a summary of each."""

    @property
    @abstractmethod
    def memory(self) -> Memory:
        """The memory of the smallest worker."""

    @abstractmethod
    def shuffle(self, frame: Any, key: str, edges: list[int]) -> list[Delayed]:
        """Sort a Dask frame by a column, into a partition from each edge to the next."""

    def total(self, tasks: Sequence[Delayed], add: Callable[[Any, Any], Any]) -> Any:
        """Add up the results that are not None on the workers, always in the same order."""
        while len(tasks) > 1:
            tasks = [task(_reduce, add, *tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
        return self.compute(tasks)[0]


class Cluster(Scheduler):
    """Dask spills what the workers keep, and computes again whatever a lost worker held."""

    def __init__(self, client: Any, device: str) -> None:
        self._client, self.device = client, device_of(client, device)

    def compute(self, tasks: Sequence[Delayed]) -> list[Any]:
        with naming_failures(self._client):
            return self._gather(self._client.compute(list(tasks)))

    def keep(
        self,
        tasks: Sequence[Delayed],
        summarise: Callable[[Any], Any],
        advance: Callable[[], None] = lambda: None,
    ) -> tuple[list[Delayed], list[Any]]:
        with naming_failures(self._client):
            futures = self._client.compute([*tasks, *(task(_summary, summarise, each) for each in tasks)])
            summaries = self._gather(futures[len(tasks) :], advance)
        return [dask.delayed(future) for future in futures[: len(tasks)]], summaries

    def _gather(self, futures: Sequence[Any], advance: Callable[[], None] = lambda: None) -> list[Any]:
        finished: SimpleQueue[Any] = SimpleQueue()
        for future in futures:
            future.add_done_callback(finished.put)
        try:
            for _ in futures:
                if (future := self._next(finished)).status != "finished":
                    future.result()
                advance()
            return self._client.gather(futures)
        finally:
            for future in futures:  # The callbacks would keep the tasks alive.
                future.release()

    def _next(self, finished: SimpleQueue[Any]) -> Any:
        """Wait for a future, unless all work stands still because workers are paused."""
        stalls = 0
        while stalls < _CHECKS_OF_A_STALL:
            with suppress(Empty):
                return finished.get(timeout=_CHECK_SECONDS)
            paused = set(self._client.run(_is_paused, on_error="ignore").values())
            stalls = stalls + 1 if True in paused and None not in paused else 0
        raise InputError(
            "Dask has paused a worker for lack of memory, and it has nothing left to spill. Give each worker "
            "thread at least 1 GB and ten times the largest partition or row group, or lower `block_rows`."
        )

    @cached_property
    def memory(self) -> Memory:
        with naming_failures(self._client):
            shares = self._client.run(_worker_memory, self.device).values()
        return Memory(min(share.host for share in shares), min(shares, key=lambda share: share.gpu or 0).gpu)

    def shuffle(self, frame: Any, key: str, edges: list[int]) -> list[Delayed]:
        return frame.set_index(key, divisions=edges, shuffle_method="p2p").to_delayed()


class Local(Scheduler):
    """One task runs at a time. Results are kept in a private temporary folder while they are in use."""

    def __init__(self, device: str) -> None:
        self.device = choose(device).name

    def compute(self, tasks: Sequence[Delayed]) -> list[Any]:
        return list(dask.compute(*tasks, scheduler="synchronous"))

    def keep(
        self,
        tasks: Sequence[Delayed],
        summarise: Callable[[Any], Any],
        advance: Callable[[], None] = lambda: None,
    ) -> tuple[list[Delayed], list[Any]]:
        folder = _Folder()

        def store(number: int, result: Any) -> Any:
            with (folder.path / str(number)).open("wb") as file:
                pickle.dump(result, file, pickle.HIGHEST_PROTOCOL)
            advance()
            return _summary(summarise, result)

        summaries = self.compute([task(store, *numbered) for numbered in enumerate(tasks)])
        return [task(_load, folder, number) for number in range(len(tasks))], summaries

    @cached_property
    def memory(self) -> Memory:
        return Memory(MEMORY_LIMIT, _gpu_memory(self.device))

    def shuffle(self, frame: Any, key: str, edges: list[int]) -> list[Delayed]:
        folder = _Folder()  # Dask would leave its files until the process ends.
        with dask_settings({"temporary-directory": str(folder.path)}):
            partitions = frame.set_index(key, divisions=edges, shuffle_method="disk").to_delayed()
        return [task(_holding, folder, partition) for partition in partitions]


class _Folder:
    """A folder that only its owner can open, and that is removed when nothing refers to it any more."""

    def __init__(self) -> None:
        self.path = Path(mkdtemp(prefix="gpumixgb-", dir=dask.config.get("temporary-directory", None)))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def _holding(folder: _Folder, result: Any) -> Any:
    return result


def _load(folder: _Folder, number: int) -> Any:
    with (folder.path / str(number)).open("rb") as file:
        return pickle.load(file)


def _summary(summarise: Callable[[Any], Any], result: Any) -> Any:
    return None if result is None else summarise(result)


def _gpu_memory(name: str) -> int | None:
    device = choose(name)
    with device.current():
        return device.xp.cuda.runtime.memGetInfo()[1] if device.is_gpu else None


def _is_paused(dask_worker: Any) -> bool | None:
    """Tell whether Dask has paused an idle worker for its memory. Return None if it is at work."""
    return None if dask_worker.state.executing else dask_worker.status is Status.paused


def _worker_memory(device: str, dask_worker: Any) -> Memory:
    threads, gpu = dask_worker.state.nthreads, _gpu_memory(device)
    return Memory(
        (dask_worker.memory_manager.memory_limit or MEMORY_LIMIT) // threads, gpu and gpu // threads
    )
