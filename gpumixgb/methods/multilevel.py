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
from gpumixgb.methods.half_sample import HalfSampleFitter
from gpumixgb.methods.mixgb import output_for
from gpumixgb.methods.model import Model
from gpumixgb.methods.pilot import tune
from gpumixgb.methods.residuals import Memory, ResidualModel, RowFit
from gpumixgb.methods.samplers import Matching, Output, Prediction, thinned
from gpumixgb.methods.selection import fit_log_spread
from gpumixgb.methods.spells import Persistence, SpellSampler
from gpumixgb.methods.tuning import Tuning

_PILOT_ROWS, _ROUGH_ROWS = 10_000, 2000
_ROUGH_DIVISOR, _MOST_CELLS = 8, 1 << 24


@dataclass(frozen=True)
class Lookup(Model):
    """Stands in for a model whose predictions of all rows are already made."""

    predictions: Array

    def predict(self, values: Array, rows: Array) -> Array:
        return self.predictions[rows]


@dataclass(frozen=True)
class JointClasses:
    """Draws the classes of each cluster's gaps together. Its own `generator` covers all rows."""

    fit: RowFit
    residual: ResidualModel
    memories: list[Memory] | None
    generator: Any
    likeliest: bool

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        uniforms = None if self.likeliest else self.generator.random(len(values))
        classes = self.residual.draw_classes(self.fit, self.memories, uniforms)
        return column.from_classes(classes[rows], generator.random(len(rows)))


@dataclass(frozen=True)
class MixedSampler:
    """A column's models, kept for new rows, with their `memories` of the clusters that they were fitted to.

    A number has a `sampler` that turns predictions into draws. `labels` are those of the ascending `cells`.
    """

    model: Model
    residual: ResidualModel
    memories: list[Memory]
    sampler: Matching | Prediction | None
    cells: Array
    labels: Array
    likeliest: bool
    persistence: Persistence | None

    def bind(
        self, values: Array, column: Array, clusters: Clusters, places: Array, generator: Any
    ) -> Sampler:
        """Make the sampler for some new rows, whose `column` is as it came, with its gaps.

        `places` has each of their clusters' place among the fitted ones, or -1. `generator` covers all rows.
        """
        xp, classes = namespace(values), 0 if self.sampler else len(self.residual.loadings)
        labels = xp.where(xp.isnan(column), xp.nan, xp.interp(xp.nan_to_num(column), self.cells, self.labels))
        fit = RowFit.of(
            self.model,
            values,
            clusters,
            xp.rint(labels) if classes else labels,
            classes,
            self.residual.flattening,
        )
        memories = [
            memory.of_clusters(places, model.covariance.prior(values, 1))
            for model, memory in zip(self.residual.models, self.memories, strict=True)
        ]
        if self.sampler is None:
            return JointClasses(fit, self.residual, memories, generator, self.likeliest)
        return replace(
            self.sampler, model=Lookup([], self.residual.draw_predictions(fit, memories, generator))
        )

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        raise TypeError("A kept mixed model draws only once `bind` has given it the rows' clusters.")


