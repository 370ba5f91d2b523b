"""`score`: how near the imputed values, and their distribution, are to the true ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan, sqrt
from typing import Any

import pandas as pd

from gpumixgb.accuracy.blanked import TrueColumn, read_columns
from gpumixgb.accuracy.permutations import p_value, paired_test, shuffles_reaching
from gpumixgb.accuracy.projections import projected_distances, random_directions
from gpumixgb.device import Array, choose, namespace
from gpumixgb.imputations import Imputations
from gpumixgb.options import check_int
from gpumixgb.table.adapters import wrap

# Keeps these draws apart from those that made or filled the gaps with the same seed.
_STREAM = (1 << 30) + 1
_JOINT = ["max_ks", "mean_ks", "energy", "correlation"]


@dataclass(frozen=True, repr=False, eq=False)
class Scores:
    """The result of `score`. Each distance is a mean over the imputations: 0 is best, NaN does not apply.

    Attributes
    ----------
    nrmse
        The root mean squared error of imputed numbers over the standard deviation of their true values,
        as a mean over columns. Imputing the mean gives about 1.
    pfc
        The share of imputed categories that are wrong.
    max_ks, mean_ks
        The largest and the mean KS statistic over random projections of the standardised numeric columns.
    energy
        The energy distance between those columns' true and completed rows, on SciPy's scale.
    correlation
        The Frobenius distance between their correlation matrices.
    columns
        A row for each column that had gaps: `cells`, `nrmse`, `pfc`, and the four KS properties.
    device
        Where the scores were computed.
    """

    nrmse: float
    pfc: float
    max_ks: float
    mean_ks: float
    energy: float
    correlation: float
    columns: pd.DataFrame
    device: str

    @property
    def ks(self) -> pd.Series:
        """The KS statistic of each whole column. For unordered categories, the total variation distance."""
        return self.columns["ks"]

    @property
    def ks_pvalue(self) -> pd.Series:
        """The paper's test of `ks`. It errs high, as the two columns share their observed cells."""
        return self.columns["ks_pvalue"]

    @property
    def ks_imputed(self) -> pd.Series:
        """The same statistic for the imputed cells alone."""
        return self.columns["ks_imputed"]

    @property
    def ks_imputed_pvalue(self) -> pd.Series:
        """The test of `ks_imputed`: calibrated when cells are drawn from their true distribution."""
        return self.columns["ks_imputed_pvalue"]

    @property
    def overall(self) -> dict[str, float]:
        """The measures of the whole table, by name."""
        return {name: getattr(self, name) for name in ["nrmse", "pfc", *_JOINT]}

    def _headline(self) -> str:
        return ", ".join(f"{name} {value:.3g}" for name, value in self.overall.items() if pd.notna(value))

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self.columns.to_string(float_format='{:.3g}'.format, na_rep='')}"

    def _repr_html_(self) -> str:
        return f"<p>{self._headline()}</p>{self.columns.to_html(float_format='{:.3g}'.format, na_rep='')}"


def score(
    table: Any,
    holes: Any,
    imputations: Any,
    *,
    exclude: Any = None,
    categorical: Any = None,
    permutations: int = 999,
    projections: int = 1000,
    seed: int = 0,
    device: str = "auto",
) -> Scores:
    """Score imputations against the truth, by the measures of Thurow, Dumpert, Ramosaj and Pauly (2022).

    `nrmse` and `pfc` reward the best guess for each cell, and so favour methods whose values vary too
    little for inference. Read them beside the distances between distributions.

    Parameters
    ----------
    table
        The true table. Gaps of its own are not scored.
    holes
        The same table with more gaps, as from `ampute`.
    imputations
        The result of `impute` on `holes`, or a completed table from anywhere, or a list of those.
    exclude, categorical
        As in `impute`.
    permutations
        The number for each p-value; 0 skips the tests.
    projections
        The number of directions for `max_ks`, `mean_ks` and `energy`; 0 skips them.
    seed
        The same seed gives the same permutations and directions.
    device
        As in `impute`.

    Returns
    -------
    Scores
        The measures of the whole table as attributes, and those of each column in `columns`.

    Examples
    --------
    >>> import gpumixgb as gm
    >>> table = gm.example_table(200)
    >>> holes = gm.ampute(table, columns="pressure", seed=1)
    >>> gm.score(table, holes, gm.impute(holes, seed=1)).columns.cells.tolist()
    [20]
    """
    permutations, projections = (
        check_int("permutations", permutations, 0),
        check_int("projections", projections, 0),
    )
    seed, truth = check_int("seed", seed, least=0), wrap(table)
    completed = imputations if isinstance(imputations, Imputations | list | tuple) else [imputations]
    chosen = choose(device, truth.device)
    with chosen.current():
        found = read_columns(truth, holes, completed, exclude, categorical, chosen)
        blanked = [scored for scored in found if scored.imputed]
        rows = [
            _column(scored, permutations, chosen.generator((seed, _STREAM, scored.position)))
            for scored in blanked
        ]
        joint = _joint(
            [scored for scored in found if scored.is_metric], projections, chosen.generator((seed, _STREAM))
        )
    columns = pd.DataFrame(rows, index=pd.Index([scored.name for scored in blanked], tupleize_cols=False))
    cells = columns["cells"][columns["pfc"].notna().to_numpy()].sum()
    pfc = float((columns["pfc"] * columns["cells"]).sum() / cells) if cells else nan
    return Scores(float(columns["nrmse"].mean()), pfc, **joint, columns=columns, device=chosen.name)


