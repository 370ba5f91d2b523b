"""The options for reading a file, which every command with an input takes."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from gpumixgb.cli.console import plain_messages
from gpumixgb.cli.options import each, option
from gpumixgb.io.formats import Dialect

_OPTIONS = {
    "sep": Annotated[
        str | None, option("The input's separator. Default: comma, tab, ';' or '|', as found.", "CHAR")
    ],
    "decimal": Annotated[str, option("The input's decimal mark: '.' (the default) or ','.", "CHAR")],
    "encoding": Annotated[str, option("The input's encoding. Default: utf-8.", "NAME")],
    "skip_rows": Annotated[
        int, typer.Option(min=0, metavar="N", show_default=False, help="Lines above the header.")
    ],
    "na": Annotated[list[str] | None, each("A word or code for a gap, as -99, in any column.", "WORD")],
    "date_format": Annotated[
        str | None, option("The form of dates that are not ISO 8601, as '%d/%m/%Y'.", "FORMAT")
    ],
    "sheet": Annotated[str | None, option("The sheet to read, in a workbook with several.", "NAME")],
    "catalog": Annotated[Path | None, option("The .sas7bcat file with a SAS file's value labels.", "FILE")],
}


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one option for each field of `Dialect`, in place of its parameter `dialect`."""

    @wraps(command)
    def with_dialect(**arguments: Any) -> None:
        with plain_messages():
            dialect = Dialect(**{name: arguments.pop(name) for name in _OPTIONS})
        command(**arguments, dialect=dialect)

    kept = [parameter for name, parameter in signature(command).parameters.items() if name != "dialect"]
    added = [
        Parameter(field.name, Parameter.KEYWORD_ONLY, default=field.default, annotation=_OPTIONS[field.name])
        for field in fields(Dialect)
    ]
    # Typer reads both the signature and the annotations.
    with_dialect.__signature__ = signature(command).replace(parameters=kept + added)  # type: ignore[attr-defined]
    with_dialect.__annotations__ = {parameter.name: parameter.annotation for parameter in kept + added}
    return with_dialect
