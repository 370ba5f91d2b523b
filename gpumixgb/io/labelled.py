"""Read a Stata, SPSS or SAS file. A field's metadata carries its labels."""

import codecs
import json
import logging
import re
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.errors import InputError
from gpumixgb.io.formats import Dialect, Format, format_of, library
from gpumixgb.io.source import AsText, Fitted, Source, blank, distinct, kind_of, without
from gpumixgb.io.values import declared, without_gaps
from gpumixgb.table.encode import as_arrow

log = logging.getLogger("gpumixgb")

_DAY, _DURATION, _STAMP = 86_400, pa.duration("us"), pa.timestamp("us")
# By program and kind of time: the display formats, the one to write, a unit in seconds, and 1970 in units.
CLOCKS = {
    (Format.STATA, "duration"): (r"%-?t[cC][Hh][HhMmSsAaPp:._]*", "%tcHH:MM:SS", 1e-3, 0),
    (Format.STATA, "timestamp"): (r"%-?t[cC].*", "%tc", 1e-3, 3653 * _DAY * 1000),
    (Format.STATA, "date"): (r"%-?t?d.*", "%td", _DAY, 3653),
    (Format.SPSS, "duration"): (r"[DM]?TIME", "TIME11", 1, 0),
    (Format.SPSS, "timestamp"): (r"DATETIME|YMDHMS", "DATETIME20", 1, 141_428 * _DAY),
    (Format.SPSS, "date"): (r"[AEJS]?DATE|MOYR|QYR|WKYR", "SDATE10", 1, 141_428 * _DAY),
    (Format.SAS, "duration"): (r"TIME(AMPM)?|HHMM|MMSS|TOD|\w+8601TM", "", 1, 0),
    (Format.SAS, "timestamp"): (r"DATETIME|DT(DATE|MONYY)|\w+AMPM|\w+8601D[TNZ]|NLDATM", "", 1, 3653 * _DAY),
    (Format.SAS, "date"): (r"(NL)?DATE|W\w+DAT[EX]|[DMY]{4,6}\w?|MONYY|YYMON|YYQ|\w+8601DA", "", _DAY, 3653),
}
_TYPES = {"string": pa.large_string(), "float": pa.float32(), "double": pa.float64()}
LEAD = {Format.STATA: {".imp": "mi_m", ".id": "mi_id"}, Format.SPSS: {".imp": "Imputation_", ".id": "mi_id"}}
ABOUT = b"gpumixgb.about"
"""The key of the metadata with a file's label, or with a variable's labels and display format."""


def read_labelled(path: Path, dialect: Dialect, as_text: AsText, fitted: Fitted) -> Source:
    """Read a file. Declared missing codes are gaps, and a column with a label on each code is a category."""
    format, (data, meta) = format_of(path), _load(path, dialect)
    lead = {name: ours for ours, name in LEAD.get(format, {}).items()}
    fields, columns = [], []
    for name, title in zip(meta.column_names, meta.column_labels, strict=True):
        options, known, shown = dialect.of_column(name), fitted.get(name), meta.original_variable_types[name]
        kind = _TYPES.get(meta.readstat_variable_types[name], pa.int64())
        column = without_gaps(pa.chunked_array([as_arrow(data[name])]).cast(kind), options)
        is_text, labels = kind == pa.large_string(), meta.variable_value_labels.get(name, {})
        # Stata and SAS label their missing codes under letters, which stand beside the numbers.
        labels = {code: labels[code] for code in sorted(c for c in labels if isinstance(c, str) == is_text)}
        column = without(column, [""]) if is_text else _as_times(name, column, format, shown or "")
        about = {"title": title, "labels": list(labels.items()), "measure": meta.variable_measure.get(name)}
        category = None
        if labels and column.type == kind and name not in lead:
            column, category, about["codes"] = _with_labels(
                name, column, labels, options, known, about["measure"]
            )
        columns.append(declared(name, column, options, known) if category is None else category)
        about["formats"] = {f"{format.name} {storage(column.type)}": shown}
        name = lead[name] if name in lead and next(iter(lead)) in meta.column_names else name
        fields.append(pa.field(name, columns[-1].type, metadata={ABOUT: json.dumps(about)}))
    stored = pa.table(columns, pa.schema(fields, {ABOUT: meta.file_label or ""}))
    return Source(pa.table(columns, distinct(stored.column_names)), stored, stored)


