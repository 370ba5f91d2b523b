"""The pooled result that users see."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from html import escape
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gpumixgb.analysis import effects, rules
from gpumixgb.analysis.model import FormulaModel
from gpumixgb.errors import InputError, ModelError

SHOWN = ["estimate", "std_error", "df", "p_value", "conf_low", "conf_high", "fmi"]


class Pooled:
    """The analyses of m completed tables, combined by Rubin's rules. Made by `pool` and `Imputations.pool`.

    Attributes
    ----------
    terms : list
        The coefficients' names.
    estimates, covariances : numpy.ndarray
        Each table's coefficients (m x k) and their covariance matrix (m x k x k).
    m : int
        The number of imputations.
    dfcom : float
        The degrees of freedom that the analysis would have without gaps.
    notes : list of str
        The lines that are printed under the table: the event and its count, the kind of errors, any warning.

    Examples
    --------
    >>> import gpumixgb as gm
    >>> imp = gm.impute(gm.example_table(rows=300), m=3, seed=1)
    >>> fit = imp.pool("pressure ~ age + bmi")
    >>> fit.terms
    ['Intercept', 'age', 'bmi']
    """

    def __init__(
        self,
        terms: Sequence[Hashable],
        estimates: np.ndarray,
        covariances: np.ndarray,
        dfcom: float,
        *,
        title: str = "",
        groups: Mapping[str, Sequence[str]] | None = None,
        r_squared: Sequence[tuple[float, float, float]] = (),
        notes: Sequence[str] = (),
        ratios: bool = True,
        model: FormulaModel | None = None,
    ) -> None:
        """Pool the estimates.

        `groups` names sets of terms for `test`, and `r_squared` has each fit's R², adjusted R² and rows.
        `ratios` tells whether the estimates may be logarithms of ratios. `model` serves for predictions.
        """
        self.terms, self.estimates, self.covariances = list(terms), estimates, covariances
        self.m, self.dfcom = len(estimates), dfcom
        self.notes, self._ratios, self._model = list(notes), ratios, model
        self._name, self._r_squared = title, np.array(r_squared, dtype=float)
        self._groups: dict[Hashable, Sequence[Hashable]] = dict((groups or {}).items())
        variances = covariances.diagonal(axis1=1, axis2=2)
        finite = np.isfinite(estimates) & np.isfinite(covariances).all(axis=2)
        usable = finite & (variances >= 0) & variances.any(axis=0)
        if not usable.all():
            table, term = np.argwhere(~usable)[0]
            raise ModelError(
                f"The term {self.terms[term]!r} has no finite estimate with a positive variance in "
                f"imputation {table + 1}. Check that fit, or leave the term out."
            )
        self._columns = rules.rubin(estimates, variances, dfcom)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each term, with its estimate, 95% interval and the shares of its variance."""
        return self._frame(self._columns)

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        """Compute each term's confidence interval.

        Parameters
        ----------
        level
            The confidence level.

        Returns
        -------
        pandas.DataFrame
            `conf_low` and `conf_high`, with a row for each term.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> gm.pool(estimates=[1.0, 1.2, 0.8], covariances=[0.04] * 3).conf_int(0.9).shape
        (1, 2)
        """
        pooled = self._columns
        low, high = rules.interval(pooled["estimate"], pooled["std_error"], pooled["df"], _checked(level))
        return self._frame({"conf_low": low, "conf_high": high})

    @np.errstate(over="ignore")
    def exponentiated(self, level: float = 0.95) -> pd.DataFrame:
        """Turn the coefficients into odds, rate or hazard ratios.

        A linear model has ratios only if its outcome is `log(...)`: those of geometric means.

        Parameters
        ----------
        level
            The confidence level.

        Returns
        -------
        pandas.DataFrame
            `estimate`, `conf_low`, `conf_high` and `p_value`, with a row for each term.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> imp = gm.impute(gm.example_table(rows=300), m=3, seed=1)
        >>> odds_ratios = imp.pool("smoker ~ age", family="binomial").exponentiated()
        """
        if not self._ratios:
            raise ModelError(
                "These estimates are differences, not logarithms of ratios, so their exponentials mean "
                "nothing. Fit with family='binomial' for odds ratios, or family='poisson' for rate ratios."
            )
        logs = pd.concat([self.table["estimate"], self.conf_int(level)], axis=1)
        return logs.apply(np.exp).assign(p_value=self._columns["p_value"])

    def test(self, terms: Hashable | Iterable[Hashable] | Mapping[Hashable, float]) -> rules.WaldTest:
        """Test that some coefficients are all zero, or that a contrast is (D1).

        Parameters
        ----------
        terms
            One name or several, or a mapping as for `contrast`. After `Imputations.pool`, a term of the
            formula such as "x:g" stands for all its coefficients.

        Returns
        -------
        WaldTest
            `statistic`, `df1`, `df2`, `p_value` and `riv`.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> imp = gm.impute(gm.example_table(rows=300), m=3, seed=1)
        >>> imp.pool("pressure ~ age + region").test("region").df1
        3
        """
        if isinstance(terms, Mapping):
            estimates, variances = self._combination(terms)
            return rules.wald(estimates, variances[:, None], self.dfcom)
        one = isinstance(terms, str) or not isinstance(terms, Iterable)
        chosen: dict[int, None] = {}
        for term in terms if isinstance(terms, Iterable) and not one else [terms]:
            names: Any = (
                self._groups[term] if term not in self.terms and term in list(self._groups) else [term]
            )
            chosen.update(dict.fromkeys(map(self._position, names)))
        if not chosen:
            raise InputError("Name at least one term to test.")
        tested = list(chosen)
        return rules.wald(self.estimates[:, tested], self.covariances[:, tested][:, :, tested], self.dfcom)

    def contrast(self, weights: Mapping[Hashable, float], level: float = 0.95) -> pd.DataFrame:
        """Estimate a weighted sum of coefficients, on their own scale.

        Parameters
        ----------
        weights
            A number for each coefficient in the sum, by name.
        level
            The confidence level.

        Returns
        -------
        pandas.DataFrame
            One row of `estimate`, `std_error`, `conf_low` and `conf_high`. `test(weights)` has the p-value.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> imp = gm.impute(gm.example_table(rows=300), m=3, seed=1)
        >>> fit = imp.pool("pressure ~ age + region")
        >>> fit.contrast({"region[T.north]": 1, "region[T.south]": -1}).index[0]
        'region[T.north] - region[T.south]'
        """
        moments = rules.moments(*self._combination(weights))
        parts = (
            f"{'-+'[int(w > 0)]} {f'{abs(w):g} * ' * int(abs(w) != 1)}{t}" for t, w in weights.items() if w
        )
        index = pd.Index([" ".join(parts).removeprefix("+ ")], name="term")
        return self._coefficients.summarise(moments, index, _checked(level))

    def predict(self, rows: Any, level: float = 0.95) -> pd.DataFrame:
        """Predict the outcome of new rows: its mean, each level's probability, or the chance of surviving.

        An interval is that of the expected outcome, not of a single one. It is found on the scale of the
        link (for survival, the log cumulative hazard), so it stays in range.

        Parameters
        ----------
        rows
            A table, or a mapping from names to values, with the model's predictors. For a Cox model it also
            has the time to survive to, or the start and stop times.
        level
            The confidence level.

        Returns
        -------
        pandas.DataFrame
            `estimate`, `std_error`, `conf_low` and `conf_high`, with the index of `rows`. An ordinal or
            multinomial outcome adds the index `level`.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> imp = gm.impute(gm.example_table(rows=300), m=3, seed=1)
        >>> imp.pool("smoker ~ age", family="binomial").predict({"age": [30, 60]}).shape
        (2, 4)
        """
        model = self._formula_model("predict")
        with model.completed.device.current():
            return effects.predict(model, self._coefficients, rows, _checked(level))

    def margins(self, name: Hashable, level: float = 0.95) -> pd.DataFrame:
        """Estimate a column's average marginal effect on the outcome's scale.

        For a quantity it is the slope of the prediction. For a category, a boolean or a 0/1 column it is the
        change from the reference level. Either is averaged, with any weights, over the rows of the fit.

        Parameters
        ----------
        name
            A column on the right side of the formula. Every term that uses it counts.
        level
            The confidence level.

        Returns
        -------
        pandas.DataFrame
            `estimate`, `std_error`, `conf_low` and `conf_high`: one row, or one for each level but the
            reference. An ordinal or multinomial outcome adds the index `level`.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> imp = gm.impute(gm.example_table(rows=300), m=3, seed=1)
        >>> imp.pool("smoker ~ age + activity", family="binomial").margins("activity").index.tolist()
        ['activity[T.medium]', 'activity[T.high]']
        """
        model = self._formula_model("margins")
        with model.completed.device.current():
            return effects.margins(model, self._coefficients, name, _checked(level))

    def r_squared(self, *, adjusted: bool = False) -> rules.RSquared:
        """Pool the R² of a linear model.

        Parameters
        ----------
        adjusted
            Whether to pool the adjusted R².

        Returns
        -------
        RSquared
            `estimate`, `conf_low`, `conf_high` and `fmi`.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> imp = gm.impute(gm.example_table(rows=300), m=3, seed=1)
        >>> 0 < imp.pool("pressure ~ age + bmi").r_squared().estimate < 1
        True
        """
        if not self._r_squared.size:
            raise InputError(
                "R² is pooled only for linear models, from a formula or from least-squares fits."
            )
        return rules.pool_r_squared(self._r_squared[:, int(adjusted)], self._r_squared[:, 2])

    @property
    def _coefficients(self) -> effects.Coefficients:
        return effects.Coefficients(self.estimates, self.covariances, self.dfcom)

    def _formula_model(self, method: str) -> FormulaModel:
        if self._model is None:
            raise InputError(
                f"`{method}` needs the formula and the tables of `Imputations.pool`, which a result of "
                "gm.pool or a pickled one lacks. For statsmodels' marginal effects, use "
                "gm.pool([fit.get_margeff() for fit in fits])."
            )
        return self._model

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": None}  # A stored result holds no row of the data.

    def _position(self, term: Hashable) -> int:
        if term not in self.terms:
            raise InputError(f"The model has no term {term!r}. Its terms start with {self.terms[:30]}.")
        return self.terms.index(term)

    def _combination(self, weights: Any) -> tuple[np.ndarray, np.ndarray]:
        """Compute a weighted sum of coefficients and its variance in each table, as m x 1 arrays."""
        numbers = list(weights.values()) if isinstance(weights, Mapping) else []
        if not (
            all(isinstance(number, Real) and math.isfinite(number) for number in numbers) and any(numbers)
        ):
            raise InputError("A contrast gives terms numbers, not all zero, as {'g[T.b]': 1, 'g[T.c]': -1}.")
        vector = np.zeros(len(self.terms))
        vector[list(map(self._position, weights))] = numbers
        return (self.estimates @ vector)[:, None], (self.covariances @ vector @ vector)[:, None]

    def _frame(self, columns: dict[str, np.ndarray]) -> pd.DataFrame:
        index = pd.Index(self.terms, name="term", tupleize_cols=False)
        return pd.DataFrame(np.column_stack(list(columns.values())), index, list(columns))

    def _title(self) -> str:
        return f"{self._name or 'Estimates'}, pooled over {self.m} imputations"

    def __repr__(self) -> str:
        table = self.table[SHOWN].to_string(float_format="{:.4g}".format)
        return "\n".join([self._title(), table, *self.notes])

    def _repr_html_(self) -> str:
        title, *notes = (f"<p>{escape(line)}</p>" for line in (self._title(), *self.notes))
        return "".join([title, self.table[SHOWN].to_html(float_format="{:.4g}".format), *notes])


def _checked(level: Any) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"level must lie between 0 and 1, like 0.95, not {level!r}.")
    return float(level)
