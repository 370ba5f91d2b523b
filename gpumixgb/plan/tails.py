"""Finding the long tails in which most cells are gaps, so that the donors there do not reach far enough."""

from collections.abc import Collection, Iterator

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.tails import FEWEST_TAIL_DONORS, long_tails
from gpumixgb.models.ridge import solve_normal_equations
from gpumixgb.plan.outcome import sample_rows
from gpumixgb.table.column import Kind
from gpumixgb.table.matrix import Matrix

_SAMPLE_ROWS, _SAMPLE_CELLS, _PREDICTORS = 20_000, 1 << 21, 8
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
        seen = xp.sort(cells[cells == cells])
        if len(seen) < 3 * FEWEST_TAIL_DONORS or not (sides := long_tails(seen)):
            continue
        design = terms.design(values, rows)[1:] if design is None else design
        predictions = _predictions(design, cells, np.array(terms.columns) != index)
        if sides := list(_full_of_gaps(predictions, cells != cells, sides)):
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
