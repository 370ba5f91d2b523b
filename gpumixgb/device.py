"""The choice between CuPy and NumPy, and all handling of GPU streams and memory pools."""

import json
import logging
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from gpumixgb.errors import DeviceError, InputError

Array: TypeAlias = np.ndarray
"""A NumPy or a CuPy array. The type checker reads both as NumPy's, whose interface CuPy follows."""

log = logging.getLogger("gpumixgb")

# CuPy's default number of generator states follows the GPU model, and the draws follow that number.
_GENERATOR_STATES = 1 << 15
_THREADS_PER_BLOCK = 256

# An estimate, which `bench/gpu.sh smoke` can replace with a measurement. Starting CUDA and loading the
# kernels takes about 2 s, and the launches of a default run about 1 s whatever the rows. In those 3 s, two
# CPU cores impute about a million cells (docs/speed.md).
MIN_GPU_CELLS = 1_000_000


def on_gpu(array: object) -> bool:
    """Tell whether an array or a cuDF series lies on a GPU."""
    try:
        return hasattr(array, "__cuda_array_interface__")
    except TypeError:  # A cuDF category has the property, and raises this from it.
        return True


def namespace(array: object) -> Any:
    """Return the module, `cupy` or `numpy`, that works on this array."""
    return import_module("cupy") if on_gpu(array) else np


def special(array: Array) -> Any:
    """Return `scipy.special`, or CuPy's version of it for an array on a GPU."""
    return import_module("cupyx.scipy.special" if on_gpu(array) else "scipy.special")


def to_host(array: Array | np.generic | float) -> np.ndarray:
    """Return the array in NumPy. From a GPU this copies it, and waits for the device."""
    return array.get() if on_gpu(array) else np.asarray(array)  # type: ignore[union-attr]  # CuPy has `get`.


def dimensions(value: Any) -> int:
    """Count a value's dimensions as `np.ndim` does, which cuDF's objects refuse."""
    return value.ndim if hasattr(value, "ndim") else np.ndim(value)


def tally(numbers: Array, size: int) -> Array:
    """Count how often each integer from 0 to `size` - 1 occurs in `numbers`, which has no others."""
    if not on_gpu(numbers):
        return np.bincount(numbers, minlength=size)
    # CuPy's `bincount` waits for the device twice, and takes gigabytes for many bins.
    xp = namespace(numbers)
    counts = xp.zeros(size, "uint64")
    xp.add.at(counts, numbers, 1)
    return counts.view("int64")


@dataclass(frozen=True)
class Device:
    """The CPU, or the GPU with this ordinal."""

    ordinal: int | None = None

    @property
    def is_gpu(self) -> bool:
        return self.ordinal is not None

    @property
    def name(self) -> str:
        return f"cuda:{self.ordinal}" if self.is_gpu else "cpu"

    @property
    def xp(self) -> Any:
        return import_module("cupy") if self.is_gpu else np

    def asarray(self, array: Array) -> Array:
        """Return the array on this device, copied only if it is elsewhere. Call it inside `current()`."""
        return self.xp.asarray(array) if self.is_gpu else to_host(array)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this thread's new arrays on this device, from a memory pool."""
        if not self.is_gpu:
            yield
            return
        with self.xp.cuda.Device(self.ordinal), _pooled_allocator(self.xp):
            yield

    def generator(self, key: Sequence[int]) -> Any:
        """Make a random generator whose draws depend only on the key and the kind of device."""
        seed = np.random.SeedSequence(key[0], spawn_key=key[1:])
        if not self.is_gpu:
            return np.random.default_rng(seed)
        random = self.xp.random
        return random.Generator(random.Philox4x3210(seed, size=_GENERATOR_STATES))

    @contextmanager
    def pooled(self) -> Iterator[None]:
        """Keep the memory that workers free in the driver's pool, and hand it back at the end."""
        if not (self.is_gpu and _has_pool(self)):
            yield
            return
        runtime = self.xp.cuda.runtime
        pool, threshold = runtime.deviceGetMemPool(self.ordinal), runtime.cudaMemPoolAttrReleaseThreshold
        before = runtime.memPoolGetAttribute(pool, threshold)
        runtime.memPoolSetAttribute(pool, threshold, 2**64 - 1)
        try:
            yield
        finally:
            runtime.memPoolSetAttribute(pool, threshold, before)
            runtime.memPoolTrimTo(pool, before)

    @contextmanager
    def worker(self) -> Iterator[None]:
        """Run this thread's CuPy and XGBoost work on its per-thread stream, and wait for it at the end."""
        if not self.is_gpu:
            yield
            return
        import xgboost

        cuda, pooled = self.xp.cuda, _has_pool(self)
        with (
            cuda.using_allocator(cuda.malloc_async) if pooled else nullcontext(),
            self.current(),
            cuda.Stream.ptds,
            xgboost.config_context(use_cuda_async_pool=pooled and not xgboost.build_info()["USE_RMM"]),
        ):
            try:
                yield
            finally:
                cuda.Stream.ptds.synchronize()

    def free_memory(self) -> int:
        """Return the bytes that can still be allocated, within a container's limit."""
        if self.is_gpu:
            # Workers and XGBoost allocate from the driver, and cannot use the blocks that CuPy keeps.
            self.xp.get_default_memory_pool().free_all_blocks()
            return self.xp.cuda.runtime.memGetInfo()[0]
        if sys.platform != "linux":
            return import_module("psutil").virtual_memory().available
        free, limit = _proc_bytes("meminfo", "MemAvailable"), Path("/sys/fs/cgroup/memory.max")
        if limit.is_file() and (text := limit.read_text().strip()).isdecimal():
            return min(free, int(text) - _proc_bytes("self/status", "VmRSS"))
        return free

    def synchronize(self) -> None:
        """Wait for this thread's stream, before other threads read what it wrote."""
        if self.is_gpu:
            self.xp.cuda.get_current_stream().synchronize()


