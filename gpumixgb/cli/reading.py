"""The options for reading a file, which every command with an input takes."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from gpumixgb.atomic import as_private_as
from gpumixgb.cli.console import plain_messages
from gpumixgb.cli.options import each, option
from gpumixgb.io.formats import Dialect

_OPTIONS = {
    "sep": Annotated[str | None, option("The input's separator. Default: comma, tab, ';' or '|'.", "CHAR")],
    "quote": Annotated[bool | None, option("Whether double quotes enclose cells. Default: yes.")],
    "decimal": Annotated[str | None, option("The input's decimal mark: '.' or ','.", "CHAR")],
    "encoding": Annotated[str | None, option("The input's encoding. Default: utf-8.", "NAME")],
    "skip_rows": Annotated[int | None, typer.Option(min=0, metavar="N", help="Lines above the header.")],
    "header": Annotated[bool | None, option("Whether the first line holds names. If not: V1, V2, ...")],
    "rows": Annotated[str | None, option("The rows below the header that are cases: 2:, :40.", "FIRST:LAST")],
    "na": Annotated[list[str] | None, each("A word or code for a gap: -99, or age=-99.", "[NAME=]WORD")],
    "not_na": Annotated[list[str] | None, each("A real value that looks like such a code.", "[NAME=]NUMBER")],
    "date_format": Annotated[list[str] | None, each("The form of dates, as '%d/%m/%Y'.", "[NAME=]FORMAT")],
    "sheet": Annotated[str | None, option("The sheet to read, in a workbook with several.", "NAME")],
    "catalog": Annotated[Path | None, option("The .sas7bcat file with a SAS file's value labels.", "FILE")],
}


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one option for each field of `Dialect`, in place of its parameter `dialect`.

    Whatever the command writes is no more open than the `file` and the `model` that it reads.
    """

    @wraps(command)
    def with_dialect(**arguments: Any) -> None:
        with plain_messages():
            dialect = Dialect(**{name: arguments.pop(name) for name in _OPTIONS})
        with as_private_as(arguments[name] for name in ("file", "model") if name in arguments):
            command(**arguments, dialect=dialect)

    existing = [parameter for name, parameter in signature(command).parameters.items() if name != "dialect"]
    added = [
        Parameter(field.name, Parameter.KEYWORD_ONLY, default=field.default, annotation=_OPTIONS[field.name])
        for field in fields(Dialect)
    ]
    # Typer reads both the signature and the annotations.
    with_dialect.__signature__ = signature(command).replace(parameters=existing + added)  # type: ignore[attr-defined]
    with_dialect.__annotations__ = {parameter.name: parameter.annotation for parameter in existing + added}
    return with_dialect
