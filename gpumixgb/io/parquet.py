"""Read and write Parquet through Arrow."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpumixgb.io.source import Source, as_categories, distinct


def read_parquet(path: Path) -> Source:
    """Read a file. A pandas index in it becomes the row labels, and stays the index of the long form."""
    with pq.ParquetFile(path) as file:
        stored = file.read()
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

    categories = numbered_categories(stored.schema)
    columns = [
        as_categories(column) if name in categories else column
        for name, column in zip(stored.column_names, stored.columns, strict=True)
    ]
    stored = stored.replace_schema_metadata(stackable(stored.schema.metadata, described, labels))
    return Source(pa.table(columns, distinct(stored.column_names)), stored, labels=labels)


def row_labels(schema: pa.Schema) -> list[Any]:
    """The levels of the pandas index, each a column's name or a range, unless it only counts the rows."""
    levels = (schema.pandas_metadata or {}).get("index_columns", [])
    counts = {"name": None, "start": 0, "step": 1}.items()
    return [level for level in levels if not (isinstance(level, dict) and counts <= level.items())]


def numbered_categories(schema: pa.Schema) -> list[str]:
    """The unordered pandas categoricals. Parquet gives back as plain values those that are not text."""
    columns = (schema.pandas_metadata or {}).get("columns", [])
    categoricals = (column for column in columns if column["pandas_type"] == "categorical")
    return [column["field_name"] for column in categoricals if not column["metadata"]["ordered"]]


def stackable(metadata: dict | None, described: dict | None, labels: list[str]) -> dict:
    """The file's metadata, with its pandas part made true of stacked tables with two more columns."""
    if not described:
        return metadata or {}
    described = {**described, "index_columns": labels, "column_indexes": []}
    return {**(metadata or {}), b"pandas": json.dumps(described).encode()}


def retyped(schema: pa.Schema, types: list[pa.DataType]) -> pa.Schema:
    """The schema with these types, and with no pandas description of a column whose type has changed."""
    changed = {field.name for field, type in zip(schema, types, strict=True) if field.type != type}
    metadata, described = schema.metadata, schema.pandas_metadata
    if changed and described:
        described["columns"] = [own for own in described["columns"] if own["field_name"] not in changed]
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
