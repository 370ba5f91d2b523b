"""The comparison as the paper's box plots."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from gpumixgb.errors import InputError
from gpumixgb.options import check_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TITLES = {
    "nrmse": "Error in numbers\n(NRMSE)",
    "pfc": "Wrong categories\n(PFC)",
    "ks": "KS of whole\ncolumns",
    "ks_pvalue": "p-value of KS,\nwhole columns",
    "ks_imputed": "KS of imputed\ncells",
    "ks_imputed_pvalue": "p-value of KS,\nimputed cells",
    "max_ks": "Largest KS over\nprojections",
    "mean_ks": "Mean KS over\nprojections",
    "energy": "Energy\ndistance",
    "correlation": "Distance of\ncorrelations",
    "seconds": "Seconds",
}
_SETTING = ["method", "mechanism", "rate"]
_COLOURS = ("#56b4e9", "#e69f00", "#009e73")


def plot_comparison(runs: pd.DataFrame, measures: str | Sequence[str] | None = None) -> "Figure":
    """Draw the result of `compare` as box plots.

    Parameters
    ----------
    runs
        What `compare` returned, or some of its rows.
    measures
        Its columns to draw. By default, those of "nrmse", "pfc", "ks_imputed_pvalue" and "max_ks" that apply.

    Returns
    -------
    matplotlib.figure.Figure
        With a row for each measure, a panel for each rate, and a box for each method and mechanism.

    Examples
    --------
    >>> import gpumixgb as gm
    >>> runs = gm.compare(gm.example_table(200), ["sample", "naive"], repeats=2, seed=1)
    >>> figure = gm.plot_comparison(runs, "nrmse")
    """
    from matplotlib.patches import Patch

    from gpumixgb.diagnostics.canvas import LITERAL, Picture, short

    if not isinstance(runs, pd.DataFrame) or runs.empty or not set(_SETTING) <= set(runs.columns):
        raise InputError("Pass the table that `compare` returned, with at least one of its rows.")
    drawable = [name for name in _TITLES if name in runs and runs[name].notna().any()]
    if measures is None:
        measures = [name for name in ("nrmse", "pfc", "ks_imputed_pvalue", "max_ks") if name in drawable]
    measures = list(measures) if pd.api.types.is_list_like(measures) else [str(measures)]
    if not measures:
        raise InputError(f"There is no measure to draw. Choose `measures` from {drawable}.")
    methods, mechanisms, rates = (runs[name].unique().tolist() for name in _SETTING)
    width = max(5.0, 1.2 + len(rates) * (0.3 + len(methods) * (0.2 + 0.13 * len(mechanisms))))
    figure = Picture(figsize=(width, 1.4 + 1.9 * len(measures)), layout="constrained")
    grid = figure.subplots(len(measures), len(rates), sharex=True, sharey="row", squeeze=False)
    for measure, row in zip(measures, grid, strict=True):
        row[0].set_ylabel(_TITLES[check_choice("measure", measure, drawable)])
        for rate, axes in zip(sorted(rates), row, strict=True):
            _panel(axes, runs[runs["rate"] == rate], measure, methods, mechanisms)
    for rate, top, bottom in zip(sorted(rates), grid[0], grid[-1], strict=True):
        top.set_title(f"{100 * rate:g}% missing")
        labels = [short(method) for method in methods]
        bottom.set_xticks(range(len(methods)), labels, rotation=40, ha="right", **LITERAL)
    keys = [
        Patch(color=colour, label=name.upper()) for name, colour in zip(mechanisms, _COLOURS, strict=False)
    ]
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    return figure


def _panel(axes: "Axes", runs: pd.DataFrame, measure: str, methods: list[str], mechanisms: list[str]) -> None:
    step = 0.8 / len(mechanisms)
    for turn, (mechanism, colour) in enumerate(zip(mechanisms, _COLOURS, strict=False)):
        subset = runs[runs["mechanism"] == mechanism]
        axes.boxplot(
            [subset[measure][subset["method"] == method].dropna().to_numpy() for method in methods],
            positions=[index - 0.4 + step * (turn + 0.5) for index in range(len(methods))],
            widths=0.85 * step,
            patch_artist=True,
            manage_ticks=False,
            boxprops={"facecolor": colour, "edgecolor": colour},
            medianprops={"color": "black"},
            flierprops={"markersize": 3, "markeredgecolor": colour},
        )
    if measure.endswith("pvalue"):
        axes.axhline(0.05, color="grey", linestyle=":", linewidth=1)
    axes.set_xlim(-0.6, len(methods) - 0.4)
    axes.grid(axis="y", alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
