"""What a study asks of one column, beyond the method."""

from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

from gpumixgb.device import Array, namespace
from gpumixgb.table.grid import Grid


@dataclass(frozen=True)
class Limits:
    """A shift of the imputed values, and then bounds on them.

    Attributes
    ----------
    exact
        The observed values in float64: by row in a `Rule`, and by donor in a target.
    low, high, delta
        Numbers. For one draw, they are arrays with an entry for each row where expressions add to them.
    low_text, high_text, shifts
        Bounds that are expressions, and amounts to add where conditions hold.
    grid
        The values that the column may take, if its fills need not be those of donors.
    has_sparse_donors, has_few_donors
        Whether donors lie far apart beside the error of a prediction, or are few beside the gaps.
    open_tails
        The sides, -1 and 1, with a long tail that is mostly gaps. Fills there may pass the donors.
    allowed
        A target's donors within the numeric bounds, in ascending order.
    """

    exact: Array
    low: Any = -inf
    high: Any = inf
    delta: Any = 0.0
    low_text: str | None = None
    high_text: str | None = None
    shifts: dict[str, float] = field(default_factory=dict)
    grid: Grid | None = None
    has_sparse_donors: bool = False
    has_few_donors: bool = False
    open_tails: tuple[int, ...] = ()
    allowed: Any = field(default=None, repr=False)

    @property
    def is_shifted(self) -> bool:
        return bool(self.shifts or self.delta)

    def allows(self, values: Array) -> Array:
        return (values >= self.low) & (values <= self.high)

    def for_donors(self, rows: Array | slice) -> "Limits":
        """Give the limits of the column whose donors are these rows."""
        exact = self.exact[rows]
        allowed = namespace(exact).flatnonzero(self.allows(exact))
        return replace(
            self, exact=exact, allowed=allowed[namespace(exact).argsort(exact[allowed], kind="stable")]
        )

    def move_values(self, values: Array, floating: bool, generator: Any) -> Array:
        """Shift values, and move those beyond a bound to it. Where bounds cross, the lower one holds."""
        xp, grid, moved = namespace(values), self.grid, values + self.delta
        if grid is None:
            return xp.maximum(xp.minimum(moved, self.high), self.low)
        if self.is_shifted and not floating:  # Rounding at random keeps the mean.
            moved = grid.possible(grid.snap(moved + (generator.random(len(moved)) - 0.5) * grid.spacing))
        zeros = xp.zeros_like(moved)
        moved = xp.where(moved > self.high, grid.snap(zeros + self.high, -1), moved)
        return xp.where(moved < self.low, grid.snap(zeros + self.low, 1), moved)

    def move_donors(self, donors: Array, generator: Any) -> Array:
        """Replace donors by others that obey the limits.

        A shifted value takes one of the two observed values around it, with the chances that keep its mean.
        """
        xp, aim = namespace(donors), self.exact[donors] + self.delta
        below, above = self.neighbours(donors, aim)
        if not self.is_shifted:
            return xp.where(self.allows(aim), donors, above)
        low, high = self.exact[below], self.exact[above]
        return xp.where(low + generator.random(len(donors)) * (high - low) < aim, above, below)

    def neighbours(self, donors: Array, aim: Array) -> tuple[Array, Array]:
        """Find the allowed donors just below and above the value that each donor is to move to."""
        xp = namespace(donors)
        above = xp.minimum(xp.searchsorted(self.exact[self.allowed], aim), len(self.allowed) - 1)
        return self.allowed[xp.maximum(above - 1, 0)], self.allowed[above]


@dataclass(frozen=True)
class Rule:
    """The rows of a column to draw, and the columns of the matrix that may not predict them.

    Attributes
    ----------
    required
        The rows that the result needs, if others are drawn only so that their gaps predict nothing.
    after, beside
        The columns that a sweep visits before this one, and those that it visits next to it.
    """

    missing: Array
    excluded_predictors: frozenset[int]
    limits: Limits | None = None
    rounds: int | None = None
    required: Array | None = None
    after: frozenset[int] = frozenset()
    beside: frozenset[int] = frozenset()

    @property
    def shown(self) -> Array:
        """The rows that a completed table may have filled."""
        return self.missing if self.required is None else self.required
