"""The pooled result that users see."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from html import escape
from numbers import Real

import numpy as np
import pandas as pd

from gpumixgb.analysis import rules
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
    """

    def __init__(
        self,
        terms: Sequence[Hashable],
        estimates: np.ndarray,
        covariances: np.ndarray,
        dfcom: float,
        *,
        model: str = "",
        groups: Mapping[str, Sequence[str]] | None = None,
        r_squared: Sequence[tuple[float, float, float]] = (),
    ) -> None:
        """`groups` names sets of terms for `test`; `r_squared` has each fit's R², adjusted R² and rows."""
        self.terms, self.estimates, self.covariances = list(terms), estimates, covariances
        self.m, self.dfcom = len(estimates), dfcom
        self._model, self._r_squared = model, np.array(r_squared, dtype=float)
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
        """Each term's confidence interval at this level."""
        if not isinstance(level, Real) or not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, like 0.95, not {level!r}.")
        pooled = self._columns
        low, high = rules.interval(pooled["estimate"], pooled["std_error"], pooled["df"], level)
        return self._frame({"conf_low": low, "conf_high": high})

    @np.errstate(over="ignore")
    def exponentiated(self, level: float = 0.95) -> pd.DataFrame:
        """Odds, rate or hazard ratios, with their intervals and p-values."""
        logs = pd.concat([self.table["estimate"], self.conf_int(level)], axis=1)
        return logs.apply(np.exp).assign(p_value=self._columns["p_value"])

    def test(self, terms: Hashable | Iterable[Hashable]) -> rules.WaldTest:
        """Test that these coefficients are all zero (D1).

        After `Imputations.pool`, a term of the formula such as "x:g" stands for all its coefficients.
        """
        one = isinstance(terms, str) or not isinstance(terms, Iterable)
        chosen: dict[int, None] = {}
        for term in terms if isinstance(terms, Iterable) and not one else [terms]:
            if term not in self.terms and term not in list(self._groups):
                raise InputError(f"The model has no term {term!r}. Its terms are {self.terms}.")
            names = [term] if term in self.terms else self._groups[term]
            chosen.update(dict.fromkeys(map(self.terms.index, names)))
        if not chosen:
            raise InputError("Name at least one term to test.")
        at = list(chosen)
        return rules.wald(self.estimates[:, at], self.covariances[:, at][:, :, at], self.dfcom)

    def r_squared(self, *, adjusted: bool = False) -> rules.RSquared:
        """The pooled R², or adjusted R², of a linear model."""
        if not self._r_squared.size:
            raise InputError(
                "R² is pooled only for linear models, from a formula or from least-squares fits."
            )
        return rules.pool_r_squared(self._r_squared[:, int(adjusted)], self._r_squared[:, 2])

    def _frame(self, columns: dict[str, np.ndarray]) -> pd.DataFrame:
        index = pd.Index(self.terms, name="term", tupleize_cols=False)
        return pd.DataFrame(np.column_stack(list(columns.values())), index, list(columns))

    def _title(self) -> str:
        return f"{self._model or 'Estimates'}, pooled over {self.m} imputations"

    def __repr__(self) -> str:
        return f"{self._title()}\n{self.table[SHOWN].to_string(float_format='{:.4g}'.format)}"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._title())}</p>{self.table[SHOWN].to_html(float_format='{:.4g}'.format)}"
