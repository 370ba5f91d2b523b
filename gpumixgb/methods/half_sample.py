"""The default method's step for one column.

It splits the column's observed rows into random halves, fits a linear start and boosted trees to one half,
and matches each recipient with a donor from the other.
"""

from dataclasses import replace
from typing import Protocol

from gpumixgb.device import Array, namespace
from gpumixgb.methods.base import Context, Fitter, Sampler, Step
from gpumixgb.methods.few_donors import fit_few_donors
from gpumixgb.methods.mixgb import output_for
from gpumixgb.methods.model import Model
from gpumixgb.methods.pilot import tune
from gpumixgb.methods.resampling import Split
from gpumixgb.methods.samplers import (
    MOST_KEPT_DONORS,
    Matching,
    Output,
    Prediction,
    RandomDonor,
    ResidualShift,
    matching_scale,
    sort_keys,
)
from gpumixgb.methods.strata import FEWEST_DONORS, PropensityStrata
from gpumixgb.methods.tails import FEWEST_TAIL_DONORS, Tail
from gpumixgb.methods.tilting import Tilt
from gpumixgb.methods.tuning import Tuning
from gpumixgb.models.ridge import AMPLE_ROWS

# The iterations of the burn-in only bring a chain near its stationary distribution, so they do with
# less. So many are linear, and the rest borrow the pilot's trees. A run's last iteration grows its own.
_LINEAR_ITERATIONS = 2
PILOT_ITERATION = -1
# They also use fewer rows, as long as that adds only this share to the variance between the imputations.
_ADDED_VARIANCE, _LEAST_ROW_SHARE, _FEWEST_THINNED_ROWS = 0.05, 1 / 8, 4000
# With so many donors within a residual of a prediction, the burn-in can do without the shift.
_DENSE_DONORS = 500
_MOST_TREE_ROWS = 100_000
_FEWEST_HELD_OUT_DONORS = 20
# A donor's weight in a tilt is its odds of being missing, within this factor of the typical donor's.
_MOST_LOG_ODDS = 2.0


class TunedFitter(Fitter, Protocol):
    """Fits steps that the pilot has tuned."""

    def tune(self, step: Step, thorough: bool) -> None: ...

    def tuning(self, step: Step) -> Tuning: ...


