"""`pool` over blocks: the likelihood is a sum over them, so the fit is that of the whole table."""

import re
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np
from scipy.special import logit

from gpumixgb.analysis.formula import needs_sandwich, pool_fits, refuse_unidentified
from gpumixgb.analysis.model import FormulaModel
from gpumixgb.analysis.result import Pooled
from gpumixgb.analysis.rows import Rows, no_rows
from gpumixgb.analysis.rules import require_several
from gpumixgb.blocks.examples import Examples, is_uncoded, named_in
from gpumixgb.blocks.stored import StoredBlocks, refuse
from gpumixgb.blocks.sums import Model, Sums, add, split_clusters
from gpumixgb.device import CPU
from gpumixgb.engine.completed import Completed
from gpumixgb.errors import InputError, ModelError
from gpumixgb.models.categorical import LEVELLED, extend_coordinates
from gpumixgb.models.design import Design
from gpumixgb.models.factors import MAX_LEVELS
from gpumixgb.models.fit import Fit, check_events, covariance_root, exact_fit, residual_degrees
from gpumixgb.models.newton import maximise
from gpumixgb.models.whitening import Coordinates, dense_coordinates


class _BlockModel(FormulaModel):
    """It predicts for new rows, but has only examples of the rows that it was fitted to."""

    def tables(self, read: Any = None) -> NoReturn:
        refuse("`margins`")


def pool_blocks(
    completed: Completed,
    stored: StoredBlocks,
    formula: str,
    family: str,
    weights: Any,
    cluster: Any,
    subset: Any,
    robust: bool | None,
) -> Pooled:
    """Do the work of `Imputations.pool`."""
    require_several(stored.m)
    if not isinstance(formula, str):
        raise InputError(f"A formula must be text like 'y ~ x + g', not {type(formula).__name__}.")
    if family == "cox" or re.match(r"\s*Surv\s*\(", formula):
        refuse("A Cox model, whose risk sets span all rows,")
    names = named_in(stored.names, formula=formula, subset=subset, weights=weights, cluster=cluster)
    robust = needs_sandwich(robust, weights is not None, cluster is not None)
    whole = cluster is None or stored.keeps_whole(cluster)
    tables = stored.m if completed.seed is None or set(names) & stored.counts().keys() else 1
    model = Model(formula, family, subset, weights, cluster, robust, whole, tables, stored.names, {})
    examples = Examples.of(completed, stored, names, MAX_LEVELS + 1, model.selection)
    if not whole and is_uncoded(examples.read(cluster)):
        raise split_clusters()
    if not all(column.values.size for column in examples.columns.values()):
        raise no_rows()
    model, rows = replace(model, examples=examples.columns), Rows(examples, subset, weights, cluster)
    design = model.design(CPU)
    used = (*design.outcome_columns, *design.predictor_columns)
    refuse_unidentified(examples, (*used, *rows.subset_columns))
    fits, events = zip(*_Fitter(stored, model, design).fits(), strict=True)
    coding = {name: replace(examples.read(name), values=np.empty(0)) for name in used}
    imputed_by = completed.settings["cluster"]
    splits = imputed_by is not None and cluster is None
    return pool_fits(
        _BlockModel(examples, design, rows, coding, robust), formula, fits, events, cluster, splits
    )


class _Pending(Exception):
    """Newton's method needs the derivatives at the point in `args`."""


