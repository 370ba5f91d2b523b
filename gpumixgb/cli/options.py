"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(help: str, metavar: str | None = None) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False)


def names(help: str) -> Any:
    return option(f"{help} Repeat the option, or put commas between names.", "NAMES")


READ = "CSV, TSV, Parquet, Excel, Stata, SPSS or SAS"

Device = Annotated[str | None, option("auto (the default), cuda, cuda:N or cpu.", "DEVICE")]
Categorical = Annotated[list[str] | None, names("Columns whose values are labels, not amounts.")]

Sep = Annotated[
    str | None, option("The input's separator. Default: comma, tab, ';' or '|', as found.", "CHAR")
]
Decimal = Annotated[str, option("The input's decimal mark: '.' (the default) or ','.", "CHAR")]
Encoding = Annotated[str, option("The input's encoding. Default: utf-8.", "NAME")]
SkipRows = Annotated[
    int, typer.Option(min=0, metavar="N", show_default=False, help="Lines above the header.")
]
Na = Annotated[
    list[str] | None,
    option("A word or code for a gap, as -99, in any column. Repeatable.", "WORD"),
]
DateFormat = Annotated[
    str | None, option("The form of dates that are not ISO 8601, as '%d/%m/%Y'.", "FORMAT")
]
Sheet = Annotated[str | None, option("The sheet to read, in a workbook with several.", "NAME")]
Catalog = Annotated[Path | None, option("The .sas7bcat file with a SAS file's value labels.", "FILE")]


def given(**options: Any) -> dict[str, Any]:
    """The options that the user gave. The others are left to the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}
