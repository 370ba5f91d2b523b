"""Bayesian regression: Rubin (1987, section 5.3), and Little's (1988) matching on its predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.methods.base import Method, Sampler, Step
from gpumixgb.methods.column import Draw, ObservedColumn
from gpumixgb.methods.linear import LinearTerms, indicators
from gpumixgb.methods.model import LinearFit, Model
from gpumixgb.methods.samplers import Matching, sort_keys, thinned
from gpumixgb.methods.streams import draw_classes
from gpumixgb.models.ridge import Moments, Ridge, solve_normal_equations
from gpumixgb.models.softmax import fit_softmax, softmax

# It only keeps collinear terms solvable.
_LEAST_PENALTY = 1e-5


def prior_rows(rows: float, terms: int) -> int:
    """Weigh a prior that terms are unrelated. Its weight is zero unless the rows are too few to fit them."""
    return terms if rows < 2 * terms + 2 else 0


@dataclass(frozen=True)
class RegressionDraw:
    """Draws a class from a multinomial model, or a number from a normal one with the residual SD `sigma`."""

    fit: LinearFit
    sigma: float = 0.0
    as_values: bool = False

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        margins = self.fit.predict(values, rows)
        if column.classes:
            classes = draw_classes(softmax(margins), generator.random(len(rows)))
            return column.from_classes(classes, generator.random(len(rows)))
        noisy = margins + self.sigma * generator.standard_normal(len(rows))
        return column.from_labels(noisy, self.as_values, generator)


class Regression(Method):
    """The methods "pmm" and "norm": draws a model's parameters, and then a column from that model."""

    def fit(self, step: Step) -> Sampler:
        xp, target, context = namespace(step.values), step.target, self.context
        terms = context.terms.without(step.excluded_predictors)
        if target.classes:
            return RegressionDraw(LinearFit(terms, xp.asarray(_multinomial_draw(terms, step))))
        fitted, drawn, sigma = _linear_draw(terms, step)
        fit = LinearFit(terms, xp.asarray(drawn))
        if self.settings.pmm_type is None:
            return RegressionDraw(fit, sigma, target.takes_values(self.settings))
        donors = thinned(xp.arange(len(target.observed), dtype="int32"), context.for_new_rows)
        predictions = terms.predict(step.values, target.observed[donors], xp.asarray(fitted))
        return Matching(Model([fit]), donors, *sort_keys(predictions), self.settings.pmm_k)


def _linear_draw(terms: LinearTerms, step: Step) -> tuple[np.ndarray, np.ndarray, float]:
    """Fit the coefficients, and draw them and the residual SD from their posterior."""
    rng, rows = np.random.default_rng(step.seed), len(step.target.observed)
    gram = terms.gram(step.values, step.target.observed, step.target.labels[None])
    moments = Moments.of(gram, terms.width)
    size, ((mean,), cross) = len(moments.used), moments.cross(gram, terms.width)
    prior = prior_rows(rows, size)
    penalty = prior / rows + _LEAST_PENALTY
    slopes = solve_normal_equations(moments.correlation, cross, penalty)[:, 0]
    squares = rows * max(gram[-1, -1] / rows - mean**2 - slopes @ cross[:, 0], 0)
    sigma = float(squares / rng.chisquare(max(rows - 1 - size + prior, 1))) ** 0.5
    noise = sigma / rows**0.5 * rng.standard_normal(size + 1)
    both = np.column_stack([slopes, slopes + moments.whitening(penalty) @ noise[1:]])
    fitted, drawn = moments.coefficients(np.array([mean, mean + noise[0]]), both, terms.width).T.copy()
    return fitted, drawn, sigma


def _multinomial_draw(terms: LinearTerms, step: Step) -> np.ndarray:
    """Fit each class's coefficients under Rubin's (1981) Bayesian bootstrap, which loses no class."""
    target, rows = step.target, len(step.target.observed)
    weights, truth = step.generator.standard_exponential(rows), indicators(target.labels, target.classes)
    design = terms.design(step.values, target.observed)
    gram = sum(
        (design[:, chunk] * weights[chunk]) @ design[:, chunk].T for chunk in terms.chunks(design, weights)
    )
    moments = Moments.of(to_host(gram), terms.width)
    penalty = prior_rows(rows, len(moments.used)) / rows + _LEAST_PENALTY
    guide = Ridge(np.zeros((terms.width + 1, target.classes)), moments, penalty)
    return fit_softmax(design[1:].T, truth, weights, to_host((truth * weights).sum(axis=1)), guide)
