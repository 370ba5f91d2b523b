"""The stand-in's array, and the rules by which a CuPy call becomes a NumPy call."""

import inspect
import operator
import re
import sys
from functools import cache, partial, reduce
from types import SimpleNamespace

import cupy as real
import numpy as np

from stand_in.counts import record
from stand_in.runtime import Device

# Functions whose first argument need not be a device array.
_CREATORS = {
    *("arange", "empty", "eye", "full", "identity", "indices", "linspace", "logspace", "ones", "tri"),
    *("zeros", "diag_indices", "tril_indices", "triu_indices", "einsum", "result_type", "can_cast"),
    *("isscalar", "ndim", "shape", "size", "atleast_1d", "atleast_2d"),
}
_JOINERS = {"concatenate", "stack", "hstack", "vstack", "dstack", "column_stack", "ravel_multi_index"}
# Functions that refuse lists in every position, as the ufuncs do.
_ARRAYS_ONLY = {"where", "clip", "searchsorted", "dot", "matmul", "outer", "bincount", "isin", "solve"}
# Functions that copy a host array to the device themselves.
_UPLOADERS = {"take", "quantile", "percentile", "append"}
_HOST_RESULTS = {"result_type", "can_cast", "isscalar", "ndim", "shape", "size"}
# Functions that must read a size or a check back from the device, and how often.
_WAITS = {"bincount": 2, "histogram": 2} | dict.fromkeys(
    (
        *("nonzero", "flatnonzero", "argwhere", "unique", "unique_values", "unique_counts", "unique_inverse"),
        *("compress", "extract", "setdiff1d", "union1d", "intersect1d", "delete", "trim_zeros"),
        *("eigh", "eigvalsh", "svd", "lstsq", "pinv", "matrix_rank"),
    ),
    1,
)
_ATOMIC_DTYPES = ("int32", "uint32", "uint64", "float32", "float64")
_UFUNC_METHODS = {
    "at": {"add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"},
    "reduce": {"add", "multiply", "maximum", "minimum"},
    "accumulate": {"add", "multiply"},
    "reduceat": {"add"},
}


