"""Fills that look at no other column."""

from dataclasses import dataclass

from gpumixgb.device import Array
from gpumixgb.methods.initial import initial_fill
from gpumixgb.methods.mixgb import Step
from gpumixgb.methods.target import Draw, Target
from gpumixgb.options import Basis, Settings


@dataclass(frozen=True)
class Marginal:
    """A random observed value, or else the mean of a number and the mode of a category."""

    settings: Settings

    def draw(self, values: Array, target: Target, step: Step) -> Draw:
        how = "sample" if self.settings.basis is Basis.SAMPLE else "mean"
        draw = initial_fill(how, values, target, step.generator)
        return draw if draw.values is None else target.closest(draw.values, self.settings, step.generator)
