"""All columns at once, by the bootstrap and EM of Honaker and King (2010)."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gpumixgb.device import Array, namespace
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.matching import match
from gpumixgb.methods.normal import Incomplete
from gpumixgb.methods.regression import prior_rows
from gpumixgb.methods.sampler import draw_classes
from gpumixgb.methods.target import Draw, Target
from gpumixgb.options import Settings

# The share of distinct rows in a resample.
_IN_BAG = 0.632


class JointNormal:
    """Takes the matrix's linear terms, the indicators of categories included, for normal."""

    def __init__(self, values: Array, terms: LinearTerms, settings: Settings) -> None:
        xp, self._values, self._settings = namespace(values), values, settings
        owners = np.zeros(terms.width, dtype=int)
        for index in range(values.shape[1]):
            owners[np.setdiff1d(np.arange(terms.width), terms.allowed([index]))] = index
        gaps = xp.isnan(values).take(xp.asarray(owners), axis=1)
        self._owners, self._rows = owners, Incomplete(xp.where(gaps, np.float32("nan"), terms.expand(values)))
        self._prior = prior_rows(_IN_BAG * self._rows.fewest_observed, terms.width)

    def draws(
        self, targets: Sequence[Target], counts: Array | None, generator: Any, check: Callable[[], None]
    ) -> Iterator[Draw]:
        """A draw for each target, under the fit to a resample with these counts."""
        xp = namespace(self._values)
        weights = xp.ones(len(self._values)) if counts is None else counts
        filled = self._rows.draw(self._rows.fit(weights, self._prior, check), generator)
        for target in targets:
            own = xp.asarray(np.flatnonzero(self._owners == target.index))
            yield self._as_column(target, filled[target.missing[None, :], own[:, None]], generator)

    def _as_column(self, target: Target, drawn: Array, generator: Any) -> Draw:
        """From a row for each of the target's terms. Indicators, cut to lie in [0, 1], become chances."""
        xp, levels, count = namespace(drawn), target.feature.levels, len(target.missing)
        given, wanted = self._values[:, target.index][target.observed], drawn[0]
        if target.takes_values(self._settings) and not target.is_constant():
            return Draw(values=wanted)
        if levels:
            chances = xp.clip(1 - drawn if levels == 2 else drawn, 0, 1)
            rest = xp.maximum(1 - chances.sum(axis=0, keepdims=True), 0)
            wanted = draw_classes(xp.concatenate([chances, rest]), generator.random(count))
            given = xp.minimum(given, len(drawn))  # The levels that have no indicator are one class.
        return Draw(picks=match(given, wanted, 1, generator.random(count)))
