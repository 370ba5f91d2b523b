"""Cells of text as a table: its header, its gaps and each column's type."""

import logging
import re
import unicodedata
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.errors import InputError
from gpumixgb.io.cells import SKIP_REMEDY, read_cells, unquoted
from gpumixgb.io.fitted import Fitted, is_text, typed, unseen
from gpumixgb.io.formats import Dialect
from gpumixgb.io.long import IMP
from gpumixgb.io.misread import refuse_misread
from gpumixgb.io.source import Source, distinct
from gpumixgb.io.values import blank, parse, with_decimal_point, without

log = logging.getLogger("gpumixgb")

GAP_WORDS = ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "."]
"""Gaps in a column of numbers, dates or booleans. In a column of text they may be levels."""

AsText = Callable[[list[str]], list[str]]
"""Picks, from a file's names, the columns that may be text whatever they hold."""

_Unquoted = Callable[[], list[pa.ChunkedArray]]
_ROW_NAMES = "(row names)"
_MOST_LEVELS_COMPARED = 1000


@dataclass
class _Column:
    """`raw` is the file's text, `cells` the same trimmed, with null gaps; `values` is None for text.

    `known` has a model's values of the column.
    """

    position: int
    header: str
    raw: pa.ChunkedArray
    cells: pa.ChunkedArray
    values: pa.ChunkedArray | None
    known: pa.Array | None


def read_text(path: Path, dialect: Dialect, as_text: AsText, fitted: Fitted) -> Source:
    """Read a CSV or TSV file."""
    unquoted_na = partial(unquoted, "NA", path, dialect)
    return from_cells(read_cells(path, dialect), dialect, as_text, fitted, unquoted_na)


def from_cells(
    cells: list[pa.ChunkedArray],
    dialect: Dialect,
    as_text: AsText,
    fitted: Fitted,
    unquoted_na: _Unquoted | None,
) -> Source:
    """Read columns of strings, headers included.

    `unquoted_na` tells which cells hold NA with no quotes. It is None for a format that declares its rows
    and its gaps, where neither is guessed at.
    """
    header, raw = _split_header(cells)
    # A model that was fitted to an array knows its columns by position.
    known = [fitted.get(name, fitted.get(at)) for at, name in enumerate(distinct(map(str.strip, header)))]
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        columns = list(threads.map(partial(_column, dialect), range(len(header)), header, raw, known))
    columns = [each for each in columns if each.header.strip() or each.cells.null_count < len(each.cells)]
    if not fitted:
        _check_header(columns)
    names = distinct(column.header.strip() or _ROW_NAMES for column in columns)
    junk = _empty_rows(columns, bool(fitted)) if unquoted_na else None
    texts = {name: column for name, column in zip(names, columns, strict=True) if column.values is None}
    _settle_gap_words(texts, columns, dialect, unquoted_na)
    lenient = [*as_text(names), _ROW_NAMES]
    for name, column in texts.items():
        if column.known is not None:
            _settle_new_levels(name, column, column.known, dialect)
        elif name not in lenient:
            refuse_misread(name, without(column.cells, _gap_words(dialect)), dialect)
            _note_doubtful_levels(name, column.cells, dialect)

    table, stored, spelled = zip(*(_views(column, dialect) for column in columns), strict=True)
    header = [column.header for column in columns]
    views = [pa.table(list(table), names), pa.table(list(stored), header), pa.table(list(spelled), header)]
    if junk is not None:
        views = [view.filter(pc.invert(junk)) for view in views]
    return Source(views[0], views[1], views[2], [name for name in names[:1] if name == _ROW_NAMES])


def _split_header(cells: list[pa.ChunkedArray]) -> tuple[list[str], list[pa.ChunkedArray]]:
    """The first row that holds anything, and the columns below it."""
    for row in range(len(cells[0]) if cells else 0):
        header = [column[row].as_py() for column in cells]
        if "".join(header).strip():
            return header, [column[row + 1 :] for column in cells]
    raise InputError("The file is empty. It needs a header and rows.")


def _gap_words(dialect: Dialect) -> list[str]:
    return [*GAP_WORDS, *(dialect.na or [])]


