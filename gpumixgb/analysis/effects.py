"""Predictions and average marginal effects of a pooled formula. Each interval comes from the delta method."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logit

from gpumixgb.analysis import rules
from gpumixgb.analysis.model import AnalysedRows, FormulaModel
from gpumixgb.analysis.survival import log_cumulative_hazard
from gpumixgb.device import Array, namespace, row_chunks, to_host
from gpumixgb.errors import InputError, ModelError
from gpumixgb.models.categorical import LEVELLED
from gpumixgb.models.expression import Values
from gpumixgb.models.factors import MAX_LEVELS
from gpumixgb.models.response import Response, inverse_link
from gpumixgb.table.column import Kind

_STEP = 1e-5  # Of a central difference, as a share of the column's spread.

Transform = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Takes values to the scale on which they are shown, and gives the size of the derivative."""


class Coefficients(NamedTuple):
    """Each table's coefficients and their covariance, and the degrees of freedom without gaps."""

    estimates: np.ndarray
    covariances: np.ndarray
    dfcom: float

    def summarise(
        self, moments: Any, index: pd.Index, level: float, transform: Transform | None = None
    ) -> pd.DataFrame:
        """Tabulate quantities from their means, and their variances within and between imputations."""
        estimate, within, between = moments
        error, df = rules.total_error(within, between, len(self.estimates), self.dfcom)
        low, high = rules.interval(estimate, error, df, level)
        if transform:
            (estimate, slope), low, high = transform(estimate), transform(low)[0], transform(high)[0]
            error, low, high = error * slope, np.minimum(low, high), np.maximum(low, high)
        columns = {"estimate": estimate, "std_error": error, "conf_low": low, "conf_high": high}
        return pd.DataFrame(columns, index)


