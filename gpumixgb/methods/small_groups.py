"""The default method for a batch of small groups of `by`. Each has its own coefficients and its own donors.

A step lays the groups out side by side, padded to one length, and so fits all of them in the same few array
operations. Donors are found by keys that set each group apart from the next. Products and linear splines take
the place of trees: which ones is chosen for the whole batch, as one group has too few rows to tell.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpumixgb.device import Array, namespace, special, tally
from gpumixgb.methods.base import Context, Method, Pilot, Sampler, Step
from gpumixgb.methods.column import Draw, ObservedColumn, Target
from gpumixgb.methods.matching import nearest
from gpumixgb.methods.rules import Limits
from gpumixgb.methods.streams import draw_below, draw_classes
from gpumixgb.models.stacked import (
    StackedRidge,
    curved_terms,
    draw_class_probabilities,
    select_curves,
    standardise,
)

# Keys are standardised, and cut off at the first number. Those of the next group lie beyond all of them.
_LARGEST_KEY, _KEY_SPACING = 100.0, 512.0
_QUANTILES = 12


@dataclass(frozen=True)
class GroupLimits(Limits):
    """Limits that replace a donor only by another of its group. `groups` has one for each of `exact`."""

    groups: Any = None

    def for_donors(self, rows: Array | slice) -> Limits:
        limits, groups = super().for_donors(rows), self.groups[rows]
        order = namespace(groups).argsort(groups[limits.allowed], kind="stable")
        return replace(self, exact=limits.exact, allowed=limits.allowed[order], groups=groups)

    def neighbours(self, donors: Array, aim: Array) -> tuple[Array, Array]:
        xp, values = namespace(donors), self.exact[self.allowed]
        ranked, first = xp.sort(values), self.groups[donors] * (len(values) + 1)
        keys = self.groups[self.allowed] * (len(values) + 1) + xp.searchsorted(ranked, values)
        last = xp.searchsorted(keys, first + len(values)) - 1
        above = xp.minimum(xp.searchsorted(keys, first + xp.searchsorted(ranked, aim)), last)
        return self.allowed[xp.maximum(above - 1, xp.searchsorted(keys, first))], self.allowed[above]


@dataclass(frozen=True)
class _Layout:
    """Items in a line for each group. `order` lists them by group, and `places` has each one's flat place."""

    order: Array
    starts: Array
    sizes: Array
    lines: Array
    places: Array

    @classmethod
    def of(cls, groups: Array, count: int) -> "_Layout":
        xp = namespace(groups)
        order, sizes = xp.argsort(groups, kind="stable"), tally(groups, count).astype("int64")
        starts, length = xp.cumsum(sizes) - sizes, int(sizes.max())
        lines = order[xp.minimum(starts[:, None] + xp.arange(length), len(order) - 1)]
        return cls(order, starts, sizes, lines, groups * length + xp.argsort(order) - starts[groups])

    def lay_out(self, items: Array, values: Array | float) -> Array:
        """Make groups by 1 by places, with these items' values, and 0 elsewhere."""
        lines = namespace(items).zeros(self.lines.size)
        lines[self.places[items]] = values
        return lines.reshape(len(self.lines), 1, -1)


@dataclass(frozen=True)
class _Donors:
    """A column's donors, sorted by group and then by label. Each has its place in the rows' layout.

    Attributes
    ----------
    used
        The rows' layout, with 1 for a donor.
    levels
        Each donor's rank among the distinct values of its group.
    scales
        The layout of the standardised labels, and then of their normal scores within each group.
    slope
        The geometric mean slope of those scores in the labels, which makes fits to the two comparable.
        It is huge where many labels tie.
    """

    layout: _Layout
    groups: Array
    places: Array
    used: Array
    levels: Array
    scales: Array
    slope: Array

    @classmethod
    def of(cls, target: Target, rows: _Layout, groups: Array) -> "_Donors":
        xp, layout = namespace(groups), _Layout.of(groups[target.observed], len(rows.sizes))
        observed, labels = target.observed[layout.order], target.labels[layout.order]
        groups, used = groups[observed], rows.lay_out(observed, 1.0)
        keys = groups * len(labels) + xp.searchsorted(target.labels, labels)
        first, past, starts = xp.searchsorted(keys, keys), xp.searchsorted(keys, keys, "right"), layout.starts
        levels = xp.cumsum(first == xp.arange(len(first)))
        scores = special(keys).ndtri(((first + past) / 2 - starts[groups]) / layout.sizes[groups])
        scales = standardise(
            xp.concatenate([rows.lay_out(observed, each) for each in (labels, scores)], 1), used
        )
        places = rows.places[observed]
        quantiles = starts[:, None] + layout.sizes[:, None] * xp.arange(1, 2 * _QUANTILES, 2) // (
            2 * _QUANTILES
        )
        picked = scales.swapaxes(0, 1).reshape(2, -1)[:, places[xp.minimum(quantiles, len(places) - 1)]]
        run, rise = xp.diff(picked, axis=2)
        slope = xp.exp(xp.log(xp.where(run > 0, rise / (run + 1e-30), 1e30)).mean(axis=1))
        return cls(
            layout, groups, places, used, levels - levels[starts[groups]], scales, slope[:, None, None]
        )

    def keys(self, values: Array, groups: Array | None = None) -> Array:
        """Set standardised values apart by group: the donors' groups, unless others are given."""
        offsets = (self.groups if groups is None else groups) * _KEY_SPACING
        return namespace(values).clip(values, -_LARGEST_KEY, _LARGEST_KEY) + offsets


