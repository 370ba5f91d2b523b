"""`RawKernel`: the real CUDA source, compiled by g++ and run one thread after another.

Threads cannot cooperate, so a kernel with shared memory, barriers or warp functions does not compile.
"""

import ctypes
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import numpy as np

from stand_in.arrays import ndarray
from stand_in.counts import record

_GUARD_BYTES, _GUARD = 4096, 0xA5
_compiling = threading.Lock()


@cache
def _compile(source, name):
    """Return a kernel's launcher, and its parameters as (dtype, is a pointer, is written)."""
    text = f'#include "kernel.hpp"\n#line 1 "{name}.cu"\n{source}\nEXPORT_KERNEL({name})\n'
    options = ["-std=c++17", "-O1", "-Wall", "-Werror", "-Wno-unknown-pragmas", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.so")
        command = ["g++", *options, "-I", Path(__file__).parent, "-x", "c++", "-", "-o", path]
        done = subprocess.run(command, input=text, text=True, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"The kernel {name} does not compile for the CPU:\n{done.stderr}")
        library = ctypes.CDLL(str(path))
    codes = ctypes.create_string_buffer(1024)
    library.stand_in_describe(codes)
    parameters = [
        (np.dtype(code[:2]), code[2] != "v", code[2] == "w") for code in codes.value.decode().split()
    ]
    return library.stand_in_launch, parameters


class RawKernel:
    """Also checks what CuPy leaves to chance: types, strides and writes beyond an array's ends."""

    def __init__(self, code, name, options=()):
        self.code, self.name = code, name

    def __call__(self, grid, block, args):
        with _compiling:
            launch, parameters = _compile(self.code, self.name)
        sizes = [size for shape in (grid, block) for size in (*shape, 1, 1)[:3]]
        if min(sizes) < 1 or np.prod(block) > 1024 or max(sizes[1:3]) > 65535:
            raise RuntimeError(f"CUDA_ERROR_INVALID_VALUE: a grid of {grid} with blocks of {block}")
        if len(args) != len(parameters):
            raise TypeError(f"{self.name} takes {len(parameters)} arguments, not {len(args)}")
        values, outputs = [], {}
        for position, (arg, (dtype, is_pointer, is_written)) in enumerate(zip(args, parameters, strict=True)):
            label = f"Argument {position} of {self.name}"
            if not is_pointer:
                if isinstance(arg, ndarray | np.ndarray) or np.array(arg).dtype != dtype:
                    raise TypeError(f"{label} must be a scalar of {dtype}, not {type(arg)}")
                values.append(np.array(arg))
                continue
            if arg is None:
                values.append(np.array(0, np.uintp))
                continue
            if not (isinstance(arg, ndarray) and arg.dtype == dtype and arg.flags.c_contiguous):
                raise TypeError(f"{label} must be a C-contiguous device array of {dtype}")
            memory = arg._host
            if is_written:
                guarded = np.full(arg.nbytes + 2 * _GUARD_BYTES, _GUARD, np.uint8)
                memory = guarded[_GUARD_BYTES:-_GUARD_BYTES].view(dtype).reshape(arg.shape)
                memory[...] = arg._host
                outputs[label] = arg._host, memory, guarded
            values.append(np.array(memory.ctypes.data, np.uintp))
        record(launches=1)
        addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        launch((ctypes.c_uint * 6)(*sizes), addresses)
        for label, (host, memory, guarded) in outputs.items():
            if (guarded[:_GUARD_BYTES] != _GUARD).any() or (guarded[-_GUARD_BYTES:] != _GUARD).any():
                raise IndexError(f"{label} was written out of bounds")
            host[...] = memory
