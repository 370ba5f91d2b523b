"""Observed against imputed values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from gpumixgb.diagnostics.bins import Bins, Histogram
from gpumixgb.diagnostics.canvas import IMPUTED, LITERAL, OBSERVED, footnote, panels, short

_FEWEST_FOR_A_MEAN = 10
_SHADES = "#6b9fd8", "#f0975a"  # Light enough for lines and figures to show on them.


def draw_columns(histograms: Sequence[Histogram], *notes: str) -> Figure:
    """A panel for each column."""
    alone = len(histograms) == 1
    figure, axes = panels(
        len(histograms), 2 if len(histograms) == 4 else 3, *(6, 3.4) if alone else (3.3, 2.4)
    )
    for panel, counts in zip(axes, histograms, strict=True):
        _column(panel, counts)
    keys = {
        "observed": Patch(color=OBSERVED, alpha=0.35, linewidth=0),
        "imputed": Line2D([], [], color=IMPUTED, linewidth=2),
        "each imputation": Line2D([], [], color=IMPUTED, linewidth=0.7, alpha=0.5),
    }
    figure.legend(keys.values(), keys, loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    footnote(figure, *notes, _clipping(histograms))
    return figure


def _column(panel: Axes, counts: Histogram) -> None:
    (bins,), m = counts.bins, len(counts.imputed)
    observed, imputed = _shares(counts.observed, 0), _shares(counts.imputed, 1)
    cells, faint = int(counts.imputed[0].sum()), min(0.5, 1.2 / m**0.5)
    if bins.codes is None:
        panel.stairs(observed, bins.edges, fill=True, color=OBSERVED, alpha=0.35, linewidth=0)
        if cells:
            marker = "o" if len(bins) <= 2 else ""
            panel.plot(bins.centres, imputed.T, color=IMPUTED, linewidth=0.7, alpha=faint)
            panel.plot(bins.centres, imputed.mean(axis=0), color=IMPUTED, linewidth=2, marker=marker)
    else:
        at = bins.centres
        panel.barh(at, observed, color=OBSERVED, alpha=0.35, linewidth=0)
        if cells:
            panel.vlines(
                imputed.ravel(), np.tile(at - 0.25, m), np.tile(at + 0.25, m), IMPUTED, lw=0.7, alpha=faint
            )
            panel.vlines(imputed.mean(axis=0), at - 0.4, at + 0.4, IMPUTED, linewidth=2)
        panel.invert_yaxis()
    values, amounts = (panel.xaxis, panel.yaxis) if bins.codes is None else (panel.yaxis, panel.xaxis)
    amounts.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    _ticks(values, bins)
    title = f"{short(bins.name)}\n{int(counts.observed.sum()):,} observed, {cells:,} imputed"
    panel.set_title(title, fontsize=9, y=1, **LITERAL)


def draw_pair(counts: Histogram, *notes: str) -> Figure:
    """Two heat maps: the rows with both columns observed, and those with either imputed."""
    (x, y), m = counts.bins, len(counts.imputed)
    figure, axes = panels(2, 2, 4.2, 3.4)
    tables = [counts.observed, counts.imputed.mean(axis=0)]
    # Within each level, so that a rare one shows as well as a common one.
    within = 1 if x.codes is not None else 0 if y.codes is not None else None
    shares = [_shares(table, within) for table in tables]
    titles = [
        f"Both observed: {int(tables[0].sum()):,} rows",
        f"Either imputed: {int(counts.imputed[0].sum()):,} rows, m = {m}",
    ]
    for panel, share, colour, title in zip(axes, shares, _SHADES, titles, strict=True):
        panel.imshow(
            share.T,
            LinearSegmentedColormap.from_list("", ["white", colour]),
            PowerNorm(0.6, 0, share.max() or 1),
            aspect="auto",
            interpolation="nearest",
            origin="lower",
            extent=(x.edges[0], x.edges[-1], y.edges[0], y.edges[-1]),
        )
        panel.set_autoscale_on(False)
        panel.set_title(title, fontsize=10)
        panel.set_xlabel(short(x.name), **LITERAL)
        _ticks(panel.xaxis, x)
        _ticks(panel.yaxis, y)
        if x.codes is not None and y.codes is not None and len(x) <= 8:
            for (across, up), value in np.ndenumerate(share):
                panel.text(across, up, f"{value:.0%}" if value else "", ha="center", va="center", size=8)
    axes[0].set_ylabel(short(y.name), **LITERAL)
    axes[1].tick_params(labelleft=False)
    if x.codes is None or y.codes is None:
        _means(axes[0], x, y, tables[0], "#1a365d", "observed mean")
        _means(axes[1], x, y, tables[0], "#1a365d", "observed mean")
        _means(axes[1], x, y, tables[1], "#9c3d00", "imputed mean")
        figure.legend(handles=axes[1].lines, loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    shading = "" if within is None else f"Shading is the share within each level of the {'yx'[within]} axis."
    footnote(figure, *notes, shading, _clipping([counts]))
    return figure


def _means(panel: Axes, x: Bins, y: Bins, table: np.ndarray, colour: str, label: str) -> None:
    """The mean of the numeric column, y if both are, in each bin of the other."""
    given, other, table = (x, y, table) if y.codes is None else (y, x, table.T)
    means = np.where(table.sum(axis=1) >= _FEWEST_FOR_A_MEAN, _shares(table, 1) @ other.centres, np.nan)
    points = (given.centres, means) if given is x else (means, given.centres)
    panel.plot(*points, "-" if given.codes is None else "o", color=colour, markersize=4, label=label)


def _shares(counts: np.ndarray, axis: int | None) -> np.ndarray:
    totals = counts.sum(axis=axis, keepdims=True)
    return counts / np.where(totals, totals, 1)


def _ticks(axis: Axis, bins: Bins) -> None:
    if not bins.ticks:
        return
    levels = bins.codes is not None
    labels = [short(label, 20) if levels else label for label in bins.ticks.values()]
    crowded = levels and isinstance(axis, XAxis) and len(labels) * max(map(len, labels)) > 45
    turned: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(list(bins.ticks), labels, **LITERAL | turned)


def _clipping(histograms: Sequence[Histogram]) -> str:
    clipped = any(bins.clipped for counts in histograms for bins in counts.bins)
    return "Far outliers are counted in the outermost bins." if clipped else ""
