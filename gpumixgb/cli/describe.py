"""`gpumixgb describe`."""

from pathlib import Path
from typing import Annotated

import typer

from gpumixgb.cli import options as shared
from gpumixgb.cli.console import plain_messages
from gpumixgb.cli.options import each, names, option, specified
from gpumixgb.cli.reading import reading_options
from gpumixgb.io.formats import Dialect

Assign = Annotated[
    list[str] | None, each("A column to compute in each table, as 'obese=bmi >= 30'.", "NAME=EXPRESSION")
]


@reading_options
def describe(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The long form, from `impute` or R's mice.")],
    by: Annotated[str | None, option("The column of groups.", "NAME")] = None,
    columns: Annotated[list[str] | None, names("The columns to describe. Default: all that can be.")] = None,
    weights: Annotated[str | None, option("The column of sampling weights.", "NAME")] = None,
    cluster: Annotated[
        str | None, option("The column of clusters, for the intervals. Default: auto.", "NAME|none")
    ] = None,
    assign: Assign = None,
    categorical: shared.Categorical = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", readable=False, help="Write the figures here too."),
    ] = None,
    device: shared.Device = None,
    *,
    dialect: Dialect,
) -> None:
    """Print a Table 1: pooled means, SDs, medians and shares."""
    options = specified(by=by, columns=columns, weights=weights, cluster=cluster, assign=assign)
    with plain_messages():
        from gpumixgb.io.descriptives import describe_file

        table = describe_file(
            file, output, dialect, **options | specified(categorical=categorical, device=device)
        )
    typer.echo(repr(table))