class ndarray:
    """A device array. `_host` is the NumPy array behind it, which only the stand-in may touch."""

    __module__ = "cupy"
    __slots__ = ("__weakref__", "_host")
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, host):
        if host.dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {host.dtype}")
        self._host = host

    shape, dtype, ndim, size, nbytes, itemsize, strides, flags = (
        property(operator.attrgetter(f"_host.{name}"))
        for name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "strides", "flags")
    )
    T = property(lambda self: ndarray(self._host.T))
    mT = property(lambda self: ndarray(self._host.mT))
    real = property(lambda self: ndarray(self._host.real))
    device = property(lambda self: Device(0))
    data = property(lambda self: SimpleNamespace(ptr=self._host.ctypes.data))
    __cuda_array_interface__ = property(lambda self: self._host.__array_interface__)

    def get(self, stream=None, order="C"):
        record(waits=1, bytes_to_host=self.nbytes)
        return np.array(self._host, order=order)

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def tobytes(self, order="C"):
        return self.get().tobytes(order)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        function = getattr(sys.modules["cupy"], ufunc.__name__, None)
        return NotImplemented if function is None else getattr(function, method)(*args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        path = [*function.__module__.split(".")[1:], function.__name__]
        try:
            twin = reduce(getattr, path, sys.modules["cupy"])
        except AttributeError:
            return NotImplemented
        return twin(*args, **kwargs)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __repr__(self):
        return repr(self.get())

    def __str__(self):
        return str(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)

    def __reduce__(self):
        return upload, (self.get(),)

    def __deepcopy__(self, memo):
        return self.copy()

    def __getitem__(self, key):
        key, gathers = _index(key)
        record(launches=gathers)
        return ndarray(np.asarray(self._host[key]))

    def __setitem__(self, key, value):
        key, scatters = _index(key)
        if scatters and isinstance(value, list):
            value = upload(value)
        record(launches=1)
        with np.errstate(all="ignore"):
            self._host[key] = _operand(value)


def upload(a, dtype=None, order=None, copy=None, ndmin=0, blocking=False):
    """Do what `cupy.asarray` does. `cupy.array` differs in its default for `copy`."""
    if isinstance(a, ndarray):
        host = np.array(a._host, dtype, order=order or "K", copy=copy or None, ndmin=ndmin)
        record(launches=host is not a._host)
        return a if host is a._host else ndarray(host)
    if isinstance(a, list | tuple) and (leaves := list(_leaves(a))):
        on_device = [isinstance(leaf, ndarray) for leaf in leaves]
        if all(on_device):
            record(launches=1)
            return ndarray(np.array(_unwrap(a), dtype))
    host = np.array(a, dtype, order=order or "K", ndmin=ndmin)
    record(uploads=1, bytes_to_device=host.nbytes)
    return ndarray(host.astype(host.dtype.newbyteorder("="), copy=False))


def _leaves(value):
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _index(key):
    """Return NumPy's form of an index, and whether it needs a kernel. CuPy uploads host indices."""
    parts = key if isinstance(key, tuple) else (key,)
    parts = [_upload_index(part) if isinstance(part, list | range | np.ndarray) else part for part in parts]
    arrays = [part for part in parts if isinstance(part, ndarray)]
    bounds = [end for part in parts if isinstance(part, slice) for end in (part.start, part.stop)]
    record(waits=sum(a.dtype == bool for a in arrays) + sum(isinstance(end, ndarray) for end in bounds))
    parts = [_unwrap(part) for part in parts]
    # With an ellipsis, NumPy gives a view of one element, as CuPy does, and not a scalar.
    return (*parts, *([] if any(part is ... for part in parts) else [...])), bool(arrays)


def _upload_index(index):
    return upload(index, None if np.size(index) else "int64")


def _operand(value):
    """Unwrap what an elementwise kernel takes: a device array or a scalar."""
    if isinstance(value, ndarray):
        return value._host
    if value is None or isinstance(value, int | float | complex | np.number | np.bool_):
        return value
    raise TypeError(f"Unsupported type {type(value)}")


def _unwrap(value, uploads=False):
    if isinstance(value, ndarray):
        return value._host
    if type(value) in (list, tuple):
        return type(value)(_unwrap(item, uploads) for item in value)
    if isinstance(value, slice):
        return slice(*map(_unwrap, (value.start, value.stop, value.step)))
    if hasattr(value, "__array__") and not isinstance(value, np.generic | type):
        if not uploads:
            raise TypeError(f"Unsupported type {type(value)}")
        return upload(value)._host
    return value


def wrap(value):
    """Put NumPy's result on the device. CuPy returns 0-d arrays where NumPy returns scalars."""
    if isinstance(value, np.ndarray | np.generic | int | float):
        return ndarray(np.asarray(value))
    if isinstance(value, list | tuple):
        items = [wrap(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


@cache
def _keywords(function):
    """Return the keywords that a real CuPy function takes, or None if that cannot be told."""
    if isinstance(function, real.ufunc):
        return {"out", "dtype", "casting"}
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # Cython writes the signature on the docstring's first line.
        signature = re.match(r"[\w.]+\((.*)\)", function.__doc__ or "")
        return signature and set(re.findall(r"(\w+)(?:=[^,]*)?(?:,|$)", signature[1]))
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters) else {p.name for p in parameters}


def check_keywords(authority, name, kwargs):
    if kwargs and (known := _keywords(authority)) and (unknown := kwargs.keys() - known):
        raise TypeError(f"{name}() got an unexpected keyword argument {min(unknown)!r}")


def call(name, function, authority, /, *args, **kwargs):
    """Run NumPy's `function` on device arrays, if the real CuPy's `authority` would take these arguments."""
    check_keywords(authority, name, kwargs)
    _check_arguments(name, args, isinstance(authority, real.ufunc) or name in _ARRAYS_ONLY)
    if name in ("sort", "argsort"):
        if kwargs.get("kind") not in (None, "stable"):
            raise ValueError("kind can only be None or 'stable'")
        kwargs["kind"] = "stable"
    host_args = _unwrap(args, name in _UPLOADERS)
    host_kwargs = {key: _unwrap(value, name in _UPLOADERS) for key, value in kwargs.items()}
    try:
        with np.errstate(all="ignore"):
            result = function(*host_args, **host_kwargs)
    except np.linalg.LinAlgError:  # By default CuPy does not check whether a factorisation failed.
        if name not in ("cholesky", "inv", "solve"):
            raise
        result = np.full(host_args[-1].shape, np.nan)
    if name in _HOST_RESULTS:
        return result
    if name in ("empty", "empty_like"):  # Reading before writing must show.
        result.view()[...] = (
            np.nan if result.dtype.kind in "fc" else np.array(0x5A5A5A5A).astype(result.dtype)
        )
        return ndarray(result)
    source = host_args[0] if host_args else None
    is_view = isinstance(source, np.ndarray) and isinstance(result, np.ndarray) and "out" not in kwargs
    is_view = is_view and np.may_share_memory(source, result) and not isinstance(function, np.ufunc)
    sized_on_device = (name == "where" and len(args) == 1) or (
        name == "repeat" and np.ndim(host_args[-1]) > 0
    )
    # CuPy turns a 0-d array into a Python number where it needs a size.
    sizes = sum(isinstance(arg, ndarray) for arg in _leaves(args[:1])) if name in ("zeros", "arange") else 0
    record(launches=not is_view, waits=_WAITS.get(name, 0) + sized_on_device + sizes)
    if isinstance(out := kwargs.get("out"), ndarray):
        return out
    return args[0] if result is source and source is not None else wrap(result)


def _check_arguments(name, args, arrays_only):
    if arrays_only:
        for arg in args:
            if not isinstance(arg, str):
                _operand(arg)
    elif args and name not in _CREATORS:
        for array in args[0] if name in _JOINERS else args[:1]:
            if not isinstance(array, ndarray):
                raise TypeError(f"{name} needs a cupy.ndarray, not {type(array)}")


class Ufunc:
    """An elementwise function, with those of its methods that CuPy implements."""

    def __init__(self, name, function, authority):
        self._name, self._function, self._authority = name, function, authority

    def __call__(self, *args, **kwargs):
        if isinstance(kwargs.get("out"), tuple):
            (kwargs["out"],) = kwargs["out"]
        return call(self._name, self._function, self._authority, *args, **kwargs)

    def _scatter(self, a, indices, b):
        if a.dtype.name not in _ATOMIC_DTYPES:
            raise TypeError(f"cupy.{self._name}.at only supports {_ATOMIC_DTYPES}")
        call("at", self._function.at, None, a, indices, b if isinstance(b, ndarray) else a.dtype.type(b))

    def __getattr__(self, method):
        authority = getattr(self._authority, method)
        if self._name not in _UFUNC_METHODS.get(method, {self._name}):
            raise NotImplementedError(f"`cupy.{self._name}.{method}` is not supported yet")
        if method == "at":
            return self._scatter
        return partial(call, method, getattr(self._function, method), authority)


def _add_method(name):
    function, authority = getattr(np.ndarray, name), getattr(real.ndarray, name)
    setattr(ndarray, name, lambda *args, **kwargs: call(name, function, authority, *args, **kwargs))


def _add_operator(name, function, reflected=False, in_place=False):
    def method(self, *other):
        if other and other[0] is None:
            return NotImplemented
        operands = [self._host, *map(_operand, other)]
        record(launches=1)
        with np.errstate(all="ignore"):
            result = function(*(operands[::-1] if reflected else operands))
        return self if in_place else wrap(result)

    setattr(ndarray, f"__{name}__", method)


for _name in dir(real.ndarray):
    if (
        not _name.startswith("_")
        and _name not in vars(ndarray)
        and callable(getattr(np.ndarray, _name, None))
    ):
        _add_method(_name)
ndarray.__copy__ = ndarray.copy
for _name in ("lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "invert"):
    _add_operator(_name, getattr(operator, _name))
for _name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():  # noqa: SIM905
    _add_operator(_name, getattr(operator, f"__{_name}__"))
    _add_operator(f"r{_name}", getattr(operator, f"__{_name}__"), reflected=True)
    _add_operator(f"i{_name}", getattr(operator, f"__i{_name}__"), in_place=True)
_add_operator("divmod", divmod)
