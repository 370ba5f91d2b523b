"""The search for a survival outcome whose time and event the user has not named."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.models.cox import cumulative_hazard
from gpumixgb.models.fit import fit_model
from gpumixgb.models.ridge import solve_normal_equations
from gpumixgb.plan.ids import words_of
from gpumixgb.plan.outcome import sample_rows
from gpumixgb.plan.products import Pair, Sample, quoted, regress, right_side
from gpumixgb.table.column import Kind
from gpumixgb.table.matrix import Feature, gather

# The default's bias in a Cox model is a small share of the slope, which shows only beside small errors.
_FEWEST_ROWS, _PRODUCT_ROWS = 1000, 30_000
_SAMPLE_ROWS, _FIRST_ROWS, _FEWEST_TIMES, _MOST_TRIED = 8000, 500, 20, 3
# An outcome with so many products is better left to trees.
_MOST_PRODUCTS, _MOST_CELLS = 6, 1 << 23
# Squared t statistics: the least for the event's effect, and the most that is taken for no effect.
_CLEAR, _NOISE = 50.0, 12.0
# Follow-up counts from zero: its first percentile is at most this share of its median.
_EARLIEST = 0.25
# Many a number and a two-valued column fit a Cox model by chance. Without such names, it takes more rows.
_TIME_NAME = re.compile(
    r"time|surv|dur|follow|spell|tenure|\b(t|tte|fu|os|pfs|dfs|days|weeks|months|years)\b"
)
_EVENT_NAME = re.compile(r"event|status|stat\b|dead|death|died|alive|cens|fail|relaps|recur|progress|churn")
_FEWEST_UNNAMED_ROWS = 10_000


class Survival(NamedTuple):
    """A Cox model, as columns of the matrix. The event is the higher of its column's values, or the lower."""

    time: int
    event: int
    is_higher: bool
    predictors: list[int]
    products: Sequence[Pair] = ()

    def is_named(self, features: Sequence[Feature]) -> bool:
        """Tell whether the name of the time or of the event suggests one."""
        time, event = (words_of(features[index].name) for index in (self.time, self.event))
        return bool(_TIME_NAME.search(time) or _EVENT_NAME.search(event))

    def formula(self, features: Sequence[Feature], event: str) -> str:
        predictors = right_side(features, self.predictors, self.products)
        return f"Surv({quoted(features[self.time])}, {event}) ~ {predictors}"


