"""Read dates that are not ISO 8601, and times on a clock."""

import logging
import re
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.errors import InputError
from gpumixgb.io.formats import Dialect
from gpumixgb.io.source import cast
from gpumixgb.io.spelling import spell

log = logging.getLogger("gpumixgb")

MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY_AND_CLOCK = r"^(?P<day>.*?)(?:[ T:,]+(?P<clock>\d\d?:\d\d.*))?$"
_CLOCK = r"(?i)^(?P<sign>-?)(?P<h>\d{1,6}):(?P<m>[0-5]\d)(?::(?P<s>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?$"
_CLOCK_AND_ZONE = (
    r"(?i).*?(?P<mark>[ T:,]+)\d\d?:\d\d(?P<s>:\d\d)?(?:\.\d+)?"
    r"(?P<half> ?[ap]m)?(?P<zone> ?(?:Z|[+-][\d:]+))?"
)
_DOUBTFUL = ["%" + f"{mark}%".join(order) for mark in "/-." for order in ("dmY", "mdY", "dmy", "mdy", "ymd")]
_PLAIN = [
    "%" + f"{mark}%".join(order) for mark in (*" -/", "") for order in ("dbY", "dBY", "dby", "bY", "BY")
]
_PLAIN += ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m", "%m/%Y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"]


def durations(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Read times such as 30:00 or 9:15:20 PM, with a null where a cell holds none."""
    sign, *clock, half = (part.to_pandas() for part in pc.extract_regex(cells, _CLOCK).flatten())
    hours, minutes, seconds = map(pd.to_numeric, clock)
    hours = hours.where(half == "", hours % 12 + 12 * half.isin(["pm", "PM"]))
    micros = (hours * 3600 + minutes * 60 + seconds.fillna(0)) * np.where(sign == "-", -1e6, 1e6)
    return pa.chunked_array([pa.array(micros.round(), pa.int64()).cast(pa.duration("us"))])


def readings(levels: pa.Array, dialect: Dialect) -> dict[str, pd.Series]:
    """Read the values in each format that fits one of the first. A format for days allows a time after it."""
    day, clock = pc.extract_regex(levels, _DAY_AND_CLOCK).flatten()
    days, times = day.to_pandas(), durations(clock).to_pandas().mask(clock.to_pandas() == "", pd.Timedelta(0))
    stated = dialect.date_format or []
    found = {form: _in_format(levels.to_pandas(), form) for form in stated if re.search("%[HI]", form)}
    for form in [re.sub("[ T:,]*%[HI].*", "", form) for form in stated or _DOUBTFUL] + _PLAIN:
        if _in_format(days[:3], form).notna().any():
            found[form] = _in_format(days, form) + times
    return found


def _in_format(cells: pd.Series, form: str) -> pd.Series:
    try:  # Arrow's own strptime reads 31 February as a day in March.
        return pd.to_datetime(cells, format=form, errors="coerce", utc="%z" in form).dt.as_unit("us")
    except (ValueError, re.error) as error:
        raise InputError(f"--date-format {form!r} cannot be used: {error}.") from None


def parse_dates(name: str, cells: pa.ChunkedArray, dialect: Dialect) -> tuple[pa.ChunkedArray | None, str]:
    """Give the dates and their format, if the format is stated or the cells have only one reading."""
    first = cells[max(pc.index(cells.is_valid(), True).as_py(), 0) :][:1].to_pylist()
    if not (dialect.date_format or re.search(rf"(?i)\d[-/.]\d|{MONTH}\W?\d", str(first))):
        return None, ""
    levels = cells.unique().drop_null()
    fits = [(form, times) for form, times in readings(levels, dialect).items() if times.notna().all()]
    if not fits or (not dialect.date_format and any((times != fits[0][1]).any() for _, times in fits)):
        return None, ""
    form, times = fits[0]
    if "%y" in form:
        times = _in_likely_century(times)
        span = times.min().year, times.max().year
        log.warning("%r has years of two digits. Their century is a guess: %d to %d.", name, *span)
    values = pa.chunked_array([pa.array(times)]).take(pc.index_in(cells, levels))
    if re.search("%[HI]", form):
        return values, form
    if (times == times.dt.normalize()).all():
        return cast(values, pa.date32()), form
    return values, f"{form} %H:%M:%S"


def _in_likely_century(times: pd.Series) -> pd.Series:
    """Keep the years as close together as they can be, and the last at most 15 years ahead."""
    years = np.unique(times.dt.year % 100)
    last = 2000 + years[np.diff(years, append=years[0] + 100).argmax()]
    last -= 100 * (last > date.today().year + 15)
    centuries = (last - times.dt.year) // 100
    return times.groupby(centuries).transform(lambda part: part + pd.DateOffset(years=100 * int(part.name)))


def spell_like(values: pa.Array, example: str, form: str) -> pa.Array:
    """Spell new dates as the observed cell `example` is. `form` is from `parse_dates`, or empty for ISO 8601.

    R and pandas take a column's format from its first cell, and misread or refuse cells in another.
    """
    times = values.to_pandas(date_as_object=False)
    if times.dt.nanosecond.any():
        return spell(values)
    form = form.removesuffix(" %H:%M:%S") or "%Y-%m-%d"
    if not re.search("%[HI]", form):
        if parts := re.fullmatch(_CLOCK_AND_ZONE, example):
            times = times.dt.tz_convert(pd.Timestamp(example).tz) if times.dt.tz and parts["zone"] else times
            fraction = ".%f" * bool(times.dt.microsecond.any())
            seconds = ":%S" * bool(parts["s"] or fraction or times.dt.second.any())
            half = re.sub("(?i)[ap]m", "%p", parts["half"] or "")
            form += f"{parts['mark']}%{'I' if half else 'H'}:%M{seconds}{fraction}{half}{parts['zone'] or ''}"
        elif times.dt.tz or (times != times.dt.normalize()).any():
            form += " %H:%M:%S" + ".%f" * bool(times.dt.microsecond.any()) + "%z"
    text = times.dt.strftime(form)
    text = text.str.upper() if example.isupper() else text.str.lower() if example.islower() else text
    return pa.array(text.to_numpy(object), pa.large_string())
