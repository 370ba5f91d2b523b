"""What a row-by-row model leaves of a column, its mixed models, and draws from the two together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.methods.clusters import Clusters
from gpumixgb.methods.covariance import Levels
from gpumixgb.methods.linear import LinearTerms, indicators
from gpumixgb.methods.mixed import MixedModel, Sample, choose_mixed_model
from gpumixgb.methods.model import Model
from gpumixgb.methods.streams import draw_classes
from gpumixgb.models.softmax import class_probabilities

# A class's residual is divided by its SD, but by no less than this, so that one surprise cannot dominate.
_LEAST_SD = 0.1
_MOST_MODELS = 3
# A class that goes on from row to row owes little to each row's probabilities. So where residuals are more
# correlated than the first number, the second makes them alike in scale for all but the rarest.
_PERSISTENT, _FLATTENING = 0.4, 5.0


@dataclass(frozen=True)
class RowFit:
    """A row-by-row model's `expected` responses for all rows, and the `residuals` of the `known` ones.

    A number is one response. Each class is one too, and has the `sds` by which its residuals are scaled.
    """

    values: Array
    clusters: Clusters
    known: Array
    expected: Array
    residuals: Array
    sds: Array | None

    @classmethod
    def of(
        cls, model: Model, values: Array, clusters: Clusters, labels: Array, classes: int, flattening: float
    ) -> "RowFit":
        """Apply a model. `labels` has each row's, or a gap. `flattening` multiplies the SDs, to a limit."""
        xp = namespace(values)
        known, margins = ~xp.isnan(labels), model.predict(values, xp.arange(len(values)))
        if not classes:
            return cls(
                values, clusters, known, margins[None], xp.where(known, labels - margins, 0)[None], None
            )
        expected = class_probabilities(margins)
        sds = xp.minimum(flattening * xp.sqrt(expected * (1 - expected)), 0.5)
        residuals = (indicators(labels, classes) - expected) / xp.maximum(sds, _LEAST_SD) * known
        return cls(values, clusters, known, expected, residuals, sds)

    def best_flattening(self) -> float:
        xp, earlier = namespace(self.known), self.clusters.neighbours[0]
        if self.sds is None:
            return 1.0
        paired = self.residuals * (self.known[earlier] & (earlier != xp.arange(len(earlier))))
        is_persistent = (paired * self.residuals[:, earlier]).sum() > _PERSISTENT * (paired**2).sum()
        return _FLATTENING if bool(is_persistent) else 1.0

    def sample(self, most: int, generator: Any) -> Sample:
        rows, clusters = self.clusters.sample(most, generator)
        predictions = self.expected.take(rows, axis=1)
        residuals = self.residuals.take(rows, axis=1).astype("float64")
        return Sample(self.values, rows, clusters, self.known[rows], residuals, predictions)


class Memory(NamedTuple):
    """What one mixed model keeps of each cluster: its level, its size, and what its means predict."""

    levels: Levels
    sizes: Array
    by_means: Array

    def of_clusters(self, places: Array, prior: Levels) -> "Memory":
        """Pick the clusters at these places. One at -1 is new."""
        xp, is_new = namespace(places), places < 0
        levels = Levels._make(
            None if known is None else xp.where(is_new, unseen, known[..., places])
            for known, unseen in zip(self.levels, prior, strict=True)
        )
        return Memory(levels, self.sizes[places] * ~is_new, self.by_means[:, places])


