"""The options that give a value for each row: `subset`, `weights`, `cluster` and `strata`."""

import ast
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from gpumixgb.device import Array, dimensions, namespace, on_gpu, tally
from gpumixgb.engine.completed import Completed
from gpumixgb.errors import InputError, ModelError
from gpumixgb.models.expression import Scope, Variable
from gpumixgb.models.formula import Symbols, parse_expression
from gpumixgb.models.sandwich import Sampling
from gpumixgb.table.column import Kind

_MaybeArray = TypeVar("_MaybeArray", bound=Array | None)


class Rows:
    """Which rows count, how much, and in which cluster and stratum. Each array is m x n or 1 x n, or None.

    `columns` lists the columns that were named as one of the four, and `subset_columns` those that the
    subset reads. One block of a larger table `may_be_empty`.
    """

    def __init__(
        self,
        completed: Completed,
        subset: Any = None,
        weights: Any = None,
        cluster: Any = None,
        strata: Any = None,
        may_be_empty: bool = False,
    ) -> None:
        self._completed, self._names = completed, list(completed.completions.names)
        options = (subset, weights, cluster, strata)
        self.columns = [argument for argument in options if _is_name(argument) and argument in self._names]
        self.subset_columns: tuple[Hashable, ...] = ()
        self._strata_name = strata if _is_name(strata) else None
        self.strata: Array | None = None
        self.mask: Array | None = None
        self.weights: Array | None = None
        self.cluster: Array | None = None
        if subset is not None:
            self.mask = self._filled("subset", self._subset(subset)) == 1
        if weights is not None:
            self.weights = self._filled("weights", self._weights(weights))
            positive = self.weights > 0
            if bool(self._among(self.weights < 0).any()):
                raise ModelError("weights must not be negative.")
            self.mask = self.mask if bool(positive.all()) else self._among(positive)
        if self.mask is not None and not may_be_empty and not bool(self.mask.any(axis=1).all()):
            raise no_rows()
        if cluster is not None:
            self.cluster = self._filled("cluster", self._groups("cluster", cluster))
        if strata is not None:
            self.strata = self._filled("strata", self._groups("strata", strata))

    def picker(self, table: int) -> Callable[[_MaybeArray], _MaybeArray]:
        """Make the function that takes one table's rows from an m x n or 1 x n array, or from None."""
        mask = self.mask
        rows = slice(None) if mask is None else namespace(mask).flatnonzero(mask[table % len(mask)])

        def pick(array: _MaybeArray) -> _MaybeArray:
            return array if array is None else array[table % len(array)][rows]

        return pick

    def sampling(self, table: int) -> Sampling:
        """Describe one table's rows as a sample. A survey's clusters outside the subset count as drawn."""
        pick, xp, n = self.picker(table), self._completed.device.xp, self._completed.completions.n_rows
        if self.weights is None and self.strata is None:
            return Sampling(pick(self.cluster))
        strata = xp.zeros(n, dtype="int64") if self.strata is None else _codes(self.strata, table)
        cluster, drawn = None, strata
        if self.cluster is not None:  # Surveys number their clusters anew in each stratum.
            codes = _codes(self.cluster, table)
            cluster = strata * (n + 1) + codes
            drawn = xp.unique(cluster[codes > 0]) // (n + 1)
        sizes = pick(tally(drawn, n + 1)[strata][None])
        if self.strata is not None and int(sizes.min()) < 2:
            raise ModelError(
                f"{self._stratum(float(pick(self.strata)[sizes.argmin()]))} has a single cluster, so its "
                "variance cannot be estimated. Merge it with a similar stratum."
            )
        cluster, strata = None if cluster is None else pick(cluster[None]), pick(strata[None])
        return Sampling(cluster, None if self.strata is None else strata, sizes)

    def _stratum(self, value: float) -> str:
        if self._strata_name is None:
            return "A stratum"
        column = self._completed.read(self._strata_name)
        label = repr(column.levels[int(value)]) if column.kind.has_levels else f"{value + column.origin:.15g}"
        return f"Stratum {label} of {self._strata_name!r}"

    def _among(self, flags: Array) -> Array:
        return flags if self.mask is None else flags & self.mask

    def _filled(self, option: str, values: Array) -> Array:
        if count := int(self._among(~namespace(values).isfinite(values)).sum(axis=1).max()):
            other = ", or join a condition with `and` that is false in those rows" * (option == "subset")
            raise ModelError(
                f"{option}= is missing or infinite in {count:,} row(s). Fill those gaps first{other}."
            )
        return values

    def _subset(self, argument: Any) -> Array:
        if _is_name(argument):
            return self._evaluate("subset", argument, Variable.condition)
        values = self._array("subset", argument)
        if values.dtype != bool:
            raise InputError(f"subset must be True or False in every row, not of type {values.dtype}.")
        return values

    def _weights(self, argument: Any) -> Array:
        if _is_name(argument):
            return self._evaluate("weights", argument, Variable.number)
        return self._array("weights", argument).astype(np.float64)

    def _groups(self, option: str, argument: Any) -> Array:
        if _is_name(argument):
            if argument not in self.columns or (column := self._completed.read(argument)).kind is Kind.OPAQUE:
                raise InputError(f"{option} must name a column of numbers or labels, not {argument!r}.")
            return column.values
        if not hasattr(argument, "factorize") and on_gpu(argument):
            return self._array(option, argument)
        if dimensions(argument) != 1:
            raise InputError(f"{option} must have one value for each row.")
        argument = self._aligned(option, argument)
        codes = self._array(
            option, (argument if hasattr(argument, "factorize") else pd.Series(argument)).factorize()[0]
        )
        return namespace(codes).where(codes < 0, np.nan, codes.astype(np.float64))

    def _evaluate(self, option: str, argument: Any, use: Callable[[Variable], Variable]) -> Array:
        """Compute a column, or an expression, in every table."""
        named = argument in self.columns
        if not (named or isinstance(argument, str)):
            raise InputError(
                f"{option} must be a column's name, an expression or an array, not {argument!r}."
            )
        symbols = Symbols("" if named else argument, self._names)
        scope = Scope(symbols, self._completed.read)
        node = ast.Name(symbols.symbol(argument)) if named else parse_expression(symbols.source)
        variable = use(scope.compile(node))
        if option == "subset":
            self.subset_columns = variable.columns
        return scope.evaluate(variable)

    def _aligned(self, option: str, argument: Any) -> Any:
        """Put a Series in the order of the table's index, or refuse it. Other arrays go by position."""
        if not (hasattr(argument, "iloc") and hasattr(argument, "index")):
            return argument
        completions, labels = self._completed.completions, _pandas_index(argument)
        table, index = completions.table, None
        if table.n_rows == completions.n_rows:  # The long form's index labels the rows of all tables.
            with table.device.current():
                first = table.select([0]).build({}, None, {})
            index = _pandas_index(first) if hasattr(first, "iloc") else None
        if labels.equals(pd.RangeIndex(len(labels)) if index is None else index):
            return argument
        if index is not None and labels.is_unique and index.is_unique and labels.nlevels == index.nlevels:
            positions = labels.get_indexer(index)
            if (positions >= 0).all():
                return argument.iloc[positions]
        raise InputError(
            f"{option} is a Series whose index does not match the table's rows. Name a column instead, or "
            "pass its .to_numpy() if it is in the table's order."
        )

    def _array(self, option: str, argument: Any) -> Array:
        """Turn a user's array into a 1 x n array on the device."""
        argument, n = self._aligned(option, argument), self._completed.completions.n_rows
        try:
            values = argument.to_cupy() if hasattr(argument, "to_cupy") else argument
            values = namespace(values).asarray(values)
        except (TypeError, ValueError) as error:
            raise InputError(f"{option} must have a plain value in every row.") from error
        if values.shape != (n,) or values.dtype.kind not in "biuf":
            raise InputError(
                f"{option} needs a number or truth value for each of the {n:,} rows, "
                f"not an array of shape {values.shape} and type {values.dtype}."
            )
        return self._completed.device.asarray(values)[None]


def no_rows() -> ModelError:
    return ModelError("No row is left to fit the model to. Check subset= and weights=.")


def _pandas_index(labelled: Any) -> pd.Index:
    return labelled.index if isinstance(labelled.index, pd.Index) else labelled.index.to_pandas()


def _codes(groups: Array, table: int) -> Array:
    """Number one table's groups from 1, with 0 for a gap."""
    xp, values = namespace(groups), groups[table % len(groups)]
    known = xp.isfinite(values)
    return xp.where(known, xp.searchsorted(xp.unique(values[known]), xp.ascontiguousarray(values)) + 1, 0)


def _is_name(argument: Any) -> bool:
    return argument is not None and (isinstance(argument, str | tuple) or not hasattr(argument, "__len__"))
