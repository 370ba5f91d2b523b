"""Make a table from the cells of a text file or a sheet: its names, its gaps and each column's type."""

import logging
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from string import ascii_letters

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.errors import InputError
from gpumixgb.io.formats import Dialect
from gpumixgb.io.misread import note_doubtful_levels, refuse_misread
from gpumixgb.io.source import AsText, Fitted, Source, blank, distinct, kind_of, without
from gpumixgb.io.values import declared, numbers, parse, parse_as, probe_of, with_decimal_point, without_gaps

log = logging.getLogger("gpumixgb")

GAP_WORDS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "."]
GAP_WORDS += [f".{letter}" for letter in ascii_letters]
"""Gaps in a column of numbers, dates or booleans. In a column of text they may be levels."""

_ROW_NAMES = "(row names)"
_TOTAL = r"(?i)^((grand |sub)?totals?|sum|summe|gesamt|mean|average):?$"


@dataclass
class _Column:
    """`raw` has the file's cells, `cells` the same trimmed, with null gaps; `values` is None for text."""

    name: str
    header: str
    dialect: Dialect
    known: pa.Array | None
    raw: pa.ChunkedArray
    cells: pa.ChunkedArray = None
    values: pa.ChunkedArray = None
    date_format: str = ""

    @property
    def is_spelled(self) -> bool:
        return self.raw.type == pa.large_string()

    def read(self, may_be_codes: bool) -> None:
        if not self.is_spelled:
            self.cells, self.values = self.raw, declared(self.name, self.raw, self.dialect, self.known)
            return
        self.cells = pa.chunked_array(map(_without_empty, self.raw.chunks), self.raw.type)
        if self.known is None and self.cells.null_count < len(self.cells):  # Most columns are plain numbers.
            self.values = numbers(probe_of(self.cells), self.dialect) and numbers(self.cells, self.dialect)
        if self.values is None:
            self.cells = without(pc.utf8_trim_whitespace(self.cells), [""])
            observed = without(self.cells, GAP_WORDS + (self.dialect.na or []))
            if self.known is not None and kind_of(self.known.type) != "text":
                self.values, self.date_format = parse_as(self.name, observed, self.dialect, self.known.type)
            elif self.known is None and observed.null_count < len(observed):
                self.values, self.date_format = parse(self.name, observed, self.dialect)
        if self.values is not None:
            self.values = without_gaps(self.values, self.dialect)
        if self.values is not None and pa.types.is_floating(self.values.type):
            self.values = blank(self.values, pc.is_nan(self.values))
            if may_be_codes and self.known is None and self._merges_codes():
                self.values = None

    def _merges_codes(self) -> bool:
        """Tell whether fractions differ only in their spelling, as the codes 250.10 and 250.1 do."""
        values = self.values[:50_000]
        fractions = pc.not_equal(values, pc.floor(values))
        return len(values.filter(fractions).unique()) < len(self.cells[:50_000].filter(fractions).unique())

    def views(self) -> tuple[pa.ChunkedArray, ...]:
        """Give the column as `Source` holds it: for the library, for typed files and for text files."""
        if self.values is None:
            text = blank(self.raw.fill_null("NA"), self.cells.is_null())
            return self.cells, text, text
        if not self.is_spelled:
            return self.values, self.values, self.values
        has_more_gaps = self.values.null_count > self.cells.null_count
        text = blank(self.cells, self.values.is_null()) if has_more_gaps else self.cells
        return self.values, self.values, text if self.date_format else with_decimal_point(text, self.dialect)


