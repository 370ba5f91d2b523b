"""`gpumixgb report`."""

from pathlib import Path
from typing import Annotated

import typer

from gpumixgb.cli import options as shared
from gpumixgb.cli.console import plain_messages
from gpumixgb.cli.options import names, specified
from gpumixgb.cli.reading import reading_options
from gpumixgb.io.formats import Dialect


@reading_options
def report(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file with gaps, or one in the long form.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", readable=False, help="An .html file.")
    ],
    plot: Annotated[list[str] | None, names("The columns to draw. Default: the 12 most filled.")] = None,
    m: shared.M = None,
    maxit: shared.Maxit = None,
    seed: shared.Seed = None,
    device: shared.Device = None,
    method: shared.Method = None,
    analysis: shared.Analysis = None,
    family: shared.Family = None,
    columns: shared.Columns = None,
    exclude: shared.Exclude = None,
    categorical: shared.Categorical = None,
    predictors: shared.Predictors = None,
    where: shared.Where = None,
    bounds: shared.Bounds = None,
    derived: shared.Derived = None,
    by: shared.By = None,
    delta: shared.Delta = None,
    cluster: shared.Cluster = None,
    time: shared.Time = None,
    progress: shared.Progress = True,
    *,
    dialect: Dialect,
) -> None:
    """Write an HTML page on a file's gaps and their imputation.

    A file with gaps is imputed, as `impute` would with the same options and seed. A file with a column .imp
    is taken as imputed already, and of those options takes only --cluster and --device.
    """
    options = specified(m=m, maxit=maxit, seed=seed, device=device, method=method, analysis=analysis)
    options |= specified(family=family, columns=columns, exclude=exclude, categorical=categorical)
    options |= specified(
        predictors=predictors, where=where, bounds=bounds, derived=derived, by=by, delta=delta
    )
    options |= specified(cluster=cluster, time=time)
    with plain_messages():
        from gpumixgb.diagnostics.page import check_page
        from gpumixgb.io.jobs import imputations_of

        check_page(output, file)
        imputations, drawn = imputations_of(file, dialect, plot or [], progress, **options)
        imputations.report(output, columns=drawn)
    for warning in imputations.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    seeded = "" if imputations.seed is None else f" Seed: {imputations.seed}."
    typer.echo(f"Wrote {typer.format_filename(output)}. Device: {imputations.device}.{seeded}")
