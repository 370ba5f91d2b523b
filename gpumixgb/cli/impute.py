"""`gpumixgb impute` and `gpumixgb example`."""

import json
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gpumixgb as gm
from gpumixgb.cli import options as shared
from gpumixgb.cli.console import note, plain_messages, show_rows
from gpumixgb.cli.options import option, specified
from gpumixgb.cli.reading import reading_options
from gpumixgb.io.formats import Dialect
from gpumixgb.options import INITIAL_FILLS

if TYPE_CHECKING:
    from gpumixgb.io.jobs import Imputed


class PmmType(Enum):
    NONE = "none"
    ZERO = "0"
    ONE = "1"
    TWO = "2"
    THREE = "3"


@reading_options
def impute(
    file: shared.Input,
    output: shared.Output,
    original: shared.Original = False,
    save_model: Annotated[
        Path | None, typer.Option(metavar="FILE", readable=False, help="Keep the model here, for `apply`.")
    ] = None,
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
    bootstrap: Annotated[bool | None, option("Whether each imputation resamples the rows.")] = None,
    pmm_type: Annotated[PmmType | None, option("The type of predictive mean matching.")] = None,
    pmm_k: Annotated[int | None, option("The nearest donors to draw from.", "N")] = None,
    pmm_link: Annotated[str | None, option("Match two-level columns on prob or logit.", "SCALE")] = None,
    initial: Annotated[str | None, option(f"The first fill: {', '.join(INITIAL_FILLS)}.", "NAME")] = None,
    nrounds: Annotated[
        str | None, option("Boosting rounds, or a forest's trees. cv chooses them.", "N|cv")
    ] = None,
    xgb_params: Annotated[str | None, option("""XGBoost's parameters, as '{"eta": 0.1}'.""", "JSON")] = None,
    progress: shared.Progress = True,
    checkpoint: Annotated[
        Path | None, option("Keep the chains here, to go on after a stop.", "FOLDER")
    ] = None,
    scheduler: Annotated[
        str | None, option("Run the chains on this Dask scheduler's workers.", "ADDRESS")
    ] = None,
    gpus: Annotated[str | None, option("Share the chains among these local GPUs, as 0,1.", "LIST")] = None,
    block_rows: Annotated[int | None, option("For a folder: the rows to impute together.", "N")] = None,
    *,
    dialect: Dialect,
) -> None:
    """Fill a file's gaps m times.

    The output holds the m completed tables one below the other, with the columns .imp (1 to m) and .id (the
    row, from 1) first. The method sets the default of each option that shows none.

    A folder of Parquet files may be larger than memory. It is imputed in blocks, and its output is a folder.
    """
    options = specified(m=m, maxit=maxit, seed=seed, device=device, method=method, progress=progress)
    options |= specified(analysis=analysis, family=family, columns=columns, exclude=exclude)
    options |= specified(categorical=categorical, bootstrap=bootstrap, pmm_k=pmm_k, pmm_link=pmm_link)
    options |= specified(initial=initial, nrounds=_rounds(nrounds), xgb_params=_json_object(xgb_params))
    options |= specified(
        predictors=predictors, where=where, bounds=bounds, derived=derived, by=by, delta=delta
    )
    options |= specified(cluster=cluster, time=time)
    options |= specified(checkpoint=checkpoint, scheduler=scheduler, gpus=gpus, block_rows=block_rows)
    if pmm_type is not None:
        options["pmm_type"] = None if pmm_type is PmmType.NONE else int(pmm_type.value)
    with plain_messages():
        from gpumixgb.io.jobs import impute_file

        done = impute_file(file, output, dialect, original, save_model, **options)
        summarise(done, output)
    if nrounds == "cv" and (chosen := done.imputations.settings["nrounds"]):
        typer.echo(f"Rounds chosen: {', '.join(f'{name!r} {count}' for name, count in chosen.items())}.")
    if save_model is not None:
        typer.echo(f"Saved the model to {typer.format_filename(save_model)}. It holds values from the input.")


def example(
    output: shared.Output,
    rows: Annotated[int, typer.Option(metavar="N", help="The number of rows.")] = 1000,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same table.")] = 0,
) -> None:
    """Write a made-up health survey with gaps, to try the other commands on."""
    with plain_messages():
        from gpumixgb.io.jobs import write_frame

        write_frame(gm.example_table(rows=rows, seed=seed), output)
    typer.echo(f"Wrote {rows:,} rows to {typer.format_filename(output)}.")


def _rounds(text: str | None) -> int | str | None:
    try:
        return text if text is None or text == "cv" else int(text)
    except ValueError:
        raise typer.BadParameter("give a whole number, or cv.", param_hint="--nrounds") from None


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


def summarise(done: "Imputed", output: Path) -> None:
    imp = done.imputations
    rows = [["column", "read as", "cells filled"]]
    for name, kind in done.kinds.items():
        if name not in imp.passed_through:
            rows.append([name, kind, f"{imp.filled.get(name, 0):,}"])
    show_rows(rows, text_columns=2)
    for column, reason in imp.passed_through.items():
        if column != imp.settings.get("cluster"):
            typer.echo(f"Passed through: {column!r} ({reason})")
    for label, option_name in (
        ("Clusters", "cluster"),
        ("Time", "time"),
        ("Imputed for the model", "outcome_model"),
    ):
        if imp.settings.get(option_name) is not None:
            typer.echo(f"{label}: {imp.settings[option_name]!r}")
    for warning in imp.warnings:
        note(warning)
    typer.echo(
        f"Wrote {len(imp)} completed table(s) of {done.rows:,} rows to {typer.format_filename(output)}. "
        f"Device: {imp.device}. Seed: {imp.seed}."
    )
