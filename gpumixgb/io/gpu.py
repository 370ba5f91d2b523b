"""Parquet to Parquet through cuDF, for the files that it reads and writes exactly.

Text files are left to Arrow: cuDF's writer rounds floats, and its reader has other words for a gap.
"""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from gpumixgb.device import Device, choose
from gpumixgb.io.long import ID, IMP, long_schema
from gpumixgb.io.parquet import pandas_categories, row_labels, stackable

if TYPE_CHECKING:
    from gpumixgb.imputations import Imputations

_EXACT = {pa.bool_(), pa.string(), pa.large_string(), pa.float32(), pa.float64()}
_CODECS = {"UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD"}


def exact_schema(path: Path, device: str) -> pa.Schema | None:
    """Give the file's schema, if the run is on the first GPU and cuDF would keep every value and type."""
    if not find_spec("cudf"):
        return None
    with pq.ParquetFile(path) as file:
        schema, footer = file.schema_arrow, file.metadata
    if choose(device, cells=footer.num_rows * footer.num_columns) != Device(0):
        return None
    if not footer.num_rows or row_labels(schema) or pandas_categories(schema):
        return None
    group = footer.row_group(0)
    exact = (
        len(set(schema.names)) == len(schema)
        and all(each.nullable and (each.type in _EXACT or pa.types.is_integer(each.type)) for each in schema)
        and all(group.column(position).compression in _CODECS for position in range(group.num_columns))
    )
    return schema.with_metadata(stackable(schema.metadata, schema.pandas_metadata, [])) if exact else None


@contextmanager
def _as_file_errors() -> Iterator[None]:
    """libcudf reports a damaged file or a full disk as a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        raise OSError(str(error)) from error


@_as_file_errors()
def read_frame(path: Path) -> Any:
    # cudf.read_parquet would take a name with * or [ for a pattern.
    import cudf
    from pylibcudf import io

    options = io.parquet.ParquetReaderOptions.builder(io.SourceInfo([str(path)])).build()
    return cudf.DataFrame.from_pylibcudf(io.parquet.read_parquet(options))


@_as_file_errors()
def write_frames(imputations: "Imputations", schema: pa.Schema, path: Path) -> None:
    """Write the long form under the input's own Arrow and pandas types, which cuDF's writer would replace."""
    import cupy
    from pylibcudf import io

    schema = long_schema(schema)
    footer = {"ARROW:schema": base64.b64encode(schema.serialize().to_pybytes()).decode()}
    if schema.pandas_metadata:
        footer["pandas"] = schema.metadata[b"pandas"].decode()
    sink, writer = io.SinkInfo([str(path)]), None
    for number in range(1, len(imputations) + 1):
        frame = imputations[number - 1].copy(deep=False)
        frame.insert(0, ID.name, cupy.arange(1, len(frame) + 1, dtype=ID.type.to_pandas_dtype()))
        frame.insert(0, IMP.name, cupy.full(len(frame), number, dtype=IMP.type.to_pandas_dtype()))
        table, _ = frame.to_pylibcudf()
        if writer is None:
            names = io.types.TableInputMetadata(table)
            for position, name in enumerate(schema.names):
                names.column_metadata[position].set_name(name)
            options = io.parquet.ChunkedParquetWriterOptions.builder(sink).metadata(names)
            options = options.key_value_metadata([footer]).compression(io.types.CompressionType.SNAPPY)
            writer = io.parquet.ChunkedParquetWriter.from_options(options.build())
        writer.write(table)
    if writer is not None:
        writer.close([])
