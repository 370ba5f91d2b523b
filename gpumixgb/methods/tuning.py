"""What the default method's pilot chain has chosen for a column, and the fits that follow those choices."""

from dataclasses import dataclass

import numpy as np

from gpumixgb.device import Array, namespace
from gpumixgb.methods.base import Step
from gpumixgb.methods.boosting import Rows, Trainer
from gpumixgb.methods.column import Target
from gpumixgb.methods.discriminant import Discriminant
from gpumixgb.methods.linear import LinearTerms, indicators
from gpumixgb.methods.model import LevelEffects, LinearFit, Model, Trees
from gpumixgb.methods.resampling import HalfSamples, Split
from gpumixgb.methods.tilting import ValueStatistics
from gpumixgb.models.ridge import best_ridge
from gpumixgb.models.softmax import WarmStart
from gpumixgb.table.matrix import gather

VALIDATION_ROWS, FEWEST_VALIDATION_ROWS = 15_000, 20
_CACHED_CELLS = 1 << 21
# Products and splines nearly repeat each other, so with float32 sums they get this ridge penalty.
ROUNDING_PENALTY = 1e-4


@dataclass(frozen=True)
class Tuning:
    """The choices for one column and one set of predictors.

    Attributes
    ----------
    halves, most_rows, split
        The source of half-samples, their greatest size, and the one that the pilot used.
    labels
        The donors' labels on the scale that is modelled. `limits` bound the linear start.
    precise
        Whether the normal equations need float64.
    many_levels
        The predictors that get an effect for each level, with their numbers of levels.
    warm_start
        For classes, the pilot's multinomial fit, from which the chains' fits set out.
    model, trees
        The pilot's model, or None for a constant column, and its trees, or None if they do not help.
    trees_add_little
        Whether the burn-in can do without them.
    trainer
        Grows a chain's trees, on the columns that the pilot's found useful.
    propensity, log_spread
        A score for being missing, and a model of the residuals' size, where the data show a need for them.
    tilt_terms, statistics
        The predictors of a tilt and its statistics of a value, if the donors are enough for one.
    has_long_tail
        Whether the observed extremes lie far beyond the other values.
    is_determined
        Whether the pilot's model got the class of every held-out row right.
    is_intricate
        Whether the column is nearly a function of the others that only trees can follow.
    unexplained
        The share of a number's variance that the pilot's model leaves in held-out rows.
    discriminant
        For a column with many levels, the model that takes the place of matching on a score, if it is better.
    """

    target: Target
    halves: HalfSamples
    most_rows: int
    split: Split
    labels: Array
    terms: LinearTerms
    dtype: str
    limits: tuple[float, float] | None = None
    precise: bool = True
    many_levels: tuple[tuple[int, int], ...] = ()
    warm_start: WarmStart | None = None
    model: Model | None = None
    trees: Trees | None = None
    trees_add_little: bool = False
    trainer: Trainer | None = None
    propensity: LinearFit | None = None
    log_spread: LinearFit | None = None
    tilt_terms: LinearTerms | None = None
    statistics: ValueStatistics | None = None
    has_long_tail: bool = False
    is_determined: bool = False
    is_intricate: bool = False
    unexplained: float = 1.0
    discriminant: Discriminant | None = None

    @property
    def largest_label(self) -> float:
        return max(map(abs, self.limits or (1.0,)))

    @property
    def size(self) -> int:
        """About how many coefficients the linear start has."""
        return self.terms.width * max(self.target.classes - 1, 1) + sum(
            count for _, count in self.many_levels
        )

    def fit_linear(self, values: Array, training: Array, trees: Trees | None = None) -> Model:
        """Fit the linear start to these donors, beside any trees that are given."""
        xp, terms = namespace(values), self.terms
        if values.size > _CACHED_CELLS:  # Rows are read sooner in their own order.
            training = xp.sort(self.target.observed[training].astype("int64") << 32 | training) & 0xFFFFFFFF
        rows, labels = self.target.observed[training], self.labels[training]
        offset = None if trees is None else trees.predict(values, rows)
        if self.warm_start is not None:
            truth = indicators(labels, self.target.classes)
            coefficients = self.warm_start.refit(terms.design(values, rows), truth, offset)
            model = Model([LinearFit(terms, coefficients.astype(self.dtype))])
            return model if trees is None else model.plus(trees)

        def held_out_gram() -> np.ndarray:
            others = xp.ones(len(self.labels), dtype="bool")
            others[training] = False
            others = xp.flatnonzero(others)[:: len(self.labels) // VALIDATION_ROWS + 1]
            return terms.gram(values, self.target.observed[others], self.labels[None, others])

        residuals = labels if offset is None else labels - offset
        # The slopes allow for the pilot's level effects, which would take many rounds of backfitting to find.
        effects = (
            sum(part.predict(values, rows) for part in self.model.parts if isinstance(part, LevelEffects))
            if self.model and self.many_levels
            else None
        )
        gram = terms.gram(
            values, rows, (residuals if effects is None else residuals - effects)[None], self.precise
        )
        if not self.precise:
            curved = np.arange(1 + len(terms.columns), 1 + terms.width)
            gram[curved, curved] += ROUNDING_PENALTY * (
                gram[curved, curved] - gram[0, curved] ** 2 / gram[0, 0]
            )
        can_validate = len(self.labels) - len(training) >= FEWEST_VALIDATION_ROWS // 2
        ridge = best_ridge(gram, held_out_gram if can_validate else None, terms.width)
        model = Model(
            [LinearFit(terms, xp.asarray(ridge.coefficients[:, 0].astype(self.dtype)), self.limits)]
        )
        for column, levels in self.many_levels:
            residuals = residuals - model.parts[-1].predict(values, rows)
            model = model.plus(LevelEffects.fit(values, rows, column, levels, residuals))
        return model if trees is None else model.plus(trees)

    def grow_trees(self, step: Step, training: Array, start: Model) -> Trees:
        """Boost from the linear start, for as many rounds as helped the pilot."""
        assert self.trainer is not None and self.trees is not None
        rows = self.rows(step.values, training, self.trainer.columns, start)
        grown = self.trainer.train(
            rows, self.target.classes, self.trees.rounds, step.seed, is_fine=self.is_intricate
        )
        return Trees(*grown, self.trainer.columns)

    def rows(self, values: Array, donors: Array, columns: list[int], start: Model) -> Rows:
        rows = self.target.observed[donors]
        return Rows(gather(values, rows, columns), self.labels[donors], margin=start.predict(values, rows))
