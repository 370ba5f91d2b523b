"""An outcome model on the matrix: its posterior, and the likelihood of a row's outcome."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from gpumixgb.device import Array, namespace, special
from gpumixgb.methods.noise import Noise
from gpumixgb.methods.units import ModelColumn
from gpumixgb.models.categorical import LEVELLED, level_probabilities
from gpumixgb.models.cox import cumulative_hazard
from gpumixgb.models.design import Design
from gpumixgb.models.expression import Scope, Variable
from gpumixgb.models.fit import fit_model
from gpumixgb.models.formula import Symbols, parse_expression
from gpumixgb.table.column import Column

Columns = Mapping[Hashable, Array]

# A weak prior, under which the sampler survives separation and collinear terms.
_RIDGE = 0.05
_HAZARD_KNOTS = 2000


@dataclass(frozen=True)
class Parameters:
    """A posterior draw, `beta`, around the `estimate`.

    A linear model has `noise`. A Cox model has `hazard`, the cumulative hazard of the linear predictor
    `centre`: at the `times`, or with strata or start times over each row's own time at risk.
    """

    estimate: list[float]
    beta: list[float]
    noise: Noise | None = None
    centre: float = 0.0
    hazard: Array | None = None
    times: Array | None = None

    @property
    def is_of_rows(self) -> bool:
        """Whether they hold for the rows that they were fitted to, and no others."""
        return self.hazard is not None and self.times is None

    def exposure(self, times: Array, rows: Array) -> Array | float:
        """Give these rows' cumulative baseline hazard, or 1 for a Poisson model."""
        if self.hazard is None:
            return 1.0
        return (
            self.hazard[rows]
            if self.times is None
            else namespace(rows).interp(times, self.times, self.hazard)
        )


