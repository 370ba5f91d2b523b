"""From a matrix to the fills of m chains."""

from collections.abc import Collection
from typing import NamedTuple

from gpumixgb.device import Array, Device, to_host
from gpumixgb.engine.chain import Job, run_chain
from gpumixgb.engine.progress import progress_bar
from gpumixgb.engine.trace import Trace
from gpumixgb.engine.workers import Workers, available_threads
from gpumixgb.methods.boosting import Trainer
from gpumixgb.methods.learner import Learner
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.mixgb import Mixgb
from gpumixgb.methods.target import Draw, make_target
from gpumixgb.options import Settings
from gpumixgb.table.fill import Fill
from gpumixgb.table.matrix import Matrix


class Result(NamedTuple):
    """`fills` is keyed by position in the table."""

    fills: dict[int, Fill]
    trace: Trace


def run(
    matrix: Matrix,
    wanted: Collection[int],
    settings: Settings,
    device: Device,
    m: int,
    seed: int,
    progress: bool,
) -> Result:
    """Fill the `wanted` columns of the matrix, each of which has gaps, m times."""
    if not wanted:
        return Result({}, Trace.empty(m))
    xp = device.xp
    workers = Workers(device, m, max(int(settings.xgb_params.get("nthread", 0)), 0) or available_threads())
    with workers.open():
        job = _prepare(matrix, wanted, settings, device, seed, workers)
        targets, last = job.targets, settings.maxit - 1
        fills = [
            Fill.empty(
                target.missing,
                m,
                settings.pmm_type is None and target.feature.floating and not target.classes,
            )
            for target in targets
        ]
        moments = xp.empty((m, settings.maxit, len(targets), 2))

        with progress_bar(m * settings.maxit * len(targets), progress) as advance:

            def chain(number: int) -> None:
                def report(iteration: int, turn: int, draw: Draw, cells: Array) -> None:
                    workers.check()
                    target, fill, cells = targets[turn], fills[turn], cells.astype("float64")
                    moments[number, iteration, turn, 0] = cells.mean()
                    moments[number, iteration, turn, 1] = cells.var()
                    if iteration == last and fill.donors is not None:
                        fill.donors[number] = target.observed[draw.picks]
                    elif iteration == last:
                        fill.values[number] = target.feature.centre + target.feature.scale * cells
                    advance()

                run_chain(job, number, report)

            workers.run(chain, m)
    features = [target.feature for target in targets]
    by_position = {feature.position: fill for feature, fill in zip(features, fills, strict=True)}
    return Result(dict(sorted(by_position.items())), Trace.of(features, to_host(moments)))


def _prepare(
    matrix: Matrix, wanted: Collection[int], settings: Settings, device: Device, seed: int, workers: Workers
) -> Job:
    features = matrix.features
    has_gaps = any(feature.gaps and index not in wanted for index, feature in enumerate(features))
    terms = LinearTerms(features, matrix.values, has_gaps)
    order = sorted(wanted, key=lambda index: (features[index].gaps, index))
    targets = [make_target(matrix, index, settings, terms) for index in order]
    method = Mixgb(
        Learner(settings, Trainer(matrix, device, settings.xgb_params, workers.threads), terms), {}
    )
    job = Job(matrix, targets, settings, method, device, seed)
    if settings.pmm_type in (0, 1):
        values = job.start(0)
        workers.run(
            lambda turn: method.fit_whole(values, targets[turn], job.booster_seed(0, 0, turn) + 1),
            len(targets),
        )
    return job
