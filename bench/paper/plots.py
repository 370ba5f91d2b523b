"""Figures 1, 2 and 3."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bench.paper.figure1 import MASKED, OBSERVED, spreads
from bench.paper.table2 import AUTHORS

_DPI = 90
_COLOURS = {
    "complete-cases": "0.4",
    "mixgb-boot": "tab:blue",
    "mixgb-noboot": "tab:orange",
    "mixgb": "tab:orange",
    "mixgb-subsample": "tab:green",
    "mixgb-subsample0.7": "tab:green",
    "mixgb-oob": "tab:red",
    "analysis": "tab:purple",
    "pmm": "tab:brown",
    "mice-default": "tab:brown",
    "cart": "tab:cyan",
    "mice-cart": "tab:cyan",
    "rf": "tab:olive",
    "mice-ranger": "tab:olive",
}


def matching(panels: dict[str, pd.DataFrame], file: Path) -> None:
    figure = Figure(figsize=(9, 5.6), layout="constrained")
    spread, true = spreads(panels).sd_given_y, panels[MASKED]
    grid = figure.subplots(2, 3, sharex=True, sharey=True)
    for axes, (name, rows) in zip(grid.flat, panels.items(), strict=True):
        imputed = name not in (OBSERVED, MASKED)
        if imputed:
            axes.plot(true.x, true.y, ".", color="0.75", markersize=3)
        axes.plot(rows.x, rows.y, ".", color="tab:red" if imputed else "0.35", markersize=3)
        axes.set_title(f"{name}\nSD of x given y: {spread[name]:.3f}", fontsize=10)
    figure.supxlabel("x (red: imputed; light grey: the masked true values)", fontsize=10)
    figure.supylabel("y", fontsize=10)
    figure.savefig(file, dpi=_DPI)


def estimates(results: pd.DataFrame, file: Path) -> None:
    """Each estimate is drawn as our full-data fit plus its bias."""
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    methods = list(results.index.unique("method"))
    grid = figure.subplots(3, 5, sharey=True).flat
    for axes, (term, rows) in zip(grid, results.groupby("term", sort=False), strict=False):
        full = rows.full.iloc[0]
        axes.axvline(full, color="black", linewidth=1)
        for (method, _), bias in rows.bias.items():
            axes.plot(full + bias, methods.index(method), **_style(method))
        axes.set_title(term, fontsize=10)
        axes.grid(axis="y", color="0.92")
        axes.margins(x=0.1)
        axes.tick_params(labelsize=8)
    grid[0].set_yticks(range(len(methods)), methods)
    grid[0].set_ylim(len(methods) - 0.5, -0.5)
    grid[-1].set_visible(False)
    figure.supxlabel("Mean estimate over the runs (line: the full-data fit)", fontsize=10)
    figure.savefig(file, dpi=_DPI)


def variances(results: pd.DataFrame, file: Path) -> None:
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    terms = results.index.unique("term")
    imputed = results[results.between > 0]
    differences = {
        "Within variance less the full-data variance": imputed.within - imputed.full_variance,
        "Between variance less the estimate's variance over the runs": imputed.between - imputed.spread,
    }
    methods = imputed.index.unique("method")
    top, bottom = figure.subplots(2, sharex=True)
    for axes, (title, difference) in zip((top, bottom), differences.items(), strict=True):
        for method, shift in zip(methods, np.linspace(-0.36, 0.36, len(methods)), strict=True):
            places = np.arange(len(terms)) + shift
            axes.plot(places, 1000 * difference[method].reindex(terms), label=method, **_style(method))
        for place in range(0, len(terms), 2):
            axes.axvspan(place - 0.5, place + 0.5, color="0.95", zorder=0)
        axes.axhline(0, color="black", linewidth=1)
        axes.set_title(f"{title}, times 1000", fontsize=10)
    bottom.set_xticks(range(len(terms)), terms, rotation=35, ha="right", fontsize=9)
    bottom.set_xlim(-0.5, len(terms) - 0.5)
    figure.legend(*top.get_legend_handles_labels(), loc="outside right upper", fontsize=9, frameon=False)
    figure.savefig(file, dpi=_DPI)


def _style(method: str) -> dict[str, Any]:
    """The authors' results are hollow, in the colour of our counterpart."""
    return {
        "color": _COLOURS.get(method.removeprefix(AUTHORS), "black"),
        "fillstyle": "none" if method.startswith(AUTHORS) else "full",
        "marker": "o",
        "markersize": 5,
        "linestyle": "none",
    }
