"""A table as one float32 matrix, with a schema that says what each of its columns is."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpumixgb.device import Array, Device, namespace, on_gpu, tally, to_host
from gpumixgb.errors import InputError
from gpumixgb.process import one_blas_thread
from gpumixgb.table.base import Table
from gpumixgb.table.column import Column, Kind

DISTINCT_TEXT = "text that is nearly all distinct"
_LARGEST = float(np.finfo(np.float32).max)
_FARTHEST = 1e6
# Columns up to this length are copied whole sooner than NumPy is called for each.
_SHORT_COLUMN = 8192
# Text is an id, or free text, when this share of its values are distinct, and at least this many.
_DISTINCT_SHARE, _DISTINCT_COUNT = 0.8, 6
# Past this many levels, those seen once share one code; and no more than the second number keep their own.
_PLAIN_LEVELS, _MOST_LEVELS = 256, 4096


@dataclass(frozen=True)
class Feature:
    """One column of the matrix.

    An unordered column holds codes from 0 to `levels` - 1, the commonest level first when there are three
    or more. Any other holds (value - `origin` - `centre`) / `scale`, and has no `levels`.
    """

    name: Hashable
    position: int
    kind: Kind
    gaps: int
    levels: int = 0
    centre: float = 0.0
    scale: float = 1.0
    floating: bool = False
    origin: int = 0

    def cells(self, values: Array) -> Array:
        """Turn outside values, counted from `origin`, into cells. Extreme ones stop short of overflow."""
        return namespace(values).clip((values - self.centre) / self.scale, -_FARTHEST, _FARTHEST)


@dataclass(frozen=True)
class Matrix:
    """`values` is rows by `features`, stored by column, with NaN for a gap.

    `passed` says why each other column of the table is left out.
    """

    values: Array
    features: list[Feature]
    passed: dict[Hashable, str]

    @cached_property
    def index_of(self) -> dict[int, int]:
        """The matrix's columns, by position in the table."""
        return {feature.position: index for index, feature in enumerate(self.features)}


def to_matrix(table: Table, device: Device, exclude: Collection[int], categorical: Collection[int]) -> Matrix:
    """Encode the table on the device. The collections hold column positions."""
    xp = device.xp
    columns = xp.empty((len(table.names) - len(exclude), table.n_rows), dtype="float32")
    features: list[Feature] = []
    passed = {}
    for position, name in enumerate(table.names):
        if position in exclude:
            passed[name] = "excluded"
            continue
        with table.device.current():
            column = table.column(position, position in categorical)
            reason = why_unusable(column)
        if reason:
            passed[name] = reason
        else:
            feature, columns[len(features)] = _feature(column, position, device)
            features.append(feature)
    return Matrix(columns[: len(features)].T, features, passed)


def gather(values: Array, rows: Array, columns: Sequence[int], out: Array | None = None) -> Array:
    """Copy these rows and columns of a matrix, transposed: the copy has a line for each column.

    On the CPU, `out` may give the place for it.
    """
    xp = namespace(values)
    if on_gpu(values):
        return values.T[xp.asarray(columns, dtype="int64")[:, None], rows]
    if len(values) <= _SHORT_COLUMN:
        return values.T.take(columns, axis=0).take(rows, axis=1, out=out, mode="wrap")
    block = xp.empty((len(columns), len(rows)), values.dtype) if out is None else out
    rows = rows.astype("intp", copy=False)
    for place, column in enumerate(columns):
        values[:, column].take(rows, out=block[place], mode="wrap")  # The default mode would copy twice.
    return block


def why_unusable(column: Column) -> str | None:
    """Say why the column can be neither filled nor used, if that is so."""
    if column.kind is Kind.OPAQUE:
        return "nested or of an unsupported type"
    xp = namespace(column.values)
    seen = len(column.values) - int(xp.count_nonzero(xp.isnan(column.values)))
    if not seen:
        return "no observed value"
    if column.kind is Kind.TEXT and len(column.labels) >= max(_DISTINCT_SHARE * seen, _DISTINCT_COUNT):
        return DISTINCT_TEXT
    return None


def _feature(column: Column, position: int, device: Device) -> tuple[Feature, Array]:
    values = device.asarray(column.values)
    xp = namespace(values)
    known = ~xp.isnan(values)
    seen = values[known]
    identity = column.name, position, column.kind, len(values) - len(seen)
    if column.kind.has_levels and column.kind is not Kind.ORDERED:
        counts = tally(seen.astype("int32"), len(column.labels))
        codes, levels = _dense_codes(counts)
        recoded = codes[xp.where(known, values, 0).astype("int32")]
        return Feature(*identity, levels=levels), xp.where(known, recoded, xp.nan)
    centre, scale = _centre_and_scale(column.name, seen)
    return Feature(*identity, 0, centre, scale, column.floating, column.origin), (values - centre) / scale


def _dense_codes(counts: Array) -> tuple[Array, int]:
    """Give each level its code in the matrix, and count the codes."""
    xp = namespace(counts)
    used = int(xp.count_nonzero(counts))
    if used <= 2:
        return xp.cumsum(counts > 0) - 1, used
    kept = used if used <= _PLAIN_LEVELS else min(int(xp.count_nonzero(counts > 1)), _MOST_LEVELS)
    rank = xp.argsort(xp.argsort(-counts, kind="stable"), kind="stable")
    return xp.minimum(rank, kept), min(used, kept + 1)


def _centre_and_scale(name: Hashable, seen: Array) -> tuple[float, float]:
    """Find a typical value and the spread around it, so that float32 loses nothing to an offset or a unit."""
    xp = namespace(seen)
    sample = xp.sort(seen[:: len(seen) // 1024 + 1])
    low, centre, high = to_host(xp.stack([seen.min(), sample[len(sample) // 2], seen.max()])).tolist()
    if max(-low, high) > _LARGEST:
        check_finite(name, seen)
    if low == high:
        return centre, 1.0
    unit = (seen - centre) / (high - low)
    with one_blas_thread():  # A sum's last bits follow the number of threads.
        return centre, (high - low) * float(xp.dot(unit, unit) / len(seen)) ** 0.5


def check_finite(name: Hashable, values: Array) -> None:
    if count := int((abs(values) > _LARGEST).sum()):
        raise InputError(
            f"Column {name!r} has {count} value(s) that are infinite or beyond ±{_LARGEST:.1e}. "
            "Make them missing, rescale the column, or list it in `exclude`."
        )
