"""Stop before a column of numbers, dates or booleans is taken for text."""

import logging

import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.errors import InputError
from gpumixgb.io.formats import Dialect
from gpumixgb.io.values import coerce_times

log = logging.getLogger("gpumixgb")

_NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"
_GROUPED = r"^[+-]?\d{1,3}([,.' \x{a0}\x{202f}]\d{3})+([.,]\d+)?$"
_AMOUNT = r"^-?(?P<before>\p{Sc}?) ?[+-]?\d[\d.,]* ?(?P<after>[%\p{Sc}\pL°/]{0,8})$"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\.\d\d?\.\d{4}"
    rf"|\d\d?[- ]?{_MONTH}[- ]?\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}})([ T]\d\d?:.*)?$"
)
# Doses such as "10mg" make few levels; measurements with a unit make many.
_MOST_LEVELS_WITH_A_UNIT = 12
_STRAY = "Correct the value or, if it marks a gap, give it to --na."


class _Levels:
    """A column's distinct values, in order of appearance."""

    def __init__(self, name: str, cells: pa.ChunkedArray) -> None:
        self.name, self.cells = name, cells
        self.values, self.counts = cells.drop_null().value_counts().flatten()

    def matching(self, pattern: str) -> pa.Array:
        return pc.match_substring_regex(self.values, pattern)

    def mostly(self, chosen: pa.Array) -> bool:
        """Whether the chosen values are most of the levels, or fill most of the cells."""
        counts = self.counts.to_numpy()
        filled = counts[chosen.to_numpy(zero_copy_only=False)]
        return 2 * len(filled) > len(counts) or 2 * filled.sum() > counts.sum()

    def refuse(self, chosen: pa.Array, kind: str, remedy: str = _STRAY) -> None:
        """Raise at the first of the chosen values, if there is one."""
        if not chosen.true_count:
            return
        value = self.values.filter(chosen)[0]
        row = pc.index(self.cells, value).as_py() + 1
        if row == 1 and remedy is _STRAY:
            remedy = f"If the header takes two lines, or a row of units follows it, delete one. {remedy}"
        raise InputError(
            f"Column {self.name!r} looks like {kind}, but row {row} holds {value.as_py()[:60]!r}. {remedy} "
            "To read the column as text, name it in --categorical or --exclude."
        )


def refuse_misread(name: str, cells: pa.ChunkedArray, dialect: Dialect) -> None:
    """Raise if this column, which fits no type as a whole, mostly fits one."""
    levels = _Levels(name, cells)
    _check_numbers(levels, dialect)
    _check_dates(levels, dialect)
    _check_units(levels)
    truths = levels.matching("(?i)^(true|false)$")
    if truths.true_count > 1 and levels.mostly(truths):
        levels.refuse(pc.invert(truths), "booleans")


def _check_numbers(levels: _Levels, dialect: Dialect) -> None:
    plain = levels.matching(_NUMBER)
    numbers = pc.or_(plain, levels.matching(_GROUPED))
    typeset = levels.matching(r"^[\x{2212}\x{2013}]\d[\d.,]*$")
    if not levels.mostly(pc.or_(numbers, typeset)):
        return
    levels.refuse(typeset, "numbers", "Write its minus sign as a plain hyphen.")
    levels.refuse(pc.invert(numbers), "numbers")
    levels.refuse(pc.invert(plain), "numbers", "Remove the thousands marks.")
    mark = "," if dialect.decimal == "." else "."
    remedy = f"If {mark!r} is the decimal mark, give --decimal {mark!r}; if it marks thousands, remove it."
    levels.refuse(pc.match_substring(levels.values, mark), "numbers", remedy)
    for code in levels.values.filter(levels.matching(r"^[+-]?(0\d|\d{19})"))[:1].to_pylist():
        log.warning("%r is read as text, since %s is spelled like a code, not a number.", levels.name, code)


def _check_dates(levels: _Levels, dialect: Dialect) -> None:
    dates = levels.matching(_DATE)
    if not levels.mostly(dates):
        return
    read = coerce_times(pa.chunked_array([levels.values]), dialect.date_format or "ISO8601", utc=True)
    fits = read.is_valid().combine_chunks()
    if levels.mostly(fits):
        levels.refuse(pc.invert(fits), "dates")
    levels.refuse(dates, "dates", "Write them all one way, and give that --date-format, such as '%d/%m/%Y'.")


def _check_units(levels: _Levels) -> None:
    if len(levels.values) <= _MOST_LEVELS_WITH_A_UNIT:
        return
    amounts = pc.and_not(levels.matching(_AMOUNT), levels.matching(_NUMBER))
    if levels.mostly(amounts):
        units = pc.extract_regex(levels.values.filter(amounts), _AMOUNT).flatten()
        if all(len(unit.unique()) == 1 for unit in units):
            levels.refuse(amounts, "numbers", "Remove the unit from the cells.")
