"""The default method's sampler for a column with few donors and many gaps."""

from dataclasses import replace

from gpumixgb.methods.base import Context, Sampler, Step
from gpumixgb.methods.regression import Regression, RegressionDraw


def fit_few_donors(context: Context, step: Step) -> Sampler:
    """Draw new values from a Bayesian regression on all donors.

    Half of a few dozen donors can neither show a model's uncertainty nor cover the column's range.
    """
    sampler = Regression(replace(context, settings=replace(context.settings, pmm_type=None))).fit(step)
    assert isinstance(sampler, RegressionDraw)
    return replace(sampler, as_values=True)
