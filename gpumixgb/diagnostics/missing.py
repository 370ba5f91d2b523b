"""What was missing: how much in each column, and in which combinations."""

from dataclasses import dataclass

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.diagnostics.canvas import IMPUTED, LITERAL, Picture, footnote, short
from gpumixgb.engine.completed import Completed
from gpumixgb.table.column import Kind

_MOST_COLUMNS, _MOST_PATTERNS = 30, 15


@dataclass(frozen=True)
class Gaps:
    """Each column's kind and its numbers of `missing` and `filled` cells, by position.

    `masks` mark the gaps of the columns that have the most, in falling order.
    """

    kinds: dict[int, Kind]
    missing: dict[int, int]
    filled: dict[int, int]
    complete_rows: int
    masks: dict[int, Array]


def count_gaps(completed: Completed) -> Gaps:
    """Count the gaps of the columns that were neither passed through nor assigned afterwards."""
    xp, tables, kinds, missing, filled = completed.device.xp, completed.completions, {}, {}, {}
    incomplete = xp.zeros(tables.n_rows, dtype=bool)
    masks = {}
    for position, name in enumerate(tables.names):
        if name not in completed.passed_through and name not in completed.settings.get("assigned", ()):
            with tables.table.device.current():
                column, rows, _ = tables.imputed_cells(position)
                mask = column.values != column.values
            kinds[position], masks[position], filled[position] = (
                column.kind,
                completed.device.asarray(mask),
                len(rows),
            )
            incomplete |= masks[position]
            missing[position] = int(xp.count_nonzero(masks[position]))
            masks = dict(sorted(masks.items(), key=lambda item: -missing[item[0]])[:_MOST_COLUMNS])
    return Gaps(kinds, missing, filled, len(incomplete) - int(xp.count_nonzero(incomplete)), masks)


def largest(counts: dict[int, int]) -> list[int]:
    """List the positions whose count is not zero, from the largest count down."""
    return sorted(filter(counts.__getitem__, counts), key=lambda position: -counts[position])


def _patterns(masks: list[Array], fewest: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Find the commonest patterns as rows of booleans, the rows that have each, and how many there are."""
    xp = namespace(masks[0])
    codes = xp.zeros(len(masks[0]), dtype="int32")
    for mask in reversed(masks):
        codes *= 2
        codes += mask
    patterns, counts = xp.unique(codes, return_counts=True)
    top = xp.argsort(-counts, kind="stable")[:_MOST_PATTERNS]
    top = top[counts[top] >= fewest]
    return to_host(patterns[top])[:, None] >> np.arange(len(masks)) & 1, to_host(counts[top]), len(counts)


def draw_missing(completed: Completed, gaps: Gaps, fewest: int, *notes: str) -> Figure:
    """Draw each column's share of gaps, above the commonest patterns that have the `fewest` rows or more."""
    incomplete, rows = largest(gaps.missing), completed.completions.n_rows
    shown = incomplete[:_MOST_COLUMNS] or list(gaps.masks)
    patterns, counts, distinct = _patterns([gaps.masks[position] for position in shown], fewest)
    size = max(6.5, 3.5 + 0.22 * len(shown)), 3 + 0.2 * len(counts)
    figure = Picture(figsize=size, layout="constrained")
    grid = figure.add_gridspec(2, 2, width_ratios=[3, 1], height_ratios=[4, len(counts) + 1])
    top, body, side = (figure.add_subplot(grid[place]) for place in [(0, 0), (1, 0), (1, 1)])

    colours = ListedColormap(["#d5e2f0", IMPUTED])
    if len(counts):
        body.pcolormesh(patterns, cmap=colours, vmin=0, vmax=1, edgecolors="white", linewidth=1)
    across, down = np.arange(len(shown)) + 0.5, np.arange(len(counts)) + 0.5
    names = [short(completed.completions.names[position], 24) for position in shown]
    body.set_xticks(across, names, rotation=45, ha="right", rotation_mode="anchor", size=8, **LITERAL)
    body.set(yticks=[], ylim=(len(counts) or 1, 0), frame_on=False, ylabel="pattern (orange is missing)")

    shares = np.array([gaps.missing[position] / rows for position in shown])
    labels = [
        "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}" for share in shares
    ]
    top.bar_label(top.bar(across, shares, color=IMPUTED), labels, size=8 if len(shown) < 16 else 6)
    top.set(xlim=(0, len(shown)), ylim=(0, 1.25 * shares.max(initial=0) or 1))
    top.set_title("Share of each column that is missing", fontsize=9)
    side.bar_label(side.barh(down, counts, color="0.6"), [f" {count:,}" for count in counts], size=8)
    side.set(ylim=(len(counts) or 1, 0), xlim=(0, 1.5 * counts.max(initial=1)))
    side.set_title("Rows", fontsize=9, loc="left")
    top.set_axis_off()
    side.set_axis_off()

    rest = f"{distinct - len(counts):,} rarer pattern(s) hold the other {rows - counts.sum():,} rows."
    cut = f"Shown are the {len(shown)} columns with the most gaps, of {len(incomplete):,} that have some."
    footnote(figure, *notes, rest * (distinct > len(counts)), cut * (len(incomplete) > len(shown)))
    return figure
