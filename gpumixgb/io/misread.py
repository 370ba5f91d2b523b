"""Stop before a column of numbers, dates or booleans is taken for text."""

import logging
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.errors import InputError
from gpumixgb.io.dates import MONTH, readings
from gpumixgb.io.formats import Dialect

log = logging.getLogger("gpumixgb")

_NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"
_GROUPED = r"^[+-]?\d{1,3}([,.'\x{2019} \x{a0}\x{202f}]\d{3})+([.,]\d+)?$"
_AMOUNT = r"^-?(?P<before>\p{Sc}?)\pZ?[+-]?\d[\d.,]*\pZ?(?P<after>[%\p{Sc}\pL°/]{0,8})$"
_DATE = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
    rf"|\d\d?\.?[- ]?{MONTH}[- ]?\d\d(\d\d)?|{MONTH} \d\d?,? \d{{4}})([ T:]\d\d?:.*)?$"
)
# Doses such as "10mg" and bands such as "<18" make few levels; measurements make many.
_FEW_LEVELS, _MOST_LEVELS_COMPARED = 12, 1000
_STRAY = "Correct the value, give it to --na if it marks a gap, or give --rows if the row is no case."


def refuse_misread(name: str, cells: pa.ChunkedArray, dialect: Dialect) -> None:
    """Raise if this column, which fits no type as a whole, mostly fits one."""
    levels, counts = cells.drop_null().value_counts().flatten()

    def matching(pattern: str) -> pa.Array:
        return pc.match_substring_regex(levels, pattern)

    def mostly(chosen: pa.Array) -> bool:
        cells_chosen = counts.filter(chosen).to_numpy().sum()
        return 2 * chosen.true_count > len(levels) or 2 * cells_chosen > counts.to_numpy().sum()

    def refuse(chosen: pa.Array, kind: str, remedy: str = _STRAY) -> None:
        for value in levels.filter(chosen)[:1]:
            row = dialect.span.start + pc.index(cells, value).as_py() + 1
            raise InputError(
                f"Column {name!r} looks like {kind}, but row {row} holds {value.as_py()[:60]!r}. {remedy} "
                "To read the column as text, name it in --categorical or --exclude."
            )

    plain, many = matching(_NUMBER), len(levels) > _FEW_LEVELS
    typeset, limits = matching(r"^[\x{2212}\x{2013}]\d[\d.,]*$"), matching(r"^[<>≤≥]=? ?-?[\d.,]+$")
    numbers = pc.or_(pc.or_(plain, matching(_GROUPED)), typeset)
    if mostly(pc.or_(numbers, limits)) and (numbers.true_count or many):
        refuse(limits, "numbers", "A value beyond a limit of detection is no gap: put a number in its place.")
        refuse(typeset, "numbers", "Write its minus sign as a plain hyphen.")
        refuse(pc.invert(numbers), "numbers")
        refuse(pc.invert(plain), "numbers", "Remove the thousands marks.")
        mark = "." if dialect.decimal == "," else ","
        remedy = (
            f"If {mark!r} is the decimal mark, give --decimal {mark!r}; if it marks thousands, remove it."
        )
        refuse(pc.match_substring(levels, mark), "numbers", remedy)
        for code in levels.filter(matching(r"^[+-]?(0\d|\d{19})"))[:1].to_pylist():
            log.warning("%r is read as text, since %s is spelled like a code, not a number.", name, code)
    if mostly(dates := matching(_DATE)):
        fits = {form: pa.array(times.notna()) for form, times in readings(levels, dialect).items()}
        choice = " or ".join(repr(form) for form, fit in fits.items() if not fit.false_count)
        if not choice and fits and mostly(best := max(fits.values(), key=lambda fit: fit.true_count)):
            refuse(pc.invert(best), "dates")
        advice = (
            f"Give the --date-format: {choice}." if choice else "Write all one way; give that --date-format."
        )
        refuse(dates, "dates", advice)
    if many and mostly(amounts := pc.and_not(matching(_AMOUNT), plain)):
        units = pc.extract_regex(levels.filter(amounts), _AMOUNT).flatten()
        if all(len(unit.unique()) == 1 for unit in units):
            refuse(amounts, "numbers", "Remove the unit from the cells.")
    if (truths := matching("(?i)^(true|false)$")).true_count > 1 and mostly(truths):
        refuse(pc.invert(truths), "booleans")


def note_doubtful_levels(name: str, cells: pa.ChunkedArray, gap_words: list[str]) -> None:
    """Point out levels that may be gaps, and two that may be one."""
    levels, seen = cells.unique().drop_null(), dict[str, str]()
    for word in levels.filter(pc.is_in(levels, pa.array(gap_words, levels.type))).to_pylist():
        log.warning("%r is kept as a level of %r. If it marks a gap, give --na %r.", word, name, word)
    for level in levels.to_pylist() if len(levels) <= _MOST_LEVELS_COMPARED else []:
        first = seen.setdefault(unicodedata.normalize("NFKC", level).casefold().rstrip(".\0"), level)
        if first != level:
            log.warning(
                "%a and %a are two levels of %r. Correct the file if they are one.", first, level, name
            )
            return
