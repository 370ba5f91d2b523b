"""Write tables as CSV or TSV: UTF-8, a decimal point, and quotes only where a cell needs them."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_BATCH_CELLS = 1 << 21
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def write_text(
    tables: Iterable[pa.Table], path: Path, separator: str, compression: str | None, gap: str
) -> None:
    with pa.output_stream(path, compression) as stream:
        for number, table in enumerate(tables):
            if number == 0:
                stream.write(_lines([pa.array([name]) for name in table.column_names], separator, gap))
            for batch in table.to_batches(max(_BATCH_CELLS // table.num_columns, 1)):
                if len(batch):
                    stream.write(_lines(batch.columns, separator, gap))


def spell(column: pa.Array) -> pa.Array:
    """Give each value the shortest form that reads back the same, with a null for each gap."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(column.is_null(nan_is_null=True), None, column)
    if pa.types.is_duration(column.type):
        ticks, hour = pc.abs(column.cast(pa.int64())), 3600 * _TICKS[column.type.unit]
        hours = pc.divide(ticks, hour)
        rest = pc.subtract(ticks, pc.multiply(hours, hour)).cast(pa.timestamp(column.type.unit))
        sign = pc.if_else(pc.less(column.cast(pa.int64()), 0), "-", "")
        return _join(spell(sign), spell(hours), pc.utf8_slice_codeunits(spell(rest), len("1970-01-01 00")))
    text = column.cast(pa.large_string())
    if pa.types.is_timestamp(column.type) or pa.types.is_time(column.type):
        return pc.replace_substring_regex(text, r"\.0+(\D|$)", r"\1")
    return text


def _lines(columns: list[pa.Array], separator: str, gap: str) -> pa.Buffer:
    """Join the rows as text. Arrow's CSV writer would quote every string, and so every spelled number."""
    fields = [_field(column, separator).fill_null(gap) for column in columns]
    fields[-1] = _join(fields[-1], "\n")
    lines = _join(*fields, separator=separator)
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def _field(column: pa.Array, separator: str) -> pa.Array:
    text = spell(column)
    if pa.types.is_primitive(column.type) or text.null_count == len(text):
        return text
    # Quotes tell the empty string and the level NA from a gap.
    quote = pc.or_(pc.is_in(text, pa.array(["", "NA"], text.type)), holds_any(text, f'{separator}"\r\n'))
    if not quote.true_count:
        return text
    return pc.if_else(quote, _join('"', pc.replace_substring(text, '"', '""'), '"'), text)


def holds_any(text: pa.Array, characters: str) -> pa.Array:
    # Searching the bytes at once is far quicker than searching each cell, and mostly finds nothing.
    offsets = np.frombuffer(text.buffers()[1], np.int64)
    data = text.buffers()[2][offsets[text.offset] : offsets[text.offset + len(text)]].to_pybytes()
    if any(character.encode() in data for character in characters):
        return pc.match_substring_regex(text, f"[{characters}]")
    return pa.repeat(False, len(text))


def _join(*parts: pa.Array | str, separator: str = "") -> pa.Array:
    texts = (
        pa.scalar(part, pa.large_string()) if isinstance(part, str) else part for part in (*parts, separator)
    )
    return pc.binary_join_element_wise(*texts)
