"""The parts of `cupy.cuda` that gpumixgb uses: one device, streams, allocators and the driver's pool."""

import gc
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import cupy as real

from stand_in.counts import record

_MEMORY = 16 << 30
_thread = threading.local()


class Device:
    def __init__(self, device=None):
        self.id = int(device or 0)

    def __enter__(self):
        if self.id:
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        return self

    def __exit__(self, *error):
        pass

    def synchronize(self):
        record(waits=1)


class Stream:
    def __init__(self, ptr):
        self.ptr = ptr

    def __enter__(self):
        vars(_thread).setdefault("streams", []).append(self)
        return self

    def __exit__(self, *error):
        _thread.streams.pop()

    def synchronize(self):
        record(waits=1)


Stream.null, Stream.ptds = Stream(real.cuda.Stream.null.ptr), Stream(real.cuda.Stream.ptds.ptr)


class MemoryPool:
    """Allocates nothing, as NumPy holds the memory. It is there to be chosen as the allocator."""

    def malloc(self, size):
        raise NotImplementedError

    def used_bytes(self):
        kind = sys.modules["cupy"].ndarray
        return sum(array.nbytes for array in gc.get_objects() if type(array) is kind)

    def free_all_blocks(self):
        pass


default_pool = MemoryPool()
_process = SimpleNamespace(allocator=default_pool.malloc, pool_attributes={})


@contextmanager
def using_allocator(allocator=None):
    previous, _thread.allocator = getattr(_thread, "allocator", None), allocator
    try:
        yield
    finally:
        _thread.allocator = previous


CUDA = {
    "Device": Device,
    "Stream": Stream,
    "MemoryPool": MemoryPool,
    "get_current_stream": lambda: [Stream.null, *getattr(_thread, "streams", [])][-1],
    "get_allocator": lambda: getattr(_thread, "allocator", None) or _process.allocator,
    "set_allocator": lambda allocator=None: setattr(_process, "allocator", allocator),
    "using_allocator": using_allocator,
    "malloc_async": real.cuda.malloc_async,
}
RUNTIME = {
    "getDeviceCount": lambda: 1,
    "getDevice": lambda: 0,
    "getDeviceProperties": lambda device: {"name": b"NumPy stand-in, not a GPU", "totalGlobalMem": _MEMORY},
    "memGetInfo": lambda: (_MEMORY, _MEMORY),
    "deviceSynchronize": lambda: record(waits=1),
    "deviceGetAttribute": lambda attribute, device: 1,
    "deviceGetMemPool": lambda device: device,
    "memPoolGetAttribute": lambda pool, attribute: _process.pool_attributes.get(attribute, 0),
    "memPoolSetAttribute": lambda pool, attribute, value: _process.pool_attributes.update({attribute: value}),
    "memPoolTrimTo": lambda pool, size: None,
}