class HalfSampleFitter:
    """Keeps each column's tuning, and fits its steps."""

    def __init__(self, context: Context) -> None:
        self.context, self.settings = context, context.settings
        self._tunings: dict[tuple[int, frozenset[int]], Tuning] = {}
        self._gap_share = max(len(target.missing) for target in context.targets) / len(context.matrix.values)

    def tune(self, step: Step, thorough: bool, observed: Array | None = None) -> None:
        key = step.target.index, step.excluded_predictors
        self._tunings[key] = tune(self.context, step, thorough, observed)

    def tuning(self, step: Step) -> Tuning:
        return self._tunings[step.target.index, step.excluded_predictors]

    def fit(self, step: Step) -> Sampler:
        if step.target.limits and step.target.limits.has_few_donors:
            return fit_few_donors(self.context, step)
        target, settings, tuning = step.target, self.settings, self.tuning(step)
        training, donors = self._split(step, tuning)
        if tuning.model is None:
            return RandomDonor.of(donors[:1])
        if tuning.is_determined:  # A penalised model would now and then draw a class that cannot be.
            return Prediction(tuning.model, Output.LIKELIEST_CLASS)
        if tuning.discriminant is not None and settings.random_categories:
            return tuning.discriminant.fit(step.values, training)
        model = donor_model = (
            tuning.model if settings.pmm_type == 0 else self.fit_model(step, tuning, training)
        )
        if output := output_for(target, settings):
            return Prediction(model, output)
        if settings.pmm_type in (0, 1):
            donor_model, donors = tuning.model, tuning.split.held_out
        elif settings.pmm_type == 3:
            training, donors = self._split(step, tuning)
            donor_model = self.fit_model(step._replace(seed=step.seed + 1), tuning, training)
        return self._matching(step, tuning, model, donor_model, donors)

    def _split(self, step: Step, tuning: Tuning) -> Split:
        if not self.settings.bootstrap:
            return tuning.split
        training, donors = tuning.halves.draw(self._most_rows(step, tuning), step.generator)
        if tuning.is_intricate and not tuning.halves.by_cluster:
            # Most of a fill's error is then the model's own, which more rows to learn from reduce.
            kept = len(donors) // 4
            return Split(namespace(donors).concatenate([training, donors[kept:]]), donors[:kept])
        return Split(training, donors)

    def _most_rows(self, step: Step, tuning: Tuning) -> int:
        """Size a half. Each step that follows passes on a fit's error in proportion to the share of gaps."""
        if not self.is_burn_in(step) or self.context.clusters is not None:
            return tuning.most_rows
        left = min(self.settings.burn_in, self.settings.maxit - 1) - step.iteration
        passed_on = self._gap_share ** (4 * left - 2)
        share = max(passed_on / (passed_on + _ADDED_VARIANCE), _LEAST_ROW_SHARE)
        fewest = max(_FEWEST_THINNED_ROWS, 2 * AMPLE_ROWS * tuning.size)
        return min(max(int(share * tuning.most_rows), fewest), tuning.most_rows)

    def is_burn_in(self, step: Step) -> bool:
        return step.iteration < min(self.settings.burn_in, self.settings.maxit - 1)

    def _is_linear(self, step: Step) -> bool:
        return step.iteration < min(_LINEAR_ITERATIONS, self.settings.maxit - 1)

    def fit_model(self, step: Step, tuning: Tuning, training: Array) -> Model:
        """Fit the linear start to the training rows, with the trees that this iteration is due."""
        if tuning.trees is None or self._is_linear(step):
            return tuning.fit_linear(step.values, training)
        if self.is_burn_in(step):
            return tuning.fit_linear(step.values, training, None if tuning.trees_add_little else tuning.trees)
        subset = training[:_MOST_TREE_ROWS]
        start = tuning.fit_linear(step.values, subset)
        trees = tuning.grow_trees(step, subset, start)
        trees = trees.trimmed() if self.context.for_new_rows else trees
        return (
            start.plus(trees)
            if len(subset) == len(training)
            else tuning.fit_linear(step.values, training, trees)
        )

    def _matching(
        self, step: Step, tuning: Tuning, model: Model, donor_model: Model, donors: Array
    ) -> Matching:
        """Predict the donors, and sort them by stratum and prediction."""
        target, settings, values, xp = step.target, self.settings, step.values, namespace(donors)
        if len(donors) < _FEWEST_HELD_OUT_DONORS:
            donors = xp.arange(len(target.observed))
        donors = xp.sort(donors[: MOST_KEPT_DONORS if self.context.for_new_rows else None])
        rows, as_probability = target.observed[donors], bool(target.classes) and settings.pmm_link == "prob"
        keys = predictions = matching_scale(donor_model.predict(values, rows), as_probability)
        is_linear, strata, scores = self._is_linear(step), None, None
        if tuning.propensity is not None and len(donors) >= FEWEST_DONORS and not is_linear:
            scores = tuning.propensity.predict(values, rows)
            strata = PropensityStrata.of(tuning.propensity, scores, tuning.largest_label + 2)
            keys = strata.keys(predictions, values, rows, scores)
        is_tilted = tuning.tilt_terms is not None and not self.is_burn_in(step)
        order = sort_keys(keys, False, step.generator if is_tilted else None)
        matching = Matching(model, donors, *order, settings.pmm_k, as_probability, strata)
        log_spread = None if is_linear else tuning.log_spread
        is_dense = len(donors) * tuning.unexplained**0.5 >= _DENSE_DONORS and not target.limits
        is_rough = self.is_burn_in(step) and is_dense and strata is None and log_spread is None
        if target.classes or target.feature.levels or is_rough:
            return matching
        shift = ResidualShift.fit(tuning.labels[donors], predictions)
        # Any observed row may give the value, unless a few extremes could sway an estimate. Chains must
        # then differ in which of those they have, as bootstrap samples would.
        if not tuning.has_long_tail or self.context.clusters is not None:
            shift = replace(shift, all_labels=tuning.labels)
        if log_spread is not None:
            shift = replace(shift, log_spread=log_spread, donor_spreads=log_spread.predict(values, rows))
        sides = target.open_tails if len(donors) >= FEWEST_TAIL_DONORS else ()
        return replace(
            matching,
            shift=shift,
            tilt=_fit_tilt(tuning, values, rows, matching.order, shift, scores) if is_tilted else None,
            tails=tuple(
                Tail.fit(side, donors, tuning.labels, target.labels, step.generator) for side in sides
            ),
        )


def _fit_tilt(
    tuning: Tuning, values: Array, rows: Array, order: Array, shift: ResidualShift, log_odds: Array | None
) -> Tilt:
    """Fit a tilt to the donors, which are these rows of the matrix and have this order by their keys."""
    assert tuning.tilt_terms is not None and tuning.statistics is not None
    xp, weights = namespace(rows), None
    places = xp.empty_like(order)
    places[order] = xp.arange(len(order))
    donors = shift.matches(rows, shift.predictions, places, shift.donor_spreads)
    residuals = shift.labels - donors.centres
    residuals = residuals if donors.spreads is None else residuals / donors.spreads
    if log_odds is not None:
        weights = xp.exp(xp.clip(log_odds, -_MOST_LOG_ODDS, _MOST_LOG_ODDS))
        weights /= weights.mean()
    return Tilt(tuning.tilt_terms, tuning.statistics, residuals[order]).fit(
        values, donors, shift.labels, weights
    )
