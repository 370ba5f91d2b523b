"""Two imputations that depart from Algorithm 1's loop."""

from math import inf

from gpumixgb.engine.chain import Job, Method, Purpose, Report, sweep
from gpumixgb.methods.joint import JointNormal


def run_while_improving(method: Method, job: Job, chain: int, report: Report) -> None:
    """Sweep until the error stops falling, and keep the sweep before (Stekhoven and Bühlmann, 2012)."""
    values, least, improving = job.start(chain), inf, True
    for iteration in range(job.settings.maxit):
        if improving:
            latest = list(sweep(method, job, values, chain, iteration))
            error = sum(draw.error for _, draw, _ in latest)
            if improving := not iteration or error < least:
                least, kept = error, latest
        for outcome in kept:
            report(iteration, *outcome)


def run_jointly(model: JointNormal, job: Job, chain: int, report: Report) -> None:
    """Draw all targets at once."""
    counts, _ = job.resamples(chain, 0)
    draws = model.draws(job.targets, counts, job.generator(Purpose.COLUMN, chain), job.check)
    for turn, (target, draw) in enumerate(zip(job.targets, draws, strict=True)):
        report(0, turn, draw, target.cells(job.matrix.values, draw))
