"""Finding the long tails in which most cells are gaps, so that the donors there do not reach far enough."""

from collections.abc import Collection, Iterator

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.tails import FEWEST_TAIL_DONORS, long_tails
from gpumixgb.models.ridge import solve_normal_equations
from gpumixgb.plan.outcome import sample_rows
from gpumixgb.table.column import Kind
from gpumixgb.table.matrix import Matrix, gather

_SAMPLE_ROWS, _SAMPLE_CELLS, _FEW_ROWS, _PREDICTORS = 20_000, 1 << 21, 1000, 8
# Among so many outermost values, at least so many are distinct, and none is so many times as far from the
# median as the one before it.
_OUTERMOST, _FEWEST_DISTINCT, _JUMP = 30, 8, 3
# At least this share of a tail's rows are gaps, and so many standard errors more than of all rows.
_LEAST_SHARE, _CLEAR = 0.45, 3.5


def open_tails(matrix: Matrix, indices: Collection[int]) -> dict[int, tuple[int, ...]]:
    """Give the sides, -1 and 1, of those of these columns that have any such tail."""
    values, terms = matrix.values, LinearTerms.of(matrix.features, has_gaps=True)
    xp, rows = namespace(values), sample_rows(values, min(_SAMPLE_ROWS, _SAMPLE_CELLS // (terms.width + 1)))
    found, design = {}, None
    for index in indices:
        feature = matrix.features[index]
        if feature.kind not in (Kind.NUMBER, Kind.INTEGER) or not feature.gaps or terms.width < 2:
            continue
        cells = values[:, index][rows]
        gaps = xp.isnan(cells)
        seen = xp.sort(cells[~gaps])
        if len(seen) < 3 * FEWEST_TAIL_DONORS or len(seen) == len(cells) or not (sides := long_tails(seen)):
            continue
        design = terms.design(values, rows)[1:] if design is None else design
        # A column that is mostly missing in the same rows cannot place them.
        shared = xp.isnan(gather(values, rows[gaps][:_FEW_ROWS], terms.columns)).mean(axis=1)
        predictions = _predictions(design, cells, to_host(shared) < 0.75)
        sides = [
            side for side in _full_of_gaps(predictions, gaps, sides) if _is_smooth(side * values[:, index])
        ]
        if sides:
            found[index] = tuple(sides)
    return found


def _predictions(design: Array, cells: Array, may_predict: np.ndarray) -> Array:
    """Regress the observed cells on the few terms that go most with them, and predict all rows."""
    xp, seen = namespace(design), cells == cells
    observed, labels = design[:, seen], cells[seen]
    observed -= observed.mean(axis=1, keepdims=True)
    cross, squares = to_host(xp.stack([observed @ labels, (observed**2).sum(axis=1)]))
    best = np.argsort(-(cross**2) / (squares + 1e-6) * may_predict, kind="stable")
    best = best[may_predict[best]][:_PREDICTORS]
    chosen = observed[places := xp.asarray(best)]
    slopes = solve_normal_equations(to_host(chosen @ chosen.T), cross[best], 1e-3 * squares[best] + 1e-6)
    return xp.asarray(slopes) @ design[places]


def _full_of_gaps(predictions: Array, gaps: Array, sides: list[int]) -> Iterator[int]:
    """Keep the sides at whose end the rows mostly lack the column. Rows with tied predictions count alike."""
    xp, overall = namespace(gaps), float(gaps.mean())
    for side in sides:
        outermost = side * predictions >= xp.sort(side * predictions)[-int(2 * len(gaps) ** 0.5)]
        share, count = float(gaps[outermost].mean()), int(outermost.sum())
        if share >= max(_LEAST_SHARE, overall + _CLEAR * (overall * (1 - overall) / count) ** 0.5):
            yield side


def _is_smooth(column: Array) -> bool:
    """Tell whether the largest values thin out as a tail does, and not as codes, typos or a few steps do."""
    ordered = namespace(column).sort(column[column == column])
    distances = to_host(ordered[-_OUTERMOST:] - ordered[len(ordered) // 2])
    return len(np.unique(distances)) >= _FEWEST_DISTINCT and bool(
        (distances[1:] <= _JUMP * distances[:-1]).all()
    )
