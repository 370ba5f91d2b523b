"""Columns that others determine, exactly or nearly, and columns whose donors are too few to fill them.

The search reads one sample of the matrix. What it finds is then checked on the exact values of all rows.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.plan.expressions import Columns
from gpumixgb.plan.relations import Anchor
from gpumixgb.process import one_blas_thread
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.grid import Grid, ticks_per_day
from gpumixgb.table.matrix import Matrix, gather

_SAMPLE_ROWS, _SPARE_ROWS = 1500, 20
_MOST_INVERTED, _MOST_CANDIDATES, _MOST_SOURCES = 300, 40, 50
_WIDE_ROWS, _MOST_WORK, _FEWEST_STEPS = 256, 15_000, 12
# Residuals are in standard deviations. The first is what float32 leaves of an identity.
_EXACT, _NEAR_NUMBERS, _NEAR = 1e-5, 0.003, 0.1
# Donors are sparse if neighbours lie further apart than this share of a residual. Order matters for times.
_SPARSE, _SPARSE_TIMES = 0.5, 0.02
_FEWEST_DONORS, _FEW_DONORS, _GAPS_PER_DONOR = 6, 100, 4
_TWINS, _MOST_TIMES = 0.8, 20
_NUMBERS = Kind.NUMBER, Kind.INTEGER


class _Fit(NamedTuple):
    """A regression among columns of the matrix. `typical` is a robust form of the SD, `residual`."""

    column: int
    sources: list[int]
    coefficients: np.ndarray
    residual: float
    typical: float
    is_curved: bool


@dataclass
class Dependence:
    """What was found. Columns are those of the matrix.

    Attributes
    ----------
    identities
        The expression of each column that is a linear function of others in every row.
    sparse, few
        The columns whose donors lie too far apart for their residuals, and those with very few donors.
    open_tails
        The sides of a column on which its gaps lie beyond its donors.
    anchors
        The one column that nearly determines a sparse one.
    orders
        The lower and upper bound, as expressions, of a time that always follows or precedes another.
    """

    identities: dict[int, str] = field(default_factory=dict)
    sparse: set[int] = field(default_factory=set)
    few: set[int] = field(default_factory=set)
    open_tails: dict[int, tuple[int, ...]] = field(default_factory=dict)
    anchors: dict[int, Anchor] = field(default_factory=dict)
    orders: dict[int, tuple[str | None, str | None]] = field(default_factory=dict)


def find_dependence(
    matrix: Matrix,
    columns: Columns,
    fillable: Collection[int],
    unruled: Collection[int],
    derived: Collection[Hashable],
) -> Dependence:
    """Examine the `fillable` columns. Only those that no option names, the `unruled`, make up identities."""
    features, found, xp = matrix.features, Dependence(), namespace(matrix.values)
    spelled = [str(name) for name in columns.names]
    usable = [
        index
        for index, feature in enumerate(features)
        if feature.kind in (*_NUMBERS, Kind.TIME)
        and "`" not in str(feature.name)
        and feature.name not in derived
    ]
    if len(set(spelled)) < len(spelled):
        usable = [index for index in usable if spelled.count(str(features[index].name)) == 1]
    found.few = {index for index in usable if index in fillable and _has_few_donors(matrix, index)}
    if len(usable) < 2:
        return found
    rows = xp.arange(0, len(matrix.values), len(matrix.values) // _SAMPLE_ROWS + 1)
    sample = to_host(gather(matrix.values, rows[:: len(usable) // 700 + 1], usable))
    with one_blas_thread():
        fits = list(_close_fits(sample, usable))
    for fit in fits:
        members = [fit.column, *fit.sources]
        is_free = all(k in unruled and features[k].kind in _NUMBERS for k in members)
        may_be_identity = fit.residual < _EXACT and is_free and any(k in fillable for k in members)
        if may_be_identity and _add_identity(found.identities, members, matrix, columns, fillable):
            continue
        if fit.column in fillable and _is_sparse(columns.read(features[fit.column].name), fit, matrix):
            found.sparse.add(fit.column)
            _add_anchor(found, fit, matrix, columns)
    times = [index for index in usable if features[index].kind is Kind.TIME][:_MOST_TIMES]
    for index in set(times).intersection(fillable) - found.orders.keys():
        if features[index].gaps and any(order := _neighbours_in_time(index, times, matrix, columns)):
            found.orders[index] = order
    return found


def _neighbours_in_time(
    index: int, times: Sequence[int], matrix: Matrix, columns: Columns
) -> tuple[str | None, str | None]:
    """Name the nearest times that always precede a time and always follow it, where a donor might not."""
    xp, column = namespace(matrix.values), columns.read(matrix.features[index].name)
    before, after = {}, {}
    for other in (columns.read(matrix.features[each].name) for each in times if each != index):
        rows = xp.flatnonzero(~xp.isnan(column.values + other.values))
        if len(rows) < _SPARE_ROWS:
            continue
        days, other_days = _days(column, rows, columns), _days(other, rows, columns)
        lead, overlap = days - other_days, min(days.max() - other_days.min(), other_days.max() - days.min())
        if float(overlap) > 0 and float(lead.min()) >= 0:
            before[f"`{other.name}`"] = float(lead.mean())
        elif float(overlap) > 0 and float(lead.max()) <= 0:
            after[f"`{other.name}`"] = -float(lead.mean())
    return min(before, key=before.__getitem__, default=None), min(after, key=after.__getitem__, default=None)


def twins(matrix: Matrix) -> dict[int, set[int]]:
    """Find, for each column that is not an unordered category, the closest others that it nearly repeats."""
    indices = [index for index, feature in enumerate(matrix.features) if feature.levels <= 2]
    rows = namespace(matrix.values).arange(0, len(matrix.values), len(matrix.values) // _SAMPLE_ROWS + 1)
    centred, seen = _centred(to_host(gather(matrix.values, rows, indices)))
    left = np.maximum(1 - _correlation(_pairwise_covariance(centred, seen)) ** 2, 0.01)
    is_close = left < np.minimum(3 * left.min(axis=1, keepdims=True, initial=1), 1 - _TWINS**2)
    return {
        index: {indices[k] for k in np.flatnonzero(row)} for index, row in zip(indices, is_close, strict=True)
    }


def _centred(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centre each row of a sample, with 0 for a gap, and mark its observed cells."""
    seen = ~np.isnan(sample)
    means = np.nansum(sample, axis=1, keepdims=True) / np.maximum(seen.sum(axis=1, keepdims=True), 1)
    return np.where(seen, sample - means, 0).astype(
        "float64" if len(sample) <= _MOST_INVERTED else "float32"
    ), seen


