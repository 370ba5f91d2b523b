"""The default method, "mixgb-oob". docs/methods.md gives the reason for each part.

A step splits the column's observed rows into random halves. It fits a linear start and boosted trees to one
half, and matches each recipient with a donor from the other. What need not differ between chains is chosen
once, by a pilot chain: see tuning.py.
"""

from collections.abc import Callable
from dataclasses import replace

from gpumixgb.device import Array, namespace
from gpumixgb.methods.base import Context, Method, Pilot, Sampler, Step
from gpumixgb.methods.few_donors import fit_few_donors
from gpumixgb.methods.mixgb import output_for
from gpumixgb.methods.model import Model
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
from gpumixgb.methods.tuning import Tuning, tune

# The iterations of the burn-in only bring a chain near its stationary distribution, so they do with
# less. So many are linear, and the rest borrow the pilot's trees. A run's last iteration grows its own.
_LINEAR_ITERATIONS = 2
_MOST_TREE_ROWS = 100_000
_FEWEST_HELD_OUT_DONORS = 20


class OutOfBag(Method):
    """Draws columns by half-sample models and out-of-bag donors."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._tunings: dict[tuple[int, frozenset[int]], Tuning] = {}
        self._in_pilot = False

    def prepare(self, pilot: Callable[[], Pilot]) -> None:
        """Tune each column: in a first sweep as the start allows, and then with all of its predictors."""
        chain = pilot()
        if len(self.context.targets) > 1:
            self._in_pilot = True
            chain.sweep(self, 0)
            self._in_pilot = False
        if self.settings.maxit > 1 or len(self.context.targets) == 1:
            steps = chain.steps(1)
            self.context.parallel(lambda turn: self.tune(steps[turn], thorough=True), len(steps))

    def tune(self, step: Step, thorough: bool) -> None:
        self._tunings[step.target.index, step.excluded_predictors] = tune(self.context, step, thorough)

    def tuning(self, step: Step) -> Tuning:
        if self._in_pilot:
            self.tune(step, thorough=self.settings.maxit == 1)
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
        training, donors = tuning.halves.draw(tuning.most_rows, step.generator)
        if tuning.is_intricate and not tuning.halves.by_cluster:
            # Most of a fill's error is then the model's own, which more rows to learn from reduce.
            kept = len(donors) // 4
            return Split(namespace(donors).concatenate([training, donors[kept:]]), donors[:kept])
        return Split(training, donors)

    def _is_linear(self, step: Step) -> bool:
        return step.iteration < min(_LINEAR_ITERATIONS, self.settings.maxit - 1)

    def fit_model(self, step: Step, tuning: Tuning, training: Array) -> Model:
        """Fit the linear start to the training rows, with the trees that this iteration is due."""
        if tuning.trees is None or self._is_linear(step):
            return tuning.fit_linear(step.values, training)
        if self._in_pilot or step.iteration < min(self.settings.burn_in, self.settings.maxit - 1):
            return tuning.fit_linear(step.values, training, tuning.trees)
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
        strata = shift = None
        if tuning.propensity is not None and len(donors) >= FEWEST_DONORS and not self._is_linear(step):
            scores = tuning.propensity.predict(values, rows)
            strata = PropensityStrata.of(tuning.propensity, scores, tuning.largest_label + 2)
            keys = strata.keys(predictions, values, rows, scores)
        if not target.classes and not target.feature.levels:
            shift = ResidualShift.fit(tuning.labels[donors], predictions)
            # Any observed row may give the value, unless a few extremes could sway an estimate. Chains must
            # then differ in which of those they have, as bootstrap samples would.
            if not tuning.has_long_tail or self.context.clusters is not None:
                shift = replace(shift, all_labels=tuning.labels)
            if tuning.log_spread is not None and not self._is_linear(step):
                spreads = tuning.log_spread.predict(values, rows)
                shift = replace(shift, log_spread=tuning.log_spread, donor_spreads=spreads)
        return Matching(model, donors, *sort_keys(keys, False), settings.pmm_k, as_probability, strata, shift)
