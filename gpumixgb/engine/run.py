"""Running a setup's chains on this machine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from gpumixgb.engine.chain import Chain, Job
from gpumixgb.engine.memory import chains_that_fit
from gpumixgb.engine.record import ChainKey, ChainRecorder, State
from gpumixgb.engine.workers import Workers, available_threads
from gpumixgb.methods.base import Context
from gpumixgb.methods.column import Draw, make_target
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.registry import make_method
from gpumixgb.methods.streams import Streams
from gpumixgb.options import MethodKind
from gpumixgb.plan.setup import Setup

Save = Callable[[ChainKey, State], None]


def unfinished(setup: Setup, states: Mapping[ChainKey, State], chains: Sequence[int]) -> dict[ChainKey, int]:
    """Count the steps that these chains have left, where they have any."""
    steps = {}
    for number, part in enumerate(setup.parts):
        for chain in chains:
            done = states[number, chain].iterations if (number, chain) in states else 0
            if (left := (setup.settings.maxit - done) * len(part.visit_sequence)) > 0:
                steps[number, chain] = left
    return steps


def run(
    setup: Setup,
    states: Mapping[ChainKey, State],
    chains: Sequence[int],
    advance: Callable[[], None],
    save: Save,
) -> None:
    """Take these chains on from their states, or from the start, and hand each new state to `save`."""
    left = unfinished(setup, states, chains)
    for number in range(len(setup.parts)):
        if starts := [(chain, states.get((number, chain))) for chain in chains if (number, chain) in left]:
            _run_part(setup, number, starts, advance, save)


def _run_part(
    setup: Setup,
    number: int,
    starts: Sequence[tuple[int, State | None]],
    advance: Callable[[], None],
    save: Save,
) -> None:
    starts = [(chain, state and state.to(setup.device)) for chain, state in starts]
    with open_part(setup, number, len(starts)) as work:
        method = make_method(work.context, setup.outcome)
        with setup.device.worker():
            method.prepare(partial(work.chain, 0))

        def task(place: int) -> None:
            chain, state = starts[place]
            recorder = ChainRecorder(
                work.job.targets, setup.settings.maxit, state, advance, partial(save, (number, chain))
            )
            started = work.chain(chain, state)
            started.run(method.for_chain(started.streams), recorder)

        work.context.parallel(task, len(starts))


@dataclass(frozen=True)
class PartRun:
    """One part of the table, ready for its chains. `streams` are the first chain's."""

    job: Job
    context: Context
    streams: Streams

    def chain(self, number: int, state: State | None = None) -> Chain:
        return Chain(self.job, *self.start(number, state))

    def start(self, number: int, state: State | None) -> tuple[Streams, list[Draw]]:
        """Give a chain's streams and first draws: fresh ones, or a state's for the targets with gaps."""
        streams, covered = replace(self.streams, chain=number), len(state.cells) if state else 0
        # In the paper, all chains begin from the same fill.
        start = self.streams if self.context.settings.kind is MethodKind.BOOSTING else streams
        fresh = replace(self.job, targets=self.job.targets[covered:]).initial_draws(start)
        return streams, [*(state.draws(self.job.targets[:covered]) if state else ()), *fresh]


@contextmanager
def open_part(
    setup: Setup, number: int, tasks: int, complete: Sequence[int] = (), for_new_rows: bool = False
) -> Iterator[PartRun]:
    """Make a part's targets, and workers for so many tasks. `complete` columns become targets too."""
    part, settings, device = setup.parts[number], setup.settings, setup.device
    matrix, cores = part.matrix, int(settings.xgb_params.get("nthread", 0))
    room = chains_that_fit(part, settings, tasks, device)
    workers = Workers(device, tasks, cores if cores > 0 else available_threads(), room, matrix.values.size)
    with workers.open():
        indices = [*part.visit_sequence, *complete]
        terms = LinearTerms.of(matrix.features, has_gaps=for_new_rows or part.keeps_gaps)
        targets = [make_target(matrix, index, part.rules[index], settings, terms) for index in indices]
        context = Context(
            matrix=matrix,
            targets=targets,
            computed=[column.index for column in setup.derived if column.index is not None],
            settings=settings,
            device=device,
            terms=terms,
            for_new_rows=for_new_rows,
            threads=workers.threads,
            check=workers.check,
            parallel=workers.run,
            clusters=part.clusters,
            groups=part.groups,
        )
        streams = Streams(device, setup.seed + (number << 64), 0)  # Groups must not share their draws.
        yield PartRun(
            Job(matrix.values, targets, part.relations, settings.initial, workers.check), context, streams
        )
