"""The default method's choices of terms, scale and columns, and its models of the gaps and of the spread."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gpumixgb.device import Array, namespace, special, to_host
from gpumixgb.methods.column import Target, runs
from gpumixgb.methods.linear import LinearTerms, indicators
from gpumixgb.methods.model import LinearFit, Model
from gpumixgb.models.ridge import AMPLE_ROWS, Moments, solve_normal_equations
from gpumixgb.table.matrix import gather

_SAMPLE_ROWS = 10_000
# Main terms are screened past the second number, and past the first where the rows are not ample.
_UNSCREENED_TERMS, _MOST_TERMS, _FEWEST_SCREENED = 128, 512, 8
_MOST_FACTORS, _TESTED_CLASSES = 12, 4
# The quantiles at which splines have knots. Columns that got the first set may get the second too, where that
# explains a good share of what is left.
_SPLINE_STAGES = (
    ((0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98), 0.0),
    ((0.01, 0.04, 0.07, 0.15, 0.22, 0.37, 0.43, 0.57, 0.63, 0.78, 0.85, 0.93, 0.96, 0.99), 0.02),
)
_ROWS_PAST_A_KNOT, _MOST_SPLINES = 25, 6
_MOST_PILOT_COLUMNS = 64
# A half of fewer rows may get up to twice the terms that it has ample rows for, and is then shrunk.
_SMALL_HALF = 2000
_QUANTILES = 40
# A residual is rescaled for a recipient by no more than the square of this factor.
_MOST_RESCALING = 4.0


def select_terms(
    values: Array,
    target: Target,
    terms: LinearTerms,
    sample: Array,
    rows: int,
    may_rank: bool,
    nonlinear: bool,
) -> tuple[LinearTerms, Array]:
    """Choose the terms of a column's linear start, and its labels: as they are, or as normal scores.

    The choice is made on a random `sample` of the donors, for models that will train on so many `rows`.
    """
    sample, scales = sample[: max(_SAMPLE_ROWS, rows // 4)], [target.labels]
    if may_rank:
        scales.insert(0, normal_scores(target.labels))
    observed = target.observed[sample]
    classes = min(target.classes, _TESTED_CLASSES) if target.classes > 2 else 0
    responses = namespace(sample).concatenate([indicators(scale[sample], classes) for scale in scales])
    tested = slice(classes or 1)
    if terms.width > min(max(_UNSCREENED_TERMS, rows // AMPLE_ROWS), _MOST_TERMS):
        most = min(max(rows // AMPLE_ROWS, 4 * _FEWEST_SCREENED), _MOST_TERMS)
        terms = terms.only(_screen_terms(terms.design(values, observed)[1:], responses[tested], most))
    if not (may_rank or nonlinear) or len(sample) < 2 * terms.width + 4:
        return terms, scales[0]

    main = terms.design(values, observed)[1:]
    residuals, room = (
        _residuals(main, responses),
        min(int(0.9 * len(sample)), max(rows, _SMALL_HALF)) // AMPLE_ROWS,
    )
    splines = (partial(_with_splines, *stage) for stage in _SPLINE_STAGES)
    for extend in (partial(_with_products), *splines) if nonlinear else ():
        if 0 < terms.width < room and (
            extended := extend(terms, main, residuals[tested], room - terms.width)
        ):
            terms, residuals = extended, _residuals(extended.design(values, observed)[1:], responses)
    if not may_rank:
        return terms, scales[0]
    scored, raw = np.sqrt(to_host((residuals**2).sum(axis=1)))
    return terms, scales[int(raw * _jacobian(*scales) < scored)]


def normal_scores(ascending: Array) -> Array:
    starts, ranks = runs(ascending)
    return special(starts).ndtri((starts[:-1] + starts[1:]) / (2 * len(ranks))).astype("float32")[ranks]


def strongest_terms(values: Array, terms: LinearTerms, rows: Array, scores: Array, most: int) -> LinearTerms:
    """Keep the main terms that go most with these rows' scores or their squares."""
    if len(terms.columns) <= most:
        return terms.main
    strength = _score_statistics(
        terms.main.design(values, rows)[1:], namespace(rows).stack([scores, scores**2])
    )
    return terms.only(sorted(np.argsort(-strength, kind="stable")[:most].tolist()))


def _with_products(terms: LinearTerms, main: Array, residuals: Array, room: int) -> LinearTerms | None:
    """Add the squares and products of the likeliest factors, if any product clearly explains a residual."""
    # A term that is seldom nonzero has too few rows to fit its products.
    strength = _product_strength(main, residuals) * to_host((main != 0).sum(axis=1) >= 10 * AMPLE_ROWS)
    count = min(_MOST_FACTORS, int((2 * room + 0.25) ** 0.5 - 0.5), np.count_nonzero(strength))
    if not count or strength.max() <= 2 * np.log(terms.width**2 * len(residuals)) + 8:
        return None
    return replace(terms, factors=sorted(np.argsort(-strength, kind="stable")[:count].tolist()))