def _pairwise_covariance(centred: np.ndarray, seen: np.ndarray) -> np.ndarray:
    weights = seen.astype("float32")
    return centred @ centred.T / np.maximum(weights @ weights.T, _SPARE_ROWS)


def _correlation(covariance: np.ndarray) -> np.ndarray:
    """Scale a covariance matrix in place, and put 0 on its diagonal."""
    sd = np.sqrt(np.diag(covariance)) + 1e-15
    covariance /= sd
    covariance /= sd[:, None]
    np.fill_diagonal(covariance, 0)
    return covariance


def _has_few_donors(matrix: Matrix, index: int) -> bool:
    """Tell whether a roughly normal column has few donors for many gaps, yet enough for a regression."""
    gaps = matrix.features[index].gaps
    donors = len(matrix.values) - gaps
    terms = sum(max(feature.levels - 1, 1) for feature in matrix.features) - 1 if donors <= _FEW_DONORS else 0
    if not max(_FEWEST_DONORS, 2 * terms + 2) <= donors <= min(_FEW_DONORS, gaps / _GAPS_PER_DONOR):
        return False
    column = matrix.values[:, index]
    seen = to_host(column[column == column]).astype("float64")
    if len(np.unique(seen)) < 0.6 * donors:
        return False
    return abs(np.mean((seen - seen.mean()) ** 3)) / seen.std() ** 3 < 3 * (6 / donors) ** 0.5


