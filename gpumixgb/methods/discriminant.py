"""Linear discriminant analysis, for a column with many levels that no single score can tell apart."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpumixgb.device import Array, namespace, row_chunks, to_host
from gpumixgb.methods.column import Draw, ObservedColumn, Target, runs
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.model import LinearFit, Model
from gpumixgb.methods.resampling import Split
from gpumixgb.methods.streams import draw_classes
from gpumixgb.models.ridge import Moments
from gpumixgb.models.softmax import softmax

_VALIDATION_ROWS, _VALIDATION_CELLS, _MOST_DIRECTIONS = 500, 500_000, 16
# Levels are seldom normal around their means, so held-out rows choose how sharply the model tells them apart.
_SHARPNESS = (0.5, 1.0, 2.0, 4.0, 8.0)
# It costs a float for each gap and level, so it must get this many more levels right than a score does.
_LEAST_GAIN = 0.05
# Matching on a score takes a donor about so many places away.
_REACH = 3


@dataclass(frozen=True)
class LevelDraw:
    """Draws a level by its margins. Level l has the donors from starts[l] up to starts[l + 1]."""

    fit: LinearFit
    starts: Array

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        xp, uniforms = namespace(values), generator.random(len(rows))
        levels = [
            draw_classes(softmax(self.fit.predict(values, rows[chunk])), uniforms[chunk])
            for chunk in row_chunks(values, len(rows), len(self.starts))
        ]
        as_classes = replace(column, class_starts=self.starts)
        return as_classes.from_classes(xp.concatenate(levels), generator.random(len(rows)))


@dataclass(frozen=True)
class Discriminant:
    """Takes each level's rows for normal around the level's mean, with one covariance for all."""

    target: Target
    terms: LinearTerms
    starts: Array
    dtype: str
    sharpness: float = 1.0

    @classmethod
    def if_better(
        cls, values: Array, target: Target, terms: LinearTerms, split: Split, score: Model, dtype: str
    ) -> "Discriminant | None":
        """Choose the sharpness, or give None where matching on the model of a `score` does about as well."""
        xp, (starts, levels) = namespace(values), runs(target.labels)
        validation, model = (
            split.held_out[: _VALIDATION_CELLS // len(starts)][:_VALIDATION_ROWS],
            cls(target, terms, starts, dtype),
        )
        log_shares, coefficients = model._solve(values, split.training)
        margins = terms.predict(values, target.observed[validation], xp.asarray(coefficients))
        prior, truth = xp.asarray(log_shares)[:, None], (levels[validation], xp.arange(len(validation)))
        chances = [softmax(sharpness * margins + prior)[truth] for sharpness in _SHARPNESS]
        best = int(np.argmax([float(xp.log(chance + 1e-4).mean()) for chance in chances]))
        ranked = levels[split.held_out][xp.argsort(score.predict(values, target.observed[split.held_out]))]
        if (
            not float(chances[best].mean())
            > float((ranked[_REACH:] == ranked[:-_REACH]).mean()) + _LEAST_GAIN
        ):
            return None
        return replace(model, sharpness=_SHARPNESS[best])

    def fit(self, values: Array, training: Array) -> LevelDraw:
        log_shares, coefficients = self._solve(values, training)
        coefficients *= self.sharpness
        coefficients[0] += log_shares
        return LevelDraw(
            LinearFit(self.terms, namespace(values).asarray(coefficients.astype(self.dtype))), self.starts
        )

    def _solve(self, values: Array, training: Array) -> tuple[np.ndarray, np.ndarray]:
        """Give the levels' log shares, and the coefficients of their log densities."""
        xp, terms = namespace(values), self.terms
        training = xp.sort(training)
        rows, starts = (
            self.target.observed[training],
            xp.searchsorted(training, self.starts.astype(training.dtype)),
        )
        moments = Moments.of(terms.gram(values, rows, xp.empty((0, len(rows)))), terms.width)
        sizes = np.diff(to_host(starts))[:, None]
        sums = terms.sums(values, rows, starts)[:, moments.used]
        whitening = moments.whitening(1e-3)
        means = (sums - sizes * moments.mean) / np.maximum(sizes, 1) / moments.sd @ whitening
        between, directions = np.linalg.eigh((sizes * means).T @ means / len(rows))
        # Levels differ by about this share of the variance in any direction, by chance alone.
        clear = np.flatnonzero(between > min(1.5 * np.count_nonzero(sizes) / len(rows), 0.9))[
            -_MOST_DIRECTIONS:
        ]
        directions = directions[:, clear] / np.sqrt(1.001 - between[clear])
        centres = means @ directions
        slopes = whitening @ directions @ centres.T
        return np.log(sizes[:, 0] + 1e-30), moments.coefficients(
            -(centres**2).sum(axis=1) / 2, slopes, terms.width
        )