def _with_splines(
    quantiles: Sequence[float],
    least_share: float,
    terms: LinearTerms,
    main: Array,
    residuals: Array,
    room: int,
) -> LinearTerms | None:
    """Add linear splines in the numbers where they explain `least_share` of a residual's variance."""
    xp, numbers = namespace(main), len(terms.columns) - len(terms.codes)
    positions = [
        place
        for place in (range(numbers) if numbers <= _MOST_PILOT_COLUMNS else terms.factors)
        if place < numbers
    ]
    if not positions or room < len(quantiles) or (least_share and not terms.knots):
        return None
    positions = sorted({position for position, _ in terms.knots}) or positions
    block = main[xp.asarray(positions)]
    ordered = to_host(xp.sort(block[:, :2000], axis=1))
    shares = [share for share in quantiles if min(share, 1 - share) * main.shape[1] >= _ROWS_PAST_A_KNOT]
    knots = ordered[:, (np.array(shares) * ordered.shape[1]).astype(int)]
    basis = xp.empty((len(block), 1 + len(shares), block.shape[1]), "float32")
    basis[:, 0], basis[:, 1:] = block, xp.maximum(block[:, None] - xp.asarray(knots)[:, :, None], 0)
    basis -= basis.mean(axis=2, keepdims=True)
    residuals = (residuals / (residuals.std(axis=1, keepdims=True) + 1e-30)).astype("float32")
    grams, crosses = (
        to_host(basis @ other).astype("float64") for other in (basis.transpose(0, 2, 1), residuals.T)
    )
    statistics = np.array(
        [
            (cross * solve_normal_equations(gram, cross, 1e-4 * gram[0, 0] + 1e-6)).sum(axis=0).max()
            for gram, cross in zip(grams, crosses, strict=True)
        ]
    )
    chosen: list[tuple[int, float]] = []
    for place in np.argsort(-statistics, kind="stable")[: min(_MOST_SPLINES, room // len(quantiles))]:
        if (
            statistics[place] - least_share * main.shape[1]
            > len(shares) + 2 * np.log(len(positions) * len(residuals)) + 10
        ):
            inner = (
                knot for knot in np.unique(knots[place]) if ordered[place, 0] < knot < ordered[place, -1]
            )
            chosen += [(positions[place], float(knot)) for knot in inner]
    return replace(terms, knots=sorted({*terms.knots, *chosen})) if chosen else None


def _centred(rows: Array) -> Array:
    return rows - rows.mean(axis=1, keepdims=True)


def _residuals(terms: Array, responses: Array) -> Array:
    """Regress each line of responses on the lines of terms."""
    dtype, penalty = ("float64", 1e-7) if len(terms) <= 2 * _UNSCREENED_TERMS else ("float32", 1e-4)
    terms, responses = _centred(terms).astype(dtype, copy=False), _centred(responses.astype(dtype))
    gram = to_host(terms @ terms.T).astype("float64")
    slopes = solve_normal_equations(gram, to_host(terms @ responses.T), penalty * np.diag(gram) + 1e-30)
    return responses - namespace(terms).asarray(slopes.T.astype(dtype)) @ terms


def _score_statistics(terms: Array, responses: Array) -> np.ndarray:
    """Compute, for each row of terms, its largest squared z statistic against any row of responses."""
    terms, responses = _centred(terms), _centred(responses.astype("float32"))
    return to_host(((terms @ responses.T) ** 2 / (terms**2 @ responses.T**2 + 1e-30)).max(axis=1))


def _screen_terms(terms: Array, responses: Array, most: int) -> list[int]:
    """Keep the terms that clearly go with a response, alone or beside the strongest (Fan and Lv, 2008)."""
    xp, noise = namespace(terms), 2 * np.log(len(terms))
    alone = _score_statistics(terms, responses)
    strongest = np.argsort(-alone, kind="stable")[:_FEWEST_SCREENED]
    beside = _score_statistics(terms, _residuals(terms[xp.asarray(strongest)], responses))
    ranked = [*strongest[:2].tolist()]
    for statistics in beside, alone:
        ranked += [term for term in np.argsort(-statistics)[: most // 2].tolist() if statistics[term] > noise]
    return sorted(list(dict.fromkeys(ranked))[:most])


def _product_strength(terms: Array, residuals: Array) -> np.ndarray:
    """Compute, for each term, the largest squared z with which one of its products explains a residual."""
    xp, terms = namespace(terms), _centred(terms)
    squares, strength = terms**2, xp.zeros(len(terms))
    for residual in residuals.astype("float32"):
        score = (terms * residual) @ terms.T
        weighted = squares * residual
        strength = xp.maximum(strength, (score**2 / (weighted @ weighted.T + 1e-30)).max(axis=1))
    return to_host(strength)


def _jacobian(scores: Array, values: Array) -> float:
    """Estimate the geometric mean slope of scores in values, which makes two normal fits comparable.

    It is infinite where many values tie.
    """
    places = np.unique(np.linspace(0, len(scores) - 1, _QUANTILES + 2).astype(int)[1:-1])
    rise, run = (np.diff(to_host(scale[namespace(scores).asarray(places)])) for scale in (scores, values))
    return float(np.exp(np.mean(np.log(rise / run)))) if run.all() and rise.all() and len(run) else np.inf


def screen_columns(
    values: Array, columns: list[int], target: Target, donors: Array, labels: Array, start: Model
) -> list[int]:
    """Of many columns, keep those whose values or sizes go most with the linear start's errors or theirs."""
    if len(columns) <= _MOST_PILOT_COLUMNS:
        return columns
    xp, donors = namespace(values), donors[:_SAMPLE_ROWS]
    rows, labels = target.observed[donors], labels[donors]
    block = xp.nan_to_num(gather(values, rows, columns))
    responses = indicators(labels, min(target.classes, _TESTED_CLASSES)).astype("float32")
    if not target.classes:
        residuals = labels - start.predict(values, rows)
        responses = xp.stack([labels, residuals, abs(residuals)])
    strength = np.maximum(_score_statistics(block, responses), _score_statistics(abs(block), responses))
    most = min(_MOST_PILOT_COLUMNS, max(len(rows) // 50, 8))
    return sorted(columns[place] for place in np.argsort(-strength, kind="stable")[:most])


def fit_propensity(
    values: Array, terms: LinearTerms, observed: Array, missing: Array, dtype: str
) -> LinearFit | None:
    """Fit Fisher's discriminant between the missing and the observed rows, if they clearly differ."""
    xp, observed = namespace(values), observed[: 4 * _SAMPLE_ROWS]
    missing = missing[:: len(missing) // (4 * _SAMPLE_ROWS) + 1]
    moments = Moments.of(
        terms.gram(values, observed, xp.empty((0, len(observed))), precise=False), terms.width
    )
    if not len(missing) or not (size := len(moments.used)):
        return None
    total = sum(
        terms.design(values, missing[chunk])[1:].sum(axis=1) for chunk in terms.chunks(values, missing)
    )
    shift = (to_host(total)[moments.used] / len(missing) - moments.mean) / moments.sd
    noise = 1 / len(missing) + 1 / len(observed)
    direction = solve_normal_equations(moments.correlation, shift, size * noise + 1e-4)
    if shift @ direction / noise < size + 2 * (2 * size) ** 0.5:
        return None
    coefficients = moments.coefficients(np.zeros(1), direction[:, None], terms.width)[:, 0]
    return LinearFit(terms, xp.asarray(coefficients.astype(dtype)))


def fit_log_spread(
    values: Array, terms: LinearTerms, rows: Array, residuals: Array, dtype: str
) -> LinearFit | None:
    """Fit a log-linear model to the size of held-out residuals, if that clearly depends on the predictors."""
    xp, sizes = namespace(values), abs(residuals)
    if len(rows) < AMPLE_ROWS * (terms.width + 1):
        return None
    # A residual near zero says little, and its log would say a lot.
    gram = terms.gram(values, rows, xp.log(sizes / (sizes.mean() + 1e-30) + 0.25)[None], precise=False)
    moments = Moments.of(gram, terms.width)
    mean, cross = moments.cross(gram, terms.width)
    slopes = solve_normal_equations(moments.correlation, cross, 1e-3)
    explained, size = float((slopes * cross).sum()), len(moments.used)
    statistic = len(rows) * explained / max(gram[-1, -1] / len(rows) - mean[0] ** 2 - explained, 1e-30)
    if statistic <= size + 4 * (2 * size) ** 0.5:
        return None
    # The constant in the log flattens its slope to about 0.7, and noise steepens the fit by a known share.
    slopes *= (1 - size / statistic) / 0.7
    coefficients, limit = (
        moments.coefficients(np.zeros(1), slopes, terms.width)[:, 0],
        np.log(_MOST_RESCALING),
    )
    return LinearFit(terms, xp.asarray(coefficients.astype(dtype)), (-float(limit), float(limit)))
