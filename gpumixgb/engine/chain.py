"""One chain of imputations: the loop of Algorithm 1 in Deng and Lumley (2022), for every method.

A chain fills the gaps roughly. In each iteration it then sweeps over the incomplete columns: it fits a
sampler to a column's observed rows, given the other columns as they stand, and draws the gaps from it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpumixgb.device import Array
from gpumixgb.engine.record import ChainRecorder
from gpumixgb.engine.related import RelatedColumns
from gpumixgb.methods.base import Fitter, Method, Step
from gpumixgb.methods.column import Draw, Target
from gpumixgb.methods.marginal import MarginalFill
from gpumixgb.methods.streams import Purpose, Streams
from gpumixgb.plan.relations import Relations


@dataclass(frozen=True)
class Job:
    """What all chains of one table share, and only read.

    Attributes
    ----------
    values
        The matrix, with its gaps.
    targets
        The columns to draw, in the order of their visits.
    relations
        The rules that read other columns: follow-ups, derived columns, and limits that are expressions.
    initial
        The kind of first fill, as the option names it.
    check
        Raises once the run is to stop.
    """

    values: Array
    targets: Sequence[Target]
    relations: Relations
    initial: str
    check: Callable[[], None] = lambda: None

    def initial_draws(self, streams: Streams) -> list[Draw]:
        fill, generator = MarginalFill(self.initial), streams.generator(Purpose.START)
        return [fill.draw(target, self.values, target.missing, generator) for target in self.targets]

    def excluded_predictors(self, turn: int, is_first_sweep: bool) -> frozenset[int]:
        """List what may not predict a target. In a sequential start, that is also all not yet drawn."""
        excluded = self.targets[turn].excluded_predictors
        if not is_first_sweep or self.initial != "sequential":
            return excluded
        waiting = {target.index for target in self.targets[turn:] if len(target.missing)}
        computed = {column.index for column in self.relations.derived if waiting & column.sources.keys()}
        return excluded | waiting | {index for index in computed if index is not None}


class Chain:
    """A chain's own copy of the matrix, `values`, completed by the latest of its `draws`."""

    def __init__(self, job: Job, streams: Streams, draws: Sequence[Draw]) -> None:
        self.job, self.streams, self.values = job, streams, job.values.copy(order="F")
        self.draws = {target.index: draw for target, draw in zip(job.targets, draws, strict=True)}
        self.related = RelatedColumns(job.relations, job.targets, self.values, job.values)
        self.related.write(list(zip(job.targets, draws, strict=True)), is_start=True)

    def step(self, iteration: int, sweep: int, turn: int) -> Step:
        excluded = self.job.excluded_predictors(turn, iteration == sweep == 0)
        generator = self.streams.generator(Purpose.COLUMN, iteration, turn, sweep)
        seed, target = self.streams.library_seed(iteration, turn), self.job.targets[turn]
        return Step(self.values, target, excluded, iteration, sweep, turn, generator, seed, self.draws)

    def steps(self, iteration: int) -> list[Step]:
        return [self.step(iteration, 0, turn) for turn in range(len(self.job.targets))]

    def sweep(
        self,
        method: Fitter,
        iteration: int,
        sweep: int = 0,
        advance: Callable[[], None] | None = None,
        shifts: bool = True,
    ) -> None:
        """Draw each target once, given the others. A sweep that only prepares the next adds no `delta`."""
        for turn, target in enumerate(self.job.targets):
            self.job.check()
            step = self.step(iteration, sweep, turn)
            self._write([(target, self.related.draw(method.fit(step), step, shifts))])
            self._write(self.related.constrain(target))
            if advance:
                advance()

    def _write(self, draws: Sequence[tuple[Target, Draw]]) -> None:
        self.draws.update((target.index, draw) for target, draw in draws)
        self.related.write(draws)

    def run(self, method: Method, recorder: ChainRecorder) -> None:
        """Make the iterations that are left, and record each."""
        best: dict[int, Draw] = {}
        ended = False
        for iteration in recorder.iterations:
            sweeps = 0 if ended else method.sweeps(iteration)
            for sweep in range(sweeps):
                is_last = sweep == sweeps - 1
                self.sweep(method, iteration, sweep, recorder.advance if is_last else None, shifts=is_last)
            ended = ended or (bool(best) and not method.improved(self.draws, best))
            best = best if ended else dict(self.draws)
            recorder.record(iteration, best)
