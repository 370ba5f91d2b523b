"""Bayesian regression: Rubin (1987, section 5.3), and Little's (1988) matching on its predictions."""

from dataclasses import dataclass

import numpy as np

from gpumixgb.device import Array, namespace
from gpumixgb.methods.matching import match
from gpumixgb.methods.mixgb import Step
from gpumixgb.methods.sampler import draw_classes
from gpumixgb.methods.target import Draw, Target
from gpumixgb.models.ridge import Moments, Ridge
from gpumixgb.models.softmax import fit_softmax, softmax
from gpumixgb.options import Settings

# It only keeps collinear terms solvable.
_LEAST_PENALTY = 1e-5


def prior_rows(rows: float, terms: int) -> int:
    """The weight of a prior that terms are unrelated. It is zero unless the rows are too few to fit them."""
    return terms if rows < 2 * terms + 2 else 0


@dataclass(frozen=True)
class Regression:
    """Draws a model's parameters, and then a column from that model."""

    settings: Settings

    def draw(self, values: Array, target: Target, step: Step) -> Draw:
        xp, count = namespace(values), len(target.missing)
        known, wanting = values.take(target.observed, axis=0), values.take(target.missing, axis=0)

        def predict(block: Array, coefficients: np.ndarray) -> Array:
            return target.terms.predict(block, xp.asarray(coefficients))

        if target.classes:
            chances = softmax(predict(wanting, _multinomial_draw(known, target, step)).T)
            classes = draw_classes(chances, step.generator.random(count))
            return Draw(picks=target.of_class(classes, step.generator.random(count)))
        fitted, drawn, sigma = _linear_draw(known, target, step)
        wanted = predict(wanting, drawn)
        if self.settings.pmm_type is None:
            noisy = wanted + sigma * step.generator.standard_normal(count)
            return target.closest(noisy, self.settings, step.generator)
        given = predict(known, fitted)
        return Draw(picks=match(given, wanted, self.settings.pmm_k, step.generator.random(count)))


def _linear_draw(known: Array, target: Target, step: Step) -> tuple[np.ndarray, np.ndarray, float]:
    """The fitted coefficients, and a posterior draw of the coefficients and of the residual SD."""
    rng, rows, width = np.random.default_rng(step.seed), len(known), target.terms.width
    gram = target.terms.gram(known, target.labels, 0)
    moments = Moments.of(gram, target.terms.allowed(step.hidden))
    size, mean = len(moments.used), gram[0, -1] / rows
    prior = prior_rows(rows, size)
    root = np.linalg.cholesky(moments.correlation + (prior / rows + _LEAST_PENALTY) * np.eye(size))
    cross = (gram[moments.used + 1, -1] / rows - moments.mean * mean) / moments.sd
    whitened = np.linalg.solve(root, cross)
    squares = rows * max(gram[-1, -1] / rows - mean**2 - whitened @ whitened, 0)
    sigma = float(squares / rng.chisquare(max(rows - 1 - size + prior, 1))) ** 0.5
    noise = sigma / rows**0.5 * rng.standard_normal(size + 1)
    slopes = np.linalg.solve(root.T, np.column_stack([whitened, whitened + noise[1:]]))
    fitted, drawn = moments.coefficients(np.array([mean, mean + noise[0]]), slopes, width).T.copy()
    return fitted, drawn, sigma


def _multinomial_draw(known: Array, target: Target, step: Step) -> np.ndarray:
    """Coefficients for each class, fitted under Rubin's (1981) Bayesian bootstrap, which loses no class."""
    terms, rows = target.terms, len(known)
    weights = step.generator.standard_exponential(rows)
    gram = terms.gram(known, target.labels, target.classes, weights)
    moments = Moments.of(gram, terms.allowed(step.hidden))
    penalty = prior_rows(rows, len(moments.used)) / rows + _LEAST_PENALTY
    guide = Ridge(np.zeros((terms.width + 1, target.classes)), moments, penalty)
    return fit_softmax(terms.expand(known), target.labels, weights, gram[0, -target.classes :], guide)