class SmallGroups(Method):
    """Draws each group's model from its posterior, and matches within the group."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        assert context.groups is not None
        self._groups = context.groups
        self._rows = _Layout.of(self._groups, int(self._groups.max()) + 1)
        self._donors = {each.index: _Donors.of(each, self._rows, self._groups) for each in context.targets}
        self._classes = {
            each.index: int(self._donors[each.index].levels.max()) + 1
            for each in context.targets
            if each.classes or each.feature.levels
        }
        self._curves: dict[tuple[int, frozenset[int]], np.ndarray] = {}

    def prepare(self, pilot: Callable[[], Pilot]) -> None:
        """Choose each column's curves: in a first sweep as the start allows, then with all predictors."""
        chain = pilot()
        chain.sweep(self, 0)
        for step in chain.steps(1):
            self._design(step)

    def _design(self, step: Step) -> tuple[Array, Array]:
        """Lay out the standardised terms, and the responses: indicators, or labels on the better scale."""
        xp, rows, donors = namespace(step.values), self._rows, self._donors[step.target.index]
        design = self.context.terms.without(step.excluded_predictors).design(step.values, rows.lines.ravel())
        # With no predictor, the line of ones stands in for one.
        lines = design[len(design) > 1 :].reshape(-1, *rows.lines.shape).swapaxes(0, 1)
        terms = standardise(lines.astype("float64", order="C"), donors.used)
        if classes := self._classes.get(step.target.index):
            levels = rows.lay_out(step.target.observed[donors.layout.order], donors.levels)
            responses = (levels == xp.arange(classes)[:, None]) * donors.used
        else:
            plain = StackedRidge.fit(terms, donors.used, donors.scales, updates=0).variance
            is_ranked = plain[:, :1] * donors.slope**2 > plain[:, 1:]
            responses = xp.where(is_ranked, donors.scales[:, 1:], donors.scales[:, :1])
        if (key := (step.target.index, step.excluded_predictors)) not in self._curves:
            self._curves[key] = select_curves(terms, donors.used, standardise(responses, donors.used))
        if len(curves := self._curves[key]):
            terms = xp.concatenate([terms, standardise(curved_terms(terms, curves), donors.used)], axis=1)
        return terms, responses

    def fit(self, step: Step) -> Sampler:
        rows, donors, (terms, labels) = self._rows, self._donors[step.target.index], self._design(step)
        if classes := self._classes.get(step.target.index):
            probabilities = draw_class_probabilities(terms, donors.used, labels, step.generator)
            return _GroupClasses(self._groups, rows.places, donors, probabilities.reshape(classes, -1))
        fit = StackedRidge.fit(terms, donors.used, labels)
        (drawn, sigma), fitted = fit.draw(step.generator), fit.slopes @ terms
        residuals = standardise(labels - fitted, donors.used) * sigma
        labels, fitted, residuals = (each.ravel()[donors.places] for each in (labels, fitted, residuals))
        return _GroupMatching(
            self._groups, rows.places, donors, drawn.ravel(), labels, fitted, residuals, self.settings.pmm_k
        )


@dataclass(frozen=True)
class _GroupClasses:
    """Draws a class for each row, by its probabilities at the row's place, and then a donor of that class."""

    groups: Array
    places: Array
    donors: _Donors
    probabilities: Array

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        donors, count = self.donors, len(self.probabilities)
        classes = draw_classes(self.probabilities[:, self.places[rows]], generator.random(len(rows)))
        keys, aim = donors.groups * 2 * count + donors.levels, self.groups[rows] * 2 * count + classes
        return Draw(donors=donors.layout.order[nearest(keys, aim, 1, generator.random(len(rows)))])


@dataclass(frozen=True)
class _GroupMatching:
    """Gives a row its prediction plus the residual of one of its k nearest donors, as the nearest label.

    `predictions` are by the rows' places, and `labels`, `fitted` and `residuals` by donor.
    """

    groups: Array
    places: Array
    donors: _Donors
    predictions: Array
    labels: Array
    fitted: Array
    residuals: Array
    k: int

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        xp, donors, groups = namespace(rows), self.donors, self.groups[rows]
        predictions, uniforms = self.predictions[self.places[rows]], generator.random(len(rows))
        order = xp.argsort(keys := donors.keys(self.fitted), kind="stable")
        matched = order[nearest(keys[order], donors.keys(predictions, groups), self.k, uniforms)]
        # In a group of fewer than k donors, all are as near.
        lenders = donors.layout.starts[groups] + draw_below(donors.layout.sizes[groups], uniforms)
        aim = predictions + self.residuals[xp.where(donors.layout.sizes[groups] > self.k, matched, lenders)]
        matched = nearest(donors.keys(self.labels), donors.keys(aim, groups), 1, generator.random(len(rows)))
        return Draw(donors=donors.layout.order[matched])
