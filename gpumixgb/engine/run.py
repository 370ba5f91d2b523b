"""Running a setup's chains on this machine."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from gpumixgb.engine.chain import Job, run_chain
from gpumixgb.engine.compatible import run_compatible_chain
from gpumixgb.engine.memory import chains_that_fit
from gpumixgb.engine.record import Log, State
from gpumixgb.engine.variants import run_jointly, run_while_improving
from gpumixgb.engine.workers import Workers, available_threads
from gpumixgb.methods.boosting import Trainer
from gpumixgb.methods.forest import Forests
from gpumixgb.methods.joint import JointNormal
from gpumixgb.methods.learner import Learner
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.marginal import Marginal
from gpumixgb.methods.mixgb import Mixgb
from gpumixgb.methods.regression import Regression
from gpumixgb.methods.target import Target, make_target
from gpumixgb.methods.trees import Trees
from gpumixgb.options import Basis
from gpumixgb.plan.parts import Part
from gpumixgb.plan.setup import Setup

Key = tuple[int, int]
"""The number of a part, and of a chain."""
Keep = Callable[[Key, State], None]


def unfinished(setup: Setup, states: Mapping[Key, State], chains: Sequence[int]) -> dict[Key, int]:
    """The steps that these chains have left, where they have any."""
    steps = {}
    for number, part in enumerate(setup.parts):
        for chain in chains:
            done = states[number, chain].done if (number, chain) in states else 0
            if left := (setup.settings.maxit - done) * len(part.wanted):
                steps[number, chain] = left
    return steps


def run(
    setup: Setup, states: Mapping[Key, State], chains: Sequence[int], advance: Callable[[], None], keep: Keep
) -> None:
    """Take these chains on from their states, or from the start, and hand each new state to `keep`."""
    left = unfinished(setup, states, chains)
    for number in range(len(setup.parts)):
        if own := [chain for chain in chains if (number, chain) in left]:
            _run_part(setup, number, {chain: states.get((number, chain)) for chain in own}, advance, keep)


def _run_part(
    setup: Setup, number: int, earlier: Mapping[int, State | None], advance: Callable[[], None], keep: Keep
) -> None:
    starts = [(chain, state and state.to(setup.device)) for chain, state in earlier.items()]
    with working(setup, number, len(starts)) as (job, workers), warnings.catch_warnings():
        # With few trees, some rows are in every bag. Filters are shared, so the workers cannot set this.
        warnings.filterwarnings("ignore", "Some inputs do not have OOB scores")
        impute = _chain(job, setup, workers)

        def task(at: int) -> None:
            chain, state = starts[at]
            log = Log(job.targets, job.settings.maxit, state, advance, partial(keep, (number, chain)))
            impute(job, chain, log)

        workers.run(task, len(starts))


@contextmanager
def working(setup: Setup, number: int, tasks: int, open_ended: bool = False) -> Iterator[tuple[Job, Workers]]:
    """A part's job, and workers for so many tasks. `open_ended` models take rows with gaps anywhere."""
    part, settings, device = setup.parts[number], setup.settings, setup.device
    cores = int(settings.xgb_params.get("nthread", 0))
    room = chains_that_fit(part, tasks, device)
    workers = Workers(device, tasks, cores if cores > 0 else available_threads(), room)
    with workers.open():
        matrix, xp = part.matrix, device.xp
        terms = LinearTerms.of(matrix.features, matrix.values, open_ended or _keeps_gaps(part))
        targets = [make_target(matrix, index, part.rules[index], settings, terms) for index in part.wanted]
        derived = [
            (own, xp.flatnonzero(xp.isnan(matrix.values[:, own.index])))
            for own in setup.derived
            if own.index is not None
        ]
        seed = setup.seed + (number << 64)  # Groups must not share their draws.
        yield Job(matrix, targets, terms, derived, settings, device, seed, workers.check), workers


def _keeps_gaps(part: Part) -> bool:
    filled = {index: len(rule.missing) for index, rule in part.rules.items()}
    return any(feature.gaps > filled.get(index, 0) for index, feature in enumerate(part.matrix.features))


def _chain(job: Job, setup: Setup, workers: Workers) -> Callable[[Job, int, Log], None]:
    """What makes one imputation under the job's method."""
    settings = job.settings
    match settings.basis:
        case Basis.BOOSTING:
            method = boosting(job, learner_for(job, workers), job.targets, workers)
            if setup.outcome is None:
                return partial(run_chain, method)
            return partial(run_compatible_chain, method, setup.outcome)
        case Basis.REGRESSION:
            return partial(run_chain, Regression(settings))
        case Basis.TREE | Basis.FOREST:
            return partial(run_chain, Trees(settings, Forests(job.device, workers.threads)))
        case Basis.FOREST_MEAN:
            return partial(run_while_improving, Trees(settings, Forests(job.device, workers.threads)))
        case Basis.JOINT_NORMAL:
            return partial(run_jointly, JointNormal(job.matrix.values, job.terms, settings))
    return partial(run_chain, Marginal(settings))


def learner_for(job: Job, workers: Workers) -> Learner:
    trainer = Trainer(job.matrix, job.device, job.settings, workers.threads, job.check)
    return Learner(job.settings, trainer, job.terms)


def boosting(job: Job, learner: Learner, targets: Sequence[Target], workers: Workers) -> Mixgb:
    """The method, with the fits to these targets that all chains share."""
    method = Mixgb(learner, {})
    if job.settings.pmm_type in (0, 1):
        values = job.start(0)

        def fit_whole(turn: int) -> None:
            method.fit_whole(values, targets[turn], job.booster_seed(0, 0, turn) + 1)

        workers.run(fit_whole, len(targets))
    return method
