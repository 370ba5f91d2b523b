"""The default method, "mixgb-oob". docs/methods.md gives the reason for each part.

A pilot chain chooses what need not differ between chains: see pilot.py. A column's step is in
half_sample.py. It is taken in two parts where a column has a spike, in blocks where columns go missing
together, and with a mixed model where the rows have clusters.
"""

from collections.abc import Callable
from dataclasses import dataclass

from gpumixgb.methods.base import Context, Method, Pilot, Sampler, Step
from gpumixgb.methods.blocked import Blocks
from gpumixgb.methods.half_sample import PILOT_ITERATION, TunedFitter
from gpumixgb.methods.multilevel import MultilevelFitter
from gpumixgb.methods.two_part import TwoPartFitter


@dataclass(frozen=True)
class _PilotFitter:
    """Tunes each step before it fits it."""

    fitter: TunedFitter
    thorough: bool

    def fit(self, step: Step) -> Sampler:
        self.fitter.tune(step, self.thorough)
        return self.fitter.fit(step._replace(iteration=PILOT_ITERATION))


class OutOfBag(Method):
    """Draws columns by half-sample models and out-of-bag donors."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._fitter: TunedFitter = (TwoPartFitter if context.clusters is None else MultilevelFitter)(context)
        self._blocks = Blocks()

    def prepare(self, pilot: Callable[[], Pilot]) -> None:
        """Tune each column: in a first sweep as the start allows, and then with all of its predictors."""
        chain, context, iterates = pilot(), self.context, self.settings.maxit > 1
        if len(context.targets) > 1:
            chain.sweep(_PilotFitter(self._fitter, thorough=not iterates), 0)
        if iterates or len(context.targets) == 1:
            self._tune(steps := chain.steps(1))
        if iterates and not context.for_new_rows and context.clusters is None:
            self._blocks = Blocks.find(steps, [self._fitter.tuning(step).unexplained for step in steps])
            self._tune(self._blocks.reduced(chain.steps(1)))

    def _tune(self, steps: list[Step]) -> None:
        if steps:
            self.context.parallel(lambda turn: self._fitter.tune(steps[turn], thorough=True), len(steps))

    def fit(self, step: Step) -> Sampler:
        return self._blocks.fit(step, self._fitter.fit)