def from_cells(
    header: list[str],
    cells: list[pa.ChunkedArray],
    first: int,
    dialect: Dialect,
    as_text: AsText,
    fitted: Fitted,
    texts: Collection[str] = (),
) -> Source:
    """Read the cells from row `first` on. A null string is an unquoted NA. `texts` are declared text."""
    keeps_empty_rows = dialect.rows == "1:"
    dialect = replace(dialect, rows=f"{first + 1}:{dialect.span.stop or ''}")
    kept = [n for n, name in enumerate(header) if name.strip() or _has_values(cells[n])]
    if not (fitted or len(cells[0])):
        raise InputError("The file has a header but no rows.")
    names = distinct(header[n].strip() or _ROW_NAMES for n in kept)
    # A model that was fitted to an array knows its columns by position.
    columns = [
        _Column(name, header[n], dialect.of_column(name), fitted.get(name, fitted.get(n)), cells[n])
        for name, n in zip(names, kept, strict=True)
    ]
    lenient = {*as_text(names), _ROW_NAMES}
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        list(threads.map(lambda column: column.read(column.name in lenient or column.name in texts), columns))
    if not fitted and dialect.header is None:
        _check_header(columns)
    if not dialect.span.stop:
        _check_totals(columns, first)
    records = None if keeps_empty_rows else _records(columns, bool(fitted))
    _settle_gap_words(columns, lenient)
    table, stored, spelled = zip(*(column.views() for column in columns), strict=True)
    header = [column.header for column in columns]
    formats = [{"date_format": column.date_format} if column.date_format else None for column in columns]
    schema = pa.schema(map(pa.field, header, (text.type for text in spelled), [True] * len(header), formats))
    views = [pa.table(list(table), names), pa.table(list(stored), header), pa.table(list(spelled), schema)]
    table, stored, spelled = (view if records is None else view.filter(records) for view in views)
    return Source(table, stored, spelled, [name for name in names[:1] if name == _ROW_NAMES])


def _without_empty(cells: pa.Array) -> pa.Array:
    """Put nulls in place of the empty strings, with no copy of the others."""
    _, offsets, data = cells.buffers()
    filled = pc.binary_length(cells).cast(pa.bool_())
    valid = filled.fill_null(False) if cells.null_count else filled
    return pa.Array.from_buffers(
        cells.type, len(cells), [valid.buffers()[1], offsets[8 * cells.offset :], data]
    )


def _has_values(cells: pa.ChunkedArray) -> bool:
    return any(str(value).strip() for value in cells.unique().drop_null().to_pylist())


def _holds(cells: pa.ChunkedArray, word: str) -> bool:
    return pc.index(cells, word).as_py() >= 0


def _check_header(columns: list[_Column]) -> None:
    """Raise if the first line seems to be a case, or a part of the names."""
    typed = [column for column in columns if column.values is not None and column.header.strip()]
    numeric = [
        float(c.name.split(" (")[0]) for c in typed if re.fullmatch(r"-?\d+(\.\d+)?( \(\d+\))?", c.name)
    ]
    steps = np.diff(numeric)
    # Years, positions and wavelengths are real names.
    are_years = all(1700 <= number <= 2100 for number in numeric) and all(steps > 0)
    are_counted = (
        len(steps) and np.allclose(steps, steps[0]) and (steps[0] == 1 or (len(steps) > 1 and steps[0]))
    )
    are_values = all(
        re.fullmatch(r"(?i)[-+\d][-+\d.,/: TZe]*|true|false|NA", c.header.strip()) for c in typed
    )
    repeated = [_holds(column.cells, column.name) for column in columns if column.values is None]
    are_names = numeric and len(numeric) == len(typed) and (are_years or are_counted) and not any(repeated)
    if (are_values and not are_names) if typed else 2 * sum(repeated) > len(repeated):
        raise InputError(
            f"The first line, {', '.join(column.header for column in columns)[:60]!r}, is like a row. "
            "If it is one, give --no-header. If it has the names, give --header and delete its repeats."
        )
    for position, column in enumerate(columns[1:], 2):
        if not column.header.strip():
            raise InputError(
                f"Column {position} has values but no name. Name it, or give the right --skip-rows."
            )


