"""A column that is to be filled, as its model sees it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.matching import nearest
from gpumixgb.methods.rules import Limits, Rule
from gpumixgb.methods.streams import draw_below
from gpumixgb.options import MethodKind, Settings
from gpumixgb.table.column import Kind
from gpumixgb.table.matrix import Feature, Matrix

# Each class costs a tree a round and a float a row, so a column with more is modelled through a score.
MOST_CLASSES = 64


class Draw(NamedTuple):
    """What fills a column's gaps: `donors`, or else new `values` in the matrix's units.

    A column with a grid has both, once its limits are applied: its donors are those next to its values.
    """

    donors: Array | None = None
    values: Array | None = None
    error: float = 1.0
    """The model's out-of-bag error, where it has one: 1 - R², or the share of wrong classes."""
    exact: Array | None = None
    """`values` in the column's own units, once the limits have been applied."""
    excess: Array | None = None
    """Amounts in the matrix's units by which values pass their donors', until the limits are applied."""

    def required_donors(self) -> Array:
        """Return the donors of a draw that is known to have them."""
        assert self.donors is not None
        return self.donors

    def required_values(self) -> Array:
        """Return the values of a draw that is known to have them."""
        assert self.values is not None
        return self.values


@dataclass(frozen=True)
class ObservedColumn:
    """A column's observed cells, in ascending order of `labels`. A donor is a position among them.

    Attributes
    ----------
    labels
        What a model predicts: the matrix's values, class numbers, or scores for many levels.
    cells
        The matrix's values.
    classes, class_starts
        The number of classes, or 0. Class c has the donors from class_starts[c] up to class_starts[c + 1].
    """

    feature: Feature
    labels: Array
    cells: Array
    classes: int
    class_starts: Array | None
    limits: Limits | None

    def takes_values(self, settings: Settings) -> bool:
        """Tell whether its gaps get new values, rather than those of observed rows."""
        return settings.makes_values and self.feature.floating and not self.classes

    @property
    def has_sparse_donors(self) -> bool:
        return self.limits is not None and self.limits.has_sparse_donors

    @property
    def open_tails(self) -> tuple[int, ...]:
        return () if self.limits is None else self.limits.open_tails

    def cells_of(self, draw: Draw) -> Array:
        """Give the matrix's values for a draw."""
        return self.cells[draw.donors] if draw.values is None else draw.values

    def from_labels(self, labels: Array, as_values: bool, generator: Any) -> Draw:
        """Draw these labels themselves, or else the donors nearest to them."""
        if as_values:
            return Draw(values=labels)
        return Draw(donors=nearest(self.labels, labels, 1, generator.random(len(labels))))

    def from_classes(self, classes: Array, uniforms: Array) -> Draw:
        """Draw a random donor from each of these classes."""
        assert self.class_starts is not None
        first = self.class_starts[classes]
        return Draw(donors=first + draw_below(self.class_starts[classes + 1] - first, uniforms))

    def from_exact(self, exact: Array) -> Draw:
        """Make a draw of new values in the column's own units."""
        donors, limits = None, self.limits
        if limits and limits.grid:
            donors = namespace(exact).searchsorted(limits.exact[:-1], exact)
        return Draw(donors, (exact - self.feature.centre) / self.feature.scale, exact=exact)

    def with_excess(self, exact: Array, draw: Draw) -> Array:
        """Add a draw's excess to its donors' exact values, on the column's grid."""
        if draw.excess is None or self.limits is None or (grid := self.limits.grid) is None:
            return exact
        passed = grid.possible(grid.snap(exact + self.feature.scale * draw.excess))
        return namespace(exact).where(draw.excess == 0, exact, passed)

    def apply_limits(self, draw: Draw, generator: Any, limits: Limits | None = None) -> Draw:
        """Shift a sampler's draw by `delta`, and move it within `bounds`: the column's, or these rows'."""
        limits, floating = limits or self.limits, self.feature.floating
        if draw.values is not None:
            exact = self.feature.centre + self.feature.scale * draw.values.astype("float64")
            if limits and limits.grid:
                exact = limits.grid.possible(limits.grid.snap(exact))
        elif limits is None:
            return draw
        elif limits.grid or (limits.is_shifted and floating):
            exact = self.with_excess(limits.exact[draw.donors], draw)
        else:
            return draw._replace(donors=limits.move_donors(draw.required_donors(), generator))
        exact = exact if limits is None else limits.move_values(exact, floating, generator)
        return self.from_exact(exact)._replace(error=draw.error)