class MultilevelFitter(HalfSampleFitter):
    """Draws each column with its clusters' levels, or once for each cluster."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        assert context.clusters is not None
        self._clusters = context.clusters.laid_out()
        # A column that is the time cannot be drawn given the time.
        is_drawn = any(target.index == self._clusters.time_index for target in context.targets)
        self._untimed = Clusters(self._clusters.grouping).laid_out() if is_drawn else self._clusters
        self._constant = {
            target.index: column
            for target in context.targets
            if (column := ConstantColumn.find(context.matrix, target, context.clusters))
        }
        self._persistence = {
            target.index: Persistence.of(context.matrix.values[:, target.index], self._clusters)
            for target in context.targets
            if target.feature.levels and not target.classes
        }
        self._mixed: dict[tuple[int, frozenset[int]], ResidualModel] = {}

    def tune(self, step: Step, thorough: bool, observed: Array | None = None) -> None:
        key = step.target.index, step.excluded_predictors
        if constant := self._constant.get(step.target.index):
            if constant.needs_model or self.context.for_new_rows:
                step = step if step.target is constant.target else constant.step(step)
                self._tunings[key] = tune(replace(self.context, clusters=None), step, thorough)
            return
        super().tune(step, thorough, observed)
        tuning = self._tunings[key]
        if tuning.model is None or tuning.is_determined:
            return
        fit, terms = self._row_fit(step, tuning, tuning.model, 1.0), tuning.terms.main
        if (flattening := fit.best_flattening()) > 1:
            fit = self._row_fit(step, tuning, tuning.model, flattening)
        sample = fit.sample(_PILOT_ROWS if thorough else _ROUGH_ROWS, step.generator)
        self._mixed[key] = mixed = ResidualModel.choose(sample, terms, flattening)
        if tuning.log_spread is not None:  # Donors lend their noise alone, so it is that whose size matters.
            donors = tuning.split.held_out[: 5 * _PILOT_ROWS]
            rows = step.target.observed[donors]
            noise = tuning.labels[donors] - mixed.draw_predictions(fit, None, step.generator)[rows]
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
        mixed, output = self._mixed[target.index, step.excluded_predictors], output_for(target, settings)
        fit = self._row_fit(step, tuning, model, mixed.flattening)
        mixed, likeliest = self._refit(step, tuning, mixed, fit), output is Output.LIKELIEST_CLASS
        sampler: Matching | Prediction | None = None
        if not target.classes:
            drawn = Lookup([], mixed.draw_predictions(fit, None, step.generator))
            if target.feature.levels:  # Only a cluster's own rows may have its level.
                donors = namespace(donors).arange(len(target.observed))
            sampler = (
                Prediction(drawn, output) if output else self._matching(step, tuning, drawn, drawn, donors)
            )
        persistence = self._persistence.get(target.index)
        if sampler and persistence and not self.context.for_new_rows:
            xp = namespace(donors)
            of_rows = xp.where(fit.known, target.donors_at(xp.arange(len(fit.known))), -1)
            return SpellSampler(sampler, persistence, self._clusters, of_rows, step.generator)
        if not self.context.for_new_rows:
            return sampler or JointClasses(fit, mixed, None, step.generator, likeliest)
        sampler = sampler and replace(sampler, model=model)
        return MixedSampler(
            model, mixed, mixed.memories(fit), sampler, *_scale(target, tuning), likeliest, persistence
        )

    def _row_fit(self, step: Step, tuning: Tuning, model: Model, flattening: float) -> RowFit:
        xp = namespace(step.values)
        labels = xp.full(len(step.values), xp.nan, dtype="float32")
        labels[step.target.observed] = tuning.labels
        clusters = self._untimed if step.target.index == self._clusters.time_index else self._clusters
        return RowFit.of(model, step.values, clusters, labels, step.target.classes, flattening)

    def _refit(self, step: Step, tuning: Tuning, mixed: ResidualModel, fit: RowFit) -> ResidualModel:
        """Fit the pilot's mixed model to a resample of the clusters."""
        rows = len(step.values)
        is_rough = self.is_burn_in(step)
        if not self.settings.bootstrap:
            return mixed.resampled(fit.sample(rows, step.generator), None, is_rough)
        if rows <= 2 * _PILOT_ROWS:
            return mixed.resampled(fit.sample(rows, step.generator), step.generator, is_rough)
        # A random half of the clusters varies as a bootstrap does, at half the cost.
        most = min(rows // 2, tuning.most_rows * rows // len(step.target.observed))
        most = min(most, _MOST_CELLS // max(len(model.coefficients) for model in mixed.models))
        most = min(most, max(_PILOT_ROWS, rows // _ROUGH_DIVISOR)) if is_rough else most
        return mixed.resampled(fit.sample(most, step.generator), None, is_rough)


def _scale(target: Target, tuning: Tuning) -> tuple[Array, Array]:
    """Give some of a column's distinct cells in ascending order, with their labels on the modelled scale."""
    xp = namespace(target.cells)
    cells, donors = xp.unique(target.cells, return_index=True)
    return thinned(cells, True).astype("float64"), thinned(tuning.labels[donors], True).astype("float64")
