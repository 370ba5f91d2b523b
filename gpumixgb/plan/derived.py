"""Columns that are computed from others, rather than drawn: passive imputation."""

import warnings
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpumixgb.device import Array, namespace
from gpumixgb.errors import InputError
from gpumixgb.models.expression import Scope, Variable
from gpumixgb.models.formula import Symbols, parse_expression
from gpumixgb.table.base import Table
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.completions import Filled
from gpumixgb.table.fill import Fill
from gpumixgb.table.matrix import Feature

Read = Callable[[Hashable], Column]


def expression(option: str, name: Hashable, text: object, names: Sequence[Hashable], read: Read) -> Variable:
    if not isinstance(text, str):
        raise InputError(
            f"`{option}` must give {name!r} an expression as text, such as 'a / b', not {text!r}."
        )
    symbols = Symbols(text, names)
    variable = Scope(symbols, read).compile(parse_expression(symbols.source))
    if not variable.columns:
        raise InputError(f"`{option}` gives {name!r} the expression {text!r}, which uses no column.")
    return variable


@dataclass(frozen=True)
class Derived:
    """`sources` and `index` are columns of the matrix. A column with no observed value has no index."""

    name: Hashable
    variable: Variable
    sources: Mapping[int, Feature]
    index: int | None
    feature: Feature | None

    @classmethod
    def of(
        cls, name: Hashable, text: object, names: Sequence[Hashable], read: Read, features: Sequence[Feature]
    ) -> "Derived":
        variable = expression("derived", name, text, names, read).number()
        numbers = {
            feature.name: index
            for index, feature in enumerate(features)
            if feature.kind in (Kind.NUMBER, Kind.INTEGER)
        }
        for source in variable.columns:
            if source not in numbers or source == name:
                raise InputError(
                    f"`derived` computes {name!r} from {source!r}. Use only other columns that hold numbers, "
                    "have observed values and are not excluded."
                )
        index, sources = numbers.get(name), {numbers[own]: features[numbers[own]] for own in variable.columns}
        return cls(name, variable, sources, index, None if index is None else features[index])

    @np.errstate(all="ignore")
    def update(self, values: Array, rows: Array) -> None:
        """Compute these rows of the matrix anew, for the columns that it predicts."""
        if self.feature is None:
            return
        xp, sources = namespace(values), {}
        for index, source in self.sources.items():
            own = source.centre + source.scale * values[:, index][rows].astype("float64")
            # An integer that float32 has left a little short would upset `floor`, `%` and `==`.
            sources[source.name] = xp.rint(own) if source.kind is Kind.INTEGER else own
        result = self.variable.at(sources) - float(self.feature.origin)
        values[:, self.index][rows] = xp.where(xp.isfinite(result), self.feature.cells(result), xp.nan)

    @np.errstate(all="ignore")
    def fill(self, completed: Read, rows: Array, m: int) -> Fill:
        """The exact values for these rows. A row with no finite value in some imputation keeps its gap."""
        xp, sources = namespace(rows), {}
        for source in self.sources.values():
            column = completed(source.name)
            sources[source.name] = column.values[:, rows] + float(column.origin - source.origin)
        result = self.variable.at(sources) + xp.zeros((m, len(rows)))
        kept = xp.flatnonzero(xp.isfinite(result).all(axis=0))
        if len(kept) < len(rows):
            warnings.warn(
                f"Column {self.name!r} keeps {len(rows) - len(kept):,} gap(s), where {self.variable.text!r} "
                "has no finite value. Fill its sources, or give them `bounds`.",
                stacklevel=2,
            )
        return Fill(rows[kept], values=result[:, kept])


def with_derived(
    table: Table,
    fills: Mapping[int, Fill],
    categorical: Collection[int],
    m: int,
    derived: Mapping[int, tuple[Derived, Array]],
    position_of: Callable[[Hashable], int],
) -> Filled:
    """The completed tables. `derived` has, by position, the columns to compute from the others, and where."""
    drawn, fills = Filled(table, fills, categorical, m), dict(fills)
    for position, (own, rows) in derived.items():
        fill = own.fill(lambda name: drawn.column(position_of(name)), table.device.asarray(rows), m)
        if len(fill.missing):
            fills[position] = fill if table.column(position).floating else fill.from_extra(table.n_rows)
    return Filled(table, fills, categorical, m)
