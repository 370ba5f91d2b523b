"""What a study asks of one column, beyond the method."""

from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

from gpumixgb.device import Array, namespace


@dataclass(frozen=True)
class Limits:
    """A shift of the imputed values, and then bounds on them.

    `exact` has the observed values in float64: by row in a `Rule`, and by donor in a target. A target's
    `allowed` has the donors within the bounds, in ascending order.
    """

    exact: Array
    low: float = -inf
    high: float = inf
    delta: float = 0.0
    allowed: Any = field(default=None, repr=False)

    def allows(self, values: Array) -> Array:
        return (values >= self.low) & (values <= self.high)

    def for_donors(self, rows: Array | slice) -> "Limits":
        """Give the limits of the column whose donors are these rows."""
        exact = self.exact[rows]
        allowed = namespace(exact).flatnonzero(self.allows(exact))
        return replace(
            self, exact=exact, allowed=allowed[namespace(exact).argsort(exact[allowed], kind="stable")]
        )

    def move_values(self, values: Array) -> Array:
        return namespace(values).clip(values + self.delta, self.low, self.high)

    def move_donors(self, donors: Array, generator: Any) -> Array:
        """Replace donors by others that obey the limits.

        A shifted value takes one of the two observed values around it, with the chances that keep its mean.
        """
        xp, ranked, aim = namespace(donors), self.exact[self.allowed], self.exact[donors] + self.delta
        above = xp.minimum(xp.searchsorted(ranked, aim), len(ranked) - 1)
        if not self.delta:
            return xp.where(self.allows(aim), donors, self.allowed[above])
        below = xp.maximum(above - 1, 0)
        rises = ranked[below] + generator.random(len(donors)) * (ranked[above] - ranked[below]) < aim
        return self.allowed[xp.where(rises, above, below)]


@dataclass(frozen=True)
class Rule:
    """The rows of a column to fill, and the columns of the matrix that may not predict them."""

    missing: Array
    excluded_predictors: frozenset[int]
    limits: Limits | None = None
    rounds: int | None = None
