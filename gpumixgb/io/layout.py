"""Find the table in a text file or a sheet, among titles, further headers and notes."""

import logging
import re
from collections.abc import Callable

from gpumixgb.errors import InputError
from gpumixgb.io.formats import Dialect

log = logging.getLogger("gpumixgb")

NOTE = re.compile(r"(?i)\W*(sources?|notes?)\b|[*#†(]|(?![\d.]+[,;\t|])(.*[^\W\d]: |(\S+ +){3}\S)")
_MOST_NOTES = 30


def split_header(rows: list[list[str]], width: int, dialect: Dialect) -> tuple[list[str], int]:
    """Give the names, and how many of the first rows stand above the cases. `width` is the table's."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    used = [number for number, count in enumerate(filled) if count]
    if not used:
        raise InputError("The file is empty. It needs a header and rows.")
    if dialect.header is False:
        return [f"V{number + 1}" for number in range(width)], used[0]

    def is_title(number: int) -> bool:
        if len(rows[number]) < width and filled[number + 1 : number + 2] == [0]:
            return True
        # R and pandas write their row names first, under no name.
        return 2 * filled[number] <= max(filled) and (max(filled) > 2 or bool(rows[number][0].strip()))

    top = next((number for number in used if dialect.skip_rows is not None or not is_title(number)), used[0])
    if top > used[0]:
        title = " ".join(rows[used[0]]).strip()[:60]
        log.warning("Left out %d line(s) above the header, from %r. --skip-rows overrules this.", top, title)
    return rows[top], top + 1


def case_rows(row: Callable[[int], list[str]], count: int, dialect: Dialect) -> slice:
    """Choose the rows that hold cases, of the `count` below the header. `row` gives a row's cells."""
    first, last = dialect.span.start, dialect.span.stop or count
    if not dialect.rows and count > 1 and '{"ImportId":' in "".join(row(1)):
        log.warning("Left out rows 1 and 2, the further headers of a Qualtrics export.")
        first = 2
    has_notes = (
        not dialect.span.stop and count > first and len(row(first)) > 1 and not NOTE.match(row(first)[0])
    )
    for number in range(count - 1, max(first, count - _MOST_NOTES), -1) if has_notes else ():
        text, *others = map(str.strip, row(number))
        if any(others):
            break
        if NOTE.match(text) or (re.search(r"[^\W\d] ", text) and not "".join(row(number - 1)).strip()):
            last = number
    if not dialect.span.stop and last < count:
        note_footer(last, row(last)[0])
    return slice(first, last)


def note_footer(row: int, text: str) -> None:
    log.warning("Left out the notes from row %d on: %r. --rows overrules this.", row + 1, text[:60])
