"""`impute`: from a user's table and options to m completed tables."""

import secrets
import warnings
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from gpumixgb.device import choose
from gpumixgb.engine.run import run
from gpumixgb.errors import InputError, PassedThroughWarning
from gpumixgb.imputations import Imputations
from gpumixgb.methods.outcome import OutcomeModel
from gpumixgb.options import Default, resolve, whole
from gpumixgb.table.adapters import Table, wrap
from gpumixgb.table.completions import Filled
from gpumixgb.table.matrix import Matrix, to_matrix

Names = Hashable | Iterable[Hashable] | None


def impute(
    table: Any,
    *,
    m: int = 5,
    maxit: int | None = None,
    seed: int | None = None,
    device: str = "auto",
    method: str = "mixgb-oob",
    analysis: str | None = None,
    family: str = "gaussian",
    columns: Names = None,
    exclude: Names = None,
    categorical: Names = None,
    bootstrap: bool | None = None,
    pmm_type: int | Default | None = Default.DEFAULT,
    pmm_k: int | None = None,
    pmm_link: str | None = None,
    initial: str | None = None,
    nrounds: int | None = None,
    xgb_params: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Imputations:
    """Fill a table's gaps m times, by Algorithm 1 of Deng and Lumley (2022).

    Inference from the result is valid when data are missing at random, and when the table holds every
    variable of the later analysis, its outcome included. The table itself is never changed.

    Parameters
    ----------
    table
        A cuDF, pandas or Polars frame, an Arrow table, or a 2-D CuPy or NumPy array. Null and NaN are gaps.
    m
        The number of completed tables.
    maxit
        Passes over the incomplete columns.
    seed
        The same seed on the same kind of device gives the same result.
    device
        "cuda" or "cuda:N" runs on that GPU or raises. "auto" takes a GPU when one works, and else "cpu".
    method
        "mixgb-oob", or the paper's "mixgb-boot", "mixgb-noboot" and "mixgb-subsample". To compare with:
        "pmm", "norm", "cart", "rf", "missranger", "amelia", "naive" and "sample". A method is a set of
        defaults for `maxit` and for the options from `bootstrap` on, and refuses those it has no use for.
    analysis, family
        The model that will be fitted, as `Imputations.pool` takes it. Imputations then respect its squares
        and interactions, which otherwise come out too weak (Bartlett, Seaman, White and Carpenter, 2015).
    columns
        The columns to fill; all by default. The others keep their gaps and still predict.
    exclude
        Columns that are neither filled nor used.
    categorical
        Columns to treat as unordered categories, such as integer codes.
    bootstrap
        Whether each chain learns from a resample of the rows.
    pmm_type
        The matching type, 0 to 3, for all columns. None imputes predictions, which vary too little for
        inference.
    pmm_k
        The number of nearest donors to draw from.
    pmm_link
        "prob" or "logit": the scale on which two-level columns are matched. The paper's methods match them
        only when this or `pmm_type` is given.
    initial
        The first fill: "mean", "mode", "median", "normal", "sample" or "sequential".
    nrounds
        Boosting rounds. "mixgb-oob" stops sooner when more do not help. For "rf" and "missranger", the trees
        in a forest.
    xgb_params
        XGBoost's parameters, laid over the method's. "nthread" counts the cores of all chains together.
    progress
        Whether to show a progress bar on standard error.
    """
    m = whole("m", m, least=1)
    seed = secrets.randbits(32) if seed is None else whole("seed", seed, least=0)
    settings = resolve(
        method,
        pmm_type,
        analysed=analysis is not None,
        maxit=maxit,
        bootstrap=bootstrap,
        pmm_k=pmm_k,
        pmm_link=pmm_link,
        initial=initial,
        nrounds=nrounds,
        xgb_params=xgb_params,
    )
    if analysis is None and family != "gaussian":
        raise InputError("`family` describes the model in `analysis`. Give that formula too.")
    source = wrap(table)
    if not source.n_rows or not source.names:
        raise InputError(
            f"The table has {source.n_rows} rows and {len(source.names)} columns: nothing to impute."
        )
    asked = None if columns is None else source.positions(columns, "columns")
    left_out, levels = source.positions(exclude, "exclude"), source.positions(categorical, "categorical")
    if both := left_out & (asked or set()):
        raise InputError(f"{source.names[min(both)]!r} is in both `columns` and `exclude`. Keep it in one.")

    chosen = choose(device, source.device)
    with chosen.current():
        matrix = to_matrix(source, chosen, left_out, levels)
        wanted = _wanted(source, matrix, asked, left_out)
        outcome = None if analysis is None else OutcomeModel(analysis, family, source, matrix, wanted, levels)
        if maxit is None and len(wanted) == 1 and not outcome:  # A lone column's predictors never change.
            settings = replace(settings, maxit=1)
        fills, trace = run(matrix, wanted, settings, outcome, chosen, m, seed, progress)
    with source.device.current():
        return Imputations(Filled(source, fills, levels, m), chosen, trace, seed, matrix.passed)


def _wanted(table: Table, matrix: Matrix, asked: set[int] | None, left_out: set[int]) -> list[int]:
    """The matrix's columns to fill. Names those of the table that cannot be used."""
    unusable = set(range(len(table.names))) - left_out - {feature.position for feature in matrix.features}
    if refused := unusable & (asked or set()):
        name = table.names[min(refused)]
        raise InputError(
            f"Column {name!r} cannot be filled: {matrix.passed[name]}. Remove it from `columns`"
            + (", or list it in `categorical`." if "text" in matrix.passed[name] else ".")
        )
    if unusable:
        listed = "; ".join(
            f"{table.names[at]!r} ({matrix.passed[table.names[at]]})" for at in sorted(unusable)
        )
        warnings.warn(
            f"Passed through, neither filled nor used: {listed}.", PassedThroughWarning, stacklevel=3
        )
    return [
        index
        for index, feature in enumerate(matrix.features)
        if feature.gaps and (asked is None or feature.position in asked)
    ]
