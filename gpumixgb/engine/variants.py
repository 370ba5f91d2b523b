"""Two imputations that depart from Algorithm 1's loop."""

from math import inf

from gpumixgb.engine.chain import Job, Method, Purpose, settled, sweep
from gpumixgb.engine.record import Log
from gpumixgb.methods.joint import JointNormal


def run_while_improving(method: Method, job: Job, chain: int, log: Log) -> None:
    """Sweep until the error stops falling, and keep the sweep before (Stekhoven and Bühlmann, 2012)."""
    values, least, improving = job.start(chain), inf, True
    for iteration in range(job.settings.maxit):
        if improving:
            latest = list(sweep(method, job, values, chain, iteration))
            error = sum(draw.error for _, draw, _ in latest)
            if improving := not iteration or error < least:
                least, kept = error, latest
        for outcome in kept:
            log.add(iteration, *outcome)


def run_jointly(model: JointNormal, job: Job, chain: int, log: Log) -> None:
    """Draw all targets at once."""
    counts, _ = job.resamples(chain, 0)
    generator = job.generator(Purpose.COLUMN, chain)
    draws = model.draws(job.targets, counts, generator, job.check)
    for turn, (target, draw) in enumerate(zip(job.targets, draws, strict=True)):
        draw = settled(target, draw, generator)
        log.add(0, turn, draw, target.cells(job.matrix.values, draw))
