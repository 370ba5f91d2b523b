"""A contestant's own long-lived process, so that no two share an allocator or a thread pool."""

import ctypes
import gc
import multiprocessing
import pickle
import sys
import traceback
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from bench.speed.accuracy import score
from bench.speed.contestants import Contestant
from bench.speed.runners import Absent, Runner


class Failed(Exception):
    """The contestant raised an error, or its process ended."""


class Worker:
    """The parent's handle. The first answer, which needs no question, is the id of the process to watch."""

    def __init__(self, contestant: Contestant, rscript: str, folder: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, contestant, rscript, folder))
        self._process.start()
        theirs.close()

    def ask(self, verb: str, *arguments: Any, limit: float) -> Any:
        """Call a method of the process's `_Desk`."""
        with suppress(OSError):  # The answer tells of a process that has ended.
            self._pipe.send((verb, arguments))
        return self.answer(limit)

    def answer(self, limit: float) -> Any:
        if not self._pipe.poll(limit):
            raise TimeoutError(f"no answer in {limit:g} s")
        try:
            answer = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(1)
            raise Failed(f"its process ended with code {self._process.exitcode}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        if self._process.is_alive():
            with suppress(psutil.Error):
                for child in psutil.Process(self._process.pid).children(recursive=True):
                    child.kill()
            self._process.kill()
        self._process.join()
        self._pipe.close()


class _Desk:
    """What the parent may ask for."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._truth, self._m = runner, {}, 0

    def load(self, file: Path) -> None:
        with file.open("rb") as source:
            table, self._truth, self._m = pickle.load(source)
        self._runner.load(table)
        _release()

    def run(self, seed: int) -> float:
        return self._runner.run(self._m, seed)

    def judge(self) -> dict[str, Any]:
        return score(self._runner.tables(), self._truth) | self._runner.details

    def forget(self) -> None:
        self._runner.done = []

    def unload(self) -> None:
        self._runner.table, self._runner.done = None, []
        _release()


def _release() -> None:
    """Hand freed memory back, so that the next case's peak starts from what is in use."""
    gc.collect()
    if cupy := sys.modules.get("cupy"):
        with suppress(RuntimeError):  # XGBoost may import CuPy where there is no GPU.
            cupy.get_default_memory_pool().free_all_blocks()
    with suppress(AttributeError, OSError, TypeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)


def _serve(pipe: Connection, contestant: Contestant, rscript: str, folder: Path) -> None:
    warnings.simplefilter("ignore")
    try:
        try:
            runner = contestant.start(rscript, folder)
        except ModuleNotFoundError as error:
            raise Absent(f"not installed (no {error.name})") from None
        desk = _Desk(runner)
        gc.freeze()  # Collections then skip the libraries' objects, and take no time.
        pipe.send(runner.pid)
    except Exception as error:
        pipe.send(_portable(error))
        return
    with suppress(EOFError, OSError, KeyboardInterrupt):
        while True:
            verb, arguments = pipe.recv()
            try:
                answer = getattr(desk, verb)(*arguments)
            except Exception as error:
                answer = _portable(error)
            pipe.send(answer)


def _portable(error: Exception) -> Exception:
    """An error that the parent can read without the contestant's library."""
    if isinstance(error, Absent):
        return error
    traceback.print_exception(error, limit=-4)
    return Failed(f"{type(error).__name__}: {' '.join(str(error).split())[:160]}")
