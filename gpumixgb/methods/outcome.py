"""The model that `analysis=` names, as the sampler uses it."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from gpumixgb.device import Array, namespace, special, to_host
from gpumixgb.errors import InputError
from gpumixgb.methods.matching import match
from gpumixgb.methods.rules import Rule
from gpumixgb.methods.streams import draw_classes
from gpumixgb.models.categorical import LEVELLED, level_probabilities
from gpumixgb.models.cox import cumulative_hazard
from gpumixgb.models.design import Design
from gpumixgb.models.fit import fit_model
from gpumixgb.table.base import Table
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.matrix import Matrix

Columns = Mapping[Hashable, Array]

# A weak prior, under which the sampler survives separation and collinear terms.
_RIDGE = 0.05
_LEVELS_OF_OTHERS, _ROWS_PER_OTHER = 16, 10
_DONORS = 5


@dataclass(frozen=True)
class Parameters:
    """A posterior draw.

    A Cox model has `hazard`: over each row's time at risk, the cumulative hazard of the predictor `centre`.
    """

    estimate: np.ndarray
    beta: np.ndarray
    sigma: float = 1.0
    centre: float = 0.0
    hazard: Array = None


class OutcomeModel:
    """The formula, plus the table's other columns as main effects.

    Without those, a column that affects both the outcome and the gaps would bias the result.

    Attributes
    ----------
    columns
        The values that the model reads, with gaps, by name.
    names
        Those names, by column of the matrix.
    outcome
        The columns of the matrix that make up the outcome.
    """

    def __init__(
        self,
        formula: str,
        family: str,
        table: Table,
        matrix: Matrix,
        rules: Mapping[int, Rule],
        levels: Collection[int],
    ) -> None:
        move = to_host if isinstance(matrix.values, np.ndarray) else namespace(matrix.values).asarray
        index_of, filled = matrix.index_of, {index: len(rule.missing) for index, rule in rules.items()}

        @cache
        def read(name: Hashable) -> Column:
            position = table.position(name, "analysis")
            if position not in index_of:
                raise InputError(
                    f"`analysis` uses {name!r}, which is passed through ({matrix.passed[name]}). "
                    "Take it out of the formula, or let the imputation use it."
                )
            if matrix.features[index_of[position]].gaps > filled.get(index_of[position], 0):
                raise InputError(
                    f"`analysis` uses {name!r}, which would keep gaps. Add it to `columns`, not to `where`."
                )
            with table.device.current():
                column = table.column(position, position in levels)
            return replace(column, values=move(column.values))

        named = Design(formula, table.names, read, family, spare=list(matrix.passed))
        used = {
            index_of[table.position(name, "analysis")]: read(name)
            for name in (*named.outcome_columns, *named.predictor_columns)
        }
        self.outcome = [index for index, column in used.items() if column.name in named.outcome_columns]
        others = _other_columns(matrix, used, self.outcome, table.names)
        columns = {column.name: column for column in (used | others).values()}
        added = "".join(f" + {column.name}" for column in others.values())
        self._design = Design(formula + added, list(columns), columns.__getitem__, family)
        self.columns = {name: column.values for name, column in columns.items()}
        self.names = {index: column.name for index, column in (used | others).items()}
        self._check([name for index, name in self.names.items() if filled.get(index)])

    def _check(self, with_gaps: list[Hashable]) -> None:
        """Refuse, before any training, a model that cannot be fitted or whose outcome cannot be drawn."""
        design = self._design
        incomplete = [name for name in with_gaps if name in design.outcome_columns]
        parts = len(design.times) + 1
        intervals = [name for time in design.times for name in time.columns] if parts == 3 else []
        if fixed := [name for name in with_gaps if name in (*design.strata_columns, *intervals)]:
            raise InputError(
                f"{fixed[0]!r} has gaps, but the strata and the start and stop times of `analysis` must be "
                "complete. Fill it first, or write a stratum as an ordinary term."
            )
        if incomplete and (len(self.outcome) != parts or set(incomplete) & set(design.predictor_columns)):
            raise InputError(
                f"The outcome of `analysis` is computed from several columns, or also predicts, and "
                f"{incomplete[0]!r} has gaps. Add the outcome to the table as a column of its own."
            )
        filled = {}
        for name, values in self.columns.items():
            xp = namespace(values)
            gaps = xp.isnan(values)
            seen = values[~gaps]
            filled[name] = xp.where(gaps, seen[xp.arange(len(values)) % len(seen)], values)
        design.check(filled)
        self.posterior(filled, None, np.random.default_rng(0))
        if not bool(self._complete().any()):
            raise InputError(
                f"No row has all of the outcome {design.outcome_columns}. Remove it from `analysis`."
            )

    def _complete(self) -> Array:
        """Mark the rows whose whole outcome is observed."""
        total = sum(self.columns[name] for name in self._design.outcome_columns)
        return ~namespace(total).isnan(total)

    def posterior(self, columns: Columns, last: Parameters | None, rng: np.random.Generator) -> Parameters:
        """Draw the parameters, given completed columns. The draw is normal around the estimate."""
        design = self._design
        outcome, start = design.outcome(columns), None if last is None else last.estimate
        fit = fit_model(
            design.family,
            design.matrix(columns),
            outcome,
            offset=design.offset(columns),
            strata=(strata := design.strata(columns)),
            levels=design.levels,
            start=start,
            ridge=_RIDGE,
            terms=design.terms,
        )
        inflation = (fit.dfcom / rng.chisquare(fit.dfcom)) ** 0.5 if design.family == "gaussian" else 1.0
        beta = fit.coef + inflation * fit.root @ rng.standard_normal(fit.root.shape[1])
        if design.family != "cox":
            return Parameters(fit.coef, beta, inflation * fit.residual_variance**0.5)
        eta = design.linear_predictor(columns, beta)
        centre = float(eta.mean())
        entry = outcome[0] if len(outcome) == 3 else None
        hazard = cumulative_hazard(outcome[-2], outcome[-1], eta - centre, entry, strata)
        return Parameters(fit.coef, beta, 1.0, centre, hazard)

    def _probabilities(self, values: Columns, beta: np.ndarray) -> Array:
        """Compute the probability of each level of an ordinal or multinomial outcome, along a first axis."""
        design = self._design
        zeros = 0 * values[design.outcome_columns[0]]  # An intercept alone has no shape.
        predictor = partial(design.linear_predictor, values)
        return level_probabilities(design.family, lambda b: predictor(b) + zeros, beta, len(design.levels))

    @np.errstate(all="ignore")
    def log_likelihood(
        self, columns: Columns, rows: Array, name: Hashable, candidates: Array, drawn: Parameters
    ) -> Array:
        """Compute the log-likelihood of these rows' outcomes, with each row of `candidates` as `name`."""
        xp, design = namespace(candidates), self._design
        values = {other: column[rows] for other, column in columns.items()} | {name: candidates}
        y = design.outcome(values)[-1]
        if design.family in LEVELLED:
            shares = self._probabilities(values, drawn.beta)
            result = xp.log(sum(share * (y == level) for level, share in enumerate(shares)))
            return xp.where(xp.isfinite(result), result, -1e300)
        eta = design.linear_predictor(values, drawn.beta) - drawn.centre
        if design.family == "gaussian":
            result = -0.5 * ((y - eta) / drawn.sigma) ** 2
        elif design.family == "binomial":
            result = y * eta - xp.logaddexp(0.0, eta)
        else:
            result = y * eta - xp.exp(eta) * (1.0 if drawn.hazard is None else drawn.hazard[rows])
        return xp.where(xp.isfinite(result), result, -1e300)

    def donors(self, columns: Columns, drawn: Parameters, generator: Any) -> Array:
        """Choose for each row a donor with a complete outcome, from which it takes what its outcome lacks."""
        design, complete = self._design, self._complete()
        xp = namespace(complete)
        pool, rows = xp.flatnonzero(complete), xp.flatnonzero(~complete)
        outcome, uniforms = design.outcome(columns), generator.random(len(rows))
        result = xp.arange(len(complete))
        if design.family in LEVELLED:
            shares = self._probabilities({name: column[rows] for name, column in columns.items()}, drawn.beta)
            levels = draw_classes(shares, generator.random(len(rows)))
            result[rows] = pool[match(outcome[0][pool], levels.astype("float64"), 1, uniforms)]
            return result
        eta = design.linear_predictor(columns, drawn.beta) + xp.zeros(len(complete))
        if design.family in ("gaussian", "binomial"):
            if design.family == "gaussian":
                aim = eta[rows] + drawn.sigma * generator.standard_normal(len(rows))
            else:
                aim = generator.random(len(rows)) < special(eta).expit(eta[rows])
            result[rows] = pool[match(outcome[0][pool], aim, 1, uniforms)]
            return result

        # Counts and survival times are matched on the linear predictor, within what is known of the outcome.
        if len(outcome) == 3:  # Only the event can be missing, and its chance follows the interval's hazard.
            eta = eta + xp.log(xp.maximum(drawn.hazard, 1e-30))
        elif (strata := design.strata(columns)) is not None:
            eta = eta + (2 * xp.abs(eta).max() + 1) * 2 * strata
        result[rows] = pool[match(eta[pool], eta[rows], _DONORS, uniforms)]
        if len(outcome) == 2:
            apart = 4 * xp.abs(eta).max() + 1
            time, event = outcome
            edges = xp.unique(xp.sort(time[pool])[:: int(len(pool) ** 0.5) * _DONORS])[:-1]
            for name, band in zip(design.outcome_columns, (xp.searchsorted(edges, time), event), strict=True):
                keys = eta + apart * band
                found = pool[match(keys[pool], keys[rows], _DONORS, uniforms)]
                result[rows] = xp.where(xp.isnan(self.columns[name][rows]), result[rows], found)
        return result


