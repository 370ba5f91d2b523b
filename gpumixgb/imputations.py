"""The m completed tables."""

import operator
import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from gpumixgb.analysis.describe import describe, listed
from gpumixgb.device import Array, choose
from gpumixgb.diagnostics import summary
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

    It is a sequence: `len(imp)` is m, `imp[0]` is the first table, and a loop gives each in turn.

    Parameters
    ----------
    completed
        The result of a run. Users get imputations from `impute`, an `Imputer` or `from_long` instead.

    Attributes
    ----------
    device : str
        Where the work ran, and where `pool` fits: "cpu" or "cuda:N".
    seed : int or None
        The seed that repeats the run, drawn at random if none was given. None after `from_long`.
    filled : dict
        The number of cells filled, by column.
    passed_through : dict
        The columns that were neither filled nor used, each with the reason.
    settings : dict
        The method and the settings that it ran with. "cluster" and "time" are the columns that were used as
        such, and "outcome_model" is the formula that the imputations were made compatible with.

    Examples
    --------
    >>> import gpumixgb as gm
    >>> imp = gm.impute(gm.example_table(200), seed=1)
    >>> len(imp), imp[0].shape, int(imp[0].isna().sum().sum())
    (5, (200, 8), 0)
    """

    def __init__(self, completed: Completed) -> None:
        self._completed, self._completions = completed, completed.completions
        self.seed, self.device = completed.seed, summary.device_name(completed)
        self.filled, self.passed_through = self._completions.counts(), dict(completed.passed_through)
        self.settings = dict(completed.settings)

    @classmethod
    def from_long(cls, frame: Any, device: str = "auto") -> "Imputations":
        """Read imputations that were made elsewhere, or saved from `long`.

        Parameters
        ----------
        frame
            The stacked tables, with mice's `.imp` column and, optionally, its `.id`. Rows whose `.imp` is 0
            are the incomplete table, and serve only to show the plots and the report where the gaps were.
        device
            Where `pool` and `describe` compute, as in `impute`.

        Returns
        -------
        Imputations
            With no seed, settings or chains.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> long = gm.impute(gm.example_table(200), seed=1).long()
        >>> len(gm.Imputations.from_long(long))
        5
        """
        table = wrap(frame)
        with table.device.current():
            stacked = Stacked(table)
        return cls(Completed(stacked, choose(device, table.device), Trace.empty(stacked.m)))

    def __len__(self) -> int:
        return self._completions.m

    def __getitem__(self, index: int | slice) -> Any:
        """Build the completed table with this number, counted from 0; or a list of them."""
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There are {len(self)} imputations, numbered from 0, so none is {index}.")
        with self._table.device.current():
            return self._completions.one(index % len(self))

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in range(len(self)))

    def long(self) -> Any:
        """Stack all the tables, as mice's long form does.

        Returns
        -------
        table
            Of the kind that went in, after the columns `.imp` (1 to m) and `.id` (the row's place, 1 to n).

        Examples
        --------
        >>> import gpumixgb as gm
        >>> gm.impute(gm.example_table(200), seed=1).long().shape
        (1000, 10)
        """
        if taken := list(lead_positions(self._table)):
            raise InputError(f"The table has a column {taken[0]!r}, which the long form adds. Rename it.")
        with self._table.device.current():
            return self._completions.long()

    def donors(self, name: Hashable) -> Array | None:
        """Find the row that each of a column's values comes from.

        Parameters
        ----------
        name
            The column.

        Returns
        -------
        array or None
            m by n row positions; an observed cell's is its own. None for a column that got new values, as
            floats do with no matching, or another table's.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> gm.impute(gm.example_table(200), seed=1).donors("region").shape
        (5, 200)
        """
        with self._table.device.current():
            return self._completions.donors(self._table.position(name, "donors"))

    def iterate(self, iterations: int, progress: bool = False) -> "Imputations":
        """Run the chains further.

        Parameters
        ----------
        iterations
            How many more passes over the columns to make.
        progress
            Whether to draw a progress bar.

        Returns
        -------
        Imputations
            New ones, the same as with a larger `maxit`. Assigned columns are computed again.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> gm.impute(gm.example_table(200), maxit=2, seed=1).iterate(1).settings["maxit"]
        3
        """
        further = Imputations(self._chains("iterate").iterate(iterations, progress))
        return further.assign(**self._completed.settings.get("assigned", {}))

    def assign(self, /, **expressions: str) -> "Imputations":
        """Add columns that are computed in each completed table.

        Parameters
        ----------
        **expressions
            Each new column's name and expression, written as in a formula's `I()`. A comparison gives true
            or false, and anything else a number. An expression may use the columns assigned before it.

        Returns
        -------
        Imputations
            New ones, with these columns last. A value is missing where a gap leaves it unknown.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> imp = gm.impute(gm.example_table(200), seed=1).assign(obese="bmi >= 30")
        >>> bool((imp[0].obese == (imp[0].bmi >= 30)).all())
        True
        """
        from gpumixgb.analysis.assign import assign

        return Imputations(assign(self._completed, expressions))

    def describe(
        self, by: Hashable = None, columns: Any = None, weights: Any = None, *, cluster: Any = "auto"
    ) -> pd.DataFrame:
        """Pool means, SDs, medians and shares by Rubin's rules, for a paper's Table 1.

        Parameters
        ----------
        by
            The column of groups, which may itself be imputed.
        columns
            The columns to describe. By default all but those of times, of many levels, or passed through.
            Categories, booleans and numbers with just two values get shares.
        weights
            Sampling weights: a column's name, an expression, or an array with a value for each row.
        cluster
            The clusters that the intervals allow for: by default those of the imputation. None ignores them.

        Returns
        -------
        pandas.DataFrame
            With `column`, `level`, `statistic` ("mean", "sd", "median" or "share"), `group`, `estimate`, and
            the 95% limits `conf_low` and `conf_high`. It prints as a Table 1.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> table = gm.impute(gm.example_table(200), seed=1).describe(by="smoker", columns="bmi")
        >>> table.statistic.tolist()
        ['mean', 'mean', 'sd', 'sd', 'median', 'median']
        """
        with self._completed.device.current():
            return describe(self._completed, by, columns, weights, cluster)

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
            Such as "y ~ x * g". "Surv(time, event) ~ x" is a Cox model. So is "Surv(start, stop, event) ~ x",
            for rows that each cover a period, and a term `strata(site)` gives each site its baseline hazard.
        family
            "gaussian", "binomial", "poisson", "ordinal" (proportional odds) or "multinomial".
        weights, cluster, strata
            A survey's weights, sampling units and strata: each a column's name, or an array with a value for
            each row.
        subset
            The rows to use: a boolean array or column, or an expression such as "age > 40".
        robust
            Whether to use sandwich errors, which `weights`, `cluster` and `strata` bring by default. False
            gives model-based errors.

        Returns
        -------
        Pooled
            Its `table` has a row for each coefficient.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> gm.impute(gm.example_table(200), seed=1).pool("pressure ~ age + bmi").terms
        ['Intercept', 'age', 'bmi']
        """
        from gpumixgb.analysis import pool_formula

        options = {"weights": weights, "cluster": cluster, "strata": strata, "subset": subset}
        with self._completed.device.current():
            return pool_formula(self._completed, formula, family=family, robust=robust, **options)

    def importance(self, name: Hashable) -> pd.Series:
        """Measure how much each predictor matters for a column.

        Parameters
        ----------
        name
            A column that was filled.

        Returns
        -------
        pandas.Series
            The rise in held-out loss when each predictor is shuffled, in units of the loss with no predictor
            at all, the largest first. Predictors that repeat each other share their credit.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> gm.impute(gm.example_table(200), seed=1).importance("bmi").index[0]
        'pressure'
        """
        return self._chains("importance").importance(name)

    @property
    def trace(self) -> pd.DataFrame:
        """List the mean and variance of each column's imputed cells, by chain and iteration.

        Returns
        -------
        pandas.DataFrame
            With a row for each column, chain and iteration. A category's figures are those of its codes.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> list(gm.impute(gm.example_table(200), seed=1).trace)
        ['column', 'chain', 'iteration', 'mean', 'variance']
        """
        return self._completed.trace.frame()

    @property
    def rhat(self) -> dict[Hashable, float]:
        """Compare the chains' means by Gelman and Rubin's R-hat, which is near 1 when they agree.

        Returns
        -------
        dict
            A value for each column that was drawn. It is empty with under 2 chains or 3 iterations.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> gm.impute(gm.example_table(200), seed=1).rhat["bmi"] < 2
        True
        """
        return self._completed.trace.rhat()

    @property
    def warnings(self) -> list[str]:
        """Say what is amiss, and what to do.

        Returns
        -------
        list of str
            A message for chains that differ by more than chance, and one for columns that no row observes
            together.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> gm.impute(gm.example_table(200).dropna()).warnings
        []
        """
        return summary.warnings_of(self._completed)

    def plot(self, x: Hashable | Sequence[Hashable] = None, y: Hashable = None) -> "Figure":
        """Draw observed against imputed values. They may rightly differ, if gaps are not by chance.

        Unlike the report, these figures show rare labels, extremes and, in a small table, single rows.

        Parameters
        ----------
        x
            A column of any type, or a list with a panel for each. By default the 12 with most filled cells.
        y
            A second column, for the joint distribution.

        Returns
        -------
        matplotlib.figure.Figure
            A notebook shows it, and its `savefig` writes it.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> figure = gm.impute(gm.example_table(200), seed=1).plot("pressure", "bmi")
        """
        if y is not None and (x is None or len(listed(x)) != 1 or len(listed(y)) != 1):
            raise InputError("With `y`, `x` and `y` must each name one column.")
        with self._pictures() as pictures:
            return pictures.columns(listed(x)) if y is None else pictures.pair(*listed(x), *listed(y))

    def plot_convergence(self, columns: Hashable | Sequence[Hashable] = None) -> "Figure":
        """Draw each chain's mean and standard deviation by iteration.

        Parameters
        ----------
        columns
            Columns that were filled. By default the 6 with the highest R-hat.

        Returns
        -------
        matplotlib.figure.Figure
            With two panels for each column.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> figure = gm.impute(gm.example_table(200), seed=1).plot_convergence("bmi")
        """
        with self._pictures() as pictures:
            return pictures.convergence(listed(columns))

    def plot_missing(self) -> "Figure":
        """Draw each column's share of gaps, and the commonest combinations in which they occur.

        Returns
        -------
        matplotlib.figure.Figure
            With up to 15 patterns, over the 30 columns that have the most gaps.

        Examples
        --------
        >>> import gpumixgb as gm
        >>> figure = gm.impute(gm.example_table(200), seed=1).plot_missing()
        """
        with self._pictures() as pictures:
            return pictures.missing()

    def report(self, path: str | os.PathLike[str], columns: Hashable | Sequence[Hashable] = None) -> None:
        """Write one self-contained HTML page: a methods paragraph, a Table 1, the gaps and the plots.

        It shows no label or extreme value that fewer than 5 rows hold.

        Parameters
        ----------
        path
            A file whose name ends in .html. It is replaced if it exists.
        columns
            The columns to draw. By default as in `plot` and `plot_convergence`.

        Returns
        -------
        None

        Examples
        --------
        >>> import tempfile
        >>> import gpumixgb as gm
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     gm.impute(gm.example_table(200), seed=1).report(f"{folder}/report.html")
        """
        from gpumixgb.diagnostics.page import write_page

        write_page(self._completed, Path(path), listed(columns))

    def _chains(self, method: str) -> Chains:
        if self._completed.chains is None:
            raise InputError(
                f"`{method}` needs the chains of `gpumixgb.impute` or `Imputer.fit_impute`, which these "
                "imputations lack."
            )
        return self._completed.chains

    @contextmanager
    def _pictures(self) -> Iterator["Pictures"]:
        from gpumixgb.diagnostics.pictures import Pictures

        with self._completed.device.current():
            yield Pictures(self._completed)

    @property
    def _table(self) -> Table:
        return self._completions.table

    def __repr__(self) -> str:
        return f"<{summary.headline(self._completed)}>"

    def __str__(self) -> str:
        return summary.as_text(self._completed)

    def _repr_html_(self) -> str:
        return summary.as_html(self._completed)
