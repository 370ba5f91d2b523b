"""The long form, one completed table at a time, gathered from the file's own cells."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.device import to_host
from gpumixgb.errors import InputError
from gpumixgb.io.dates import spell_like
from gpumixgb.io.parquet import retyped
from gpumixgb.io.spelling import spell
from gpumixgb.table.arrow import take

if TYPE_CHECKING:
    from gpumixgb.imputations import Imputations

IMP, ID = pa.field(".imp", pa.int64()), pa.field(".id", pa.int64())


def long_schema(schema: pa.Schema) -> pa.Schema:
    return schema.insert(0, ID).insert(0, IMP)


def refuse_long_names(names: list[str]) -> None:
    for name in (IMP.name, ID.name):
        if name in names:
            raise InputError(
                f"The table has a column {name!r}, which the output needs for itself. Rename the column or, "
                "if this file is already imputed, analyse it with `gpumixgb pool`."
            )


def long_tables(
    imputations: "Imputations", cells: pa.Table, names: list[str], original: bool
) -> Iterator[pa.Table]:
    """Yield each completed table of the `cells`, after the cells themselves, as `.imp` 0, if `original`."""
    filled = {name: _gaps_and_donors(imputations, name) for name in names if imputations.filled.get(name)}
    ids = np.arange(1, len(cells) + 1)
    for chain in range(len(imputations)):
        completed = imputations[chain] if None in filled.values() else None
        columns = []
        for name, field, column in zip(names, cells.schema, cells.columns, strict=True):
            if (donated := filled.get(name)) is not None:
                rows = ids - 1
                rows[donated[0]] = donated[1][chain]
                column = take(column, rows)
            elif name in filled and completed is not None:
                column = _with_new_values(column, completed[name], (field.metadata or {}).get(b"date_format"))
            columns.append(column)
        schema = long_schema(retyped(cells.schema, [column.type for column in columns]))
        if original and not chain:
            yield pa.Table.from_arrays(
                [np.zeros_like(ids), ids, *map(_like, cells.columns, columns)], schema=schema
            )
        yield pa.Table.from_arrays([np.full_like(ids, chain + 1), ids, *columns], schema=schema)


def _gaps_and_donors(imputations: "Imputations", name: str) -> tuple[np.ndarray, np.ndarray] | None:
    donors = imputations.donors(name)
    if donors is None:
        return None
    donors = to_host(donors)
    gaps = np.flatnonzero((donors != np.arange(donors.shape[1])).any(axis=0))
    return gaps, donors[:, gaps]


def _with_new_values(
    column: pa.ChunkedArray, completed: pa.ChunkedArray, form: bytes | None
) -> pa.ChunkedArray:
    """Complete a column. Observed text keeps its spelling, and new dates take its format."""
    if not pa.types.is_large_string(column.type) or column.null_count == len(column):
        return completed
    if not (pa.types.is_date(completed.type) or pa.types.is_timestamp(completed.type)):
        return pc.coalesce(column, spell(completed))
    is_new = pc.and_(column.is_null(), completed.is_valid()).combine_chunks()
    example = column[pc.index(column.is_valid(), True).as_py()].as_py()
    dates = spell_like(completed.filter(is_new).combine_chunks(), example, (form or b"").decode())
    return pa.chunked_array([pc.replace_with_mask(column.combine_chunks(), is_new, dates)])


def _like(column: pa.ChunkedArray, completed: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), completed.type)])
    return column.cast(completed.type)
