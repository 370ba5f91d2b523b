"""Write tables as a Stata or an SPSS file, with the labels and display formats that their fields carry."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.io.formats import Format, library
from gpumixgb.io.labelled import ABOUT, CLOCKS, LEAD, storage
from gpumixgb.io.source import cast, kind_of
from gpumixgb.io.spelling import spell

log = logging.getLogger("gpumixgb")

_STATA_WORDS = (
    r"_(all|b|coef|cons|n|N|pi|pred|rc|skip)|byte|double|float|i[fn]|int|long|str(\d+|L)|using|with"
)
_SPSS_WORDS = r"(?i)all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with"
_FILE_LABEL_BYTES, _VARIABLE_LABEL_BYTES, _SPSS_VALUE_LABEL_BYTES = 64, 255, 120
# The numbers above these are Stata's missing values.
_LARGEST_INTEGER, _LARGEST_DOUBLE = 2_147_483_620, 8.988e307


def write_labelled(tables: Iterable[pa.Table], path: Path, format: Format, compress: bool) -> None:
    """Write tables of one schema, one below the other."""
    table, readstat, is_spss = pa.concat_tables(tables), library("pyreadstat"), format is Format.SPSS
    frame: dict[str, pd.Series] = {}
    # Version 14 is the first with UTF-8, and R's haven loses the long strings of later ones.
    options: dict[str, Any] = defaultdict(dict, {"compress": compress} if is_spss else {"version": 14})
    for field, column in zip(table.schema, table.columns, strict=True):
        about = json.loads((field.metadata or {}).get(ABOUT, "{}"))
        column, labels = _coded(column, about, is_spss)
        values, shown = _values(column, about.get("formats", {}), format)
        # pyreadstat names a Stata label set by adding a number to the variable's name.
        longest = 64 if is_spss else 32 - len(str(len(options["variable_value_labels"]))) * bool(labels)
        name = LEAD[format].get(field.name) or _legal_name(field.name, is_spss, longest, list(frame))
        if renamed := field.name not in (name, *LEAD[format]):
            log.warning("%r is written as %r, since the format does not allow its name.", field.name, name)
        frame[name], options["variable_format"][name] = values, shown
        title = _cut(about.get("title") or field.name * renamed, _VARIABLE_LABEL_BYTES)
        options["column_labels"][name] = title if is_spss else title[:80]
        if labels := {int(c) if values.dtype == "Int32" else c: label for c, label in labels.items()}:
            options["variable_value_labels"][name] = labels
        if is_spss and (measure := "ordinal" if getattr(field.type, "ordered", 0) else about.get("measure")):
            options["variable_measure"][name] = measure
    title = _cut((table.schema.metadata or {}).get(ABOUT, b"").decode(), _FILE_LABEL_BYTES)
    try:
        (readstat.write_sav if is_spss else readstat.write_dta)(pd.DataFrame(frame), path, title, **options)
    except (readstat.ReadstatError, readstat.PyreadstatError) as error:
        raise OSError(str(error)) from error


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")


def _legal_name(name: str, is_spss: bool, longest: int, taken: list[str]) -> str:
    stem = re.sub(r"[^\w.@#$]|\.$" if is_spss else r"\W", "_", name)
    starts_well = stem[:1].isalpha() or (stem[:1] == "_" and not is_spss)
    if not starts_well or re.fullmatch(_SPSS_WORDS if is_spss else _STATA_WORDS, stem):
        stem = f"v_{stem}"
    fold = str.casefold if is_spss else str
    names = (_cut(stem, longest - len(end)) + end for end in (f"_{n}" * (n > 1) for n in count(1)))
    return next(name for name in names if fold(name) not in map(fold, taken))


def _coded(column: pa.ChunkedArray, about: dict[str, Any], is_spss: bool) -> tuple[Any, dict[Any, str]]:
    """Give a category's codes, with new ones for the levels that have none, and the value labels."""
    labels, codes = dict(about.get("labels", [])), about.get("codes", {})
    if not is_spss and any(isinstance(code, str) or code % 1 for code in [*labels, *codes.values()]):
        labels, codes = {}, {}  # Stata labels only whole numbers.
    if not pa.types.is_dictionary(column.type):
        return column, labels
    if kind_of(column.type.value_type) != "text":
        return column.cast(column.type.value_type), labels
    category = column.combine_chunks()
    levels = category.dictionary.to_pylist()
    if is_spss and any(len(level.encode()) > _SPSS_VALUE_LABEL_BYTES for level in levels):
        return spell(column), {}
    last = max(codes.values(), default=0)
    for number, level in enumerate([level for level in levels if level not in codes], 1):
        codes[level] = level if isinstance(last, str) else last + number
        labels[codes[level]] = level
    return pa.array([codes[level] for level in levels]).take(category.indices), labels


def _values(column: pa.ChunkedArray, formats: dict[str, str], format: Format) -> tuple[pd.Series, str]:
    """Give the values and their display format. A column that doubles would change is written as text."""
    kind, shown = storage(column.type), ""
    numbers = cast(column, pa.float64()) if kind == "number" else None
    if numbers and pa.types.is_decimal(column.type) and cast(numbers, column.type) != column:
        numbers = None
    if (format, kind) in CLOCKS and not getattr(column.type, "tz", None):
        _, shown, unit, epoch = CLOCKS[format, kind]
        times = cast(column, (pa.duration if kind == "duration" else pa.timestamp)("us"))
        if times and pc.multiply(pc.divide(ticks := times.cast(pa.int64()), 10), 10).equals(ticks):
            numbers = pc.add(pc.divide(ticks.cast(pa.float64(), safe=False), unit * 1e6), epoch)
    largest = (numbers and pc.max(pc.abs(numbers)).as_py()) or 0
    if numbers is None or (format is Format.STATA and largest > _LARGEST_DOUBLE):
        return spell(column).fill_null("").to_pandas(), ""
    if largest <= _LARGEST_INTEGER and not pa.types.is_floating(column.type):
        numbers = cast(numbers, pa.int32()) or numbers
    values = numbers.to_pandas(types_mapper={pa.int32(): pd.Int32Dtype()}.get)
    return values, formats.get(f"{format.name} {kind}") or shown
