"""Observed against imputed values."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from gpumixgb.diagnostics.bins import POINT_TABLES, Bins, Histogram
from gpumixgb.diagnostics.canvas import IMPUTED, LITERAL, OBSERVED, footnote, panels, short

_FEWEST_FOR_A_MEAN = 5
_SHADES = "#6b9fd8", "#f0975a"  # Light enough for lines and figures to show on them.


def draw_columns(histograms: Sequence[tuple[Hashable, Histogram | None]], *notes: str) -> Figure:
    """Draw a panel for each named column. One with no histogram says that it is withheld."""
    alone = len(histograms) == 1
    figure, axes = panels(
        len(histograms), 2 if len(histograms) == 4 else 3, *(6, 3.4) if alone else (3.3, 2.4)
    )
    for panel, (name, counts) in zip(axes, histograms, strict=True):
        if counts:
            _column(panel, counts)
        else:
            panel.set_title(
                f"{short(name)}\nToo few share its values to show them.", fontsize=9, y=1, **LITERAL
            )
            panel.set_axis_off()
    keys = {
        "observed": Patch(color=OBSERVED, alpha=0.35, linewidth=0),
        "imputed": Line2D([], [], color=IMPUTED, linewidth=2),
        "each imputation": Line2D([], [], color=IMPUTED, linewidth=0.7, alpha=0.5),
    }
    figure.legend(keys.values(), keys, loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    footnote(figure, *notes, _clipping([counts for _, counts in histograms if counts]))
    return figure


def _column(panel: Axes, counts: Histogram) -> None:
    (bins,), m = counts.bins, len(counts.imputed)
    observed, imputed = _shares(counts.observed, 0), _shares(counts.imputed, 1)
    cells, faint = round(counts.imputed.sum() / m), min(0.5, 1.2 / m**0.5)
    if bins.codes is None:
        panel.stairs(observed, bins.edges, fill=True, color=OBSERVED, alpha=0.35, linewidth=0)
        if cells:
            marker = "o" if len(bins) <= 2 else ""
            panel.plot(bins.centres, imputed.T, color=IMPUTED, linewidth=0.7, alpha=faint)
            panel.plot(bins.centres, imputed.mean(axis=0), color=IMPUTED, linewidth=2, marker=marker)
    else:
        centres = bins.centres
        panel.barh(centres, observed, color=OBSERVED, alpha=0.35, linewidth=0)
        if cells:
            panel.vlines(
                imputed.ravel(),
                np.tile(centres - 0.25, m),
                np.tile(centres + 0.25, m),
                IMPUTED,
                lw=0.7,
                alpha=faint,
            )
            panel.vlines(imputed.mean(axis=0), centres - 0.4, centres + 0.4, IMPUTED, linewidth=2)
        panel.invert_yaxis()
    values, amounts = (panel.xaxis, panel.yaxis) if bins.codes is None else (panel.yaxis, panel.xaxis)
    amounts.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    _ticks(values, bins)
    title = f"{short(bins.name)}\n{round(counts.observed.sum()):,} observed, {cells:,} imputed"
    panel.set_title(title, fontsize=9, y=1, **LITERAL)


def draw_pair(counts: Histogram, *notes: str) -> Figure:
    """Draw the rows with both columns observed beside those with either imputed, as heat maps or points."""
    (x, y), m = counts.bins, len(counts.imputed)
    figure, axes = panels(2, 2, 4.2, 3.4)
    tables = [counts.observed, counts.imputed.mean(axis=0)]
    # Within each level, so that a rare one shows as well as a common one.
    within = 1 if x.codes is not None else 0 if y.codes is not None else None
    shares = [_shares(table, within) for table in tables]
    titles = [
        f"Both observed: {int(tables[0].sum()):,} rows",
        f"Either imputed: {round(counts.imputed.sum() / m):,} rows, m = {m}",
    ]
    for side, (panel, share, colour, title) in enumerate(zip(axes, shares, _SHADES, titles, strict=True)):
        if counts.points:
            across, up = counts.points[side]
            panel.scatter(across, up, s=12, color=colour, alpha=0.75, linewidths=0, clip_on=False)
        else:
            panel.imshow(
                share.T,
                LinearSegmentedColormap.from_list("", ["white", colour]),
                PowerNorm(0.6, 0, share.max() or 1),
                aspect="auto",
                interpolation="nearest",
                origin="lower",
                extent=(x.edges[0], x.edges[-1], y.edges[0], y.edges[-1]),
            )
        panel.set(xlim=x.edges[[0, -1]], ylim=y.edges[[0, -1]])
        panel.set_title(title, fontsize=10)
        panel.set_xlabel(short(x.name), **LITERAL)
        _ticks(panel.xaxis, x)
        _ticks(panel.yaxis, y)
        if x.codes is not None and y.codes is not None and len(x) <= 8:
            for (left, bottom), value in np.ndenumerate(share):
                panel.text(left, bottom, f"{value:.0%}" if value else "", ha="center", va="center", size=8)
    axes[0].set_ylabel(short(y.name), **LITERAL)
    axes[1].tick_params(labelleft=False)
    if counts.sums:
        for panel in axes:
            _means(panel, x, y, tables[0], counts.sums[0], "#1a365d", "observed mean")
        _means(axes[1], x, y, tables[1], counts.sums[1], "#9c3d00", "imputed mean")
        figure.legend(handles=axes[1].lines, loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    shading = "" if within is None else f"Shading is the share within each level of the {'yx'[within]} axis."
    if counts.points:
        shading = f"The imputed points are those of {min(m, POINT_TABLES)} imputation(s)."
    footnote(figure, *notes, shading, _clipping([counts]))
    return figure


def _means(
    panel: Axes, x: Bins, y: Bins, table: np.ndarray, sums: np.ndarray, colour: str, label: str
) -> None:
    """Draw the mean of the numeric column, y if both are, in each bin of the other."""
    groups, axis = (x, 1) if y.codes is None else (y, 0)
    rows = table.sum(axis=axis)
    means = sums.sum(axis=axis) / np.where(rows >= _FEWEST_FOR_A_MEAN, rows, np.nan)
    points = (groups.centres, means) if axis else (means, groups.centres)
    panel.plot(*points, ".-" if groups.codes is None else "o", color=colour, markersize=4, label=label)


def _shares(counts: np.ndarray, axis: int | None) -> np.ndarray:
    totals = counts.sum(axis=axis, keepdims=True)
    return counts / np.where(totals, totals, 1)


def _ticks(axis: Axis, bins: Bins) -> None:
    if bins.ticks is None:
        return
    levels = bins.codes is not None
    labels = [short(label, 20) if levels else label for label in bins.ticks.values()]
    crowded = levels and isinstance(axis, XAxis) and len(labels) * max(map(len, labels), default=0) > 45
    turned: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    axis.set_ticks(list(bins.ticks), labels, **LITERAL | turned)


def _clipping(histograms: Sequence[Histogram]) -> str:
    clipped = any(bins.clipped for counts in histograms for bins in counts.bins)
    return "The outermost bins also count any values beyond them." if clipped else ""
