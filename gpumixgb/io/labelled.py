"""Read a Stata, SPSS or SAS file: its values by the rules for text files, and then its value labels."""

import codecs
import logging
import re
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.errors import InputError
from gpumixgb.io.fitted import Fitted
from gpumixgb.io.formats import Dialect, Format, format_of, library
from gpumixgb.io.source import Source, distinct
from gpumixgb.io.spelling import spell
from gpumixgb.io.text import AsText, from_cells
from gpumixgb.io.values import blank, without

log = logging.getLogger("gpumixgb")

_READERS = {
    Format.STATA: "read_dta",
    Format.SPSS: "read_sav",
    Format.SAS: "read_sas7bdat",
    Format.XPORT: "read_xport",
}
# Display formats that pyreadstat would leave as counts of days or seconds.
_DATES = ["MOYR", "QYR", "WKYR", "MONYY", "YYMON", "YYQ", "WORDDATE", "NLDATE"]
_STATA_DATE, _STATA_TIME = re.compile(r"%-?t?d"), re.compile(r"%-?t[cC]")


def read_labelled(path: Path, dialect: Dialect, as_text: AsText, fitted: Fitted) -> Source:
    """Declared missing codes are gaps, and a column whose codes all have labels is a category."""
    frame, meta, labelled = _load(path, dialect)
    cells = []
    for name in frame:
        column = pa.array(frame[name], from_pandas=True)
        if meta.readstat_variable_types[name] == "float" and pa.types.is_floating(column.type):
            column = column.cast(pa.float32())
        cells.append(pa.chunked_array([[name], _spelled(column, dialect.decimal)], pa.large_string()))
    # A model knows a column by its labels or by its codes, whichever of them these rows use.
    by_label: dict[Any, bool] = {
        name: not set(labels.values()).isdisjoint(fitted[name].to_pylist())
        for name, labels in labelled.items()
        if name in fitted
    }
    fitted = {name: values[:0] if by_label.get(name) else values for name, values in fitted.items()}
    source = from_cells(cells, dialect, lambda names: [*as_text(names), *labelled], fitted, None)
    assert source.spelled is not None
    views = [source.table, source.stored, source.spelled]
    for name, labels in labelled.items():
        position = source.table.column_names.index(name)
        ordered = meta.variable_measure.get(name) == "ordinal"
        columns = [view[position] for view in views]
        columns = _with_labels(name, columns, labels, ordered, dialect.na or [], by_label.get(name))
        views = [view.set_column(position, name, column) for view, column in zip(views, columns, strict=True)]
    return Source(views[0], views[1], views[2])


def _load(path: Path, dialect: Dialect) -> tuple[pd.DataFrame, Any, dict[str, dict[Any, str]]]:
    """The values, their description, and the value labels by column."""
    readstat = library("pyreadstat")
    if dialect.catalog is not None and not dialect.catalog.is_file():
        raise InputError(f"The --catalog {str(dialect.catalog)!r} does not exist.")
    # These files declare their encoding, which an --encoding overrides.
    encoding = None if dialect.encoding == Dialect.encoding else codecs.lookup(dialect.encoding).name
    read = partial(getattr(readstat, _READERS[format_of(path)]), path, encoding=encoding)
    try:
        formats = [shown for shown in read(metadataonly=True)[1].original_variable_types.values() if shown]
        frame, meta = read(
            extra_date_formats=[*_DATES, *filter(_STATA_DATE.match, formats)],
            extra_datetime_formats=list(filter(_STATA_TIME.match, formats)),
        )
        labelled = meta.variable_value_labels
        if dialect.catalog is not None:
            sets = readstat.read_sas7bcat(dialect.catalog, encoding=encoding)[1].value_labels
            # A SAS format's name may be followed by a width.
            used = {name: shown.rstrip("0123456789.") for name, shown in meta.variable_to_label.items()}
            labelled = {name: sets[key] for name, key in used.items() if key in sets}
    except (readstat.ReadstatError, readstat.PyreadstatError, UnicodeError, OverflowError) as error:
        is_encoding = isinstance(error, UnicodeError) or "encoding" in str(error)
        raise OSError(
            f"{error}. Give its --encoding, such as cp1252." if is_encoding else str(error)
        ) from error
    return frame, meta, labelled


def _spelled(column: pa.Array, decimal: str = ".") -> pa.Array:
    if not pa.types.is_floating(column.type):
        return spell(column).fill_null("")
    # Arrow spells a large whole float with an exponent.
    whole = pc.and_(pc.equal(column, pc.floor(column)), pc.less(pc.abs(column), 1e18))
    digits = spell(pc.if_else(whole, column, None).cast(pa.int64(), safe=False))
    return pc.coalesce(digits, pc.replace_substring(spell(column), ".", decimal)).fill_null("")


def _with_labels(
    name: str,
    views: list[pa.ChunkedArray],
    labels: dict[Any, str],
    ordered: bool,
    na: list[str],
    by_label: bool | None,
) -> list[pa.ChunkedArray]:
    """A column's three views, as categories in the order of their codes if every code in use has a label.

    `by_label` overrules that.
    """
    # Stata and SAS label their missing codes under letters, which stand beside the numbers.
    in_order = sorted(labels, key=lambda code: (isinstance(code, str), code))
    words = {_spelled(pa.array([code]))[0].as_py(): labels[code] for code in in_order}
    codes = without(views[-1], [code for code, word in words.items() if word in na])
    used = set(codes.unique().drop_null().to_pylist())
    words = {code: word or code for code, word in words.items() if code in used}
    if by_label:
        words |= {code: code for code in sorted(used - words.keys())}
    if words and len(words) == len(used) and by_label is not False:
        positions = pc.index_in(codes, pa.array(words, codes.type)).combine_chunks()
        levels = pa.DictionaryArray.from_arrays(positions, distinct(words.values()), ordered=ordered)
        return [pa.chunked_array([levels])] * len(views)
    if words and by_label is None:
        log.warning(
            "%r keeps its codes, as only some have labels: %s. If one marks a gap, give its label to --na; "
            "if all are levels, name the column in --categorical.",
            name,
            ", ".join([f"{code} is {word!r}" for code, word in words.items()][-3:]),
        )
    return [blank(view, codes.is_null()) for view in views]