def _column(scored: TrueColumn, permutations: int, generator: Any) -> dict[str, float]:
    xp, ordered = namespace(scored.values), scored.is_ordered
    true, imputed, known = scored.values[scored.rows], xp.stack(scored.imputed), ~xp.isnan(scored.values)
    whole_column = scored.values[known]
    ks_imputed, paired_p = paired_test(true, imputed, ordered, permutations, generator)
    # The observed cells are in both columns, and cancel.
    ks, reached = ks_imputed * len(true) / len(whole_column), 0
    for number, cells in enumerate(scored.imputed[:permutations]):
        completed, share = scored.values.copy(), len(range(number, permutations, len(imputed)))
        completed[scored.rows] = cells
        reached += shuffles_reaching(whole_column, completed[known], ks, ordered, share, generator)
    return {
        "cells": len(true),
        "nrmse": _nrmse(true, imputed, whole_column) if scored.is_metric else nan,
        "pfc": nan if scored.is_metric else float((imputed != true).mean()),
        "ks": ks,
        "ks_pvalue": p_value(reached, permutations),
        "ks_imputed": ks_imputed,
        "ks_imputed_pvalue": paired_p,
    }


def _nrmse(true: Array, imputed: Array, whole_column: Array) -> float:
    """Compute the NRMSE. Where the blanked values are all alike, the whole column gives the spread."""
    spread = _spread(true) or _spread(whole_column)
    if not spread:
        return nan
    return float(namespace(true).sqrt((((imputed - true) / spread) ** 2).mean(axis=1)).mean())


def _spread(values: Array) -> float:
    """Compute the standard deviation, which is exactly 0 for equal values."""
    return float((values - values[0]).std())


def _joint(metric: Sequence[TrueColumn], projections: int, generator: Any) -> dict[str, float]:
    """Measure the distances between the joint distributions. A true gap is the mean in both."""
    blanked = [scored for scored in metric if scored.imputed]
    if not blanked:
        return dict.fromkeys(_JOINT, nan)
    xp, rows = namespace(metric[0].values), len(metric[0].values)
    truth, scales = xp.empty((rows, len(metric))), []
    for index, scored in enumerate(metric):
        known = ~xp.isnan(scored.values)
        seen = scored.values[known]
        centre, spread = float(seen[0] + (seen - seen[0]).mean()), _spread(seen) or 1.0
        truth[:, index] = xp.where(known, (scored.values - centre) / spread, 0.0)
        scales.append((centre, spread))
    changed = xp.unique(xp.concatenate([scored.rows for scored in blanked]))
    products, before = truth.T @ truth, truth[changed]
    shared = products - before.T @ before
    del truth
    directions, results = random_directions(max(projections, 1), len(metric), generator), []
    for number in range(len(blanked[0].imputed)):
        after = before.copy()
        for index, (scored, (centre, spread)) in enumerate(zip(metric, scales, strict=True)):
            if scored.imputed:
                after[xp.searchsorted(changed, scored.rows), index] = (
                    scored.imputed[number] - centre
                ) / spread
        result = dict.fromkeys(_JOINT, nan)
        if projections:
            ks, result["energy"] = projected_distances(before, after, directions, rows)
            result["max_ks"], result["mean_ks"] = float(ks.max()), float(ks.mean())
        if len(metric) > 1:
            sums = (after - before).sum(axis=0)
            moved = shared + after.T @ after - xp.outer(sums, sums) / rows
            result["correlation"] = sqrt(float(((_correlations(moved) - _correlations(products)) ** 2).sum()))
        results.append(result)
    return {name: sum(result[name] for result in results) / len(results) for name in _JOINT}


def _correlations(products: Array) -> Array:
    """Turn centred cross products into correlations. A constant column correlates with no other."""
    xp = namespace(products)
    lengths = xp.sqrt(xp.maximum(xp.diag(products), 1e-9))
    return products / xp.outer(lengths, lengths) * (1 - xp.eye(len(products)))
