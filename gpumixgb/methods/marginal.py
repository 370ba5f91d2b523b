"""Fills that look at no other column: a chain's initial fills, and the methods "sample" and "naive"."""

from dataclasses import dataclass
from typing import Any

from gpumixgb.device import Array, namespace
from gpumixgb.methods.base import Method, Sampler, Step
from gpumixgb.methods.column import Draw, ObservedColumn
from gpumixgb.methods.streams import draw_below
from gpumixgb.options import MethodKind


@dataclass(frozen=True)
class MarginalFill:
    """Fills in the way that `how` names, as the option `initial` does.

    A category takes its mode where `how` has no meaning for it. A number that is not to be taken
    `as_values` becomes the nearest observed one.
    """

    how: str
    as_values: bool = True

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        xp, count, labels = namespace(values), len(rows), column.labels
        if self.how in ("sample", "sequential"):
            return Draw(donors=draw_below(len(labels), generator.random(count)))
        if self.how == "median" and not column.feature.levels:
            return Draw(donors=xp.full(count, len(labels) // 2))
        if self.how == "mode" or column.feature.kind.has_levels:
            sizes = xp.searchsorted(labels, labels, side="right") - xp.searchsorted(labels, labels)
            return Draw(donors=xp.zeros(count, dtype="int64") + xp.argmax(sizes))
        cells = column.cells.astype("float64")
        noise = generator.standard_normal(count) if self.how == "normal" else xp.zeros(count)
        return column.from_labels(cells.mean() + cells.std() * noise, self.as_values, generator)


class Marginal(Method):
    """A random observed value, or else the mean of a number and the mode of a category."""

    def fit(self, step: Step) -> Sampler:
        how = "sample" if self.settings.kind is MethodKind.SAMPLE else "mean"
        return MarginalFill(how, step.target.takes_values(self.settings))
