"""A column that is to be filled, as its model sees it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpumixgb.device import Array, namespace, special
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.matching import nearest
from gpumixgb.methods.rules import Limits, Rule
from gpumixgb.methods.survey import survey
from gpumixgb.options import Settings
from gpumixgb.table.column import Kind
from gpumixgb.table.matrix import Feature, Matrix

# Each class costs a tree a round and a float a row, so a column with more is modelled through a score.
MOST_CLASSES = 64
_SURVEYED_CLASSES = 4


class Draw(NamedTuple):
    """What fills a target's gaps: `picks` among its observed rows, or `values` in the matrix's units."""

    picks: Array | None = None
    values: Array | None = None
    error: float = 1.0
    """The model's out-of-bag error, where it has one: 1 - R², or the share of wrong classes."""
    exact: Array | None = None
    """`values` in the column's own units, once they are settled."""


@dataclass(frozen=True)
class Known:
    """A column's observed cells, in ascending order of `labels`, which the model predicts.

    A pick is a position among them. With `classes`, labels are class numbers, and class c has the picks from
    starts[c] up to starts[c + 1].
    """

    feature: Feature
    labels: Array
    classes: int
    starts: Array | None
    limits: Limits | None

    def takes_values(self, settings: Settings) -> bool:
        """Whether its gaps get predictions themselves, rather than the values of observed rows."""
        return settings.makes_values and self.feature.floating and not self.classes

    def is_constant(self) -> bool:
        return bool(self.labels[0] == self.labels[-1])

    def closest(self, labels: Array, settings: Settings, generator: Any) -> Draw:
        """These labels where the column takes new values, and else the observed rows nearest to them."""
        if self.takes_values(settings):
            return Draw(values=labels)
        return Draw(picks=nearest(self.labels, labels, 1, generator.random(len(labels))))

    def of_class(self, classes: Array, uniforms: Array) -> Array:
        """A random pick from each of these classes."""
        assert self.starts is not None
        first = self.starts[classes]
        return first + draw_below(self.starts[classes + 1] - first, uniforms)

    def of_values(self, exact: Array) -> Draw:
        return Draw(values=(exact - self.feature.centre) / self.feature.scale, exact=exact)

    def settle(self, draw: Draw, uniforms: Array | None) -> Draw:
        """A method's draw, within the limits. `uniforms` are needed for a shift."""
        limits = self.limits
        if draw.values is not None:
            exact = self.feature.centre + self.feature.scale * draw.values.astype("float64")
        elif limits is None:
            return draw
        elif limits.delta and self.feature.floating:
            exact = limits.exact[draw.picks]
        else:
            return draw._replace(picks=limits.picks(draw.picks, uniforms))
        return self.of_values(exact if limits is None else limits.values(exact))._replace(error=draw.error)


@dataclass(frozen=True)
class Target(Known):
    """Column `index` of the matrix. `observed` has each pick's row, and `barred` what may not predict it."""

    index: int
    observed: Array
    missing: Array
    terms: LinearTerms
    barred: frozenset[int]
    rounds: int | None

    def cells(self, values: Array, draw: Draw) -> Array:
        """The matrix's values for a draw."""
        return draw.values if draw.picks is None else values[:, self.index][self.observed[draw.picks]]

    def picks_of(self, rows: Array) -> Array:
        """The picks of these observed rows."""
        xp = namespace(rows)
        picks = xp.zeros(len(self.observed) + self.feature.gaps, dtype="int64")
        picks[self.observed] = xp.arange(len(self.observed))
        return picks[rows]


def draw_below(limits: Array | int, uniforms: Array) -> Array:
    """Whole numbers from 0 up to each limit, which is left out."""
    return namespace(uniforms).minimum((uniforms * limits).astype("int64"), limits - 1)


def make_target(matrix: Matrix, index: int, rule: Rule, settings: Settings, terms: LinearTerms) -> Target:
    feature, column = matrix.features[index], matrix.values[:, index]
    xp = namespace(column)
    order = xp.argsort(xp.nan_to_num(column, nan=xp.inf), kind="stable")
    observed = order[: len(order) - feature.gaps].astype("int32")
    labels = column[observed]
    starts = xp.flatnonzero(
        xp.concatenate([xp.ones(1, "bool"), labels[1:] != labels[:-1], xp.ones(1, "bool")])
    )
    distinct = len(starts) - 1
    run = xp.searchsorted(starts, xp.arange(len(labels)), side="right") - 1

    scored = settings.out_of_bag and settings.pmm_type is not None
    is_class = distinct <= 2 if scored else feature.kind is Kind.ORDERED
    classes = distinct if (is_class or feature.levels) and distinct <= MOST_CLASSES else 0
    scales = [labels]
    if classes:
        scales = [run]
    elif feature.levels:
        labels = _level_scores(matrix, rule.barred, observed, starts, terms)[run]
        order = xp.argsort(labels, kind="stable")
        observed, scales = observed[order], [labels[order]]
    elif scored:
        scales = [special(column).ndtri((starts[:-1] + starts[1:]) / (2 * len(labels)))[run], labels]

    chosen = 0
    if settings.out_of_bag and distinct > 1:
        responses = [scale[:, None] for scale in scales]
        if classes:
            responses = [run[:, None] == xp.arange(min(classes - 1, _SURVEYED_CLASSES))]
        terms, chosen = survey(
            matrix.values, rule.barred, terms, observed, responses, settings.bootstrap_size
        )
    labels = scales[chosen].astype("float32")
    limits = rule.limits and replace(rule.limits, exact=rule.limits.exact[observed])
    known = feature, labels, classes, starts if classes else None, limits
    return Target(*known, index, observed, rule.missing, terms, rule.barred, rule.rounds)


def _level_scores(
    matrix: Matrix, barred: frozenset[int], observed: Array, starts: Array, terms: LinearTerms
) -> Array:
    """A score for each level: its rank along the direction in which the levels' rows differ most."""
    xp = namespace(observed)
    sizes = np.diff(np.array(starts.tolist()))[:, None]
    sums = terms.sums(matrix.values, observed, starts)[:, terms.allowed(barred)]
    spread = (sums - sizes * sums.sum(axis=0) / sizes.sum()) / np.sqrt(sizes)
    leading = np.linalg.eigh(spread.T @ spread)[1][:, -1:].sum(axis=1)
    rank = np.argsort(np.argsort(spread @ leading / np.sqrt(sizes[:, 0]), kind="stable"))
    return xp.asarray((rank / len(rank) - 0.5) * 12**0.5)