@np.errstate(all="ignore")
def predict(model: FormulaModel, fits: Coefficients, frame: Any, level: float) -> pd.DataFrame:
    """Do the work of `Pooled.predict`, with the device current."""
    design, (values, index) = model.design, model.encode(frame)
    if design.family == "cox":
        pairs = zip(model.tables(), fits.estimates, fits.covariances, strict=False)
        found = np.array([log_cumulative_hazard(design, table, values, *fit) for table, *fit in pairs])
        logs, variances = np.repeat(found, len(fits.estimates) // len(found), axis=0).transpose(1, 0, 2)
        estimate, within, between = rules.moments(logs, variances)
        # Before a table's first event its hazard is zero, and has no logarithm to pool.
        early = np.isinf(estimate)
        estimate[early], within[early], between[early] = np.log(np.exp(logs[:, early]).mean(axis=0)), 0, 0
        result = fits.summarise((estimate, within, between), index, level, _survival)
        result.iloc[early & np.isfinite(estimate), 1:] = np.nan
        return result

    beta, change = fits.estimates.mean(axis=0), fits.estimates - fits.estimates[0]
    covariances = fits.covariances.mean(axis=0), np.atleast_2d(np.cov(change, rowvar=False))
    some, parts = next(iter(values.values())), []
    for rows in row_chunks(some, len(some), design.dense_width * max(len(design.levels), 1) // 4):
        response = Response.of(design, {name: column[rows] for name, column in values.items()})
        if design.family in LEVELLED:
            shares = response.probabilities(beta)
            gradients = (response.logit_gradient(shares, j) for j in range(len(shares)))
            spread = np.array([[to_host(g.quadratic(each)) for each in covariances] for g in gradients])
            parts.append([logit(to_host(shares)).T.ravel(), *spread.transpose(1, 2, 0).reshape(2, -1)])
        else:
            eta = response.linear_predictor(beta)
            parts.append([to_host(each) for each in (eta, *map(response.x.quadratic, covariances))])
    moments = np.concatenate(parts, axis=1)
    moments[1:] = np.nan_to_num(moments[1:]).clip(0)  # A probability that rounds to 0 or 1 has no logit.
    link = "binomial" if design.family in LEVELLED else design.family
    return fits.summarise(moments, _by_level(index, design.levels), level, partial(inverse_link, link))


def _survival(log_hazard: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    hazard = np.exp(log_hazard)
    return np.exp(-hazard), np.exp(log_hazard - hazard)


def _by_level(index: pd.Index, levels: list[Any]) -> pd.Index:
    """Repeat each label for each level of the outcome, if it has levels."""
    if not levels:
        return index
    labels = [index.get_level_values(j).repeat(len(levels)) for j in range(index.nlevels)]
    each = pd.Categorical.from_codes(np.tile(np.arange(len(levels)), len(index)), levels)
    return pd.MultiIndex.from_arrays([*labels, each], names=[*index.names, "level"])


@np.errstate(all="ignore")
def margins(model: FormulaModel, fits: Coefficients, name: Hashable, level: float) -> pd.DataFrame:
    """Do the work of `Pooled.margins`, with the device current."""
    design = model.design
    if design.family == "cox":
        raise ModelError(
            "A Cox model has no mean outcome to take an effect on. Use exponentiated() for hazard ratios, or "
            "predict() for survival up to a time."
        )
    if name not in design.predictor_columns:
        raise InputError(f"margins needs one of the columns {list(design.predictor_columns)}, not {name!r}.")
    codes, labels = _compared_values(model, name)
    estimates, variances = [], []
    for table, beta, covariance in zip(model.tables(), fits.estimates, fits.covariances, strict=False):
        effects, gradients = zip(*_effects(model, table, name, codes, beta), strict=True)
        gradient = np.concatenate(gradients)
        estimates.append(np.concatenate(effects))
        variances.append(((gradient @ covariance) * gradient).sum(axis=1))
    if not np.isfinite([estimates, variances]).all():
        raise ModelError(f"The model is undefined at or near some values of {name!r}. Change its terms.")
    copies = len(fits.estimates) // len(estimates)
    moments = rules.moments(np.array(estimates * copies), np.array(variances * copies))
    return fits.summarise(moments, _by_level(pd.Index(labels, name="term"), design.levels), level)


def _compared_values(model: FormulaModel, name: Hashable) -> tuple[list[float], list[str]]:
    """List the values to compare with the first, and name the comparisons. A quantity has no such values."""
    for factor in model.design.factors:
        if factor.codes and factor.variable.text == str(name) and model.coding[name].kind is not Kind.BOOLEAN:
            others = [i for i in range(len(factor.codes)) if i != factor.reference]
            codes = [factor.codes[i] for i in (factor.reference or 0, *others)]
            return codes, [f"{name}[T.{factor.labels[i]}]" for i in others]
    column = model.completed.read(name)
    xp, values = namespace(column.values), column.values
    used = xp.isfinite(values) if model.rows.mask is None else xp.isfinite(values) & model.rows.mask
    sample = xp.broadcast_to(values, used.shape)[used]
    if column.kind is Kind.BOOLEAN:
        return [float(column.levels[0]), 1.0 - float(column.levels[0])], [str(name)]
    if column.kind.has_levels:
        codes, levels = to_host(xp.unique(sample)).tolist(), column.levels
        if len(codes) > MAX_LEVELS:
            raise ModelError(f"{name!r} has over {MAX_LEVELS:,} levels to compare. Merge them with assign().")
        return codes, [f"{name}[T.{levels[int(code)]}]" for code in codes[1:]]
    if not column.origin and bool(((sample == 0) | (sample == 1)).all()):
        return [0.0, 1.0], [str(name)]
    if name in model.design.stepped_columns or any(
        factor.codes and name in factor.variable.columns for factor in model.design.factors
    ):
        raise ModelError(
            f"The model jumps at some values of {name!r}, so it has no slope in it. Make the comparison a "
            "column with assign(), and ask for that column's margins."
        )
    return [], [str(name)]


def _effects(
    model: FormulaModel, table: AnalysedRows, name: Hashable, codes: list[float], beta: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each average effect in one table, with its derivatives by the coefficients."""
    values: Values = table.values
    xp, column = namespace(values[name]), values[name]
    weights = xp.ones(len(column)) if table.weights is None else table.weights
    weights = weights / weights.sum()
    settings: Any = (xp.full(len(column), code) for code in codes)
    if not codes:  # Near zero the step shrinks, so that it stays where a logarithm is defined.
        spread = float(column.std()) or 1.0
        step = _STEP * xp.clip(xp.abs(column), 1e-3 * spread, spread)
        settings = column - step, column + step
        weights = weights / (settings[1] - settings[0])

    def average(setting: Array) -> tuple[np.ndarray, np.ndarray]:
        changed, totals = {**values, name: setting}, []
        for rows in row_chunks(column, len(column), model.design.dense_width):
            response = Response.of(model.design, {key: each[rows] for key, each in changed.items()})
            totals.append(response.total(beta, weights[rows]))
        return np.sum([mean for mean, _ in totals], axis=0), np.sum([slope for _, slope in totals], axis=0)

    averages = map(average, settings)
    reference = next(averages)
    for mean, gradient in averages:
        yield mean - reference[0], gradient - reference[1]
