"""From a matrix to the fills of m chains."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from gpumixgb.device import Array, Device, namespace, to_host
from gpumixgb.engine.chain import Job, Report, run_chain
from gpumixgb.engine.compatible import run_compatible_chain
from gpumixgb.engine.progress import progress_bar
from gpumixgb.engine.trace import Trace
from gpumixgb.engine.variants import run_jointly, run_while_improving
from gpumixgb.engine.workers import Workers, available_threads
from gpumixgb.methods.boosting import Trainer
from gpumixgb.methods.forest import Forests
from gpumixgb.methods.joint import JointNormal
from gpumixgb.methods.learner import Learner
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.marginal import Marginal
from gpumixgb.methods.mixgb import Mixgb
from gpumixgb.methods.outcome import OutcomeModel
from gpumixgb.methods.regression import Regression
from gpumixgb.methods.target import Draw, Target, make_target
from gpumixgb.methods.trees import Trees
from gpumixgb.options import Basis, Settings
from gpumixgb.table.fill import Fill
from gpumixgb.table.matrix import Matrix


def run(
    matrix: Matrix,
    wanted: Collection[int],
    settings: Settings,
    outcome: OutcomeModel | None,
    device: Device,
    m: int,
    seed: int,
    progress: bool,
) -> tuple[dict[int, Fill], Trace]:
    """Fill the `wanted` columns of the matrix m times. The fills are keyed by position in the table."""
    if not wanted:
        return {}, Trace.empty(m)
    cores = int(settings.xgb_params.get("nthread", 0))
    workers = Workers(device, m, cores if cores > 0 else available_threads())
    with workers.open(), progress_bar(m * settings.maxit * len(wanted), progress) as advance:
        job, terms = _prepare(matrix, wanted, settings, device, seed, workers)
        record = _Record(job.targets, settings, m, advance)
        chain = _chain(job, terms, outcome, workers)
        workers.run(lambda number: chain(job, number, partial(record.add, number)), m)
    features = [target.feature for target in job.targets]
    fills = {feature.position: fill for feature, fill in zip(features, record.fills, strict=True)}
    # A chain that stops by itself has one state to show, and none to judge convergence by.
    moments = record.moments[:, -1:] if settings.basis is Basis.FOREST_MEAN else record.moments
    return dict(sorted(fills.items())), Trace.of(features, to_host(moments))


def _prepare(
    matrix: Matrix, wanted: Collection[int], settings: Settings, device: Device, seed: int, workers: Workers
) -> tuple[Job, LinearTerms]:
    features = matrix.features
    has_gaps = any(feature.gaps and index not in wanted for index, feature in enumerate(features))
    terms = LinearTerms(features, matrix.values, has_gaps)
    order = sorted(wanted, key=lambda index: (features[index].gaps, index))
    targets = [make_target(matrix, index, settings, terms) for index in order]
    return Job(matrix, targets, settings, device, seed, workers.check), terms


def _chain(
    job: Job, terms: LinearTerms, outcome: OutcomeModel | None, workers: Workers
) -> Callable[[Job, int, Report], None]:
    """What makes one imputation under the job's method."""
    settings = job.settings
    match settings.basis:
        case Basis.BOOSTING if outcome is None:
            return partial(run_chain, _mixgb(job, terms, workers))
        case Basis.BOOSTING if outcome is not None:
            return partial(run_compatible_chain, _mixgb(job, terms, workers), outcome)
        case Basis.REGRESSION:
            return partial(run_chain, Regression(settings))
        case Basis.TREE | Basis.FOREST:
            return partial(run_chain, Trees(settings, Forests(job.device, workers.threads)))
        case Basis.FOREST_MEAN:
            return partial(run_while_improving, Trees(settings, Forests(job.device, workers.threads)))
        case Basis.JOINT_NORMAL:
            return partial(run_jointly, JointNormal(job.matrix.values, terms, settings))
    return partial(run_chain, Marginal(settings))


def _mixgb(job: Job, terms: LinearTerms, workers: Workers) -> Mixgb:
    trainer = Trainer(job.matrix, job.device, job.settings, workers.threads)
    method = Mixgb(Learner(job.settings, trainer, terms), {})
    if job.settings.pmm_type in (0, 1):
        values = job.start(0)

        def fit_whole(turn: int) -> None:
            method.fit_whole(values, job.targets[turn], job.booster_seed(0, 0, turn) + 1)

        workers.run(fit_whole, len(job.targets))
    return method


class _Record:
    """Where chains leave their results. It is allocated ahead, so that they own no memory once they end."""

    def __init__(
        self, targets: Sequence[Target], settings: Settings, m: int, advance: Callable[[], None]
    ) -> None:
        self._targets, self._last, self._advance = targets, settings.maxit - 1, advance
        self.fills = [Fill.empty(target.missing, m, target.takes_values(settings)) for target in targets]
        self.moments = namespace(targets[0].missing).empty((m, settings.maxit, len(targets), 2))

    def add(self, chain: int, iteration: int, turn: int, draw: Draw, cells: Array) -> None:
        target, fill, cells = self._targets[turn], self.fills[turn], cells.astype("float64")
        mean = cells.sum() / len(cells)
        self.moments[chain, iteration, turn, 0] = mean
        self.moments[chain, iteration, turn, 1] = ((cells - mean) ** 2).sum() / len(cells)
        if iteration == self._last and fill.donors is not None:
            fill.donors[chain] = target.observed[draw.picks]
        elif iteration == self._last:
            fill.values[chain] = target.feature.centre + target.feature.scale * cells
        self._advance()
