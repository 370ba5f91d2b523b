"""Options that name columns, from the command's spelling to the library's."""

import re
from collections.abc import Callable
from typing import Any

from gpumixgb.errors import InputError
from gpumixgb.io.source import listed

_NAME_LISTS = ("columns", "exclude", "categorical", "by")
# A colon within quotes, or in the clock time of a date, parts no range.
_COLONS = re.compile(r"""([`'"]).*?\1|\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(?![\d-]))?|:""")


def in_library_terms(options: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """Split the lists of names and read each NAME=VALUE. `names` are the table's."""
    read: dict[str, Any] = {key: listed(options[key], names) for key in _NAME_LISTS if key in options}
    read |= {key: None for key in ("cluster", "time") if options.get(key) == "none" and "none" not in names}
    read |= {"analysis": False} if options.get("analysis") == "none" else {}
    forms: dict[str, tuple[Callable[[str], Any], str]] = {
        "predictors": (lambda text: listed([text], names), "income=age,sex"),
        "where": (str, "car_age=has_car == 1"),
        "bounds": (_range, "age=18:99"),
        "derived": (str, "bmi=weight / height**2"),
        "delta": (_shift, "income=-500"),
    }
    if "predictors" in options and all(text in names or "=" not in text for text in options["predictors"]):
        read["predictors"] = listed(options["predictors"], names)
    for option, (convert, example) in forms.items():
        if option in options and option not in read:
            read[option] = _by_column(option, options[option], names, convert, example)
    return options | read


def _by_column(
    option: str, texts: list[str], names: list[str], convert: Callable[[str], Any], example: str
) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for text in texts:
        try:
            name, value = _split(text, names)
            setting = convert(value)
        except ValueError:
            raise InputError(f"--{option} takes NAME=VALUE, as {example!r}, not {text!r}.") from None
        earlier = settings.get(name)
        if isinstance(setting, dict) and isinstance(earlier, dict) and not earlier.keys() & setting.keys():
            setting = settings.pop(name) | setting
        if name in settings:
            raise InputError(f"--{option} names {name!r} twice. Give it once.")
        settings[name] = setting
    return settings


def _split(text: str, names: list[str]) -> tuple[str, str]:
    """Split at the first = that follows a column's name, which may hold one itself; or else at the first."""
    cuts = [cut for cut, character in enumerate(text) if character == "="]
    cut = next((cut for cut in cuts if text[:cut].strip() in names), text.index("="))
    name, value = text[:cut].strip(), text[cut + 1 :].strip()
    if not value or value.startswith("="):
        raise ValueError(text)
    return name, value


def _range(text: str) -> tuple[float | str | None, ...]:
    """Read LOW:HIGH, whose ends are numbers, dates or expressions, or are left out."""
    cuts = [found.start() for found in _COLONS.finditer(text) if found[0] == ":"]
    if len(cuts) != 1:
        raise ValueError(text)
    return tuple(_end(end.strip()) for end in (text[: cuts[0]], text[cuts[0] + 1 :]))


def _end(text: str) -> float | str | None:
    try:
        return _number(text)
    except ValueError:
        return text or None


def _shift(text: str) -> float | dict[str, float]:
    """Read AMOUNT, or AMOUNT if CONDITION."""
    amount, *condition = re.split(r"\s+if\s+", text, maxsplit=1)
    return {condition[0]: _number(amount)} if condition else _number(amount)


def _number(text: str) -> float:
    try:
        return int(text)  # A float would round a long one.
    except ValueError:
        return float(text)
