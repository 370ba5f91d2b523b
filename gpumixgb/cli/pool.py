"""`gpumixgb pool`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from gpumixgb.cli import options as shared
from gpumixgb.cli.console import plain_messages, show_rows
from gpumixgb.cli.describe import Assign
from gpumixgb.cli.options import option, specified
from gpumixgb.cli.reading import reading_options
from gpumixgb.errors import InputError
from gpumixgb.io.formats import Dialect

_MOST_SHOWN = 20


@reading_options
def pool(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The long form, from `impute` or R's mice.")],
    formula: Annotated[
        str, typer.Argument(metavar="FORMULA", help="As 'y ~ x * g', or 'Surv(time, event) ~ x' for Cox.")
    ],
    family: Annotated[
        str | None, option("gaussian (the default), binomial, poisson, ordinal or multinomial.", "NAME")
    ] = None,
    categorical: shared.Categorical = None,
    weights: Annotated[
        str | None, option("The column of weights, which bring sandwich errors.", "NAME")
    ] = None,
    cluster: Annotated[
        str | None, option("The column of clusters, for sandwich errors.", "NAME|none")
    ] = None,
    strata: Annotated[str | None, option("The column of a survey's strata.", "NAME")] = None,
    robust: Annotated[
        bool | None,
        option("Sandwich or model-based errors. Default: sandwich with weights, clusters or strata."),
    ] = None,
    assign: Assign = None,
    subset: Annotated[str | None, option("The rows to use, as 'age > 40'.", "CONDITION")] = None,
    test: Annotated[
        list[str] | None, option("A term to test for zero (D1). Repeat it to test several at once.", "TERM")
    ] = None,
    contrast: Annotated[list[str] | None, shared.each("A sum of terms, as 'g[T.b] - g[T.c]'.", "SUM")] = None,
    margins: Annotated[list[str] | None, shared.names("Add these columns' average marginal effects.")] = None,
    predict: Annotated[Path | None, option("Add a prediction for each row of this file.", "FILE")] = None,
    exponentiate: Annotated[
        bool, typer.Option("--exponentiate", help="Add odds, rate or hazard ratios.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", readable=False, help="Write the whole table here too."
        ),
    ] = None,
    device: shared.Device = None,
    *,
    dialect: Dialect,
) -> None:
    """Fit a model to each completed table, and pool by Rubin's rules."""
    with plain_messages():
        from gpumixgb.analysis.result import SHOWN
        from gpumixgb.io.analyses import pool_file

        options = specified(family=family, weights=weights, cluster=cluster, strata=strata, subset=subset)
        options |= specified(
            robust=robust, assign=assign, contrast=contrast, margins=margins, predict=predict
        )
        options |= specified(categorical=categorical, test=test, device=device)
        done = pool_file(file, formula, output, dialect, exponentiate=exponentiate, **options)

    shown = done.table[[name for name in done.table if name in SHOWN or name.startswith("exp_")]]
    for kind, table in {"term": shown, **done.effects}.items():
        rows = table if output is None or kind == "term" else table.head(_MOST_SHOWN)
        numbers = ([str(term), *(f"{value:.4g}" for value in values)] for term, *values in rows.itertuples())
        show_rows([[kind, *table], *numbers])
        if len(rows) < len(table):
            typer.echo(f"... and {len(table) - len(rows):,} more in the output file.")
        if done.effects:
            typer.echo()
    for line in done.pooled.notes:
        typer.echo(line if line.isprintable() else repr(line))
    with suppress(InputError):  # Only a linear model has an R².
        fit = done.pooled.r_squared()
        typer.echo(f"R-squared: {fit.estimate:.4g} (95% interval {fit.conf_low:.4g} to {fit.conf_high:.4g})")
    if wald := done.test:
        typer.echo(
            f"D1 test: F({wald.df1:.4g}, {wald.df2:.4g}) = {wald.statistic:.4g}, p = {wald.p_value:.4g}"
        )
    typer.echo(f"Pooled over {done.pooled.m} imputations. Device: {done.device}.")
