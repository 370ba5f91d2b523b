"""Which format a path names, and what the user says of how to read it."""

import re
from dataclasses import dataclass, fields, replace
from enum import Enum
from importlib import import_module
from pathlib import Path
from types import ModuleType

from gpumixgb.errors import InputError


class Format(Enum):
    """A file format, by its extensions."""

    CSV = (".csv", ".csv.gz")
    TSV = (".tsv", ".tsv.gz", ".txt", ".txt.gz")
    PARQUET = (".parquet", ".pq")
    XLSX = (".xlsx",)
    WORKBOOK = (".xls", ".xlsm", ".xlsb", ".ods")
    STATA = (".dta",)
    SPSS = (".sav", ".zsav")
    SAS = (".sas7bdat", ".xpt")


TEXT = (Format.CSV, Format.TSV)
SHEETS = (Format.XLSX, Format.WORKBOOK)
LABELLED = (Format.STATA, Format.SPSS, Format.SAS)
WRITTEN = (*TEXT, Format.PARQUET, Format.XLSX, Format.STATA, Format.SPSS)

_APPLIES_TO: dict[str, tuple[Format, ...]] = {
    **dict.fromkeys(["decimal", "skip_rows", "header", "rows"], TEXT + SHEETS),
    **dict.fromkeys(["sep", "quote"], TEXT),
    "encoding": TEXT + LABELLED,
    "sheet": SHEETS,
    "catalog": (Format.SAS,),
    "date_format": TEXT + SHEETS + LABELLED,
}


def format_of(path: Path, among: tuple[Format, ...] = tuple(Format)) -> Format:
    for format in among:
        if path.name.lower().endswith(format.value):
            return format
    extensions = ", ".join(extension for format in among for extension in format.value)
    verb = "written" if among is WRITTEN else "read"
    raise InputError(f"The name {str(path)!r} gives no format that can be {verb}. Use one of {extensions}.")


def compression_of(path: Path) -> str | None:
    return "gzip" if path.suffix.lower() == ".gz" else None


def library(name: str) -> ModuleType:
    """Import a library of the extra `files`."""
    try:
        return import_module(name)
    except ImportError as error:
        raise InputError(
            f'Excel, Stata, SPSS and SAS files need the extra `files` ({error}). Run pip install ".[files]" '
            "in gpumixgb's clone, or pip install pyreadstat python-calamine xlsxwriter."
        ) from None


@dataclass(frozen=True)
class Dialect:
    """What the user says of a file. An entry of a list holds for all columns or, as NAME=ENTRY, for one."""

    sep: str | None = None
    quote: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    rows: str | None = None
    na: list[str] | None = None
    not_na: list[str] | None = None
    date_format: list[str] | None = None
    sheet: str | None = None
    catalog: Path | None = None

    def __post_init__(self) -> None:
        if self.sep == r"\t":  # As a shell passes it on.
            object.__setattr__(self, "sep", "\t")
        if self.sep is not None and (len(self.sep) != 1 or not self.sep.isascii() or self.sep in '"\r\n'):
            raise InputError(f"--sep must be one ASCII character, such as ';', not {self.sep!r}.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if not re.fullmatch(r"([1-9]\d*)?:([1-9]\d*)?", self.rows or ":"):
            raise InputError(f"--rows must be FIRST:LAST, such as 3:500, 3: or :500, not {self.rows!r}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"--encoding {self.encoding!r} is unknown. Try cp1252 or utf-16.") from None

    @property
    def span(self) -> slice:
        """The `rows`, counted from 0."""
        first, last = (self.rows or ":").split(":")
        return slice(int(first or 1) - 1, int(last) if last else None)

    def of_column(self, name: str) -> "Dialect":
        """Keep the entries that hold for this column. Its own date format overrules a general one."""
        named, shared = {}, {}
        for option in ("na", "not_na", "date_format"):
            entries = getattr(self, option) or []
            named[option] = [entry[len(name) + 1 :] for entry in entries if entry.startswith(f"{name}=")]
            shared[option] = [entry for entry in entries if "=" not in entry[1:]]
        na, not_na = (named[option] + shared[option] for option in ("na", "not_na"))
        return replace(self, na=na, not_na=not_na, date_format=named["date_format"] or shared["date_format"])

    def check_applies(self, path: Path) -> None:
        """Raise if an option is given that means nothing for this file's format."""
        for name in (option.name for option in fields(self) if getattr(self, option.name) is not None):
            if format_of(path) not in _APPLIES_TO.get(name, Format):
                raise InputError(f"--{name.replace('_', '-')} does not apply to {path.name!r}. Drop it.")
