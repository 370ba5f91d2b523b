"""The default method for a table with clusters. docs/clusters.md describes it.

A column that varies within clusters gets the default's row-by-row model, and a mixed model of what that
leaves. One that is constant within clusters gets the default's model on a table with a row for each cluster.
"""

from dataclasses import dataclass, replace
from typing import Any

from gpumixgb.device import Array, namespace
from gpumixgb.methods.base import Context, Sampler, Step
from gpumixgb.methods.clusters import Clusters
from gpumixgb.methods.column import Draw, ObservedColumn, Target
from gpumixgb.methods.constant import ConstantColumn
from gpumixgb.methods.covariance import Levels, Probabilities, Residuals
from gpumixgb.methods.linear import indicators
from gpumixgb.methods.mixed import MixedModel, Sample, choose_mixed_model
from gpumixgb.methods.mixgb import output_for
from gpumixgb.methods.model import Model
from gpumixgb.methods.out_of_bag import OutOfBag
from gpumixgb.methods.samplers import Matching, Output, Prediction, thinned
from gpumixgb.methods.selection import fit_log_spread
from gpumixgb.methods.tuning import Tuning, tune
from gpumixgb.models.softmax import class_probabilities

_PILOT_ROWS = 10_000
# A class's residual is divided by its SD, but by no less than this, so that one surprise cannot dominate.
_LEAST_SD = 0.1


@dataclass(frozen=True)
class Lookup:
    """Stands in for a model whose predictions of all rows are already made."""

    predictions: Array

    def predict(self, values: Array, rows: Array) -> Array:
        return self.predictions[rows]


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
    def of(cls, model: Model, values: Array, clusters: Clusters, labels: Array, classes: int) -> "RowFit":
        """Apply a model. `labels` has each row's, or a gap."""
        xp = namespace(values)
        known, margins = ~xp.isnan(labels), model.predict(values, xp.arange(len(values)))
        if not classes:
            return cls(
                values, clusters, known, margins[None], xp.where(known, labels - margins, 0)[None], None
            )
        expected = class_probabilities(margins)
        sds = xp.sqrt(expected * (1 - expected))
        residuals = (indicators(labels, classes) - expected) / xp.maximum(sds, _LEAST_SD) * known
        return cls(values, clusters, known, expected, residuals, sds)

    def sample(self, most: int, generator: Any) -> Sample:
        rows, clusters = self.clusters.sample(most, generator)
        predictions = self.expected[0][rows] if self.sds is None else None
        residuals = self.residuals.take(rows, axis=1).astype("float64")
        return Sample(self.values, rows, clusters, self.known[rows], residuals, predictions)

    def split(self, mixed: MixedModel) -> tuple[Array, Array]:
        """Split the residuals into the mixed model's fixed part, for all rows, and what that leaves."""
        fixed = mixed.predict(self.values, self.clusters, self.expected[0] if self.sds is None else None)
        return fixed, ((self.residuals - fixed) * self.known).astype("float64")

    def levels(self, mixed: MixedModel) -> Levels:
        return mixed.covariance.levels(self.clusters, self.known, self.split(mixed)[1], None)

    def draw_predictions(self, mixed: MixedModel, start: Levels | None, generator: Any) -> Array:
        """Predict a number in every row, with its cluster's effects drawn given the known rows."""
        (fixed, left), normals = self.split(mixed), generator.standard_normal(len(self.known))
        effects = mixed.covariance.draw_effects(self.clusters, self.known, left, start, normals)
        return self.expected[0] + fixed[0] + effects.astype("float32")

    def draw_classes(self, mixed: MixedModel, start: Levels | None, generator: Any, likeliest: bool) -> Array:
        """Draw the class of every row that is not known, jointly within each cluster."""
        xp, (fixed, left), sds = namespace(self.known), self.split(mixed), self.sds
        assert sds is not None

        def probabilities(rows: Array, effects: Array) -> Array:
            shares = xp.maximum(self.expected[:, rows] + sds[:, rows] * (fixed[:, rows] + effects), 1e-12)
            return (shares == shares.max(axis=0)).astype("float64") if likeliest else shares

        def residuals(rows: Array, classes: Array) -> Array:
            errors = indicators(classes, len(sds)) - self.expected[:, rows]
            return errors / xp.maximum(sds[:, rows], _LEAST_SD) - fixed[:, rows]

        link: tuple[Probabilities, Residuals] = probabilities, residuals
        uniforms = xp.stack([generator.random(len(self.known)) for _ in range(3)])
        return mixed.covariance.draw_classes(self.clusters, self.known, left, start, uniforms, link)


@dataclass(frozen=True)
class JointClasses:
    """Draws the classes of each cluster's gaps together. Its own `generator` covers all rows."""

    fit: RowFit
    mixed: MixedModel
    start: Levels | None
    generator: Any
    likeliest: bool

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        classes = self.fit.draw_classes(self.mixed, self.start, self.generator, self.likeliest)
        return column.from_classes(classes[rows], generator.random(len(rows)))


