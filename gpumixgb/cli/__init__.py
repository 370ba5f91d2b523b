"""The `gpumixgb` command. Each subcommand imports the library when it runs, so that --help is quick."""

import io
import sys
from typing import Annotated

import typer

from gpumixgb.cli.apply import apply
from gpumixgb.cli.compare import compare
from gpumixgb.cli.describe import describe
from gpumixgb.cli.doctor import doctor
from gpumixgb.cli.impute import example, impute
from gpumixgb.cli.pool import pool
from gpumixgb.cli.report import report
from gpumixgb.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (impute, apply, describe, pool, report, compare, example, doctor):
    app.command()(command)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"gpumixgb {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Multiple imputation through XGBoost, on the GPU."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A column's name may not fit the locale.
    app(prog_name="gpumixgb")
