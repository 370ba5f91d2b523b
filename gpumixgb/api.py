"""`impute`: from a user's table and options to m completed tables."""

import os
from collections.abc import Hashable, Mapping
from typing import Any, Literal

from gpumixgb.blocks import is_dask_frame
from gpumixgb.engine.result import as_completed, complete, prepare
from gpumixgb.errors import InputError
from gpumixgb.imputations import Imputations
from gpumixgb.options import Names, Options
from gpumixgb.table.adapters import wrap

_NOT_OPTIONS = ("table", "block_rows")


def impute(
    table: Any,
    *,
    m: int = 5,
    maxit: int | None = None,
    seed: int | None = None,
    device: str = "auto",
    method: str = "mixgb-oob",
    analysis: str | Literal[False] | None = None,
    family: str = "gaussian",
    columns: Names = None,
    exclude: Names = None,
    categorical: Names = None,
    predictors: Names | Mapping[Hashable, Names] = None,
    where: Any = None,
    bounds: Mapping[Hashable, tuple[Any, Any]] | None = None,
    derived: Mapping[Hashable, str] | None = None,
    by: Names = None,
    delta: Mapping[Hashable, float | Mapping[str, float]] | None = None,
    cluster: Hashable = "auto",
    time: Hashable = "auto",
    bootstrap: bool | None = None,
    pmm_type: int | Literal["default"] | None = "default",
    pmm_k: int | None = None,
    pmm_link: str | None = None,
    initial: str | None = None,
    nrounds: int | Literal["cv"] | Mapping[Hashable, int] | None = None,
    xgb_params: Mapping[str, Any] | None = None,
    progress: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    client: Any = None,
    block_rows: int | None = None,
) -> Imputations:
    """Fill a table's gaps m times, by Algorithm 1 of Deng and Lumley (2022).

    Inference from the result is valid when data are missing at random, and when the table holds every
    variable of the later analysis, its outcome included. The table itself is never changed.

    Parameters
    ----------
    table
        A cuDF, pandas or Polars frame, an Arrow table, or a 2-D CuPy or NumPy array. Null and NaN are gaps.
        A Dask frame is imputed in random blocks of rows, and gives Dask frames.
    m
        The number of completed tables.
    maxit
        Iterations over the incomplete columns. The default method makes 4, and up to 12 while its chains
        disagree.
    seed
        The same seed on the same kind of device gives the same result.
    device
        "cuda" or "cuda:N" runs on that GPU or raises. "auto" takes a GPU when one works, unless the table
        is on the host and has under a million cells.
    method
        "mixgb-oob", or the paper's "mixgb-boot", "mixgb-noboot" and "mixgb-subsample". To compare with:
        "pmm", "norm", "cart", "rf", "missranger", "amelia", "naive" and "sample". A method is a set of
        defaults for `maxit` and for the options from `bootstrap` on, and refuses those it has no use for.
    analysis, family
        The model that will be fitted, as `Imputations.pool` takes it. Imputations then respect its squares
        and interactions, which otherwise come out too weak (Bartlett, Seaman, White and Carpenter, 2015).
        With no formula the default method looks for such a model, unless this is False. A model is dropped
        where hidden cells speak against it; `Imputations.settings["outcome_model"]` has the one in use.
    columns
        The columns to fill; all by default. The others keep their gaps, and still predict.
    exclude
        Columns that are neither filled nor used.
    categorical
        Columns to treat as unordered categories, such as integer codes.
    predictors
        The columns that may predict: a list for all, or a dict of lists by column. By default, all may.
    where
        Which gaps to fill: True and False in the table's shape, or a dict that gives a column a mask or an
        expression, as {"car_age": "has_car == 'yes'"}. An expression is judged on each imputation's
        values. Other gaps stay, and observed cells never change.
    bounds
        Limits on imputed values, as {"age": (18, None)}. An end may be a number, a date or an expression.
    derived
        Columns whose gaps are computed from others, as {"bmi": "weight / height**2"}.
    by
        Columns that split the rows into groups, each with its own models and donors.
    delta
        Amounts to add to imputed numbers, as {"income": -500}, or {"score": {"arm == 'drug'": -2}} for some
        rows: a check on data missing not at random.
    cluster, time
        The id that rows of one patient or school share, and the column that orders them. "auto" looks for
        each, None turns it off, and `Imputations.settings` names what was used. For the default method.
    bootstrap
        Whether each chain learns from a resample of the rows.
    pmm_type
        The matching type, 0 to 3, for all columns. None imputes predictions, which vary too little for
        inference.
    pmm_k
        The number of nearest donors to draw from.
    pmm_link
        "prob" or "logit": the scale on which two-level columns are matched. They are matched only when
        this or `pmm_type` is given.
    initial
        The first fill: "mean", "mode", "median", "normal", "sample" or "sequential".
    nrounds
        Boosting rounds. "mixgb-oob" stops sooner when more do not help. For "rf" and "missranger", the trees
        in a forest. A dict sets them by column, and "cv" chooses them for the paper's methods.
    xgb_params
        XGBoost's parameters, laid over the method's. "nthread" counts the cores of all chains together.
    progress
        Whether to show a progress bar on standard error.
    checkpoint
        A folder for each chain's latest state. After an interruption, the same call goes on from there.
    client
        A Dask client, whose workers then run the chains. `device` applies on the workers.
    block_rows
        About how many rows of a Dask frame are imputed together. By default, as many as a worker can hold.

    Returns
    -------
    Imputations
        The m completed tables, each of the kind that went in, with methods to check and to analyse them.

    Examples
    --------
    >>> import gpumixgb as gm
    >>> imp = gm.impute(gm.example_table(), m=5, seed=1)
    >>> len(imp), bool(imp[0].isna().any(axis=None))
    (5, False)
    >>> fit = imp.pool("pressure ~ age + bmi + smoker")
    """
    options = Options(**{name: value for name, value in locals().items() if name not in _NOT_OPTIONS})
    if is_dask_frame(table):
        from gpumixgb.blocks.run import impute_blocks

        return impute_blocks(table, options, block_rows)
    if block_rows is not None:
        raise InputError("`block_rows` is for a Dask frame. Leave it out, or pass one.")
    setup = prepare(wrap(table), options)
    with setup.device.current():
        return Imputations(as_completed(setup, complete(setup)))