def find_survival(values: Array, features: Sequence[Feature], usable: Collection[int]) -> Survival | None:
    """Look for a complete time and event, where incomplete columns bear on events but not on censoring.

    Under a Cox model a predictor's mean is nearly linear in the event less the cumulative hazard (White and
    Royston, 2009). The same difference for censoring then adds nothing, which it would for another pair.
    """
    if len(values) < _FEWEST_ROWS:
        return None
    xp, complete = namespace(values), [index for index in usable if not features[index].gaps]
    ordered = xp.sort(gather(values, sample_rows(values, _FIRST_ROWS), complete), axis=1)
    distinct = to_host((xp.diff(ordered, axis=1) > 0).sum(axis=1) + 1)
    quantiles = to_host(ordered[:, xp.asarray([0, ordered.shape[1] // 100, ordered.shape[1] // 2])])
    events = [index for index, count in zip(complete, distinct, strict=True) if count == 2]
    times = [
        index
        for index, count, (least, early, median) in zip(complete, distinct, quantiles, strict=True)
        if count >= _FEWEST_TIMES
        and _may_be_time(features[index], least)
        and _value(features[index], early) <= _EARLIEST * _value(features[index], median)
    ]
    pairs = [
        (time, event)
        for time in times
        for event in events
        if len(values) >= _FEWEST_UNNAMED_ROWS or Survival(time, event, True, []).is_named(features)
    ]
    if not pairs:
        return None
    sample = Sample.of(values, features, usable, _SAMPLE_ROWS)
    if not sample.incomplete.any():
        return None
    for time, event in _likeliest_pairs(sample, pairs):
        cells = gather(values, sample_rows(values, _SAMPLE_ROWS), [time, event]).astype("float64")
        higher = (cells[1] == cells[1].max()).astype("float64")
        zeros = xp.zeros(len(higher))
        martingales = [each - cumulative_hazard(cells[0], each, zeros) for each in (1 - higher, higher)]
        columns, statistics = _effects(sample, [time, event], xp.stack(martingales))
        for is_higher in True, False:
            happening, censoring = statistics[:, int(is_higher)], statistics[:, int(not is_higher)]
            is_binary = len(xp.unique(values[:, event])) == 2 if happening.max(initial=0) > _CLEAR else False
            is_time = is_binary and _may_be_time(features[time], values[:, time].min())
            if is_time and (censoring < _NOISE + happening / 50).all():
                found = Survival(time, event, is_higher, sorted({*columns[happening > _NOISE].tolist()}))
                return _with_products(found, values, features, usable)
    return None


def _with_products(
    found: Survival, values: Array, features: Sequence[Feature], usable: Collection[int]
) -> Survival | None:
    """Add the products that complete rows show. Imputation would weaken any that the model lacks."""
    most = min(max(len(values) // 4, _PRODUCT_ROWS), _MOST_CELLS // len(features))
    xp, sample, pair = namespace(values), Sample.of(values, features, usable, most), found[:2]
    rows = sample.rows_with(found.predictors)
    time, event = gather(values, sample_rows(values, most)[rows], pair).astype("float64")
    time, event = time - time.min(), ((event == event.max()) == found.is_higher).astype("float64")
    stop = -int(np.isin(sample.columns, pair).sum()) or None

    def martingales(design: Array) -> Array:
        x = design[1:stop].T.astype("float64")
        eta = x @ xp.asarray(fit_model("cox", x, (time, event), ridge=1.0).coef)
        return (event - xp.exp(eta) * cumulative_hazard(time, event, eta)).astype("float32")

    products = sample.forward(pair, rows, martingales, _MOST_PRODUCTS)
    return found._replace(products=products) if len(products) < _MOST_PRODUCTS else None


def _value(feature: Feature, cell: float) -> float:
    return feature.centre + feature.scale * float(cell)


def _may_be_time(feature: Feature, least: float) -> bool:
    is_number = feature.kind in (Kind.NUMBER, Kind.INTEGER)
    return is_number and _value(feature, least + 1e-5) >= 0


def _likeliest_pairs(sample: Sample, candidates: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """List the pairs whose two columns both go most with one incomplete column, given all the others."""
    gram = to_host(sample.terms @ sample.terms.T).astype("float64")
    precision = solve_normal_equations(gram, np.eye(len(gram)), 1e-4 * gram.max())
    partial = precision**2 / np.outer(np.diag(precision), np.diag(precision)) * sample.terms.shape[1]
    strength = dict(zip(sample.columns.tolist(), partial[:, sample.incomplete], strict=True))
    pairs = {
        (time, event): np.minimum(strength[time], strength[event]).max()
        for time, event in candidates
        if time in strength and event in strength
    }
    return sorted((pair for pair in pairs if pairs[pair] > _NOISE), key=lambda pair: -pairs[pair])[
        :_MOST_TRIED
    ]


def _effects(sample: Sample, pair: list[int], martingales: Array) -> tuple[np.ndarray, np.ndarray]:
    """Regress each incomplete term on the martingale residuals and the complete terms, where it is known.

    Give the terms' columns, and for each the two residuals' squared t statistics.
    """
    xp, incomplete = namespace(martingales), np.flatnonzero(sample.incomplete)
    complete = sample.terms[xp.asarray(np.flatnonzero(~sample.incomplete & ~np.isin(sample.columns, pair)))]
    design = xp.concatenate([xp.ones_like(sample.terms[:1]), martingales.astype("float32"), complete])
    statistics = np.zeros((len(incomplete), 2))
    for place, term in enumerate(incomplete.tolist()):
        statistics[place] = regress(xp.concatenate([design, sample.terms[term][None]]) * sample.known[term])[
            1
        ][1:3]
    return sample.columns[incomplete], statistics
