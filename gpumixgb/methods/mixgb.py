"""Algorithm 1 of Deng and Lumley (2022): XGBoost on a bootstrap sample, and predictive mean matching."""

from collections.abc import Callable
from copy import copy

from gpumixgb.device import Array, namespace
from gpumixgb.methods.base import Context, Method, Pilot, Sampler, Step
from gpumixgb.methods.boosting import Rows, Trainer, sketch
from gpumixgb.methods.column import Target
from gpumixgb.methods.model import Model, Trees
from gpumixgb.methods.resampling import bootstrap_counts
from gpumixgb.methods.samplers import (
    Matching,
    Output,
    Prediction,
    RandomDonor,
    matching_scale,
    sort_keys,
    thinned,
)
from gpumixgb.methods.streams import Purpose, Streams
from gpumixgb.options import Settings
from gpumixgb.table.matrix import gather


def output_for(target: Target, settings: Settings) -> Output | None:
    """Choose what is made of a column's predictions. None stands for matching."""
    if target.classes and not settings.random_categories:
        return Output.LIKELIEST_CLASS
    if target.classes:
        return None if target.classes == 2 and settings.pmm_link else Output.RANDOM_CLASS
    if settings.pmm_type is not None:
        return None
    return Output.VALUE if target.takes_values(settings) else Output.NEAREST_VALUE


class Mixgb(Method):
    """The paper's methods. Every model has all columns, the excluded ones zeroed, and so the same bins."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        columns = range(len(context.matrix.features))
        self.trainer = Trainer(context, columns, sketch(context, context.matrix.values, columns), bins=256)
        self._shared: dict[int, tuple[Model, Array]] = {}
        self._counts: list[Array | None] = [None, None]
        self._frozen: dict[int, Array] = {}

    def prepare(self, pilot: Callable[[], Pilot]) -> None:
        """For matching types 0 and 1, fit one model to all observed rows, and predict those."""
        if self.settings.pmm_type not in (0, 1):
            return
        steps = pilot().steps(0)

        def fit_shared(turn: int) -> None:
            target = steps[turn].target
            step = steps[turn]._replace(
                excluded_predictors=target.excluded_predictors, seed=steps[turn].seed + 1
            )
            if target.classes != 1 and (self.settings.pmm_type == 0 or not output_for(target, self.settings)):
                model = self._fit_model(step, *self._resampled(target, None), keep=True)
                self._shared[target.index] = model, model.predict(step.values, target.observed)

        self.context.parallel(fit_shared, len(steps))

    def for_chain(self, streams: Streams) -> "Mixgb":
        """Draw the chain's bootstrap sample, and the second one that type 3 matching needs."""
        method, generator = copy(self), streams.generator(Purpose.RESAMPLE)
        rows, samples = len(self.context.matrix.values), 2 if self.settings.pmm_type == 3 else 1
        if self.settings.bootstrap:
            method._counts = [bootstrap_counts(rows, generator) for _ in range(samples)]
        method._frozen = {}
        return method

    def fit(self, step: Step) -> Sampler:
        # Algorithm 1 copies its resample before it draws any column. A sequential start has nothing to copy.
        freezes = (
            self.settings.bootstrap
            and self.settings.initial != "sequential"
            and not self.context.for_new_rows
        )
        if freezes and step.turn == 0:
            self._frozen = {index: step.values[:, index].copy() for index in self.context.computed}
        sampler = self._fit_sampler(step)
        if freezes:
            self._frozen[step.target.index] = step.values[:, step.target.index].copy()
        return sampler

    def _fit_sampler(self, step: Step) -> Sampler:
        target, settings, keep = step.target, self.settings, self.context.for_new_rows
        training, weights = self._resampled(target, None if settings.pmm_type == 0 else self._counts[0])
        if not step.predictors or bool(target.labels[training[0]] == target.labels[training[-1]]):
            return RandomDonor.of(
                thinned(training, keep), None if weights is None else thinned(weights, keep)
            )
        if settings.pmm_type == 0:
            model = self._shared[target.index][0]
        else:
            model = self._fit_model(step, training, weights, keep)
        if output := output_for(target, settings):
            return Prediction(model, output)

        # The donors' predictions follow the paper's Table 1.
        donors = thinned(namespace(training).arange(len(target.observed), dtype="int32"), keep)
        if settings.pmm_type in (0, 1):
            margins = self._shared[target.index][1][donors]
        elif settings.pmm_type == 3:
            second = self._fit_model(
                step._replace(seed=step.seed + 1), *self._resampled(target, self._counts[1])
            )
            margins = second.predict(step.values, target.observed[donors])
        else:
            margins = model.predict(step.values, target.observed[donors])
        as_probability = bool(target.classes) and settings.pmm_link == "prob"
        keys = sort_keys(matching_scale(margins, as_probability))
        return Matching(model, donors, *keys, settings.pmm_k, as_probability)

    @staticmethod
    def _resampled(target: Target, counts: Array | None) -> tuple[Array, Array | None]:
        """Find the donors that are in a resample, and their weights. If none is, all count once."""
        xp = namespace(target.observed)
        if counts is not None and len(training := xp.flatnonzero(weights := counts[target.observed])):
            return training, weights[training]
        return xp.arange(len(target.observed)), None

    def rows(self, step: Step, donors: Array, weights: Array | None = None) -> Rows:
        """Gather these donors' predictors and labels."""
        rows = step.target.observed[donors]
        block = gather(step.values, rows, self.trainer.columns)
        for index, column in self._frozen.items():
            block[index] = column[rows]
        block[namespace(block).asarray(list(step.excluded_predictors))] = 0
        return Rows(block, step.target.labels[donors], weights)

    def _fit_model(self, step: Step, training: Array, weights: Array | None, keep: bool = False) -> Model:
        rounds = step.target.rounds or self.settings.nrounds or 1
        booster, _ = self.trainer.train(
            self.rows(step, training, weights), step.target.classes, rounds, step.seed
        )
        trees = Trees(booster, rounds, self.trainer.columns)
        return Model([trees.trimmed() if keep else trees])