def _close_fits(sample: np.ndarray, indices: Sequence[int]) -> Iterator[_Fit]:
    """Regress the columns that others seem to determine, and give the fits that leave little."""
    centred, seen = _centred(sample)
    # In a wide table, the likeliest candidates share a number of steps.
    steps = iter(range(max(_MOST_WORK // len(sample), _FEWEST_STEPS)))
    screened = slice(None if len(sample) <= _MOST_INVERTED else _WIDE_ROWS)
    for column in _candidates(centred[:, screened], seen[:, screened]):
        if fit := _forward_fit(column, centred, seen, steps):
            sources, coefficients, residuals = fit
            spread = 1.5 * float(np.median(abs(residuals - np.median(residuals))))
            size, scale = float(residuals.std()), float(centred[column, seen[column]].std())
            if size < _NEAR * scale:
                # The residuals are in the order of the fit, and neighbours are alike along a curve.
                is_curved = size > _EXACT and np.diff(residuals).var() < size**2
                named = [indices[source] for source in sources]
                yield _Fit(indices[column], named, coefficients, size, spread, is_curved)


def _candidates(centred: np.ndarray, seen: np.ndarray) -> list[int]:
    """List the columns with a high multiple correlation: by the complete rows, or else pair by pair."""
    complete, width = seen.all(axis=0), len(centred)
    is_exact = complete.sum() >= 3 * width + _SPARE_ROWS
    correlation = _correlation(
        np.cov(centred[:, complete]) if is_exact else _pairwise_covariance(centred, seen)
    )
    if width > _MOST_INVERTED:
        left, most = 1 - abs(correlation).max(axis=1) ** 2, 0.55
    else:
        spectrum, basis = np.linalg.eigh(correlation + np.eye(width))
        left = 1 / (basis**2 / np.maximum(spectrum, 1e-9 if is_exact else 0.01)).sum(axis=1)
        most = 2 * _NEAR**2 if is_exact else 0.15
    return [column for column in np.argsort(left, kind="stable")[:_MOST_CANDIDATES] if left[column] < most]


def _forward_fit(
    column: int, centred: np.ndarray, seen: np.ndarray, steps: Iterator[int]
) -> tuple[list[int], np.ndarray, np.ndarray] | None:
    """Add the predictor that explains most, on the rows that have all, while one clearly does."""
    sources: list[int] = []
    rows, fit = np.flatnonzero(seen[column]), None
    while len(rows) >= len(sources) + _SPARE_ROWS:
        design = np.vstack([np.ones(len(rows)), centred[sources][:, rows]])
        inverse, target = np.linalg.pinv(design @ design.T, hermitian=True), centred[column, rows]
        coefficients = inverse @ (design @ target)
        residuals = target - coefficients @ design
        if sources:
            is_used = abs(coefficients[1:]) > 10 * _EXACT
            fit = (
                np.array(sources)[is_used].tolist(),
                coefficients[1:][is_used],
                residuals[np.argsort(target - residuals)],
            )
        if residuals.std() < _EXACT or len(sources) == _MOST_SOURCES or next(steps, None) is None:
            break
        others = centred[:, rows]
        explained = others @ design.T.astype(others.dtype)
        left = (others**2).sum(axis=1) - (explained @ inverse * explained).sum(axis=1)
        gains = (others @ residuals.astype(others.dtype)) ** 2 / np.maximum(left, 1e-9) / residuals.var()
        gains[[column, *sources]] = 0
        # An exact fit ends in a gain as large as the rows are many, so few rows need a low bar.
        if gains.max() < min(16, len(rows) / 5):
            break
        sources.append(int(gains.argmax()))
        rows = rows[seen[sources[-1], rows]]
    return fit if fit and fit[0] else None


def _add_identity(
    identities: dict[int, str],
    members: list[int],
    matrix: Matrix,
    columns: Columns,
    fillable: Collection[int],
) -> bool:
    """Check a linear identity on all rows, and record it as the expression of its total."""
    members = sorted(members)
    names = [matrix.features[index].name for index in members]
    read = [columns.read(name) for name in names]
    xp = namespace(read[0].values)
    rows = xp.flatnonzero(~xp.isnan(sum(column.values for column in read)))
    exact = xp.stack([column.values[rows] for column in read])
    sample = to_host(exact[:, :: len(rows) // _SAMPLE_ROWS + 1])
    if any(column.origin for column in read) or np.unique(sample, axis=1).shape[1] < len(members) + 5:
        return False
    sd = sample.std(axis=1) + 1e-300
    centred = (sample - sample.mean(axis=1, keepdims=True)) / sd[:, None]
    weights = np.linalg.svd(centred.T, full_matrices=False)[2][-1] / sd
    # A total has the sign that fewest others have. Of two columns, it is the one in finer units.
    signs = np.sign(weights)
    ranks = [((signs == signs[k]).sum(), -round(sd[k] / sd.max(), 6), -k) for k in range(len(members))]
    total = min(range(len(members)), key=ranks.__getitem__)
    if members[total] in fillable and any(matrix.features[k].gaps and k not in fillable for k in members):
        return False  # The total is to be filled, also where a source keeps its gap.
    is_source = any(f"`{names[total]}`" in text for text in identities.values())
    if members[total] in identities or (is_source and identities.keys() & set(members)):
        return True  # It follows from those that are known, or would make them circular.
    others, size = [k for k in range(len(members)) if k != total], float(abs(sample[total]).max())
    lines = []
    for digits in 4, 15:
        slopes = np.array([float(f"{-weights[k] / weights[total]:.{digits}g}") for k in others])
        intercept = round(float(np.median(sample[total] - slopes @ sample[others])), digits)
        errors = exact[total] - intercept - xp.asarray(slopes) @ exact[xp.asarray(others)]
        lines.append((float(abs(errors).max()), slopes, intercept))
    error, slopes, intercept = lines[lines[0][0] > 3 * lines[1][0] + 1e-13 * size]
    if error > min(1e-6 * size, 1e-3 * sd[total]):
        return False
    terms = [
        f"{'-' if slope < 0 else '+'} {f'{abs(slope)!r} * ' * (abs(slope) != 1)}`{names[k]}`"
        for slope, k in zip(slopes.tolist(), others, strict=True)
    ]
    terms += [f"{'-' if intercept < 0 else '+'} {abs(intercept)!r}"] if abs(intercept) > 1e-9 * size else []
    identities[members[total]] = " ".join(terms).removeprefix("+ ")
    return True


def _is_sparse(column: Column, fit: _Fit, matrix: Matrix) -> bool:
    xp = namespace(column.values)
    distinct = xp.unique(column.values[~xp.isnan(column.values)])
    if len(distinct) < _SPARE_ROWS:
        return False
    spacings, step, scale = xp.diff(distinct), Grid.of(column).spacing, matrix.features[fit.column].scale
    spacing = float(xp.median(spacings))
    if column.kind is Kind.TIME:
        return spacing > _SPARSE_TIMES * fit.typical * scale and float(spacings.mean()) > 1.05 * step
    # Where a few large rows make the fit, or its errors, the ranks of donors serve better than a line.
    quartiles = to_host(distinct[xp.asarray([len(distinct) // 4, 3 * len(distinct) // 4])])
    is_even = fit.residual < max(2 * fit.typical, _EXACT) and fit.residual * scale < _NEAR_NUMBERS * np.ptp(
        quartiles
    )
    return is_even and not fit.is_curved and spacing > max(_SPARSE * fit.residual * scale, 1.5 * step)


def _add_anchor(found: Dependence, fit: _Fit, matrix: Matrix, columns: Columns) -> None:
    """Note the source that nearly determines a column alone, and the order of two such times."""
    source = fit.sources[int(abs(fit.coefficients).argmax())]
    pair = matrix.values[:, source], matrix.values[:, fit.column]
    xp = namespace(pair[0])
    rows = xp.flatnonzero(~xp.isnan(pair[0] + pair[1]))
    x, y = (to_host(each[rows[:: len(rows) // _SAMPLE_ROWS + 1]]).astype("float64") for each in pair)
    slope = float(np.cov(x, y)[0, 1] / x.var(ddof=1))
    if (y - slope * x).std() > _NEAR * y.std():
        return
    found.anchors[fit.column] = Anchor(
        source, float((y - slope * x).mean()), slope, float((y - slope * x).std())
    )
    times = [columns.read(matrix.features[index].name) for index in (source, fit.column)]
    scales = [matrix.features[index].scale for index in (source, fit.column)]
    are_alike = abs(slope * scales[1] / scales[0] - 1) < 0.01  # Times may be counted as plain numbers.
    if all(time.kind is Kind.TIME for time in times) or (
        are_alike and all(t.kind in _NUMBERS for t in times)
    ):
        lead = _days(times[1], rows, columns) - _days(times[0], rows, columns)
        name: Hashable = times[0].name
        if float(lead.min()) >= 0:
            found.orders[fit.column] = f"`{name}` + {float(lead.min())!r}", None
        elif float(lead.max()) <= 0:
            found.orders[fit.column] = None, f"`{name}` - {-float(lead.max())!r}"


def _days(column: Column, rows: Array, columns: Columns) -> Array:
    per_day = ticks_per_day(columns.time_type(column)) if column.kind is Kind.TIME else 1
    return (column.values[rows] + float(column.origin)) / per_day
