"""`gpumixgb report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gpumixgb as gm
from gpumixgb.cli import options as shared
from gpumixgb.cli.console import plain_messages
from gpumixgb.cli.options import given, names, option
from gpumixgb.errors import InputError
from gpumixgb.files.formats import Dialect

if TYPE_CHECKING:
    from gpumixgb.imputations import Imputations


def report(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file with gaps, or one in the long form.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", readable=False, help="An .html file.")
    ],
    plot: Annotated[list[str] | None, names("The columns to draw. Default: the 12 most filled.")] = None,
    m: Annotated[
        int | None, typer.Option("--m", "-m", metavar="N", help="Completed tables. Default: 5.")
    ] = None,
    maxit: Annotated[int | None, option("Passes over the columns.", "N")] = None,
    seed: Annotated[int | None, option("Makes the run repeatable. Default: a new one, shown.", "N")] = None,
    device: shared.Device = None,
    method: Annotated[str | None, option("As for `impute`. Default: mixgb-oob.", "NAME")] = None,
    analysis: Annotated[str | None, option("The model to impute for, as 'y ~ x * g'.", "FORMULA")] = None,
    family: Annotated[str | None, option("That model's family: gaussian or binomial.", "NAME")] = None,
    columns: Annotated[list[str] | None, names("Fill only these columns.")] = None,
    exclude: Annotated[list[str] | None, names("Neither fill nor use these columns.")] = None,
    categorical: shared.Categorical = None,
    progress: Annotated[bool, option("Whether to draw a progress bar. Default: yes.")] = True,
    sep: shared.Sep = None,
    decimal: shared.Decimal = ".",
    encoding: shared.Encoding = "utf-8",
    skip_rows: shared.SkipRows = 0,
    na: shared.Na = None,
    date_format: shared.DateFormat = None,
    sheet: shared.Sheet = None,
    catalog: shared.Catalog = None,
) -> None:
    """Write an HTML page on a file's gaps and their imputation.

    A file with gaps is imputed, as `impute` would with the same options and seed. A file with a column .imp
    is taken as imputed already.
    """
    options = given(m=m, maxit=maxit, seed=seed, device=device, method=method, analysis=analysis)
    options |= given(family=family, columns=columns, exclude=exclude, categorical=categorical)
    with plain_messages():
        from gpumixgb.plots.page import check_page

        check_page(output, file)
        dialect = Dialect(sep, decimal, encoding, skip_rows, na, date_format, sheet, catalog)
        imputations, drawn = _load(file, dialect, plot or [], progress, options)
        imputations.report(output, columns=drawn)
    for warning in imputations.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    seeded = "" if imputations.seed is None else f" Seed: {imputations.seed}."
    typer.echo(f"Wrote {typer.format_filename(output)}. Device: {imputations.device}.{seeded}")


def _load(
    file: Path, dialect: Dialect, plot: list[str], progress: bool, options: dict[str, Any]
) -> tuple["Imputations", list[str]]:
    """The file's imputations, and the columns that `plot` names."""
    from gpumixgb.files.jobs import _impute, read
    from gpumixgb.files.long import IMP
    from gpumixgb.files.source import listed

    as_text = [*options.get("categorical", []), *options.get("exclude", [])]
    source = read(file, dialect, lambda names: listed(as_text, names))
    header = source.table.column_names
    drawn = listed(plot, header)
    if unknown := [name for name in drawn if name not in header]:
        raise InputError(f"--plot names {unknown[0]!r}, but the columns are {header}.")
    if IMP.name not in header:
        return _impute(source.table, header, source.labels, options | {"progress": progress}), drawn
    if unused := sorted(options.keys() - {"device"}):
        raise InputError(f"The file is imputed already, so --{unused[0]} has no effect. Drop it.")
    return gm.Imputations.from_long(source.table, **options), drawn