CPU = Device()


def _proc_bytes(file: str, field: str) -> int:
    """Read a size, which Linux gives in KiB, from a file in /proc."""
    return 1024 * int(Path("/proc", file).read_bytes().partition(f"{field}:".encode())[2].split()[0])


@contextmanager
def _pooled_allocator(cupy: Any) -> Iterator[None]:
    """Use CuPy's memory pool in this thread, if importing cuDF or cuML has left it with none.

    Those imports switch the process to RMM's allocator, which by default waits for the whole device
    whenever an array is freed. An allocator or an RMM pool that the user chose is left in place.
    """
    bridge = sys.modules.get("rmm.allocators.cupy")
    if bridge and cupy.cuda.get_allocator() is bridge.rmm_cupy_allocator:
        resources = import_module("rmm.mr")
        if isinstance(resources.get_current_device_resource(), resources.CudaMemoryResource):
            pool = cupy.get_default_memory_pool()
            try:
                with cupy.cuda.using_allocator(pool.malloc):
                    yield
            finally:
                pool.free_all_blocks()  # cuDF cannot use the blocks that this pool keeps.
            return
    yield


@cache
def _has_pool(device: Device) -> bool:
    """Tell whether the driver offers a stream-ordered memory pool on this GPU."""
    runtime = device.xp.cuda.runtime
    return bool(runtime.deviceGetAttribute(runtime.cudaDevAttrMemoryPoolsSupported, device.ordinal))


@cache
def gpu_problem(ordinal: int) -> str | None:
    """Say why this GPU cannot be used, or return None when CuPy computes and XGBoost trains on it."""
    try:
        import cupy
    except ImportError as error:
        return "CuPy is not installed" if error.name == "cupy" else f"CuPy does not load: {error}"
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return f"CUDA finds no usable GPU ({error})"
    if ordinal >= count:
        return f"there is no cuda:{ordinal}, as CUDA finds {count} GPU(s)"

    import xgboost

    if not xgboost.build_info()["USE_CUDA"]:
        return "the installed XGBoost was built without CUDA"
    try:
        with cupy.cuda.Device(ordinal), warnings.catch_warnings(action="ignore"):
            rows = cupy.arange(4, dtype=cupy.float32)
            matrix = xgboost.QuantileDMatrix(rows[:, None], rows)
            booster = xgboost.train({"device": f"cuda:{ordinal}"}, matrix, 1)
    except Exception as error:  # The driver, NVRTC and XGBoost share no exception class.
        return f"a trial fit on cuda:{ordinal} failed ({error})"
    # XGBoost only warns when it falls back to the CPU.
    used = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    return None if used.startswith("cuda") else "XGBoost cannot use the GPU that CuPy finds"


def choose(device: str, holder: Device = CPU, cells: int | None = None) -> Device:
    """Resolve the `device` option for a table that is on `holder` and has so many `cells`.

    "auto" keeps a host table of fewer than `MIN_GPU_CELLS` on the CPU, without starting CUDA.
    """
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", device) if isinstance(device, str) else None
    if not match:
        raise InputError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    is_small = cells is not None and cells < MIN_GPU_CELLS and not holder.is_gpu
    if device == "cpu" or (device == "auto" and is_small):
        return CPU
    ordinal = int(match[1]) if match[1] else holder.ordinal or 0
    problem = gpu_problem(ordinal)
    if problem is None:
        return Device(ordinal)
    if device != "auto":
        raise DeviceError(
            f"Cannot run on {device}: {problem}. Run `gpumixgb doctor` for the remedy, or choose the CPU."
        )
    _announce_cpu(problem)
    return CPU


@cache
def _announce_cpu(reason: str) -> None:
    log.warning("gpumixgb runs on the CPU: %s.", reason)


def kernel_source(name: str) -> str:
    """Read the CUDA source `name`.cu, which is inside an installed package and beside a checked-out one."""
    package = Path(__file__).parent
    folder = package / "kernels" if (package / "kernels").is_dir() else package.parent / "kernels"
    return (folder / f"{name}.cu").read_text(encoding="utf-8")


@cache
def kernel(name: str) -> Any:
    """Return the `RawKernel` that the source file of the same name defines."""
    return import_module("cupy").RawKernel(kernel_source(name), name)


def launch(name: str, threads: int, *arguments: Array | int) -> None:
    """Run a kernel on at least so many threads. It checks neither the types nor the strides of its arrays."""
    blocks = threads // _THREADS_PER_BLOCK + 1
    typed = tuple(np.int64(argument) if isinstance(argument, int) else argument for argument in arguments)
    kernel(name)((blocks,), (_THREADS_PER_BLOCK,), typed)


def row_chunks(array: Array, rows: int, width: int) -> list[slice]:
    """Split the rows into slices of bounded memory, sized for the device that `array` is on."""
    step = max(1, (1 << 23 if on_gpu(array) else 1 << 19) // max(width, 1))
    return [slice(start, start + step) for start in range(0, rows, step)]