def _column(
    dialect: Dialect, position: int, header: str, raw: pa.ChunkedArray, known: pa.Array | None
) -> _Column:
    cells = without(pc.utf8_trim_whitespace(raw), [""])
    observed = without(cells, _gap_words(dialect))
    if known is None:
        values = parse(observed, dialect) if observed.null_count < len(observed) else None
    else:
        values = None if is_text(known) else typed(header.strip(), observed, dialect, known.type)
    if values is not None and (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
        values = _without_codes(values, dialect)
    return _Column(position, header, raw, cells, values, known)


def _without_codes(values: pa.ChunkedArray, dialect: Dialect) -> pa.ChunkedArray:
    """The code -99 is often written -99.0."""
    words = (word.replace(dialect.decimal, ".") for word in dialect.na or [])
    codes = [float(word) for word in words if _is_number(word)]
    gaps = values.is_null(nan_is_null=True)
    if pa.types.is_floating(values.type):
        return blank(values, pc.or_(gaps, pc.is_in(values, pa.array(codes, values.type))))
    small = pa.array([code for code in codes if abs(code) < 2**53], pa.float64())
    return blank(values, pc.is_in(values.cast(pa.float64(), safe=False), small)) if len(small) else values


def _views(column: _Column, dialect: Dialect) -> tuple[pa.ChunkedArray, ...]:
    """The column as `Source` holds it: for the library, for Parquet and for text files."""
    if column.values is None:
        text = blank(column.raw, column.cells.is_null())
        return column.cells, text, text
    if dialect.date_format and pa.types.is_temporal(column.values.type):
        return column.values, column.values, column.values
    text = blank(column.cells, column.values.is_null())
    return column.values, column.values, with_decimal_point(text, dialect)


def _check_header(columns: list[_Column]) -> None:
    """Raise if the first line is no header, or is the only line."""
    if not columns or not len(columns[0].cells):
        raise InputError("The file has a header but no rows.")
    names = [column.header.strip() for column in columns]
    # R and pandas write their row names first, under no name.
    if "" in names[1:]:
        position = columns[names.index("", 1)].position + 1
        raise InputError(f"Column {position} has values but no name in the first line. {SKIP_REMEDY}")
    numbers = [float(name) for name in names if _is_number(name)]
    # Positions, years and wavelengths are real names, and they rise.
    rising = len(numbers) == len(names) and all(a < b for a, b in pairwise(numbers))
    others = (each for each in columns if each.values is None)
    parsed = sum(column.values is not None for column in columns)
    if 0 < parsed <= len(numbers) and not rising and all(_holds(c.cells, c.header.strip()) for c in others):
        raise InputError(f"The first line holds values, not names: {', '.join(names)[:60]!r}. Add a header.")


def _is_number(word: str) -> bool:
    return re.fullmatch(r"-?\d+(\.\d+)?", word) is not None


def _holds(cells: pa.ChunkedArray, word: str) -> bool:
    return pc.index(cells, pa.scalar(word, cells.type)).as_py() >= 0


def _empty_rows(columns: list[_Column], are_new: bool) -> pa.ChunkedArray | None:
    """Rows of bare separators, where a column with no other gap shows that they are no records."""
    fewest = min(column.cells.null_count for column in columns)
    if not fewest or len(columns) == 1:
        return None
    empty = reduce(pc.and_, (column.cells.is_null() for column in columns))
    count = pc.sum(empty).as_py()
    if count == fewest and not (are_new and count == len(empty)):
        log.warning("Left out %d row(s) with nothing but separators.", count)
        return empty
    if count:
        log.warning("%d row(s) have no value at all. They are kept, and filled.", count)
    return None


def _settle_gap_words(
    texts: dict[str, _Column], columns: list[_Column], dialect: Dialect, unquoted_na: _Unquoted | None
) -> None:
    """Blank the words that --na gives in text columns or, in a file as R writes it, each unquoted NA."""
    if dialect.na is not None:
        for column in texts.values():
            column.cells = without(column.cells, dialect.na)
        return
    with_na = {name: column for name, column in texts.items() if _holds(column.cells, "NA")}
    if not with_na or unquoted_na is None or any(column.cells.null_count for column in columns):
        return
    has_original = any(column.header == IMP.name and _holds(column.cells, "0") for column in columns)
    if has_original or any(column.values is not None and _holds(column.cells, "NA") for column in columns):
        gaps = unquoted_na()
        for name, column in with_na.items():
            column.cells = blank(column.cells, gaps[column.position][-len(column.cells) :])
            if column.cells.null_count and not has_original:
                log.warning("NA marks every other gap in the file, so it is a gap in %r too.", name)


def _settle_new_levels(name: str, column: _Column, levels: pa.Array, dialect: Dialect) -> None:
    """Blank the usual words for a gap unless the model has them as levels, and note other new words."""
    new = unseen(column.cells, levels) if len(levels) else []
    gaps = [] if "" in (dialect.na or []) else [word for word in new if word in GAP_WORDS]
    column.cells = without(column.cells, gaps)
    if gaps:
        log.warning("The model has no level %r of %r, so it is read as a gap.", gaps[0], name)
    if new := [word for word in new if word not in gaps]:
        log.warning("%r has %d level(s) new to the model, such as %r. They are kept.", name, len(new), new[0])


def _note_doubtful_levels(name: str, cells: pa.ChunkedArray, dialect: Dialect) -> None:
    levels = cells.unique().drop_null()
    if dialect.na is None:
        for word in levels.filter(pc.is_in(levels, pa.array(GAP_WORDS, levels.type))).to_pylist():
            log.warning("%r is kept as a level of %r. If it marks a gap, give --na %r.", word, name, word)
    if len(levels) > _MOST_LEVELS_COMPARED:
        return
    seen: dict[str, str] = {}
    for level in levels.to_pylist():
        first = seen.setdefault(unicodedata.normalize("NFKC", level).casefold().rstrip(".\0"), level)
        if first != level:
            log.warning(
                "%a and %a are different levels of %r. Correct the file if they are one.", first, level, name
            )
            return