def _other_columns(
    matrix: Matrix, used: Collection[int], outcome: list[int], taken: Collection[Hashable]
) -> dict[int, Column]:
    """Rename the matrix's columns outside the formula. Where rows are few, keep the most telling ones."""
    xp, values = namespace(matrix.values), matrix.values
    indices = [index for index in range(len(matrix.features)) if index not in used]
    if len(indices) > (most := len(values) // _ROWS_PER_OTHER):
        centred = xp.nan_to_num(values - xp.nanmean(values, axis=0))
        centred /= xp.sqrt((centred**2).sum(axis=0)) + 1e-30
        strength = to_host(xp.abs(centred.T @ centred[:, outcome]).max(axis=1))
        indices = sorted(sorted(indices, key=lambda index: -strength[index])[:most])
    stem = "other" + "_" * max(len(str(name)) for name in taken)
    others = {}
    for index in indices:
        column, levels = values[:, index].astype("float64"), matrix.features[index].levels
        if levels > 2:
            column, kept = xp.minimum(column, _LEVELS_OF_OTHERS - 1), min(levels, _LEVELS_OF_OTHERS)
            others[index] = Column(f"{stem}{index}", Kind.CATEGORY, column, pd.RangeIndex(kept))
        else:
            others[index] = Column(f"{stem}{index}", Kind.NUMBER, column)
    return others
