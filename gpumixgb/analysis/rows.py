"""The options that give a value for each row: `subset`, `weights` and `cluster`."""

import ast
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpumixgb.device import Array, dimensions, namespace, on_gpu, to_host
from gpumixgb.errors import InputError, ModelError
from gpumixgb.models.expression import Scope, Variable
from gpumixgb.models.formula import Symbols, parse_expression
from gpumixgb.table.column import Column, Kind


class Rows:
    """Which rows count, how much, and in which cluster. Each array is m x n or 1 x n, or else None.

    `columns` lists the columns that were named as one of the three.
    """

    def __init__(
        self,
        names: Sequence[Hashable],
        read: Callable[[Hashable], Column],
        subset: Any,
        weights: Any,
        cluster: Any,
    ) -> None:
        self._names, self._read = names, read
        self.columns = [given for given in (subset, weights, cluster) if _is_name(given) and given in names]
        self.mask: Array = None
        self.weights: Array = None
        self.cluster: Array = None
        if subset is not None:
            self.mask = self._filled("subset", self._subset(subset)) == 1
        if weights is not None:
            self.weights = self._filled("weights", self._weights(weights))
            positive = self.weights > 0
            if bool(self._among(self.weights < 0).any()):
                raise ModelError("weights must not be negative.")
            self.mask = self.mask if bool(positive.all()) else self._among(positive)
        if self.mask is not None and not bool(self.mask.any(axis=1).all()):
            raise ModelError("No row is left to fit the model to. Check subset= and weights=.")
        if cluster is not None:
            self.cluster = self._filled("cluster", self._cluster(cluster))

    def _among(self, flags: Array) -> Array:
        return flags if self.mask is None else flags & self.mask

    def _filled(self, option: str, values: Array) -> Array:
        if count := int(self._among(~namespace(values).isfinite(values)).sum(axis=1).max()):
            raise ModelError(f"{option}= is missing or infinite in {count:,} row(s). Fill those gaps first.")
        return values

    def _subset(self, given: Any) -> Array:
        if _is_name(given):
            return self._evaluate("subset", given, Variable.condition)
        values = self._array("subset", given)
        if values.dtype != bool:
            raise InputError(f"subset must be True or False in every row, not of type {values.dtype}.")
        return values

    def _weights(self, given: Any) -> Array:
        if _is_name(given):
            return self._evaluate("weights", given, Variable.number)
        return self._array("weights", given).astype(np.float64)

    def _cluster(self, given: Any) -> Array:
        if _is_name(given):
            if given not in self.columns or (column := self._read(given)).kind is Kind.OPAQUE:
                raise InputError(f"cluster must name a column of numbers or labels, not {given!r}.")
            return column.values
        if not hasattr(given, "factorize") and on_gpu(given):
            return self._array("cluster", given)
        if dimensions(given) != 1:
            raise InputError("cluster must have one value for each row.")
        codes = self._array(
            "cluster", (given if hasattr(given, "factorize") else pd.Series(given)).factorize()[0]
        )
        return namespace(codes).where(codes < 0, np.nan, codes.astype(np.float64))

    def _evaluate(self, option: str, given: Any, use: Callable[[Variable], Variable]) -> Array:
        """A column, or an expression, in every table."""
        named = given in self.columns
        if not (named or isinstance(given, str)):
            raise InputError(f"{option} must be a column's name, an expression or an array, not {given!r}.")
        symbols = Symbols("" if named else given, self._names)
        scope = Scope(symbols, self._read)
        node = ast.Name(symbols.symbol(given)) if named else parse_expression(symbols.source)
        return scope.evaluate(use(scope.compile(node)))

    def _array(self, option: str, given: Any) -> Array:
        """A user's array as a 1 x n array on the table's device."""
        like = self._read(self._names[0]).values
        try:
            values = given.to_cupy() if hasattr(given, "to_cupy") else given
            values = namespace(values).asarray(values)
        except (TypeError, ValueError) as error:
            raise InputError(f"{option} must have a plain value in every row.") from error
        if values.shape != like.shape[-1:] or values.dtype.kind not in "biuf":
            raise InputError(
                f"{option} needs a number or truth value for each of the {like.shape[-1]:,} rows, "
                f"not an array of shape {values.shape} and type {values.dtype}."
            )
        return (namespace(like).asarray(values) if on_gpu(like) else to_host(values))[None]


def _is_name(given: Any) -> bool:
    return given is not None and (isinstance(given, str | tuple) or not hasattr(given, "__len__"))
