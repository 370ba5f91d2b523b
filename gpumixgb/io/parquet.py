"""Read and write Parquet through Arrow."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpumixgb.io.formats import Dialect
from gpumixgb.io.source import AsText, Fitted, Source, as_categories, distinct
from gpumixgb.io.values import without_gaps


def read_parquet(path: Path, dialect: Dialect, as_text: AsText, fitted: Fitted) -> Source:
    """Read a file. A pandas index in it becomes the row labels, and stays the index of the long form."""
    with pq.ParquetFile(path) as file, pq.ParquetFile(path, coerce_int96_timestamp_unit="us") as coarse:
        stored = file.read()
        for position, field in enumerate(coarse.schema_arrow):  # Nanoseconds wrap outside 1677 to 2262.
            if field.type != stored.schema.types[position]:
                times = coarse.read([field.name])[0]
                if not stored[position].cast(field.type, safe=False).equals(times):
                    stored = stored.set_column(position, field, times)
    described = stored.schema.pandas_metadata or {}
    labels = []
    for index in row_labels(stored.schema):
        if isinstance(index, dict):
            name = distinct([*stored.column_names, str(index["name"] or "__index_level_0__")])[-1]
            values = np.arange(index["start"], index["stop"], index["step"], dtype=np.int64)
            if len(values) != len(stored):  # Arrow keeps the description when rows are filtered.
                continue
            stored = stored.append_column(name, [values])
            types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
            described["columns"].append({"name": index["name"], "field_name": name, **types})
            index = name
        if index in stored.column_names:
            labels.append(index)

    categories, names = pandas_categories(stored.schema), distinct(stored.column_names)
    columns = [without_gaps(stored[position], dialect.of_column(name)) for position, name in enumerate(names)]
    columns = [
        as_categories(c, categories[n]) if n in categories else c for n, c in zip(names, columns, strict=True)
    ]
    fields = [field.with_type(column.type) for field, column in zip(stored.schema, columns, strict=True)]
    fields = [field.with_nullable(True) for field in fields] if dialect.na else fields
    stored = pa.table(columns, pa.schema(fields, stackable(stored.schema.metadata, described, labels)))
    return Source(pa.table(columns, names), stored, stored, labels)


def row_labels(schema: pa.Schema) -> list[Any]:
    """List the pandas index's levels, each a column's name or a range, unless it only counts the rows."""
    levels = (schema.pandas_metadata or {}).get("index_columns", [])
    counts = {"name": None, "start": 0, "step": 1}.items()
    return [level for level in levels if not (isinstance(level, dict) and counts <= level.items())]


def pandas_categories(schema: pa.Schema) -> dict[str, bool]:
    """Tell for each pandas categorical whether it is ordered. Parquet gives those of numbers back plain."""
    columns = (schema.pandas_metadata or {}).get("columns", [])
    return {c["field_name"]: c["metadata"]["ordered"] for c in columns if c["pandas_type"] == "categorical"}


def stackable(metadata: dict | None, described: dict | None, labels: list[str]) -> dict:
    """Make the pandas part of the metadata true of stacked tables with two more columns."""
    if not described:
        return metadata or {}
    described = {**described, "index_columns": labels, "column_indexes": []}
    return {**(metadata or {}), b"pandas": json.dumps(described).encode()}


def retyped(schema: pa.Schema, types: list[pa.DataType]) -> pa.Schema:
    """Set these types, and drop pandas' record of a column whose type has changed."""
    changed = {field.name for field, type in zip(schema, types, strict=True) if field.type != type}
    metadata, described = schema.metadata, schema.pandas_metadata
    if changed and described:
        described["columns"] = [c for c in described["columns"] if c["field_name"] not in changed]
        metadata = {**metadata, b"pandas": json.dumps(described).encode()}
    return pa.schema(map(pa.Field.with_type, schema, types), metadata)


def write_parquet(tables: Iterable[pa.Table], path: Path) -> None:
    """Write tables of one schema, one below the other."""
    tables = iter(tables)
    table = next(tables)
    with pq.ParquetWriter(path, table.schema) as writer:
        writer.write_table(table)
        for table in tables:
            writer.write_table(table)
