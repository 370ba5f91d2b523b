"""`gpumixgb apply`."""

from pathlib import Path
from typing import Annotated

import typer

from gpumixgb.cli import options as shared
from gpumixgb.cli.console import plain_messages
from gpumixgb.cli.impute import summarise
from gpumixgb.cli.options import option
from gpumixgb.files.formats import Dialect


def apply(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `impute --save-model`.")],
    file: shared.Input,
    output: shared.Output,
    original: shared.Original = False,
    device: Annotated[str, option("auto (the default) or cpu, or else cuda or cuda:N.", "DEVICE")] = "auto",
    sep: shared.Sep = None,
    decimal: shared.Decimal = ".",
    encoding: shared.Encoding = "utf-8",
    skip_rows: shared.SkipRows = 0,
    na: shared.Na = None,
    date_format: shared.DateFormat = None,
    sheet: shared.Sheet = None,
    catalog: shared.Catalog = None,
) -> None:
    """Fill new rows from a saved model, with no refit.

    Columns are matched by name, and read in the types that the model was fitted with. The output is the long
    form, as from `impute`, with the model's m and seed.
    """
    with plain_messages():
        from gpumixgb.files.jobs import apply_file

        dialect = Dialect(sep, decimal, encoding, skip_rows, na, date_format, sheet, catalog)
        summarise(apply_file(model, file, output, dialect, original, device), output)