@dataclass
class _Replay:
    """A likelihood that gives the derivatives that the blocks have sent so far, and then asks for more.

    Newton's method is run again on it after each pass, so one pass over the blocks serves all m fits.
    """

    first: np.ndarray
    answers: dict[bytes, Sums] = field(default_factory=dict)

    def start(self) -> np.ndarray:
        return self.first

    def derivatives(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        if (sums := self.answers.get(theta.tobytes())) is None:
            raise _Pending(theta)
        return sums["value"], sums["gradient"], sums["information"]

    def scores(self, theta: np.ndarray) -> NoReturn:
        raise TypeError("The rows' scores stay with the blocks.")


class _Fitter:
    """Fits a model to each table that differs, in coordinates that whiten the first one's matrix."""

    def __init__(self, stored: StoredBlocks, model: Model, design: Design) -> None:
        self._stored, self._model, self._design = stored, model, design
        first = {name: column.values[0, :1] for name, column in model.examples.items()}
        origin = np.nan_to_num(design.matrix(first)[0], posinf=0, neginf=0)
        self._centre = float(np.nan_to_num(design.outcome(first)[0][0], posinf=0, neginf=0))
        self._counts = stored.total(model.counts, add, origin, self._centre)
        self._dfcom = [self._check(self._counts.get(number)) for number in range(model.tables)]
        self._columns = self._coordinates = _whitening(self._counts[0], origin, design.terms)
        if design.family in LEVELLED:
            self._coordinates = extend_coordinates(design.family, self._columns, design.levels)

    def _check(self, counts: Sums | None) -> int:
        if counts is None:
            raise no_rows()
        design = self._design
        check_events(design.family, counts["rows"], counts["events"], design.levels, counts.get("levels"))
        return residual_degrees(design.family, counts["rows"], len(design.coefficients))

    def _pass(self, thetas: dict[int, np.ndarray], is_last: bool = False) -> Sums:
        return self._stored.total(self._model.derivatives, add, self._columns.back, thetas, is_last)

    def _start(self, counts: Sums) -> np.ndarray:
        if "start" in counts:
            return self._columns.back.T @ counts["start"] / counts["rows"]
        coefficients = np.zeros(len(self._design.coefficients))
        if self._design.family == "ordinal":
            thresholds = logit(counts["levels"].cumsum()[:-1] / counts["levels"].sum())
            coefficients[-len(thresholds) :] = thresholds
        return self._coordinates.forth @ coefficients

    def _maxima(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        replays = {number: _Replay(self._start(counts)) for number, counts in sorted(self._counts.items())}
        if self._design.family == "gaussian":  # One step is exact, but for rounding that the last pass mends.
            sums = self._pass({number: replay.first for number, replay in replays.items()})
            return {number: (_step(sums[number]), sums[number]["information"]) for number in replays}
        maxima: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        while len(maxima) < len(replays):
            pending = {}
            for number in replays.keys() - maxima.keys():
                try:
                    maxima[number] = maximise(replays[number], self._coordinates, None)
                except _Pending as point:
                    pending[number] = point.args[0]
            for number, sums in (self._pass(pending) if pending else {}).items():
                replays[number].answers[pending[number].tobytes()] = sums
        return maxima

    @np.errstate(all="ignore")
    def fits(self) -> list[tuple[Fit, int]]:
        """Fit each table, and count its events."""
        maxima, is_linear = self._maxima(), self._design.family == "gaussian"
        thetas = {number: theta for number, (theta, _) in maxima.items()}
        last = self._pass(thetas, is_last=True) if is_linear or self._model.robust else {}
        return [
            (self._fit(number, *maxima[number], last.get(number, {})), int(self._counts[number]["outcome"]))
            for number in sorted(maxima)
        ]

    def _fit(self, number: int, theta: np.ndarray, information: np.ndarray, last: Sums) -> Fit:
        counts, dfcom, back = self._counts[number], self._dfcom[number], self._coordinates.back
        inverse, variance, r_squared = np.linalg.inv(information), 1.0, None
        if self._design.family == "gaussian":
            step = _step(last)
            theta, squares = theta + step, -2 * last["value"] - step @ last["gradient"]
            variance, r_squared = squares / dfcom, self._r_squared(counts, inverse, squares, dfcom)
        root = covariance_root(inverse * variance)
        if self._model.robust:
            meat, clusters = self._meat(last, counts["rows"], dfcom)
            root, dfcom = inverse @ covariance_root(meat), min(dfcom, clusters - 1)
        return Fit(back @ theta, back @ root, dfcom, counts["rows"], variance, r_squared)

    def _r_squared(
        self, counts: Sums, inverse: np.ndarray, squares: float, dfcom: int
    ) -> tuple[float, float]:
        weight, total, second = counts["powers"]
        about_mean = second - total**2 / weight
        about_zero = about_mean + weight * (self._centre + total / weight) ** 2
        if not squares > 1e-28 * about_zero:
            raise exact_fit()
        sums = counts["columns"] @ self._columns.back
        centred = bool(sums @ inverse @ sums > (1 - 1e-9) * weight)  # Whether the terms span a constant.
        unexplained = squares / (about_mean if centred else about_zero)
        return 1 - unexplained, 1 - unexplained * (counts["rows"] - centred) / dfcom

    def _meat(self, last: Sums, rows: int, dfcom: int) -> tuple[np.ndarray, int]:
        """Scale the sum of the clusters' outer products as `Sampling.meat` does, and count the clusters."""
        if "totals" in last:
            totals = last["totals"].to_numpy()
            last = {"meat": totals.T @ totals, "clusters": len(totals), "drawn": len(last["drawn"])}
        if (clusters := last["clusters"]) < 2:
            raise ModelError("Sandwich errors need at least two clusters in these rows. Use more rows.")
        if self._model.weights is None:
            return last["meat"] * clusters / (clusters - 1) * (rows - 1) / dfcom, clusters
        drawn = last.get("drawn", self._stored.n_rows)
        return last["meat"] * drawn / (drawn - 1), clusters


def _step(sums: Sums) -> np.ndarray:
    try:
        return np.linalg.solve(sums["information"], sums["gradient"])
    except np.linalg.LinAlgError:
        raise ModelError("The terms are collinear in some imputation. Merge rare levels.") from None


def _whitening(counts: Sums, origin: np.ndarray, terms: list[str]) -> Coordinates:
    """Find the matrix's coordinates from a few rows that have the same means and covariances."""
    triangle, size = counts["triangle"].rows, len(terms)
    spread = np.zeros((size, size))
    spread[: len(triangle) - 1] = triangle[1:, 1:] * (size / counts["rows"]) ** 0.5
    means = origin + triangle[0, 1:] / triangle[0, 0]
    return dense_coordinates(np.vstack([means + spread, means - spread]), terms)