@dataclass(frozen=True)
class MixedSampler:
    """A column's models, kept for new rows, with the `levels` of the clusters that they were fitted to.

    A number has a `sampler` that turns predictions into draws. `labels` are those of the ascending `cells`.
    """

    model: Model
    mixed: MixedModel
    levels: Levels
    sampler: Matching | Prediction | None
    cells: Array
    labels: Array
    likeliest: bool

    def given(
        self, values: Array, column: Array, clusters: Clusters, places: Array, generator: Any
    ) -> Sampler:
        """Make the sampler for some new rows, whose `column` is as it came, with its gaps.

        `places` has each of their clusters' place among the fitted ones, or -1. `generator` covers all rows.
        """
        xp, classes = namespace(values), 0 if self.sampler else self.mixed.coefficients.shape[1]
        labels = xp.where(xp.isnan(column), xp.nan, xp.interp(xp.nan_to_num(column), self.cells, self.labels))
        fit = RowFit.of(self.model, values, clusters, xp.rint(labels) if classes else labels, classes)
        prior = self.mixed.covariance.prior(values, classes or 1)
        start = Levels(
            *(
                None if fitted is None else xp.where(places < 0, unseen, fitted[..., places])
                for fitted, unseen in zip(self.levels, prior, strict=True)
            )
        )
        if self.sampler is None:
            return JointClasses(fit, self.mixed, start, generator, self.likeliest)
        return replace(self.sampler, model=_looked_up(fit.draw_predictions(self.mixed, start, generator)))

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        raise TypeError("A mixed model draws only once it is `given` the rows' clusters.")


def _looked_up(predictions: Array) -> Any:
    return Lookup(predictions)


class Multilevel(OutOfBag):
    """Draws each column with its clusters' levels, or once for each cluster."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        assert context.clusters is not None
        self._clusters = context.clusters
        self._constant = {
            target.index: column
            for target in context.targets
            if (column := ConstantColumn.find(context.matrix, target, context.clusters))
        }
        self._mixed: dict[tuple[int, frozenset[int]], MixedModel] = {}

    def tune(self, step: Step, thorough: bool) -> None:
        key = step.target.index, step.excluded_predictors
        if constant := self._constant.get(step.target.index):
            if constant.needs_model or self.context.for_new_rows:
                step = step if step.target is constant.target else constant.step(step)
                self._tunings[key] = tune(replace(self.context, clusters=None), step, thorough)
            return
        super().tune(step, thorough)
        tuning = self._tunings[key]
        if tuning.model is None or tuning.is_determined:
            return
        fit, terms = self._row_fit(step, tuning, tuning.model), tuning.terms.main
        self._mixed[key] = mixed = choose_mixed_model(fit.sample(_PILOT_ROWS, step.generator), terms)
        if tuning.log_spread is not None:  # Donors lend their noise alone, so it is that whose size matters.
            donors = tuning.split.held_out[: 5 * _PILOT_ROWS]
            rows = step.target.observed[donors]
            noise = tuning.labels[donors] - fit.draw_predictions(mixed, None, step.generator)[rows]
            log_spread = fit_log_spread(step.values, terms, rows, noise, tuning.dtype)
            self._tunings[key] = replace(tuning, log_spread=log_spread)

    def fit(self, step: Step) -> Sampler:
        target, settings = step.target, self.settings
        if constant := self._constant.get(target.index):
            needs_model = constant.needs_model or self.context.for_new_rows
            return constant.sampler(step, super().fit if needs_model else None, self.context.for_new_rows)
        tuning = self.tuning(step)
        if tuning.model is None or tuning.is_determined:
            return super().fit(step)
        training, donors = self._split(step, tuning)
        model = self.fit_model(step, tuning, training)
        fit, output = self._row_fit(step, tuning, model), output_for(target, settings)
        mixed, likeliest = self._refit(step, tuning, fit), output is Output.LIKELIEST_CLASS
        sampler: Matching | Prediction | None = None
        if not target.classes:
            drawn = _looked_up(fit.draw_predictions(mixed, None, step.generator))
            sampler = (
                Prediction(drawn, output) if output else self._matching(step, tuning, drawn, drawn, donors)
            )
        if not self.context.for_new_rows:
            return sampler or JointClasses(fit, mixed, None, step.generator, likeliest)
        sampler = sampler and replace(sampler, model=model)
        return MixedSampler(model, mixed, fit.levels(mixed), sampler, *_scale(target, tuning), likeliest)

    def _row_fit(self, step: Step, tuning: Tuning, model: Model) -> RowFit:
        xp = namespace(step.values)
        labels = xp.full(len(step.values), xp.nan, dtype="float32")
        labels[step.target.observed] = tuning.labels
        return RowFit.of(model, step.values, self._clusters, labels, step.target.classes)

    def _refit(self, step: Step, tuning: Tuning, fit: RowFit) -> MixedModel:
        """Fit the pilot's mixed model to a resample of the clusters."""
        mixed, rows = self._mixed[step.target.index, step.excluded_predictors], len(step.values)
        if not self.settings.bootstrap:
            return mixed.resampled(fit.sample(rows, step.generator), None)
        if rows <= 2 * _PILOT_ROWS:
            return mixed.resampled(fit.sample(rows, step.generator), step.generator)
        if step.iteration < min(self.settings.burn_in, self.settings.maxit - 1):
            return mixed
        # A random half of the clusters varies as a bootstrap does, at half the cost.
        most = min(rows // 2, tuning.most_rows * rows // len(step.target.observed))
        return mixed.resampled(fit.sample(most, step.generator), None)


def _scale(target: Target, tuning: Tuning) -> tuple[Array, Array]:
    """Give some of a column's distinct cells in ascending order, with their labels on the modelled scale."""
    xp = namespace(target.cells)
    cells, donors = xp.unique(target.cells, return_index=True)
    return thinned(cells, True).astype("float64"), thinned(tuning.labels[donors], True).astype("float64")
