"""The m completed tables."""

import operator
import os
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from gpumixgb.device import Array, choose
from gpumixgb.diagnostics.agreement import chain_warning
from gpumixgb.diagnostics.cells import Reader
from gpumixgb.diagnostics.summary import as_html, as_text
from gpumixgb.engine.completed import Chains, Completed
from gpumixgb.engine.trace import Trace
from gpumixgb.errors import InputError
from gpumixgb.table.adapters import wrap
from gpumixgb.table.base import Table
from gpumixgb.table.completions import Stacked, lead_positions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gpumixgb.analysis import Pooled
    from gpumixgb.diagnostics.pictures import Pictures


class Imputations:
    """The m completed tables, each built on demand as the kind of table that went in.

    Attributes
    ----------
    device
        Where the work ran, and where `pool` fits: "cpu" or "cuda:N".
    seed
        The seed that repeats the run, drawn at random if none was given.
    filled
        The number of cells filled, by column.
    passed_through
        The columns that were neither filled nor used, each with the reason.
    settings
        The method and the settings that it ran with.
    """

    def __init__(self, completed: Completed) -> None:
        self._completed, self._completions = completed, completed.completions
        self._device, self._trace, self.seed = completed.device, completed.trace, completed.seed
        self.device = completed.chains.ran_on if completed.chains else completed.device.name
        self.filled, self.passed_through = self._completions.counts(), dict(completed.passed_through)
        self.settings = dict(completed.settings)

    @classmethod
    def from_long(cls, frame: Any, device: str = "auto") -> "Imputations":
        """Imputations made elsewhere, stacked with mice's `.imp` column and, optionally, its `.id`.

        Rows whose `.imp` is 0 are the incomplete table, and serve only to show the pictures where the gaps
        were. `device` is where `pool` fits.
        """
        table = wrap(frame)
        with table.device.current():
            stacked = Stacked(table)
        return cls(Completed(stacked, choose(device, table.device), Trace.empty(stacked.m)))

    def __len__(self) -> int:
        return self._completions.m

    def __getitem__(self, index: int | slice) -> Any:
        """The completed table with this number, counted from 0; or a list of them."""
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There are {len(self)} imputations, numbered from 0, so none is {index}.")
        with self._table.device.current():
            return self._completions.one(index % len(self))

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in range(len(self)))

    def long(self) -> Any:
        """All tables, stacked, after the columns `.imp` (1 to m) and `.id` (row position, 1 to n)."""
        if taken := list(lead_positions(self._table)):
            raise InputError(f"The table has a column {taken[0]!r}, which the long form adds. Rename it.")
        with self._table.device.current():
            return self._completions.long()

    def donors(self, name: Hashable) -> Array | None:
        """For one column, the row that each cell's value comes from: an m by n array of positions.

        It is None for a column that got new values, as floats do with no matching, or another table's.
        """
        with self._table.device.current():
            return self._completions.donors(self._table.position(name, "donors"))

    def iterate(self, iterations: int, progress: bool = False) -> "Imputations":
        """New imputations, from these chains after more iterations: the same as with a larger `maxit`."""
        further = Imputations(self._chains("iterate").iterate(iterations, progress))
        return further.assign(**self.settings.get("assigned", {}))

    def importance(self, name: Hashable) -> pd.Series:
        """Which predictors matter for a column, the strongest first.

        Each figure is the rise in held-out loss when that predictor is shuffled, in units of the loss with no
        predictor at all. Predictors that repeat each other share their credit.
        """
        return self._chains("importance").importance(name)

    def _chains(self, method: str) -> Chains:
        if self._completed.chains is None:
            raise InputError(
                f"`{method}` needs the chains of `gpumixgb.impute` or `Imputer.fit_impute`, which these "
                "imputations lack."
            )
        return self._completed.chains

    @property
    def trace(self) -> pd.DataFrame:
        """The mean and variance of each column's imputed cells, by chain and iteration."""
        return self._trace.frame()

    @property
    def rhat(self) -> dict[Hashable, float]:
        """R-hat of each column's chain means: near 1 when chains agree. Needs 2 chains and 3 iterations."""
        return self._trace.rhat()

    @property
    def warnings(self) -> list[str]:
        """What is amiss and what to do, in plain words: chains that differ by more than chance."""
        return [warning] if (warning := chain_warning(self._trace, self.settings)) else []

    def plot(self, x: Hashable | Sequence[Hashable] = None, y: Hashable = None) -> "Figure":
        """Observed against imputed values, of any type. They may rightly differ, if gaps are not by chance.

        `x` alone gives its distribution, and with `y` the joint one. A list gives a panel for each column,
        and no name at all gives the 12 columns with the most filled cells.
        """
        if y is None:
            return self._pictures().columns(_listed(x))
        if x is None or isinstance(x, list):
            raise InputError("With `y`, `x` must name one column.")
        return self._pictures().pair(x, y)

    def plot_convergence(self, columns: Hashable | Sequence[Hashable] = None) -> "Figure":
        """Each chain's mean and standard deviation by iteration: by default for the 6 highest R-hats."""
        return self._pictures().convergence(_listed(columns))

    def plot_missing(self) -> "Figure":
        """Each column's share of gaps, and the commonest combinations in which they occur."""
        return self._pictures().missing()

    def report(self, path: str | os.PathLike[str], columns: Hashable | Sequence[Hashable] = None) -> None:
        """Write one self-contained HTML page: the gaps, the settings, the plots and any warnings.

        `columns` are those to draw, by default as in `plot` and `plot_convergence`.
        """
        from gpumixgb.diagnostics.page import write_page

        write_page(self, self._pictures(), Path(path), _listed(columns))

    def _pictures(self) -> "Pictures":
        from gpumixgb.diagnostics.pictures import Pictures

        reader = Reader(self._completions, self._device)
        return Pictures(reader, self._trace, self.settings, self.passed_through)

    def pool(
        self,
        formula: str,
        family: str = "gaussian",
        *,
        weights: Any = None,
        cluster: Any = None,
        strata: Any = None,
        subset: Any = None,
        robust: bool | None = None,
    ) -> "Pooled":
        """Fit a model to each completed table, on the device, and combine the fits by Rubin's rules.

        Parameters
        ----------
        formula
            Such as "y ~ x * g". "Surv(time, event) ~ x" is a Cox model.
        family
            "gaussian", "binomial" or "poisson".
        weights, cluster
            A column's name, or an array with a value for each row. `cluster` gives sandwich errors.
        subset
            The rows to use: a boolean array or column, or an expression such as "age > 40".
        """
        from gpumixgb.analysis import pool_formula

        options = {"weights": weights, "cluster": cluster, "strata": strata, "subset": subset}
        with self._device.current():
            return pool_formula(self._completed, formula, family=family, robust=robust, **options)

    def assign(self, /, **expressions: str) -> "Imputations":
        """Add columns that are computed in each completed table."""
        from gpumixgb.analysis.assign import assign

        return Imputations(assign(self._completed, expressions))

    def describe(
        self, by: Hashable = None, columns: Any = None, weights: Any = None, *, cluster: Any = "auto"
    ) -> pd.DataFrame:
        """Pool means, SDs, medians and shares."""
        from gpumixgb.analysis.describe import describe

        with self._device.current():
            return describe(self._completed, by, columns, weights, cluster)

    @property
    def _table(self) -> Table:
        return self._completions.table

    def __repr__(self) -> str:
        size = f"{self._completions.n_rows:,} rows and {len(self._completions.names):,} columns"
        cells = f", {sum(self.filled.values()):,} cells filled" if self.seed is not None else ""
        return f"<Imputations: {len(self)} tables of {size}{cells}, on {self.device}>"

    def __str__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)


def _listed(names: Any) -> list[Hashable]:
    """One name or several. A tuple is one, as in a MultiIndex."""
    if names is None:
        return []
    return list(names) if pd.api.types.is_list_like(names) and not isinstance(names, tuple) else [names]
