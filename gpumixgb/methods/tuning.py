"""What the default method's pilot chain chooses for a column, and the fits that follow those choices."""

from dataclasses import dataclass, replace

import numpy as np

from gpumixgb.device import Array, namespace, tally, to_host
from gpumixgb.methods.base import Context, Step
from gpumixgb.methods.boosting import EarlyStopping, Rows, Trainer, sketch
from gpumixgb.methods.column import MOST_CLASSES, Target
from gpumixgb.methods.discriminant import Discriminant
from gpumixgb.methods.linear import LinearTerms, indicators
from gpumixgb.methods.model import LevelEffects, LinearFit, Model, Trees
from gpumixgb.methods.resampling import HalfSamples, Split
from gpumixgb.methods.selection import (
    fit_log_spread,
    fit_propensity,
    normal_scores,
    screen_columns,
    select_terms,
    strongest_terms,
)
from gpumixgb.methods.tails import long_tails
from gpumixgb.methods.tilting import STATISTICS, ValueStatistics
from gpumixgb.models.ridge import AMPLE_ROWS, Moments, best_ridge
from gpumixgb.models.softmax import WarmStart, fit_softmax, likeliest_classes
from gpumixgb.table.matrix import gather

# A half is a little smaller than its name, to allow for the choices that all chains share.
_HALF, _FEW_ROWS = 0.44, 100
# A value that this share of the rows have is no prediction plus a residual that could be rescaled.
_SPIKE = 0.3
# A half has at most so many rows for each gap, past the least number. More would narrow no interval.
_ROWS_PER_GAP, _LEAST_ROW_LIMIT = 5, 10_000
_PILOT_ROWS, _VALIDATION_ROWS, _FEWEST_VALIDATION_ROWS = 50_000, 15_000, 20
_SAMPLE_ROWS, _SKETCHED_ROWS = 10_000, 2500
_BACKFITS = 4
_CACHED_CELLS = 1 << 21
_MOST_ROUNDS, _PATIENCE, _LEAST_GAIN, _LITTLE_GAIN = 100, 3, 1e-3, 0.15
# Trees keep the columns that brought this share of the pilot's gain, up to a number.
_USEFUL_SHARE, _MOST_TREE_COLUMNS = 0.99, 16
# Float32 sums of products serve while no combination of the terms and the label is nearer to constant.
_LEAST_EIGENVALUE = 1e-3
# Products and splines, which nearly repeat each other, then get this ridge penalty. It is too much for a
# column of which they leave less than the second number unexplained.
_ROUNDING_PENALTY, _NEARLY_EXACT = 1e-4, 0.01
_MOST_TILT_TERMS, _FEWEST_TILT_TERMS, _EXTREMES_PER_TERM = 20, 2, 2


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
            others = xp.flatnonzero(others)[:: len(self.labels) // _VALIDATION_ROWS + 1]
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
            gram[curved, curved] += _ROUNDING_PENALTY * (
                gram[curved, curved] - gram[0, curved] ** 2 / gram[0, 0]
            )
        can_validate = len(self.labels) - len(training) >= _FEWEST_VALIDATION_ROWS // 2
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


def tune(context: Context, step: Step, thorough: bool, observed: Array | None = None) -> Tuning:
    """Make the choices for a step. Unless it is to be `thorough`, they are for a plain linear model.

    `observed` are the rows that the gaps are compared with, if those are more than the target's.
    """
    tuning, values = _first_split(context, step), step.values
    if step.target.is_constant:
        return tuning
    split = tuning.split
    size = min(max(_SAMPLE_ROWS, len(split.training) // 8), _PILOT_ROWS)
    sample = namespace(values).concatenate([split.training[:size], split.held_out[:size]])
    tuning = _with_linear_start(context, values, tuning, sample, thorough)
    if step.target.classes:
        if thorough and not _is_determined(tuning, values):
            tuning = _with_trees(context, step, tuning)
        return replace(tuning, is_determined=thorough and _is_determined(tuning, values))
    rows = _PILOT_ROWS if thorough else _SKETCHED_ROWS
    tuning = replace(tuning, unexplained=_unexplained(tuning, _residuals(tuning, values, rows)))
    if not thorough:
        return tuning
    if observed is None:
        observed = step.target.observed[sample]
    else:
        observed = observed[namespace(values).argsort(step.generator.random(len(observed)))]
    propensity = fit_propensity(values, tuning.terms.main, observed, step.target.missing, tuning.dtype)
    tuning = _with_residual_models(replace(_with_trees(context, step, tuning), propensity=propensity), values)
    return _with_tilt(context, values, tuning, sample)


def _first_split(context: Context, step: Step) -> Tuning:
    """Choose the size of a half, and which predictors get main terms and which an effect for each level."""
    target, features = step.target, context.matrix.features
    halves = HalfSamples.of(target.observed, step.generator, context.clusters)
    most_rows = (
        _PILOT_ROWS if context.for_new_rows else max(_LEAST_ROW_LIMIT, _ROWS_PER_GAP * len(target.missing))
    )
    if context.clusters is None and len(target.observed) > _FEW_ROWS:
        most_rows = min(most_rows, int(_HALF * len(target.observed)))
    # Classes leave columns of many levels to the trees.
    predictors = () if target.classes else step.predictors
    many = {index: features[index].levels for index in predictors if features[index].levels > MOST_CLASSES}
    terms = context.terms.without(step.excluded_predictors | many.keys())
    split, dtype = halves.draw(most_rows, step.generator), "float64" if context.for_new_rows else "float32"
    return Tuning(
        target, halves, most_rows, split, target.labels, terms, dtype, many_levels=tuple(many.items())
    )


def _with_linear_start(
    context: Context, values: Array, tuning: Tuning, sample: Array, thorough: bool
) -> Tuning:
    """Choose the scale and the terms on a sample of the donors, and fit them to the pilot's half."""
    target, training = tuning.target, tuning.split.training
    may_rank = context.settings.pmm_type is not None and not target.classes and not target.feature.levels
    may_rank = may_rank and not target.has_sparse_donors  # Normal scores cannot leave the donors' range.
    terms, labels = select_terms(values, target, tuning.terms, sample, len(training), may_rank, thorough)
    tuning = replace(tuning, terms=terms, labels=labels)
    if target.classes:
        tuning = replace(tuning, warm_start=_warm_start(tuning, values, sample))
    else:
        (low, high), reach = (
            to_host(labels[:: len(labels) - 1]).tolist(),
            1000 if target.has_sparse_donors else 1,
        )
        gram = terms.gram(values, target.observed[sample[:5000]], labels[None, sample[:5000]], precise=False)
        tuning = replace(tuning, limits=(low - reach, high + reach), precise=_needs_float64(gram, terms))
    for _ in range(_BACKFITS if tuning.many_levels else 1):
        tuning = replace(tuning, model=tuning.fit_linear(values, training[:_PILOT_ROWS]))
    return tuning


def _residuals(tuning: Tuning, values: Array, most: int) -> Array:
    """Compute the residuals of the pilot's model, in the first so many of its held-out rows."""
    assert tuning.model is not None
    donors = tuning.split.held_out[:most]
    return tuning.labels[donors] - tuning.model.predict(values, tuning.target.observed[donors])


def _unexplained(tuning: Tuning, residuals: Array) -> float:
    return float((residuals**2).mean() / tuning.labels.var())


def _with_residual_models(tuning: Tuning, values: Array) -> Tuning:
    """Judge a number's model, with its trees, by its held-out residuals, and model their size."""
    assert tuning.model is not None
    target, labels, terms, split = tuning.target, tuning.labels, tuning.terms.main, tuning.split
    if target.feature.levels and len(split.held_out) >= _FEWEST_VALIDATION_ROWS and terms.width:
        discriminant = Discriminant.if_better(values, target, terms, split, tuning.model, tuning.dtype)
        tuning = replace(tuning, discriminant=discriminant)
    residuals, run = _residuals(tuning, values, _PILOT_ROWS), max(int(_SPIKE * len(labels)), 1)
    if not bool((labels[run:] == labels[:-run]).any()):
        rows = target.observed[split.held_out[:_PILOT_ROWS]]
        tuning = replace(tuning, log_spread=fit_log_spread(values, terms, rows, residuals, tuning.dtype))
    unexplained, linear = _unexplained(tuning, residuals), tuning.unexplained
    return replace(
        tuning,
        has_long_tail=bool(long_tails(target.labels)),
        is_intricate=unexplained < min(linear / 2, 0.1) and len(target.missing) < len(labels),
        trees_add_little=unexplained > (1 - _LITTLE_GAIN) * linear,
        unexplained=unexplained,
    )


def _with_tilt(context: Context, values: Array, tuning: Tuning, sample: Array) -> Tuning:
    """Choose a tilt's terms, so that the donors are ample for its coefficients."""
    target, settings = tuning.target, context.settings
    donors = len(tuning.split.held_out) // (4 if tuning.is_intricate else 1)
    most = min(donors // (AMPLE_ROWS * STATISTICS), _MOST_TILT_TERMS)
    # Its candidates stand in for the nearest few, and are residuals of rows that are taken for independent.
    is_default = settings.pmm_type == 2 and settings.pmm_k > 1 and context.clusters is None
    if not is_default or most < _FEWEST_TILT_TERMS or target.feature.levels or target.has_sparse_donors:
        return tuning
    sample = sample[:_SAMPLE_ROWS]
    scores = normal_scores(target.labels) if tuning.labels is target.labels else tuning.labels
    terms = strongest_terms(values, tuning.terms, target.observed[sample], scores[sample], most)
    outer_share = _EXTREMES_PER_TERM * (terms.width + 2) / donors
    statistics = ValueStatistics.of(tuning.labels, scores, target.labels, outer_share)
    return replace(tuning, tilt_terms=terms, statistics=statistics)


def _is_determined(tuning: Tuning, values: Array) -> bool:
    assert tuning.model is not None
    donors = tuning.split.held_out[:_VALIDATION_ROWS]
    classes = likeliest_classes(tuning.model.predict(values, tuning.target.observed[donors]))
    if not bool((classes == tuning.labels[donors]).all()):
        return False
    return len(donors) - int(tally(classes, tuning.target.classes).max()) >= _FEWEST_VALIDATION_ROWS


def _needs_float64(gram: np.ndarray, terms: LinearTerms) -> bool:
    """Tell whether the main terms nearly repeat each other, or all terms the label, which ends `gram`."""
    moments = Moments.of(gram, len(gram) - 1)
    is_curved = (moments.used >= len(terms.columns)) & (moments.used < terms.width)
    diagonal = np.where(is_curved, _ROUNDING_PENALTY, -_LEAST_EIGENVALUE)
    diagonal[-1:] = -_NEARLY_EXACT if is_curved.any() else -_LEAST_EIGENVALUE
    main = np.flatnonzero(~is_curved)
    try:
        np.linalg.cholesky((moments.correlation + np.diag(diagonal))[np.ix_(main, main)])
        diagonal[:-1] = _ROUNDING_PENALTY
        np.linalg.cholesky(moments.correlation + np.diag(diagonal))
    except np.linalg.LinAlgError:
        return True
    return False


def _warm_start(tuning: Tuning, values: Array, sample: Array) -> WarmStart:
    """Fit the multinomial model to the sample, with the penalty that held-out rows favour for a half."""
    terms, target, half = tuning.terms, tuning.target, len(sample) // 2
    rows, truth = target.observed[sample], indicators(tuning.labels[sample], target.classes)
    training, held_out = (
        terms.gram(values, rows[part], truth[:, part]) for part in (slice(half), slice(half, None))
    )
    ridge = best_ridge(
        training, (lambda: held_out) if half >= _FEWEST_VALIDATION_ROWS // 2 else None, terms.width
    )
    gram, design = training + held_out, terms.design(values, rows)
    if half >= AMPLE_ROWS * terms.width:  # A term that is constant in one half may vary in another.
        ridge = replace(ridge, moments=Moments.of(gram, terms.width))
    fit = fit_softmax(design[1:].T, truth, None, gram[0, -target.classes :], ridge)
    return WarmStart.of(fit, design, ridge, gram[0, -target.classes :], len(tuning.split.training))


def _with_trees(context: Context, step: Step, tuning: Tuning) -> Tuning:
    """Grow the pilot's trees until they stop helping on held-out rows, and note the columns that they use."""
    target, values, start = tuning.target, step.values, tuning.model
    training, validation = tuning.split.training[:_PILOT_ROWS], tuning.split.held_out[:_VALIDATION_ROWS]
    with_effects = {column for column, _ in tuning.many_levels}
    columns = [column for column in step.predictors if column not in with_effects]
    if start is None or not columns or len(validation) < _FEWEST_VALIDATION_ROWS:
        return tuning
    columns = screen_columns(values, columns, target, training, tuning.labels, start)
    # Bins finer than a small table can support cost time, and let trees fit noise.
    bins = min(max(int(4 * len(values) ** 0.5), 32), 256)
    sketched = min(
        max(len(values) // 16, 2 * bins, *(context.matrix.features[k].levels for k in columns)),
        _SKETCHED_ROWS,
    )
    trainer = Trainer(context, columns, sketch(context, values, columns, sketched), bins)
    floor = 0.05 if target.classes else 0.0
    stopping = EarlyStopping(tuning.rows(values, validation, columns, start), _PATIENCE, _LEAST_GAIN, floor)
    most = target.rounds or context.settings.nrounds or _MOST_ROUNDS
    booster, rounds = trainer.train(
        tuning.rows(values, training, columns, start), target.classes, most, step.seed, stopping
    )
    if not rounds:
        return tuning
    trees = Trees(booster, rounds, columns).trimmed()
    if not trees.booster.get_score():
        return tuning
    noise = 1.0 if target.classes else tuning.unexplained * float(tuning.labels.var())
    useful = _useful_columns(trees, 2 * np.log(bins * len(columns)) * noise)
    if useful != columns:
        trainer = Trainer(context, useful, sketch(context, values, useful, sketched), bins)
    return replace(tuning, model=start.plus(trees), trees=trees, trainer=trainer)


def _useful_columns(trees: Trees, by_chance: float) -> list[int]:
    """List the columns that brought nearly all of the gain, beyond what each split brings `by_chance`."""
    gains, splits = (trees.booster.get_score(importance_type=kind) for kind in ("total_gain", "weight"))
    beyond = {name: max(gain - by_chance * splits[name], 0.0) for name, gain in gains.items()}
    ranked = sorted((beyond if any(beyond.values()) else gains).items(), key=lambda pair: -pair[1])
    shares = np.cumsum([gain for _, gain in ranked])
    count = min(int(np.searchsorted(shares, _USEFUL_SHARE * shares[-1])) + 1, _MOST_TREE_COLUMNS)
    return sorted(trees.columns[int(name[1:])] for name, _ in ranked[:count])