def _load(path: Path, dialect: Dialect) -> tuple[pd.DataFrame, Any]:
    readstat, suffix = library("pyreadstat"), path.suffix[1:].lower()
    if dialect.catalog is not None and not dialect.catalog.is_file():
        raise InputError(f"The --catalog {str(dialect.catalog)!r} does not exist.")
    encoding = dialect.encoding and codecs.lookup(dialect.encoding).name
    read = getattr(readstat, "read_" + {"zsav": "sav", "xpt": "xport"}.get(suffix, suffix))
    try:  # pyreadstat's own conversion wraps times at 24 hours.
        data, meta = read(path, encoding=encoding, disable_datetime_conversion=True)
        sets = (
            readstat.read_sas7bcat(dialect.catalog, encoding=encoding)[1].value_labels
            if dialect.catalog
            else {}
        )
    except (readstat.ReadstatError, readstat.PyreadstatError, UnicodeError) as error:
        raise OSError(f"{error}. If its text is at fault, give its --encoding, such as cp1252.") from error
    # A SAS format's name may be followed by a width and a dot.
    sets = {key.rstrip("0123456789.").upper(): labels for key, labels in sets.items()}
    used = {name: key.rstrip("0123456789.").upper() for name, key in meta.variable_to_label.items()}
    meta.variable_value_labels |= {name: sets[key] for name, key in used.items() if key in sets}
    if dialect.catalog and sets.keys().isdisjoint(used.values()):
        raise InputError(f"No column has a format of the --catalog, which holds {sorted(sets)[:9]}. Drop it.")
    return data, meta


def storage(type: pa.DataType) -> str:
    return kind_of(type) if pa.types.is_temporal(type) or kind_of(type) == "text" else "number"


def _as_times(name: str, column: pa.ChunkedArray, format: Format, shown: str) -> pa.ChunkedArray:
    """Convert counts to the dates, timestamps or durations that their display format declares."""
    for (program, kind), (pattern, _, unit, epoch) in CLOCKS.items():
        if program is format and re.fullmatch(rf"({pattern})[\d.]*", shown):
            seconds = pc.multiply(pc.subtract(column.cast(pa.float64()), float(epoch)), float(unit))
            wild = column.filter(
                pc.or_(pc.less(seconds, -62_135_596_800), pc.greater(seconds, 253_402_300_800))
            )
            for number in wild.drop_null()[:1].to_pylist():
                raise InputError(
                    f"Column {name!r} holds {number:.0f}, a {kind} outside the years 1 to 9999. "
                    f"Correct it, or give --na '{name}={number:.0f}'."
                )
            # A double holds a time of our era to about 10 microseconds.
            ticks = pc.multiply(pc.round(pc.multiply(seconds, 1e5)).cast(pa.int64(), safe=False), 10)
            times = ticks.cast(_DURATION if kind == "duration" else _STAMP)
            is_date = kind == "date" and times.cast(pa.date32()).cast(_STAMP).equals(times)
            return times.cast(pa.date32()) if is_date else times
    return column


def _with_labels(
    name: str, column: pa.ChunkedArray, labels: dict[Any, str], dialect: Dialect, known: Any, measure: str
) -> tuple[pa.ChunkedArray, pa.ChunkedArray | None, dict[str, Any]]:
    """Give the codes, their category if every code in use has a label, and each level's code."""
    gaps = [code for code, label in labels.items() if label in (dialect.na or [])]
    column = blank(column, pc.is_in(column, pa.array(gaps).cast(column.type))) if gaps else column
    used = column.unique().drop_null().sort()
    codes = [*labels, *(unlabelled := [code for code in used.to_pylist() if code not in labels])]
    levels = dict(
        zip(codes, distinct(labels.get(c) or str(c).removesuffix(".0") for c in codes), strict=True)
    )
    # A model knows a column by its labels or by its codes, whichever of them these rows use.
    if (len(used) and not unlabelled) if known is None else set(labels.values()) & set(known.to_pylist()):
        positions, words = pc.index_in(column, used).combine_chunks(), [levels[c] for c in used.to_pylist()]
        category = pa.DictionaryArray.from_arrays(
            positions, pa.array(words, pa.string()), ordered=measure == "ordinal"
        )
        return column, pa.chunked_array([category]), {level: code for code, level in levels.items()}
    if known is None and (shown := [f"{c} is {labels[c]!r}" for c in used.to_pylist() if c in labels][-3:]):
        advice = "If one marks a gap, give it to --na; if all are levels, name the column in --categorical."
        log.warning("%r keeps its codes, as only some have labels: %s. %s", name, ", ".join(shown), advice)
    return column, None, {}
