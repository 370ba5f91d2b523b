"""What a study asks of one column, beyond the method."""

from dataclasses import dataclass
from math import inf

from gpumixgb.device import Array, namespace


@dataclass(frozen=True)
class Limits:
    """A shift of the imputed values, and then bounds on them. `exact` has observed values, in float64."""

    exact: Array
    low: float = -inf
    high: float = inf
    delta: float = 0.0

    def allows(self, values: Array) -> Array:
        return (values >= self.low) & (values <= self.high)

    def values(self, drawn: Array) -> Array:
        return namespace(drawn).clip(drawn + self.delta, self.low, self.high)

    def picks(self, drawn: Array, uniforms: Array | None) -> Array:
        """Positions in `exact` that obey the limits.

        A shifted value takes one of the two observed values around it, with the chances that keep its mean.
        """
        xp = namespace(drawn)
        aim = self.exact[drawn] + self.delta
        allowed = xp.flatnonzero(self.allows(self.exact))
        allowed = allowed[xp.argsort(self.exact[allowed], kind="stable")]
        ranked = self.exact[allowed]
        above = xp.minimum(xp.searchsorted(ranked, aim), len(ranked) - 1)
        if not self.delta:
            return xp.where(self.allows(aim), drawn, allowed[above])
        below = xp.maximum(above - 1, 0)
        rises = ranked[below] + uniforms * (ranked[above] - ranked[below]) < aim
        return allowed[xp.where(rises, above, below)]


@dataclass(frozen=True)
class Rule:
    """The rows to fill, and the matrix's columns that may not predict them. Limits go by row."""

    missing: Array
    barred: frozenset[int]
    limits: Limits | None = None
    rounds: int | None = None
