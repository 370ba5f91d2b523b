"""`gpumixgb impute` and `gpumixgb example`."""

import json
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gpumixgb as gm
from gpumixgb.cli import options as shared
from gpumixgb.cli.console import note, plain_messages, show_rows
from gpumixgb.cli.options import given, names, option
from gpumixgb.files.formats import Dialect
from gpumixgb.options import INITIAL_FILLS, METHODS

if TYPE_CHECKING:
    from gpumixgb.files.jobs import Imputed

Output = Annotated[
    Path,
    typer.Option(
        "--output", "-o", metavar="FILE", readable=False, help="A .csv, .tsv, .parquet or .xlsx file."
    ),
]


class PmmType(Enum):
    NONE = "none"
    ZERO = "0"
    ONE = "1"
    TWO = "2"
    THREE = "3"


def impute(
    file: Annotated[Path, typer.Argument(metavar="FILE", help=f"A {shared.READ} file.")],
    output: Output,
    original: Annotated[
        bool,
        typer.Option("--original", help="Write the rows with gaps first, as .imp 0, for R's mice::as.mids."),
    ] = False,
    m: Annotated[
        int | None, typer.Option("--m", "-m", metavar="N", help="Completed tables. Default: 5.")
    ] = None,
    maxit: Annotated[int | None, option("Passes over the columns.", "N")] = None,
    seed: Annotated[int | None, option("Makes the run repeatable. Default: a new one, shown.", "N")] = None,
    device: shared.Device = None,
    method: Annotated[str | None, option(f"One of {', '.join(METHODS)}. Default: the first.", "NAME")] = None,
    analysis: Annotated[str | None, option("The model to impute for, as 'y ~ x * g'.", "FORMULA")] = None,
    family: Annotated[str | None, option("That model's family: gaussian or binomial.", "NAME")] = None,
    columns: Annotated[list[str] | None, names("Fill only these columns.")] = None,
    exclude: Annotated[list[str] | None, names("Neither fill nor use these columns.")] = None,
    categorical: shared.Categorical = None,
    bootstrap: Annotated[bool | None, option("Whether each imputation resamples the rows.")] = None,
    pmm_type: Annotated[PmmType | None, option("The type of predictive mean matching.")] = None,
    pmm_k: Annotated[int | None, option("The nearest donors to draw from.", "N")] = None,
    pmm_link: Annotated[str | None, option("Match two-level columns on prob or logit.", "SCALE")] = None,
    initial: Annotated[str | None, option(f"The first fill: {', '.join(INITIAL_FILLS)}.", "NAME")] = None,
    nrounds: Annotated[int | None, option("Boosting rounds, or the trees in a forest.", "N")] = None,
    xgb_params: Annotated[str | None, option("""XGBoost's parameters, as '{"eta": 0.1}'.""", "JSON")] = None,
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
    """Fill a file's gaps m times.

    The output holds the m completed tables one below the other, with the columns .imp (1 to m) and .id (the
    row, from 1) first. The method sets the default of each option that shows none.
    """
    options = given(m=m, maxit=maxit, seed=seed, device=device, method=method, progress=progress)
    options |= given(analysis=analysis, family=family, columns=columns, exclude=exclude)
    options |= given(categorical=categorical, bootstrap=bootstrap, pmm_k=pmm_k, pmm_link=pmm_link)
    options |= given(initial=initial, nrounds=nrounds, xgb_params=_json_object(xgb_params))
    if pmm_type is not None:
        options["pmm_type"] = None if pmm_type is PmmType.NONE else int(pmm_type.value)
    with plain_messages():
        from gpumixgb.files.jobs import impute_file

        dialect = Dialect(sep, decimal, encoding, skip_rows, na, date_format, sheet, catalog)
        _summarise(impute_file(file, output, dialect, original, **options), output)


def example(
    output: Output,
    rows: Annotated[int, typer.Option(metavar="N", help="The number of rows.")] = 1000,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same table.")] = 0,
) -> None:
    """Write a made-up health survey with gaps, to try the other commands on."""
    with plain_messages():
        from gpumixgb.files.jobs import write_frame

        write_frame(gm.example_table(rows=rows, seed=seed), output)
    typer.echo(f"Wrote {rows:,} rows to {typer.format_filename(output)}.")


def _json_object(text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise typer.BadParameter("""give a JSON object, as '{"eta": 0.1}'.""", param_hint="--xgb-params")
    return value


def _summarise(done: "Imputed", output: Path) -> None:
    imp = done.imputations
    rows = [["column", "read as", "cells filled"]]
    for name, kind in done.kinds.items():
        if name not in imp.passed_through:
            rows.append([name, kind, f"{imp.filled.get(name, 0):,}"])
    show_rows(rows, text_columns=2)
    for column, reason in imp.passed_through.items():
        typer.echo(f"Passed through: {column!r} ({reason})")
    for warning in imp.warnings:
        note(warning)
    typer.echo(
        f"Wrote {len(imp)} completed table(s) of {done.rows:,} rows to {typer.format_filename(output)}. "
        f"Device: {imp.device}. Seed: {imp.seed}."
    )
