"""The modules that stand in for CuPy's. Each has only names that the real one has."""

from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

import cupy as real
import numpy as np
import scipy.linalg
import scipy.special

from stand_in import runtime
from stand_in.arrays import Ufunc, call, check_keywords, ndarray, upload
from stand_in.counts import record
from stand_in.kernels import RawKernel


class Mirror(ModuleType):
    """A module with the names of `authority`, each taken from `replacements` or else run by `backend`."""

    def __init__(self, name, backend=None, authority=None, **replacements):
        super().__init__(name)
        self.__spec__, self.__path__ = ModuleSpec(name, None), []
        self._backend, self._authority = backend, authority or import_module(name)
        for key, value in replacements.items():
            getattr(self._authority, key)
            setattr(self, key, value)

    def __getattr__(self, name):
        if name.startswith("_") and name != "__version__":
            raise AttributeError(name)
        authority, function = getattr(self._authority, name), getattr(self._backend, name, None)
        if authority is function or isinstance(authority, int | float | str):
            value = authority
        elif not callable(function) or isinstance(function, type):
            raise AttributeError(f"The stand-in lacks {self.__name__}.{name}. Add it in tests/stand_in.")
        elif isinstance(authority, real.ufunc):
            value = Ufunc(name, function, authority)
        else:
            value = partial(call, name, function, authority)
        setattr(self, name, value)
        return value


class Philox4x3210:
    def __init__(self, seed=None, *, size=-1):
        record(launches=1)
        self._bits = np.random.PCG64(seed)


class Generator:
    """Has only CuPy's distributions. Unlike a GPU it draws what the CPU does, so results can be compared."""

    def __init__(self, bit_generator):
        self._generator = np.random.Generator(bit_generator._bits)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        authority = getattr(real.random.Generator, name)

        def draw(*args, **kwargs):
            check_keywords(authority, name, kwargs)
            return call("full", getattr(self._generator, name), None, *args, **kwargs)

        return draw


def _converter(name, **defaults):
    def convert(a, dtype=None, **kwargs):
        check_keywords(getattr(real, name), name, kwargs)
        return upload(a, dtype, **defaults | kwargs)

    return convert


def _asnumpy(a, stream=None, order="C"):
    return a.get(order=order) if isinstance(a, ndarray) else np.asarray(a, order=order)


def _solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False, overwrite_b=False, check_finite=False):
    solve = partial(scipy.linalg.solve_triangular, check_finite=check_finite)
    return call("solve", solve, None, a, b, trans=trans, lower=lower, unit_diagonal=unit_diagonal)


_runtime = Mirror("cupy.cuda.runtime", **runtime.RUNTIME)
_cuda = Mirror("cupy.cuda", runtime=_runtime, **runtime.CUDA)
_linalg = Mirror("cupy.linalg", np.linalg)
_random = Mirror("cupy.random", Generator=Generator, Philox4x3210=Philox4x3210)
_cupy = Mirror(
    "cupy",
    np,
    ndarray=ndarray,
    asarray=_converter("asarray"),
    array=_converter("array", copy=True),
    asnumpy=_asnumpy,
    RawKernel=RawKernel,
    get_default_memory_pool=lambda: runtime.default_pool,
    cuda=_cuda,
    linalg=_linalg,
    random=_random,
)
_cupy.is_stand_in = True
# The real module does not import without cuBLAS, so its one function in use is declared here.
_scipy_linalg = ModuleType("cupyx.scipy.linalg")
_scipy_linalg.solve_triangular = _solve_triangular

MODULES = {
    module.__name__: module
    for module in (
        *(_cupy, _cuda, _runtime, _linalg, _random, _scipy_linalg),
        Mirror("cupyx.scipy.special", scipy.special),
    )
}