def _check_totals(columns: list[_Column], first: int) -> None:
    """Raise if one of the last rows is labelled as a total, or holds the sum of the others."""
    for column in columns:
        tail = (column.cells if column.values is None else column.values)[-5:].combine_chunks()
        if column.values is None:
            totals = pc.match_substring_regex(tail, _TOTAL)
            totals = (
                totals if totals.true_count and _count(column.cells, _TOTAL) == totals.true_count else None
            )
        elif kind_of(tail.type) in ("number", "integer") and len(column.values) > 5:
            whole = pc.sum(column.values).as_py() or 0
            totals = pa.array([bool(v) and abs(2 * v - whole) < 1e-9 * abs(v) for v in tail.to_pylist()])
            totals = totals if totals.true_count and len(column.values.unique()) > 10 else None
        else:
            continue
        if totals is not None and len(column.cells) > 5:
            end = first + len(column.cells)
            row = end - len(tail) + totals.index(True).as_py()
            raise InputError(
                f"Row {row + 1} seems to hold totals, by its {column.name!r}. "
                f"Give --rows {first + 1}:{row} to leave it out, or --rows {first + 1}:{end} to keep it."
            )


def _count(cells: pa.ChunkedArray, pattern: str) -> int:
    return pc.sum(pc.match_substring_regex(cells, pattern)).as_py()


def _empty(column: _Column) -> int:
    return column.cells.null_count - column.raw.null_count * column.is_spelled


def _records(columns: list[_Column], are_new: bool) -> pa.ChunkedArray | None:
    """Mark the rows to keep, where a column with no other gap shows that the empty rows are no records."""
    fewest = min(map(_empty, columns))
    if not fewest or len(columns) == 1:
        return None
    records = reduce(pc.or_, (c.raw.is_null() if c.is_spelled else c.raw.is_valid() for c in columns))
    records = reduce(pc.or_, (column.cells.is_valid() for column in columns), records)
    count = len(records) - pc.sum(records).as_py()
    if count == fewest and not (are_new and count == len(records)):
        log.warning(
            "Left out %d row(s) with nothing but separators. If they are cases, give --rows '1:'.", count
        )
        return records
    if count:
        log.warning("%d row(s) have no value at all. They are kept, and filled.", count)
    return None


def _settle_gap_words(columns: list[_Column], lenient: set[str]) -> None:
    """Decide which words are gaps in the columns of text, and refuse those that only seem to be text."""
    typed = [column for column in columns if column.values is not None]
    chains = [column.values for column in typed if column.name == ".imp"]
    has_original = any(pc.min(numbers).as_py() == 0 for numbers in chains)
    # R writes every gap as a bare NA.
    among_numbers = any(column.is_spelled and column.raw.null_count for column in typed)
    only_na = (among_numbers or not chains) and not any(map(_empty, typed if among_numbers else columns))
    for column in (column for column in columns if column.values is None):
        name, known, words = column.name, column.known, column.dialect.na or []
        if column.raw.null_count and ("" in words or known is not None or not (only_na or has_original)):
            column.cells = without(pc.utf8_trim_whitespace(column.raw.fill_null("NA")), [""])
        elif column.raw.null_count and not has_original and "NA" not in words:
            log.warning("NA marks the file's gaps, so it is a gap in %r too. --na '' makes it a level.", name)
        column.cells = without(column.cells, words)
        if known is not None:
            levels = column.cells.unique().drop_null().to_pylist() if len(known) else []
            new = sorted(set(levels) - set(known.to_pylist()))
            gaps = [word for word in new if word in GAP_WORDS and "" not in words]
            column.cells = without(column.cells, gaps)
            for word in [*gaps[:1], *[word for word in new if word not in gaps][:1]]:
                fate = "read as a gap" if word in gaps else "kept, as any other new level is"
                log.warning("The model has no level %r of %r. It is %s.", word, name, fate)
        elif name not in lenient:
            refuse_misread(name, without(column.cells, GAP_WORDS), column.dialect)
            note_doubtful_levels(name, column.cells, [] if "" in words else GAP_WORDS)