@dataclass(frozen=True)
class OutcomeModel:
    """A formula on columns of the matrix.

    Attributes
    ----------
    columns
        Those that the formula reads, directly or through `derived`, which has expressions by name.
    others
        Further columns, which are added as main effects. Without those, a column that affects both the
        outcome and the gaps would bias the result.
    outcome_indices
        The columns that hold the outcome or are computed from it, which a proposal must not see.
    sweeps
        The sweeps in an iteration.
    """

    formula: str
    family: str
    columns: list[ModelColumn]
    others: list[ModelColumn]
    derived: dict[Hashable, str]
    outcome_indices: list[int]
    sweeps: int

    @cached_property
    def _by_name(self) -> dict[Hashable, ModelColumn]:
        return {column.name: column for column in (*self.columns, *self.others)}

    @cached_property
    def names(self) -> dict[int, Hashable]:
        """The names of the formula's columns, by column of the matrix."""
        return {column.index: column.name for column in self.columns}

    @cached_property
    def _expressions(self) -> dict[Hashable, Variable]:
        symbols = {name: Symbols(text, list(self._by_name)) for name, text in self.derived.items()}
        return {
            name: Scope(each, self._column).compile(parse_expression(each.source)).number()
            for name, each in symbols.items()
        }

    def _column(self, name: Hashable) -> Column:
        return self._by_name[name].column()

    @cached_property
    def design(self) -> Design:
        others = [column.name for column in self.others]
        formula = self.formula + "".join(f" + {name}" for name in others)
        return Design(formula, list(self._by_name), self._column, self.family, spare=others)

    def for_saving(self) -> "OutcomeModel":
        return replace(self, columns=[column.for_saving() for column in self.columns])

    def read(self, values: Array, rows: Array | slice) -> Columns:
        """Read the model's columns in these rows of the matrix."""
        return {name: column.read(values[:, column.index][rows]) for name, column in self._by_name.items()}

    def read_cells(self, index: int, cells: Array) -> Array:
        return self._by_name[self.names[index]].read(cells)

    @np.errstate(all="ignore")
    def with_values(self, columns: Columns, index: int, candidates: Array) -> Columns:
        """Put candidate values in a column's place, and compute anew what is derived from it."""
        xp, changed = namespace(candidates), {self.names[index]: candidates}
        for name, expression in self._expressions.items():
            if changed.keys() & {
                *expression.columns
            }:  # An observed value that the sources do not give stays.
                error = xp.abs(expression.at(columns) - columns[name])
                is_computed = error < 1e-4 * (xp.abs(columns[name]) + self._by_name[name].scale)
                changed[name] = xp.where(is_computed, expression.at({**columns, **changed}), columns[name])
        return {**columns, **changed}

    def posterior(
        self,
        values: Array,
        last: Parameters | None,
        rng: np.random.Generator | None,
        most_rows: int | None = None,
        is_plain: bool = True,
    ) -> Parameters:
        """Draw the parameters, given a completed matrix, from a normal distribution around the estimate.

        With no `rng` they are the estimate itself. With `is_plain`, a linear model's errors are taken for
        normal, with one variance.
        """
        xp, design = namespace(values), self.design
        is_of_rows = len(design.times) > 1 or bool(design.strata_columns)
        rows: Array | slice = slice(None)
        if rng and most_rows and len(values) > most_rows and not is_of_rows:
            rows = xp.asarray(np.sort(rng.choice(len(values), most_rows, replace=False)))
        columns = self.read(values, rows)
        x, outcome, strata = design.matrix(columns), design.outcome(columns), design.strata(columns)
        fit = fit_model(
            design.family,
            x,
            outcome,
            weights=xp.isfinite(x.sum(axis=1) + sum(outcome)).astype("float64"),
            offset=design.offset(columns),
            strata=strata,
            levels=design.levels,
            start=None if last is None else np.array(last.estimate),
            ridge=_RIDGE,
            terms=design.terms,
        )
        inflation = (
            (fit.dfcom / rng.chisquare(fit.dfcom)) ** 0.5 if rng and design.family == "gaussian" else 1.0
        )
        beta = fit.coef + (inflation * fit.root @ rng.standard_normal(fit.root.shape[1]) if rng else 0)
        drawn = Parameters(fit.coef.tolist(), beta.tolist())
        if design.family not in ("gaussian", "cox"):
            return drawn
        offset = design.offset(columns)
        eta = x @ xp.asarray(fit.coef if design.family == "gaussian" else beta) + (
            0 if offset is None else offset
        )
        if design.family == "gaussian":
            sigma, residuals = inflation * fit.residual_variance**0.5, outcome[0] - eta
            return replace(
                drawn, noise=Noise(sigma) if is_plain or fit.rows < len(x) else Noise.fit(x, residuals, sigma)
            )
        centre, time = float(xp.nanmean(eta)), outcome[-2]
        entry = outcome[0] if len(outcome) == 3 else None
        hazard = cumulative_hazard(time, outcome[-1], xp.nan_to_num(eta - centre), entry, strata)
        if is_of_rows:
            return replace(drawn, centre=centre, hazard=hazard)
        # The knots crowd toward the last times, where the hazard climbs in ever larger steps.
        places = ((1 - xp.linspace(1, 0, _HAZARD_KNOTS) ** 3) * (len(time) - 1)).astype("int64")
        times, first = xp.unique(xp.sort(time)[places], return_index=True)
        return replace(drawn, centre=centre, hazard=xp.sort(hazard)[places][first], times=times)

    def linear_predictor(self, columns: Columns, drawn: Parameters) -> Array:
        eta = self.design.linear_predictor(columns, np.array(drawn.beta))
        if isinstance(eta, float):  # An intercept alone has no shape.
            eta = eta + 0 * columns[self.design.outcome_columns[0]]
        return eta - drawn.centre if drawn.centre else eta

    def log_spreads(self, columns: Columns, noise: Noise) -> Array | None:
        if noise.spread is None:
            return None
        offset = self.design.offset(columns)
        return self.design.linear_predictor(columns, np.array(noise.spread)) - (
            0 if offset is None else offset
        )

    def probabilities(self, columns: Columns, drawn: Parameters) -> Array:
        """Compute the probability of each level of an ordinal or multinomial outcome, along a first axis."""
        design = self.design
        zeros, predictor = 0 * columns[design.outcome_columns[0]], partial(design.linear_predictor, columns)
        return level_probabilities(
            design.family, lambda beta: predictor(beta) + zeros, np.array(drawn.beta), len(design.levels)
        )

    @np.errstate(all="ignore")
    def residuals(self, columns: Columns, rows: Array, drawn: Parameters) -> Array:
        """Compute each row's outcome less its expectation: for a Cox model, the martingale residual."""
        xp, family, outcome = namespace(rows), self.design.family, self.design.outcome(columns)
        if family in LEVELLED:
            shares = self.probabilities(columns, drawn)
            return outcome[0] - sum(level * share for level, share in enumerate(shares))
        eta = self.linear_predictor(columns, drawn)
        if family in ("gaussian", "binomial"):
            return outcome[0] - (eta if family == "gaussian" else special(eta).expit(eta))
        return outcome[-1] - xp.exp(eta) * drawn.exposure(outcome[0], rows)

    @np.errstate(all="ignore")
    def log_likelihood(self, columns: Columns, rows: Array, drawn: Parameters) -> Array:
        """Compute the log-likelihood of these rows' outcomes, in the columns' broadcast shape."""
        xp, family, outcome = namespace(rows), self.design.family, self.design.outcome(columns)
        y = outcome[-1]
        if family in LEVELLED:
            shares = self.probabilities(columns, drawn)
            return xp.log(sum(share * (y == level) for level, share in enumerate(shares)))
        eta = self.linear_predictor(columns, drawn)
        if drawn.noise is not None:
            return drawn.noise.log_likelihood(y - eta, self.log_spreads(columns, drawn.noise))
        if family == "binomial":
            return y * eta - xp.logaddexp(0.0, eta)
        return y * eta - xp.exp(eta) * drawn.exposure(outcome[0], rows)
