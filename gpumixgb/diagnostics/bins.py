"""Cut a column into a few bins, and count its observed and imputed cells in them on the device."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from gpumixgb import device
from gpumixgb.device import Array, namespace, row_chunks, to_host
from gpumixgb.diagnostics.cells import Cells, read_cells
from gpumixgb.diagnostics.disclosure import Disclosure, level_sparse_bins
from gpumixgb.diagnostics.ticks import round_edges, round_ticks
from gpumixgb.engine.completed import Completed
from gpumixgb.errors import InputError
from gpumixgb.table.column import Kind

_MOST_LEVELS, _SAMPLE = 12, 20_000
# A pair is drawn as points up to this many rows, from this many imputations.
_MOST_POINTS, POINT_TABLES = 1000, 3


@dataclass(frozen=True)
class Bins:
    """Equal bins between `edges`; or for levels, a bin for each tick, with `codes` from level to bin.

    `clipped` says that the outer bins also hold values beyond them.
    """

    name: Hashable
    edges: np.ndarray
    ticks: dict[float, str] | None = None
    codes: Array | None = None
    clipped: bool = False

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def centres(self) -> np.ndarray:
        return (self.edges[1:] + self.edges[:-1]) / 2

    def of(self, values: Array) -> Array:
        """Find each value's bin. A gap's is one past the last."""
        xp, gaps = namespace(values), values != values
        if self.codes is not None:
            return self.codes[xp.where(gaps, len(self.codes) - 1, values).astype("int32")]
        scaled = (values - float(self.edges[0])) / float(self.edges[1] - self.edges[0])
        return xp.where(gaps, len(self), xp.clip(scaled, 0, len(self) - 1)).astype("int32")


def make_bins(completed: Completed, cells: Cells, rows: int, disclosure: Disclosure | None) -> Bins | None:
    """Make bins that suit a histogram of about this many rows, or None if `disclosure` allows none."""
    column = cells.column
    if column.kind is Kind.OPAQUE:
        raise InputError(f"Column {column.name!r} is nested or of an unsupported type. Plot another.")
    parts = [_finite(values) for values in (column.values, cells.imputed.ravel())]
    if not (parts := [part for part in parts if len(part)]):
        raise InputError(f"Column {column.name!r} has no values to plot.")
    if column.kind.has_levels:
        return _levels(cells, parts, disclosure)
    least, most = min(float(part.min()) for part in parts), max(float(part.max()) for part in parts)
    samples = [to_host(part[:: len(part) // _SAMPLE + 1]) for part in parts]
    tails = np.array([np.quantile(sample, [0.005, 0.995], method="nearest") for sample in samples])
    low, high = float(tails.min()), float(tails.max())
    reach = high - low or most - least
    low, high = least if low - least <= reach else low, most if most - high <= reach else high
    if disclosure:
        if not (inner := disclosure.inner_range(column)):
            return None
        low, high = np.clip([low, high], *inner).tolist()
    count = int(np.clip(2 * rows ** (1 / 3), 8, 50))
    edges = round_edges(low, high, count, np.concatenate(samples), column.origin)
    bins = Bins(column.name, edges, clipped=bool(disclosure) or edges[0] > least or edges[-1] < most)
    if column.kind is not Kind.TIME and not column.origin:
        return bins
    known = column.values == column.values
    row = int(
        known.argmax() if bool(known.any()) else cells.rows[(cells.imputed[0] == cells.imputed[0]).argmax()]
    )
    with completed.completions.table.device.current():
        kind = completed.completions.cell(cells.position, row).type
    return replace(bins, ticks=round_ticks(edges, column.origin, kind))


def _finite(values: Array) -> Array:
    finite = namespace(values).isfinite(values)
    return values if bool(finite.all()) else values[finite]


def _levels(cells: Cells, parts: list[Array], disclosure: Disclosure | None) -> Bins | None:
    """Give each level a bin. Of many, ordered ones join their neighbours, and the rarest others join up."""
    column, xp, total = cells.column, namespace(parts[0]), len(cells.column.labels)
    shares = sum(device.tally(part.astype("int32"), total) / len(part) for part in parts)
    used = int(xp.count_nonzero(shares))
    named = xp.flatnonzero(disclosure.common_levels(column) if disclosure else shares)
    if not len(named):
        return None
    if len(named) > _MOST_LEVELS and column.kind is not Kind.ORDERED:
        named = named[xp.argsort(-xp.asarray(shares)[named], kind="stable")[: _MOST_LEVELS - 1]]
    each, labels = (
        ceil(len(named) / _MOST_LEVELS),
        replace(column, labels=column.labels[to_host(named)]).levels,
    )
    runs = [labels[start : start + each] for start in range(0, len(labels), each)]
    names = [f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs]
    codes = xp.full(total + 1, len(runs), dtype="int32")
    codes[named] = (xp.arange(len(named)) // each).astype("int32")
    if others := used - len(named):
        names.append(f"({others:,} other{'s' * (others > 1)})")
    codes[total] = len(names)
    return Bins(column.name, np.arange(len(names) + 1) - 0.5, dict(enumerate(names)), codes)


def tally(bins: Sequence[Bins], columns: Sequence[Array], weights: Array | None = None) -> np.ndarray:
    """Count the rows in each bin or pair of bins, or sum their `weights`. Rows with a gap are left out."""
    xp, shape = namespace(columns[0]), [len(axis) + 1 for axis in bins]
    counts = xp.zeros(int(np.prod(shape)), dtype="int64" if weights is None else "float64")
    for chunk in row_chunks(columns[0], len(columns[0]), 8):
        joint: Array | int = 0
        for axis, values in zip(bins, columns, strict=True):
            joint = joint * (len(axis) + 1) + axis.of(values[chunk])
        counts += xp.bincount(joint, None if weights is None else weights[chunk], minlength=len(counts))
    return to_host(counts).reshape(shape)[(slice(-1),) * len(bins)]


@dataclass(frozen=True)
class Histogram:
    """Counts over one or two columns' `bins`. `imputed` has a first axis more, over the imputations.

    A pair with a numeric column also has, for the observed and the imputed rows, the `sums` of its last such
    column in those bins and, in a small table, the `points`, whose first axis is x and y.
    """

    bins: list[Bins]
    observed: np.ndarray
    imputed: np.ndarray
    sums: Sequence[np.ndarray] = ()
    points: Sequence[np.ndarray] = ()


def histogram(
    completed: Completed, *positions: int, disclosure: Disclosure | None = None
) -> Histogram | None:
    """Count the rows in which these columns were all observed, and those in which any was imputed.

    `disclosure` is for one column, and gives None if too few individuals have a value or share a label.
    """
    columns, xp = [read_cells(completed, position) for position in positions], completed.device.xp
    touched = xp.zeros(completed.completions.n_rows, dtype=bool)
    for cells in columns:
        touched[cells.rows] = True
    rows = xp.flatnonzero(touched)
    size = len(rows) * len(columns) ** 2 or len(touched)
    if not (bins := [axis for cells in columns if (axis := make_bins(completed, cells, size, disclosure))]):
        return None
    tables = [[cells.column.values for cells in columns]]
    tables += [
        [cells.completed(number, rows) for cells in columns] for number in range(completed.completions.m)
    ]
    observed, imputed = tally(bins, tables[0]), np.stack([tally(bins, table) for table in tables[1:]])
    numeric = [index for index, axis in enumerate(bins) if axis.codes is None]
    if disclosure and numeric:
        observed, imputed = level_sparse_bins(observed, imputed)
    if len(bins) == 1 or not numeric:
        return Histogram(bins, observed, imputed)
    sums = [tally(bins, table, table[numeric[-1]]) for table in tables]
    points = []
    if len(touched) <= _MOST_POINTS:
        places = [np.stack(list(map(_places, bins, table))) for table in tables[: 1 + POINT_TABLES]]
        points = [places[0], np.hstack(places[1:])]
    return Histogram(bins, observed, imputed, [sums[0], np.mean(sums[1:], axis=0)], points)


def _places(bins: Bins, values: Array) -> np.ndarray:
    """Place values on their axis, on the host. Levels are jittered, and outliers go to the outer bins."""
    host, centres = to_host(values), bins.centres
    if bins.codes is None:
        return np.select([host < bins.edges[0], host > bins.edges[-1]], centres[[0, -1]], host)
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(host))
    return np.where(np.isnan(host), np.nan, to_host(bins.of(values)) + jitter)
