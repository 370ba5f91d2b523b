"""All columns at once, by the bootstrap and EM of Honaker and King (2010)."""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpumixgb.device import Array, namespace
from gpumixgb.methods.base import Context, Method, Sampler, Step
from gpumixgb.methods.column import Draw, ObservedColumn
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.matching import match
from gpumixgb.methods.normal import Incomplete
from gpumixgb.methods.regression import prior_rows
from gpumixgb.methods.resampling import bootstrap_counts
from gpumixgb.methods.streams import Purpose, Streams, draw_classes

# The share of distinct rows in a bootstrap sample.
_IN_BAG = 0.632


@dataclass(frozen=True)
class JointDraw:
    """A column's share of a joint draw, with a row for each of its terms, and that draw's generator."""

    drawn: Array
    as_values: bool
    generator: Any

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        xp, levels, drawn = namespace(values), column.feature.levels, self.drawn[:, rows]
        observed, aims = column.cells, drawn[0]
        if self.as_values:
            return Draw(values=aims)
        if levels:  # Indicators, cut to lie in [0, 1], become probabilities.
            shares = xp.clip(1 - drawn if levels == 2 else drawn, 0, 1)
            rest = xp.maximum(1 - shares.sum(axis=0, keepdims=True), 0)
            aims = draw_classes(xp.concatenate([shares, rest]), self.generator.random(len(rows)))
            observed = xp.minimum(observed, len(drawn))  # The levels that have no indicator are one class.
        return Draw(donors=match(observed, aims, 1, self.generator.random(len(rows))))


class JointNormal(Method):
    """The method "amelia". It takes the linear terms, the indicators of categories included, for normal."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        values, terms = context.matrix.values, LinearTerms.of(context.matrix.features, has_gaps=True)
        xp, self._columns = namespace(values), np.array(terms.columns)
        gaps = xp.isnan(values).take(xp.asarray(self._columns), axis=1)
        design = xp.ascontiguousarray(terms.design(values, xp.arange(len(values)))[1:].T)
        self._rows = Incomplete(xp.where(gaps, np.float32("nan"), design))
        self._prior = prior_rows(_IN_BAG * self._rows.fewest_observed, terms.width)

    def for_chain(self, streams: Streams) -> "JointNormal":
        """Fit the normal to a bootstrap sample, and draw all gaps from it."""
        method, rows = copy(self), len(self.context.matrix.values)
        weights = self.context.device.xp.ones(rows)
        if self.settings.bootstrap:
            weights = bootstrap_counts(rows, streams.generator(Purpose.RESAMPLE))
        method._generator = generator = streams.generator(Purpose.COLUMN)
        method._drawn = self._rows.draw(self._rows.fit(weights, self._prior, self.context.check), generator)
        return method

    _generator: Any
    _drawn: Array

    def fit(self, step: Step) -> Sampler:
        target = step.target
        terms = namespace(step.values).asarray(np.flatnonzero(self._columns == target.index))
        as_values = target.takes_values(self.settings) and not target.is_constant
        return JointDraw(self._drawn.take(terms, axis=1).T, as_values, self._generator)