@dataclass(frozen=True)
class Target(ObservedColumn):
    """Column `index` of the matrix. `observed` has each donor's row, and `missing` the rows to fill."""

    index: int
    observed: Array
    missing: Array
    excluded_predictors: frozenset[int] = frozenset()
    rounds: int | None = None
    is_constant: bool = False

    def donors_at(self, rows: Array) -> Array:
        """Find the donors that are these observed rows of the matrix."""
        xp = namespace(rows)
        donors = xp.zeros(len(self.observed) + self.feature.gaps, dtype="int64")
        donors[self.observed] = xp.arange(len(self.observed))
        return donors[rows]


def make_target(matrix: Matrix, index: int, rule: Rule, settings: Settings, terms: LinearTerms) -> Target:
    """Sort a column's observed cells, and decide whether it is modelled as a number or as classes.

    A column with too many levels for that gets a score for each, from the linear `terms`.
    """
    feature, column = matrix.features[index], matrix.values[:, index]
    xp = namespace(column)
    observed = _ascending_rows(column)[: len(column) - feature.gaps]
    labels = cells = column[observed]
    starts, ranks = runs(cells)
    distinct = len(starts) - 1
    # The default matches an ordered column as a number, unless it has only two values.
    matches_orders = settings.kind is MethodKind.OUT_OF_BAG and settings.pmm_type is not None
    has_classes = feature.levels or (distinct <= 2 if matches_orders else feature.kind is Kind.ORDERED)
    classes = distinct if has_classes and distinct <= MOST_CLASSES else 0
    if classes:
        labels = ranks.astype("float32")
    elif feature.levels:
        scores = _level_scores(matrix, terms.without(rule.excluded_predictors), observed, starts)[ranks]
        order = xp.argsort(scores, kind="stable")
        observed, cells, labels = observed[order], cells[order], scores[order].astype("float32")
    return Target(
        feature=feature,
        labels=labels,
        cells=cells,
        classes=classes,
        class_starts=starts if classes else None,
        limits=rule.limits and rule.limits.for_donors(observed),
        index=index,
        observed=observed,
        missing=rule.missing,
        excluded_predictors=rule.excluded_predictors,
        rounds=rule.rounds,
        is_constant=distinct == 1,
    )


def runs(ascending: Array) -> tuple[Array, Array]:
    """Find where each run of equal values starts, with the length at the end, and each value's run."""
    xp = namespace(ascending)
    changes = xp.ones(len(ascending) + 1, dtype="bool")
    changes[1:-1] = ascending[1:] != ascending[:-1]
    return xp.flatnonzero(changes), xp.cumsum(changes[:-1]) - 1


def _ascending_rows(column: Array) -> Array:
    """Sort the rows of a float32 column stably, with gaps last, by one quick sort of 64-bit keys."""
    xp = namespace(column)
    bits = (xp.where(xp.isnan(column), np.float32("inf"), column) + np.float32(0)).view("int32")
    keys = xp.where(bits < 0, bits ^ 0x7FFFFFFF, bits).astype("int64") << 32 | xp.arange(len(column))
    return (xp.sort(keys) & 0xFFFFFFFF).astype("int32")


def _level_scores(matrix: Matrix, terms: LinearTerms, observed: Array, starts: Array) -> Array:
    """Score each level by its rank along the direction in which the levels' rows differ most."""
    sizes = np.diff(to_host(starts))[:, None]
    sums = terms.sums(matrix.values, observed, starts)
    spread = (sums - sizes * sums.sum(axis=0) / sizes.sum()) / np.sqrt(sizes)
    leading = np.linalg.eigh(spread.T @ spread)[1][:, -1:].sum(axis=1)
    rank = np.argsort(np.argsort(spread @ leading / np.sqrt(sizes[:, 0]), kind="stable"))
    return namespace(observed).asarray((rank / len(rank) - 0.5) * 12**0.5)
