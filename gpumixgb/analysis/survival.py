"""A Cox model's cumulative hazard for new rows, with its variance (Tsiatis 1981)."""

import numpy as np

from gpumixgb.analysis.model import AnalysedRows
from gpumixgb.device import namespace, to_host
from gpumixgb.errors import ModelError
from gpumixgb.models.cox import Cox, risk_sets
from gpumixgb.models.design import Design
from gpumixgb.models.expression import Values
from gpumixgb.models.factors import level_positions
from gpumixgb.models.matrix import DesignMatrix

_MAX_SPANS = 200  # With sandwich errors, each distinct stratum and time costs a pass over the table.


def log_cumulative_hazard(
    design: Design, table: AnalysedRows, rows: Values, beta: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate each new row's log hazard over its time, and the variance. It is -inf before any event."""
    x, new_x, outcome = design.matrix(table.values), design.matrix(rows), design.outcome(table.values)
    xp, centre = namespace(x), x.mean(axis=0)
    x, new_x, strata, new_strata = (
        x - centre,
        new_x - centre,
        design.strata(table.values),
        design.strata(rows),
    )
    offset, new_offset = design.offset(table.values), design.offset(rows)
    if offset is None or new_offset is None:
        offset, new_offset = xp.zeros(len(x)), xp.zeros(len(new_x))
    *start, time = (variable.at(rows) for variable in design.times)
    if new_strata is not None and bool(xp.isnan(level_positions(new_strata, xp.unique(strata))).any()):
        raise ModelError("Some rows to predict for are in a stratum that the table lacks. Leave them out.")
    if bool((time < (start[0] if start else 0)).any()):
        raise ModelError("Some rows to predict for end before they start. Check their times.")
    if float(time.max()) > (last := float(outcome[-2].max())):
        raise ModelError(f"No row was followed beyond {last:g}. Predict for times up to that.")

    sets = risk_sets(outcome, strata)
    cox = Cox(x, sets, xp.ones(len(x)) if table.weights is None else table.weights, offset)
    _, risk, total, means = cox.risks(beta)
    steps, (first, stop) = cox.tie_weights / total, sets.span(time, start[0] if start else None, new_strata)
    baseline = sets.between(steps, first, stop)
    gradient = DesignMatrix(new_x - (sets.between(means * steps, first, stop) / baseline).T)
    variance = gradient.quadratic(covariance)
    if table.sampling is None:
        variance += sets.between(steps / total, first, stop) / baseline**2
    else:
        # The baseline's own error, and its covariance with the coefficients, from each row's influence.
        spans, which = xp.unique(first * (len(steps) + 1) + stop, return_inverse=True)
        if len(spans) > _MAX_SPANS:
            raise ModelError(
                f"With sandwich errors, predict for at most {_MAX_SPANS} times and strata at once."
            )
        events, back, k = xp.arange(len(steps)), xp.argsort(sets.order), len(beta)
        influences = xp.empty((len(spans), len(x)))
        for row, span in enumerate(to_host(spans).tolist()):
            low, high = divmod(span, len(steps) + 1)
            inside = ((events >= low) & (events < high)) / total
            influence = -risk * sets.exposure(steps * inside)
            influence[sets.events] += cox.weights[sets.events] * sets.tie_mean(inside)
            influences[row] = influence[back]
        meat, _ = table.sampling.meat(DesignMatrix.join([cox.scores(beta), DesignMatrix(influences.T)]))
        shared = xp.asarray(np.linalg.solve(cox.derivatives(beta)[2], meat[:k, k:]).T)[which]
        variance += xp.asarray(meat.diagonal()[k:].copy())[which] / baseline**2
        variance += 2 * (shared * gradient.dense).sum(axis=1) / baseline
    eta = new_x @ xp.asarray(beta) + new_offset - (x @ xp.asarray(beta) + offset).max()
    reached = stop > first
    return to_host(xp.where(reached, xp.log(baseline) + eta, -np.inf)), to_host(
        xp.where(reached, variance, 0.0)
    )
