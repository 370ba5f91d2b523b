"""Long tails, and the values past a column's last donors where the gaps lie in such a tail."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.methods.column import Draw

# A tail is long that reaches this many times as far from the median as the outer deciles do.
_LONG_TAIL = 4
# A line is fitted to so many of the last donors. It may go this many times as far as the observed values do.
_TAIL_DONORS, _REACH = 6, 3
FEWEST_TAIL_DONORS = 10 * _TAIL_DONORS


def long_tails(ascending: Array) -> list[int]:
    """List the sides, -1 and 1, on which the extremes lie far beyond the other values."""
    places = (np.array([0, 0.1, 0.5, 0.9, 1]) * (len(ascending) - 1)).astype(int)
    least, low, middle, high, most = to_host(ascending[namespace(ascending).asarray(places)]).tolist()
    limit = _LONG_TAIL * max(high - middle, middle - low)
    return [side for side, reach in ((-1, middle - least), (1, most - middle)) if reach > limit]


@dataclass(frozen=True)
class Tail:
    """Past the `label` of one `donor`, the value rises with this `slope`, by at most `reach`.

    Each chain fits the line to its own donors. Half-samples understate how uncertain extremes are, so it
    also scales the slope by a random factor from a half to one and a half.
    `side` is 1 for the upper tail, and -1 for the lower.
    """

    side: int
    donor: int
    label: float
    slope: float
    reach: float

    @classmethod
    def fit(cls, side: int, donors: Array, labels: Array, cells: Array, generator: Any) -> "Tail":
        """Fit it to ascending `donors`. The `labels` and `cells` are those of all observed rows."""
        xp, last = namespace(donors), donors[::side][-_TAIL_DONORS - 1 :]
        extreme, uniforms = xp.broadcast_to(cells[::side][-1], last.shape), generator.random(len(last))
        lines = last.astype("float64"), labels[last], cells[last], extreme, uniforms
        donor, label, cell, end, uniform = to_host(xp.stack(lines))
        rise, run = (side * float((line - line[0]).sum()) for line in (cell, label))
        slope = rise / max(run, 1e-9) * (0.5 + uniform[0])
        return cls(side, int(donor[0]), float(label[0]), float(slope), float(_REACH * abs(end[0] - cell[0])))

    def extend(self, draw: Draw, labels: Array) -> Draw:
        """Move the rows of a draw whose labels lie in the tail onto the line."""
        xp, beyond = namespace(labels), self.side * (labels - self.label)
        excess = self.side * xp.clip(self.slope * beyond, 0, self.reach)
        return Draw(
            donors=xp.where(beyond > 0, self.donor, draw.donors),
            excess=excess if draw.excess is None else draw.excess + excess,
        )
