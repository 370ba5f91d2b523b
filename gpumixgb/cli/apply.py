"""`gpumixgb apply`."""

from pathlib import Path
from typing import Annotated

import typer

from gpumixgb.cli import options as shared
from gpumixgb.cli.console import plain_messages
from gpumixgb.cli.impute import summarise
from gpumixgb.cli.options import option
from gpumixgb.cli.reading import reading_options
from gpumixgb.io.formats import Dialect


@reading_options
def apply(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `impute --save-model`.")],
    file: shared.Input,
    output: shared.Output,
    original: shared.Original = False,
    device: Annotated[str, option("auto (the default) or cpu, or else cuda or cuda:N.", "DEVICE")] = "auto",
    *,
    dialect: Dialect,
) -> None:
    """Fill new rows from a saved model, with no refit.

    Columns are matched by name, and read in the types that the model was fitted with. The output is the long
    form, as from `impute`, with the model's m and seed.
    """
    with plain_messages():
        from gpumixgb.io.jobs import apply_file

        summarise(apply_file(model, file, output, dialect, original, device), output)
