"""The samplers of the mixgb methods: how a model's predictions become donors or values."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np

from gpumixgb.device import Array, namespace, special, to_host
from gpumixgb.methods.column import Draw, ObservedColumn
from gpumixgb.methods.matching import nearest
from gpumixgb.methods.model import LinearFit, Model
from gpumixgb.methods.strata import PropensityStrata
from gpumixgb.methods.streams import draw_below, draw_classes
from gpumixgb.methods.tails import Tail
from gpumixgb.methods.tilting import Matches, Tilt
from gpumixgb.models.ridge import solve_normal_equations
from gpumixgb.models.softmax import class_probabilities, likeliest_classes

# The prior standard deviation of the calibration curve's departures from the identity.
_CALIBRATION_SD = 0.3
# A saved model with more donors would be larger than the table, and match no closer to speak of.
MOST_KEPT_DONORS = 20_000


@dataclass(frozen=True)
class ResidualShift:
    """Gives a recipient its own prediction plus its donor's residual, as the nearest label of any donor.

    Where donors are sparse, the nearest ones all lie to one side, and their own values would be biased.
    Predictions are first calibrated by a parabola, fitted to the donors' labels and shrunk toward the
    identity. `log_spread` predicts the log of a residual's size, by which it is rescaled for its recipient.

    `labels` are the donors', ascending. Each has its prediction, and with `log_spread` its own size.
    `all_labels` are those of all observed rows, any of which may then give the value.
    """

    labels: Array
    predictions: Array
    intercept: float
    slope: float
    curvature: float
    log_spread: LinearFit | None = None
    donor_spreads: Array | None = None
    all_labels: Array | None = None

    @classmethod
    def fit(cls, labels: Array, predictions: Array) -> "ResidualShift":
        xp = namespace(labels)
        rows = xp.stack([xp.ones_like(predictions), predictions, predictions**2, labels - predictions])
        sums = to_host(rows @ rows.T)
        prior = np.array([0.0, 1.0, 1.0]) * (sums[3, 3] / sums[0, 0] / _CALIBRATION_SD**2 + 1e-6)
        return cls(labels, predictions, *solve_normal_equations(sums[:3, :3], sums[:3, 3], prior).tolist())

    def calibrated(self, predictions: Array) -> Array:
        return self.intercept + predictions * (1 + self.slope + self.curvature * predictions)

    def residuals(self, donors: Array | slice) -> Array:
        return self.labels[donors] - self.calibrated(self.predictions[donors])

    def aim(self, donors: Array, predictions: Array, values: Array, rows: Array) -> Array:
        """Compute the labels that these rows should get, given their predictions and their donors."""
        xp, matched = namespace(donors), self.predictions[donors]
        steepness = xp.maximum(1 + self.slope + self.curvature * (predictions + matched), 0)
        aim = self.labels[donors] + (predictions - matched) * steepness
        if self.log_spread is not None and self.donor_spreads is not None:
            aim += self.residuals(donors) * xp.expm1(
                self.log_spread.predict(values, rows) - self.donor_spreads[donors]
            )
        return aim

    def matches(self, rows: Array, predictions: Array, places: Array, log_spreads: Array | None) -> Matches:
        """Describe rows for a tilt. Past its turning point, the calibration curve is flat."""
        xp, limited = namespace(rows), predictions
        if self.curvature:
            turn = -(1 + self.slope) / (2 * self.curvature)
            limited = (xp.maximum if self.curvature > 0 else xp.minimum)(predictions, turn)
        spreads = None if log_spreads is None else xp.exp(log_spreads)
        return Matches(rows, predictions, places, self.calibrated(limited).astype("float32"), spreads)


@dataclass(frozen=True)
class Matching:
    """Predictive mean matching: each recipient takes one of the k donors whose predictions are nearest.

    donors[order] have the ascending `keys`, which are their predictions, set apart by any `strata`.
    With a `tilt`, the donors next to that one stand beside it as candidates.
    """

    model: Model
    donors: Array
    order: Array
    keys: Array
    k: int
    as_probability: bool = False
    strata: PropensityStrata | None = None
    shift: ResidualShift | None = None
    tilt: Tilt | None = None
    tails: tuple[Tail, ...] = ()

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        uniforms = generator.random(len(rows))
        predictions = matching_scale(self.model.predict(values, rows), self.as_probability)
        if self.shift is not None and column.has_sparse_donors:
            # No donor is near, so any lends its residual, and a calibration curve would only add error.
            straight, lenders = (
                replace(self.shift, slope=0.0, curvature=0.0),
                draw_below(len(self.donors), uniforms),
            )
            return Draw(values=straight.aim(lenders, predictions, values, rows))
        keys = predictions if self.strata is None else self.strata.keys(predictions, values, rows)
        places = nearest(self.keys, keys, self.k, uniforms)
        if (shift := self.shift) is None:
            return Draw(donors=self.donors[self.order[places]])
        if self.tilt is None:
            aim = shift.aim(self.order[places], predictions, values, rows)
        else:
            log_spreads = None if shift.log_spread is None else shift.log_spread.predict(values, rows)
            matches = shift.matches(rows, predictions, places, log_spreads)
            aim = self.tilt.draw(values, matches, generator.random(len(rows)))
        if shift.all_labels is None:
            draw = Draw(donors=self.donors[nearest(shift.labels, aim, 1, uniforms)])
        else:
            draw = Draw(donors=nearest(shift.all_labels, aim, 1, uniforms))
        for tail in self.tails:
            draw = tail.extend(draw, aim)
        return draw


def matching_scale(margins: Array, as_probability: bool) -> Array:
    margins = margins.astype("float64")
    return special(margins).expit(margins) if as_probability else margins


def sort_keys(keys: Array, has_ties: bool = True, generator: Any = None) -> tuple[Array, Array]:
    """Give the order of the donors' keys, and the keys in that order. A `generator` shuffles ties."""
    xp = namespace(keys)
    if generator is None:
        order = xp.argsort(keys, kind="stable" if has_ties else None)
    else:
        shuffled = xp.argsort(generator.random(len(keys)))
        order = shuffled[xp.argsort(keys[shuffled])]
    return order, keys[order]


