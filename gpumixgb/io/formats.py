"""Which format a path names, and what the user says of how to read it."""

from dataclasses import dataclass, fields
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
    SAS = (".sas7bdat",)
    XPORT = (".xpt",)

    @property
    def separator(self) -> str:
        return "\t" if self is Format.TSV else ","


TEXT = (Format.CSV, Format.TSV)
SHEETS = (Format.XLSX, Format.WORKBOOK)
LABELLED = (Format.STATA, Format.SPSS, Format.SAS, Format.XPORT)
WRITTEN = (*TEXT, Format.PARQUET, Format.XLSX)

_APPLIES_TO = {
    "sep": TEXT,
    "decimal": TEXT + SHEETS + LABELLED,
    "encoding": TEXT + LABELLED,
    "skip_rows": TEXT + SHEETS,
    "na": TEXT + SHEETS + LABELLED,
    "date_format": TEXT + SHEETS + LABELLED,
    "sheet": SHEETS,
    "catalog": (Format.SAS, Format.XPORT),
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
    """A library of the extra `files`."""
    try:
        return import_module(name)
    except ImportError as error:
        raise InputError(
            f'Excel, Stata, SPSS and SAS files need the extra `files` ({error}). Run pip install ".[files]" '
            "in gpumixgb's clone, or pip install pyreadstat python-calamine xlsxwriter."
        ) from None


@dataclass(frozen=True)
class Dialect:
    """What the user says of a file. The words in `na` are gaps in every column."""

    sep: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip_rows: int = 0
    na: list[str] | None = None
    date_format: str | None = None
    sheet: str | None = None
    catalog: Path | None = None

    def __post_init__(self) -> None:
        if self.sep == r"\t":  # As a shell passes it on.
            object.__setattr__(self, "sep", "\t")
        if self.sep is not None and (len(self.sep) != 1 or not self.sep.isascii() or self.sep in '"\r\n'):
            raise InputError(f"--sep must be one ASCII character, such as ';', not {self.sep!r}.")
        if self.decimal not in (".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(f"--encoding {self.encoding!r} is unknown. Try cp1252 or utf-16.") from None

    def check_applies(self, path: Path) -> None:
        """Raise if an option is given that means nothing for this file's format."""
        for option in fields(self):
            if (
                getattr(self, option.name) != option.default
                and format_of(path) not in _APPLIES_TO[option.name]
            ):
                raise InputError(
                    f"--{option.name.replace('_', '-')} does not apply to {path.name!r}. Drop it."
                )