@dataclass(frozen=True)
class ResidualModel:
    """Mixed `models` of the `contrasts` of a column's residuals, from which `loadings` lead back.

    A number has one contrast. Those of classes are uncorrelated, the most clustered first, as some classes
    go with their cluster more than others do. The last model has all that are left.
    """

    contrasts: Array
    loadings: Array
    models: list[MixedModel]
    flattening: float

    @classmethod
    def choose(cls, sample: Sample, terms: LinearTerms, flattening: float) -> "ResidualModel":
        contrasts, loadings = map(namespace(sample.rows).asarray, _contrasts(sample))
        model = cls(contrasts, loadings, [], flattening)
        for part in model._samples(sample):
            family = type(model.models[0].covariance) if model.models else None
            model.models.append(choose_mixed_model(part, terms, family))
        return model

    def _parts(self, residuals: Array) -> list[Array]:
        """Give each model's contrasts of these residuals."""
        contrasts = residuals if len(residuals) == 1 else self.contrasts @ residuals
        last = min(len(contrasts), _MOST_MODELS) - 1
        return [*(contrasts[place : place + 1] for place in range(last)), contrasts[last:]]

    def _samples(self, sample: Sample) -> list[Sample]:
        pairs = zip(self._parts(sample.residuals), self._parts(sample.predictions), strict=True)
        return [sample._replace(residuals=left, predictions=predicted) for left, predicted in pairs]

    def resampled(self, sample: Sample, generator: Any | None, is_rough: bool) -> "ResidualModel":
        """Fit again, with a random weight for each cluster if there is a generator (Rubin, 1981)."""
        xp, count = namespace(sample.rows), sample.clusters.grouping.count
        weights = xp.ones(count) if generator is None else -xp.log1p(-generator.random(count))
        models = [
            model.refit(part, weights / weights.mean(), is_rough)
            for model, part in zip(self.models, self._samples(sample), strict=True)
        ]
        return replace(self, models=models)

    def _split(
        self, fit: RowFit, memories: Sequence[Memory] | None
    ) -> Iterator[tuple[MixedModel, Array, tuple[Clusters, Array, Array, Levels | None]]]:
        """Give each model with its fixed part for all rows, and the arguments for its covariance."""
        grouping, predictions = fit.clusters.grouping, self._parts(fit.expected)
        for place, (model, part) in enumerate(zip(self.models, self._parts(fit.residuals), strict=True)):
            fixed, start = model.predict(fit.values, fit.clusters, predictions[place]), None
            if memories:  # A cluster's means are those of its old rows and its new ones together.
                start, sizes, by_means = memories[place]
                change = (
                    (by_means - model.by_means(fit.values, fit.clusters)) * sizes / (sizes + grouping.sizes)
                )
                fixed = fixed + change[:, grouping.codes]
            yield (
                model,
                fixed,
                (fit.clusters, fit.known, ((part - fixed) * fit.known).astype("float64"), start),
            )

    def memories(self, fit: RowFit) -> list[Memory]:
        return [
            Memory(
                model.covariance.levels(*arguments),
                fit.clusters.grouping.sizes,
                model.by_means(fit.values, fit.clusters),
            )
            for model, _, arguments in self._split(fit, None)
        ]

    def draw_predictions(self, fit: RowFit, memories: Sequence[Memory] | None, generator: Any) -> Array:
        """Predict a number in every row, with its cluster's effects drawn given the known rows."""
        model, fixed, arguments = next(self._split(fit, memories))
        effects = model.covariance.draw_effects(*arguments, generator.standard_normal(len(fit.known)))
        return (fit.expected[0] + fixed[0] + effects).astype("float32")

    def draw_classes(self, fit: RowFit, memories: Sequence[Memory] | None, uniforms: Array | None) -> Array:
        """Draw each unknown row's class, given the known rows and those drawn before it.

        Its probabilities are linear in their residuals (Qaqish, 2003). No `uniforms` means the likeliest.
        """
        assert fit.sds is not None
        xp, split = namespace(fit.known), list(self._split(fit, memories))
        fixed, classes = xp.concatenate([part for _, part, _ in split]), xp.zeros(len(fit.known), "int64")
        ends = np.cumsum([len(part) for _, part, _ in split]).tolist()
        for turns in zip(
            *(model.covariance.in_turn(*arguments) for model, _, arguments in split), strict=True
        ):
            rows = turns[0].rows
            means = xp.concatenate([turn.means for turn in turns]) + fixed[:, rows]
            expected, sds = fit.expected[:, rows], fit.sds[:, rows]
            shares = _nearest_shares(expected + sds * (self.loadings @ means))
            classes[rows] = drawn = (
                shares.argmax(axis=0) if uniforms is None else draw_classes(shares, uniforms[rows])
            )
            errors = (
                self.contrasts @ ((indicators(drawn, len(sds)) - expected) / xp.maximum(sds, _LEAST_SD))
                - means
            )
            for turn, end in zip(turns, ends, strict=True):
                turn.errors[...] = errors[end - len(turn.means) : end]
        return classes


def _nearest_shares(shares: Array) -> Array:
    """Find the nearest probabilities, by taking one amount from all classes that stay above zero."""
    xp = namespace(shares)
    excess = xp.cumsum(-xp.sort(-shares, axis=0), axis=0) - 1
    return xp.maximum(shares - (excess / xp.arange(1, len(shares) + 1)[:, None]).max(axis=0), 0)


def _contrasts(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Find the canonical variates of each row's residuals and those of the row before, and their inverse."""
    residuals, xp = sample.residuals, namespace(sample.rows)
    if len(residuals) == 1:
        return np.ones((1, 1)), np.ones((1, 1))
    earlier = sample.clusters.neighbours[0]
    lagged = to_host((residuals * (earlier != xp.arange(len(earlier)))) @ residuals[:, earlier].T)
    # The classes' shares add up to one, so the direction with the least variance holds nothing.
    variances, directions = np.linalg.eigh(to_host(residuals @ residuals.T) / max(int(sample.known.sum()), 1))
    directions, sds = directions[:, 1:], np.sqrt(variances[1:].clip(0.05))
    rotation = np.linalg.eigh((directions / sds).T @ (lagged + lagged.T) @ (directions / sds))[1][:, ::-1]
    return (directions / sds @ rotation).T, directions * sds @ rotation
