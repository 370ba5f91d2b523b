"""A column's fitted step, which draws for any rows: the table's own gaps, or new ones."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from gpumixgb.device import Array, namespace, special, to_host
from gpumixgb.methods.balance import Bands
from gpumixgb.methods.learner import Model
from gpumixgb.methods.matching import nearest
from gpumixgb.methods.target import Draw, Known
from gpumixgb.models.softmax import softmax

# The prior standard deviation of the parabola's departures from the identity.
_BEND = 0.3


class Use(Enum):
    """What is made of a prediction."""

    MATCH = "match"
    LIKELIEST_CLASS = "likeliest class"
    RANDOM_CLASS = "random class"
    VALUE = "value"
    NEAREST_VALUE = "nearest value"


@dataclass(frozen=True)
class Shift:
    """Moves a donor's label by the gap between its prediction, `given`, and its recipient's.

    Where donors are sparse, the nearest ones all lie to one side, and their own values would be biased.
    The gap is measured on a parabola fitted to the donors' labels, and shrunk toward the identity.
    """

    labels: Array
    given: Array
    slope: float
    bend: float

    @classmethod
    def fit(cls, labels: Array, given: Array) -> "Shift":
        xp = namespace(labels)
        rows = xp.stack([xp.ones_like(given), given, given**2, labels - given])
        sums = to_host(rows @ rows.T)
        prior = np.diag([0.0, 1.0, 1.0]) * (sums[3, 3] / sums[0, 0] / _BEND**2 + 1e-6)
        return cls(labels, given, *np.linalg.solve(sums[:3, :3] + prior, sums[:3, 3]).tolist()[1:])

    def move(self, found: Array, wanted: Array, uniforms: Array) -> Array:
        """The donors whose labels are nearest to the moved ones."""
        matched = self.given[found]
        steepness = namespace(found).maximum(1 + self.slope + self.bend * (wanted + matched), 0)
        return nearest(self.labels, self.labels[found] + (wanted - matched) * steepness, 1, uniforms)


@dataclass(frozen=True)
class Donors:
    """The picks in `pool`, ready for predictive mean matching: pool[order] have the ascending `keys`."""

    pool: Array
    order: Array
    keys: Array
    k: int
    as_chances: bool
    bands: Bands | None
    shift: Shift | None

    def match(self, values: Array, rows: Array, margin: Array, uniforms: Array) -> Array:
        wanted = on_scale(margin, self.as_chances)
        keys = (
            wanted if self.bands is None else self.bands.keys(wanted, self.bands.score.margin(values, rows))
        )
        found = self.order[nearest(self.keys, keys, self.k, uniforms)]
        return self.pool[found if self.shift is None else self.shift.move(found, wanted, uniforms)]


def on_scale(margin: Array, as_chances: bool) -> Array:
    margin = margin.astype("float64")
    return special(margin).expit(margin) if as_chances else margin


@dataclass(frozen=True)
class Conditional:
    """Draws from a model of the column given the others."""

    model: Model
    use: Use
    donors: Donors | None = None

    def draw(self, known: Known, values: Array, rows: Array, uniforms: Array) -> Draw:
        """`uniforms` has a row of draws for these rows of the matrix, and a second past two classes."""
        wanted = self.model.margin(values, rows)
        if self.donors is not None:
            return Draw(picks=self.donors.match(values, rows, wanted, uniforms[0]))
        if self.use is Use.VALUE:
            return Draw(values=wanted)
        if self.use is Use.NEAREST_VALUE:
            return Draw(picks=nearest(known.labels, wanted, 1, uniforms[0]))
        if self.use is Use.RANDOM_CLASS:
            classes = draw_classes(softmax(wanted.T), uniforms[1])
        else:
            classes = wanted.argmax(axis=1) if known.classes > 2 else (wanted > 0).astype("int64")
        return Draw(picks=known.of_class(classes, uniforms[0]))


@dataclass(frozen=True)
class Unconditional:
    """Draws among the picks in `pool`, whose weights add up to `running`."""

    pool: Array
    running: Array

    def draw(self, known: Known, values: Array, rows: Array, uniforms: Array) -> Draw:
        at = namespace(uniforms).searchsorted(self.running[:-1], uniforms[0] * self.running[-1], side="right")
        return Draw(picks=self.pool[at])


Sampler = Conditional | Unconditional


def draw_classes(chances: Array, uniforms: Array) -> Array:
    """A position along the first axis, in proportion to the chances there."""
    running = namespace(chances).cumsum(chances, axis=0)
    return (running[:-1] <= uniforms * running[-1]).sum(axis=0)
