"""A column that is to be filled, as its model sees it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpumixgb.device import Array, namespace, special
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.matching import nearest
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


@dataclass(frozen=True)
class Target:
    """`observed` lists the rows that have a value, in ascending order of `labels`, which the model predicts.

    With `classes`, labels are class numbers, and class c fills observed[starts[c] : starts[c + 1]].
    """

    index: int
    feature: Feature
    observed: Array
    missing: Array
    labels: Array
    classes: int
    starts: Array | None
    terms: LinearTerms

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

    def cells(self, values: Array, draw: Draw) -> Array:
        """The matrix's values for a draw."""
        return draw.values if draw.picks is None else values[:, self.index][self.observed[draw.picks]]

    def of_class(self, classes: Array, uniforms: Array) -> Array:
        """A random pick from each of these classes."""
        assert self.starts is not None
        first = self.starts[classes]
        return first + draw_below(self.starts[classes + 1] - first, uniforms)


def draw_below(limits: Array | int, uniforms: Array) -> Array:
    """Whole numbers from 0 up to each limit, which is left out."""
    return namespace(uniforms).minimum((uniforms * limits).astype("int64"), limits - 1)


def make_target(matrix: Matrix, index: int, settings: Settings, terms: LinearTerms) -> Target:
    feature, column = matrix.features[index], matrix.values[:, index]
    xp = namespace(column)
    order = xp.argsort(xp.nan_to_num(column, nan=xp.inf), kind="stable").astype("int32")
    observed, missing = order[: -feature.gaps], order[-feature.gaps :]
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
        labels = _level_scores(matrix, index, observed, starts, terms)[run]
        order = xp.argsort(labels, kind="stable")
        observed, scales = observed[order], [labels[order]]
    elif scored:
        scales = [special(column).ndtri((starts[:-1] + starts[1:]) / (2 * len(labels)))[run], labels]

    chosen = 0
    if settings.out_of_bag and distinct > 1:
        responses = [scale[:, None] for scale in scales]
        if classes:
            responses = [run[:, None] == xp.arange(min(classes - 1, _SURVEYED_CLASSES))]
        terms, chosen = survey(matrix.values, index, terms, observed, responses, settings.bootstrap_size)
    labels = scales[chosen].astype("float32")
    return Target(index, feature, observed, missing, labels, classes, starts if classes else None, terms)


def _level_scores(matrix: Matrix, index: int, observed: Array, starts: Array, terms: LinearTerms) -> Array:
    """A score for each level: its rank along the direction in which the levels' rows differ most."""
    xp = namespace(observed)
    sizes = np.diff(np.array(starts.tolist()))[:, None]
    sums = terms.sums(matrix.values, observed, starts)[:, terms.allowed([index])]
    spread = (sums - sizes * sums.sum(axis=0) / sizes.sum()) / np.sqrt(sizes)
    leading = np.linalg.eigh(spread.T @ spread)[1][:, -1:].sum(axis=1)
    rank = np.argsort(np.argsort(spread @ leading / np.sqrt(sizes[:, 0]), kind="stable"))
    return xp.asarray((rank / len(rank) - 0.5) * 12**0.5)
