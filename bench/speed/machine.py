"""The hardware and versions, and memory in use as seen from outside a contestant's process."""

import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from threading import Event, Thread
from typing import Any

import psutil

import gpumixgb

_PACKAGES = (
    *("numpy", "pandas", "scikit-learn", "miceforest", "lightgbm", "xgboost", "xgboost-cu12", "xgboost-cpu"),
    *("cupy-cuda12x", "cupy-cuda13x", "cudf-cu12", "cudf-cu13"),
)
SAMPLE_SECONDS = 0.01


def describe() -> dict[str, Any]:
    versions = {"python": platform.python_version(), "gpumixgb": gpumixgb.__version__}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    gpu = None
    if found := _gpu():
        nvml, handle = found
        size = nvml.nvmlDeviceGetMemoryInfo(handle).total / 2**30
        gpu = f"{nvml.nvmlDeviceGetName(handle)} ({size:.0f} GiB, driver {nvml.nvmlSystemGetDriverVersion()})"
    return {
        "cpu": _cpu(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "gpu": gpu,
        "system": platform.platform(),
        "thread_limits": {name: value for name, value in os.environ.items() if name.endswith("_NUM_THREADS")},
        "versions": versions,
    }


def _cpu() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


@cache
def _gpu() -> tuple[Any, Any] | None:
    """NVML and its handle for the first visible GPU."""
    try:
        import pynvml as nvml
    except ImportError:
        return None
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    try:
        nvml.nvmlInit()
        by_index = first.isdigit()
        handle = (
            nvml.nvmlDeviceGetHandleByIndex(int(first)) if by_index else nvml.nvmlDeviceGetHandleByUUID(first)
        )
        nvml.nvmlDeviceGetMemoryInfo(handle)
    except nvml.NVMLError:
        return None
    return nvml, handle


@contextmanager
def peaks(pid: int, on_gpu: bool) -> Iterator[dict[str, int]]:
    """Gives the most bytes in use, above those on entry: by the process, and on the whole GPU."""
    process = psutil.Process(pid)
    gauges: dict[str, Callable[[], int]] = {"host_bytes": lambda: process.memory_info().rss}
    if on_gpu and (found := _gpu()):
        gauges["device_bytes"] = lambda: found[0].nvmlDeviceGetMemoryInfo(found[1]).used
    before, most = {name: gauge() for name, gauge in gauges.items()}, dict.fromkeys(gauges, 0)
    over = Event()

    def watch() -> None:
        with suppress(psutil.Error):
            last = False
            while not last:
                last = over.wait(SAMPLE_SECONDS)
                for name, gauge in gauges.items():
                    most[name] = max(most[name], gauge() - before[name])

    thread = Thread(target=watch)
    thread.start()
    try:
        yield most
    finally:
        over.set()
        thread.join()
