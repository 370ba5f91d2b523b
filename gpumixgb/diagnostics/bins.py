"""Cut a column into a few bins, and count its observed and imputed cells in them on the device."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from math import ceil

import numpy as np

from gpumixgb import device
from gpumixgb.device import Array, namespace, row_chunks, to_host
from gpumixgb.diagnostics.cells import Cells, Reader
from gpumixgb.errors import InputError
from gpumixgb.table.column import Kind

_MOST_LEVELS, _SAMPLE = 12, 20_000


@dataclass(frozen=True)
class Bins:
    """Equal bins between `edges`; or for levels, a bin for each tick, with `codes` from level to bin.

    `clipped` says that the outer bins also hold values far beyond them.
    """

    name: Hashable
    edges: np.ndarray
    ticks: dict[float, str] = field(default_factory=dict)
    codes: Array | None = None
    clipped: bool = False

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def centres(self) -> np.ndarray:
        return (self.edges[1:] + self.edges[:-1]) / 2

    def of(self, values: Array) -> Array:
        """Each value's bin. A gap's is one past the last."""
        xp, gaps = namespace(values), values != values
        if self.codes is not None:
            return self.codes[xp.where(gaps, len(self.codes) - 1, values).astype("int32")]
        scaled = (values - float(self.edges[0])) / float(self.edges[1] - self.edges[0])
        return xp.where(gaps, len(self), xp.clip(scaled, 0, len(self) - 1)).astype("int32")


def make_bins(reader: Reader, cells: Cells, rows: int) -> Bins:
    """Bins that suit a histogram of about this many rows."""
    column = cells.column
    if column.kind is Kind.OPAQUE:
        raise InputError(f"Column {column.name!r} is nested or of an unsupported type. Plot another.")
    parts = [_finite(values) for values in (column.values, cells.imputed.ravel())]
    if not (parts := [part for part in parts if len(part)]):
        raise InputError(f"Column {column.name!r} has no values to plot.")
    if column.kind.has_levels:
        return _levels(cells, parts)
    bins = _numbers(column.name, parts, int(np.clip(2 * rows ** (1 / 3), 8, 50)))
    if column.kind is not Kind.TIME and not column.origin:
        return bins
    ticks, last = {}, -np.inf
    for at, value in reader.ticks(cells.position, 3).items():
        if at - last > 0.3 * np.ptp(bins.edges):
            ticks[at], last = str(value).partition(" 00:00:00")[0].replace(" ", "\n", 1), at
    return replace(bins, ticks=ticks)


def _finite(values: Array) -> Array:
    finite = namespace(values).isfinite(values)
    return values if bool(finite.all()) else values[finite]


def _numbers(name: Hashable, parts: list[Array], count: int) -> Bins:
    least, most = min(float(part.min()) for part in parts), max(float(part.max()) for part in parts)
    samples = [to_host(part[:: len(part) // _SAMPLE + 1]) for part in parts]
    tails = np.array([np.quantile(sample, [0.005, 0.995], method="nearest") for sample in samples])
    low, high = tails.min(), tails.max()
    reach = high - low or most - least
    low, high = least if low - least <= reach else low, most if most - high <= reach else high
    # Rounded values get a whole number of their steps to a bin, or the histogram would look like a comb.
    steps = np.diff(np.unique(np.concatenate([*samples, [low, high]])))
    step = max(steps.min(), (high - low) / 1e6) if len(steps) else max(1.0, abs(low) / 1e6)
    spanned = round((high - low) / step) + 1
    each = 1 if spanned <= 30 else ceil(spanned / count)
    edges = low - step / 2 + each * step * np.arange(ceil(spanned / each) + 1)
    return Bins(name, edges, clipped=low > least or high < most)


def _levels(cells: Cells, parts: list[Array]) -> Bins:
    column, xp, total = cells.column, namespace(parts[0]), len(cells.column.labels)
    shares = xp.stack([device.tally(part.astype("int32"), total) / len(part) for part in parts])
    used = xp.flatnonzero(shares.sum(axis=0))

    def labels(levels: Array) -> list[str]:
        return list(map(str, replace(column, labels=column.labels[to_host(levels)]).levels))

    codes = xp.full(total + 1, _MOST_LEVELS - 1, dtype="int32")
    if len(used) <= _MOST_LEVELS or column.kind is Kind.ORDERED:
        each = ceil(len(used) / _MOST_LEVELS)
        codes[used] = (xp.arange(len(used)) // each).astype("int32")
        starts = xp.arange(0, len(used), each)
        ends = zip(labels(used[starts]), labels(used[xp.minimum(starts + each, len(used)) - 1]), strict=True)
        names = [first if first == last else f"{first} to {last}" for first, last in ends]
    else:
        commonest = xp.argsort(-shares.sum(axis=0), kind="stable")[: _MOST_LEVELS - 1]
        codes[commonest] = xp.arange(len(commonest), dtype="int32")
        names = [*labels(commonest), f"({len(used) - len(commonest):,} others)"]
    codes[total] = len(names)
    return Bins(column.name, np.arange(len(names) + 1) - 0.5, dict(enumerate(names)), codes)


def tally(*axes: tuple[Bins, Array]) -> np.ndarray:
    """The number of rows in each bin, or pair of bins. Rows with a gap are left out."""
    first = axes[0][1]
    xp, shape = namespace(first), [len(bins) + 1 for bins, _ in axes]
    counts = xp.zeros(int(np.prod(shape)), dtype="int64")
    for chunk in row_chunks(first, len(first), 8):
        joint: Array = 0
        for bins, values in axes:
            joint = joint * (len(bins) + 1) + bins.of(values[chunk])
        counts += xp.bincount(joint, minlength=len(counts))
    return to_host(counts).reshape(shape)[(slice(-1),) * len(axes)]


@dataclass(frozen=True)
class Histogram:
    """Counts over one or two columns' `bins`. `imputed` has a first axis more, over the imputations."""

    bins: list[Bins]
    observed: np.ndarray
    imputed: np.ndarray


def histogram(reader: Reader, *positions: int) -> Histogram:
    """Count the rows in which these columns were all observed, and those in which any was imputed."""
    columns, xp = [reader.cells(position) for position in positions], reader.device.xp
    touched = xp.zeros(reader.completions.n_rows, dtype=bool)
    for cells in columns:
        touched[cells.rows] = True
    rows = xp.flatnonzero(touched)
    size = len(rows) * len(columns) ** 2 or len(touched)
    bins = [make_bins(reader, cells, size) for cells in columns]
    observed = tally(*zip(bins, (cells.column.values for cells in columns), strict=True))
    imputed = []
    for number in range(reader.completions.m):
        values = [
            cells.imputed[number] if len(cells.rows) == len(rows) else cells.completed(number, rows)
            for cells in columns
        ]
        imputed.append(tally(*zip(bins, values, strict=True)))
    return Histogram(bins, observed, np.stack(imputed))