class Output(Enum):
    """What is made of a prediction when there is no matching."""

    LIKELIEST_CLASS = "likeliest class"
    RANDOM_CLASS = "random class"
    VALUE = "value"
    NEAREST_VALUE = "nearest value"


@dataclass(frozen=True)
class Prediction:
    """Fills a gap from its own prediction."""

    model: Model
    output: Output

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        margins = self.model.predict(values, rows)
        if self.output in (Output.VALUE, Output.NEAREST_VALUE):
            return column.from_labels(margins, self.output is Output.VALUE, generator)
        uniforms = generator.random(len(rows))
        if self.output is Output.RANDOM_CLASS:
            classes = draw_classes(class_probabilities(margins), generator.random(len(rows)))
        else:
            classes = likeliest_classes(margins)
        return column.from_classes(classes, uniforms)


@dataclass(frozen=True)
class RandomDonor:
    """Draws among `donors` with no regard to other columns, in proportion to weights."""

    donors: Array
    cumulative_weights: Array

    @classmethod
    def of(cls, donors: Array, weights: Array | None = None) -> "RandomDonor":
        xp = namespace(donors)
        return cls(donors, xp.cumsum(xp.ones(len(donors)) if weights is None else weights, dtype="float64"))

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        aim = generator.random(len(rows)) * self.cumulative_weights[-1]
        return Draw(
            donors=self.donors[namespace(rows).searchsorted(self.cumulative_weights[:-1], aim, "right")]
        )


def thinned(array: Array, for_new_rows: bool) -> Array:
    """Keep evenly spaced entries, few enough for a saved model."""
    step = -(-len(array) // MOST_KEPT_DONORS) if for_new_rows else 1
    return array[step // 2 :: step]
