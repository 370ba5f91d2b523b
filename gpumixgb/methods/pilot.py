"""How the default method's pilot chain makes its choices for a column."""

from dataclasses import replace

import numpy as np

from gpumixgb.device import Array, namespace, tally, to_host
from gpumixgb.methods.base import Context, Step
from gpumixgb.methods.boosting import EarlyStopping, Trainer, sketch
from gpumixgb.methods.column import MOST_CLASSES
from gpumixgb.methods.discriminant import Discriminant
from gpumixgb.methods.linear import LinearTerms, indicators
from gpumixgb.methods.model import Trees
from gpumixgb.methods.resampling import HalfSamples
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
from gpumixgb.methods.tuning import FEWEST_VALIDATION_ROWS, ROUNDING_PENALTY, VALIDATION_ROWS, Tuning
from gpumixgb.models.ridge import AMPLE_ROWS, Moments, best_ridge
from gpumixgb.models.softmax import WarmStart, fit_softmax, likeliest_classes

# A half is a little smaller than its name, to allow for the choices that all chains share.
_HALF, _FEW_ROWS = 0.44, 100
# A value that this share of the rows have is no prediction plus a residual that could be rescaled.
_SPIKE = 0.3
# A half has at most so many rows for each gap, past the least number. More would narrow no interval.
_ROWS_PER_GAP, _LEAST_ROW_LIMIT = 5, 10_000
_PILOT_ROWS = 50_000
_SAMPLE_ROWS, _SKETCHED_ROWS = 10_000, 2500
_BACKFITS = 4
_MOST_ROUNDS, _PATIENCE, _LEAST_GAIN, _LITTLE_GAIN = 100, 3, 1e-3, 0.15
# Trees keep the columns that brought this share of the pilot's gain, up to a number.
_USEFUL_SHARE, _MOST_TREE_COLUMNS = 0.99, 16
# Float32 sums of products serve while no combination of the terms and the label is nearer to constant.
_LEAST_EIGENVALUE = 1e-3
# The penalty that they need is too much where the terms leave less than this share unexplained.
_NEARLY_EXACT = 0.01
# A tilt's statistics are cut off where so many donors for each of its terms lie further out.
_MOST_TILT_TERMS, _FEWEST_TILT_TERMS, _EXTREMES_PER_TERM = 20, 2, 2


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
    if target.feature.levels and len(split.held_out) >= FEWEST_VALIDATION_ROWS and terms.width:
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
    donors = tuning.split.held_out[:VALIDATION_ROWS]
    classes = likeliest_classes(tuning.model.predict(values, tuning.target.observed[donors]))
    if not bool((classes == tuning.labels[donors]).all()):
        return False
    return len(donors) - int(tally(classes, tuning.target.classes).max()) >= FEWEST_VALIDATION_ROWS


def _needs_float64(gram: np.ndarray, terms: LinearTerms) -> bool:
    """Tell whether the main terms nearly repeat each other, or all terms the label, which ends `gram`."""
    moments = Moments.of(gram, len(gram) - 1)
    is_curved = (moments.used >= len(terms.columns)) & (moments.used < terms.width)
    diagonal = np.where(is_curved, ROUNDING_PENALTY, -_LEAST_EIGENVALUE)
    diagonal[-1:] = -_NEARLY_EXACT if is_curved.any() else -_LEAST_EIGENVALUE
    main = np.flatnonzero(~is_curved)
    try:
        np.linalg.cholesky((moments.correlation + np.diag(diagonal))[np.ix_(main, main)])
        diagonal[:-1] = ROUNDING_PENALTY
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
        training, (lambda: held_out) if half >= FEWEST_VALIDATION_ROWS // 2 else None, terms.width
    )
    gram, design = training + held_out, terms.design(values, rows)
    if half >= AMPLE_ROWS * terms.width:  # A term that is constant in one half may vary in another.
        ridge = replace(ridge, moments=Moments.of(gram, terms.width))
    fit = fit_softmax(design[1:].T, truth, None, gram[0, -target.classes :], ridge)
    return WarmStart.of(fit, design, ridge, gram[0, -target.classes :], len(tuning.split.training))


def _with_trees(context: Context, step: Step, tuning: Tuning) -> Tuning:
    """Grow the pilot's trees until they stop helping on held-out rows, and note the columns that they use."""
    target, values, start = tuning.target, step.values, tuning.model
    training, validation = tuning.split.training[:_PILOT_ROWS], tuning.split.held_out[:VALIDATION_ROWS]
    with_effects = {column for column, _ in tuning.many_levels}
    columns = [column for column in step.predictors if column not in with_effects]
    if start is None or not columns or len(validation) < FEWEST_VALIDATION_ROWS:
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
