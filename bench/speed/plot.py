"""The times as a picture, with a panel for each run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.speed.contestants import CONTESTANTS
from bench.speed.report import hardware, label
from bench.speed.targets import Record

_FAMILIES = {
    "continuous": "Independent numbers",
    "categorical": "Independent categories",
    "nonlinear": "Nonlinear",
}
_LINES = {
    "ours-cuda": ("gpumixgb on the GPU", "#000000"),
    "ours-cpu": ("gpumixgb", "#0072B2"),
    "ours-cpu-boot": ("gpumixgb, mixgb-boot", "#56B4E9"),
    "r-mice": ("R mice", "#D55E00"),
    "miceforest": ("miceforest", "#009E73"),
    "sklearn": ("scikit-learn", "#CC79A7"),
    "r-mixgb": ("R mixgb", "#E69F00"),
}


def plot(runs: Sequence[Record], file: Path) -> None:
    """Writes nothing if no run has raced."""
    runs = [run for run in runs if run["form"] == "speed" and run["times"]]
    if not runs:
        return
    from matplotlib.figure import Figure

    heights = [max(3.5, 1.5 + 0.4 * len(run["cases"])) for run in runs]
    figure = Figure(figsize=(11, sum(heights)), layout="constrained")
    for run, axes in zip(runs, figure.subplots(len(runs), squeeze=False, height_ratios=heights), strict=True):
        _panel(run, axes[0])
    figure.savefig(file, dpi=110)


def _panel(run: Record, axes: Any) -> None:
    from matplotlib import colormaps

    cases = [case for case in run["cases"] if "note" not in case]
    places = {case["case"]: place for place, case in enumerate(cases)}
    for number, (name, contestant) in enumerate(CONTESTANTS.items()):
        records = [record for record in run["times"] if record["contestant"] == name]
        colour, shift = (
            colormaps["tab20"](2 * number % 20 + number // 10),
            0.6 * (number / len(CONTESTANTS) - 0.5),
        )
        legend = name
        for key, marker in ("seconds", "D" if contestant.on_gpu else "o"), ("more_than", ">"):
            if points := [
                (record[key], places[record["case"]] + shift) for record in records if key in record
            ]:
                axes.plot(*zip(*points, strict=True), marker, color=colour, label=legend)
                legend = None
    for place in range(0, len(cases), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="0.95", zorder=0)
    axes.set_yticks(range(len(cases)), [label(case) for case in cases])
    axes.set(xscale="log", ylim=(len(cases) - 0.5, -0.5))
    axes.set_xlabel("Seconds from table in to m tables out (a triangle: stopped at the limit)")
    axes.set_title(f"{hardware(run)}\n{run['started']}", fontsize=9)
    axes.grid(axis="x", color="0.85")
    if axes.lines:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, frameon=False)


def plot_grid(runs: Sequence[Record], file: Path) -> None:
    """Plot seconds against rows on Section 4's grid, with a panel for each kind of table and each width.

    Only runs on the first one's hardware are drawn. Writes nothing if they have no case of the grid.
    """
    panels: dict[tuple[str, int], dict[str, dict[int, Record]]] = {}
    for run in (run for run in runs if run["form"] == "speed" and hardware(run) == hardware(runs[0])):
        cases = {case["case"]: case for case in run["cases"]}
        for record in run["times"]:
            case, name = cases[record["case"]], record["contestant"]
            if case["family"] and name in _LINES and record.keys() & {"seconds", "more_than"}:
                panels.setdefault((case["family"], case["columns"]), {}).setdefault(name, {})[
                    case["rows"]
                ] = record
    if not panels:
        return
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    families = [family for family in _FAMILIES if any(family == kind for kind, _ in panels)]
    widths = sorted({width for _, width in panels})
    figure = Figure(figsize=(max(7, 3.2 * len(widths)), 1.1 + 2.5 * len(families)), layout="constrained")
    grid = figure.subplots(len(families), len(widths), sharex=True, sharey=True, squeeze=False)
    for family, row in zip(families, grid, strict=True):
        row[0].set_ylabel("Seconds")
        for width, axes in zip(widths, row, strict=True):
            axes.set_title(f"{_FAMILIES[family]}, {width} columns", fontsize=10)
            _grid_panel(panels.get((family, width), {}), axes)
    for axes in grid[-1]:
        axes.set_xlabel("Rows")
    drawn = [line for name, line in _LINES.items() if any(name in panel for panel in panels.values())]
    keys = [Line2D([], [], color=colour, marker="o", label=name) for name, colour in drawn]
    keys.append(Line2D([], [], color="0.4", marker="^", mfc="none", ls="", label="stopped at the time limit"))
    figure.legend(handles=keys, loc="outside lower center", ncols=5, frameon=False)
    machine = hardware(runs[0]).removeprefix("No GPU seen by NVML; ")
    figure.suptitle(f"Five imputations of three half-missing columns\n{machine}", fontsize=10)
    figure.savefig(file, dpi=110)


def _grid_panel(lines: dict[str, dict[int, Record]], axes: Any) -> None:
    for name, records in lines.items():
        for key, style in ("seconds", "o-"), ("more_than", "^"):
            if points := sorted((rows, record[key]) for rows, record in records.items() if key in record):
                face = None if key == "seconds" else "none"
                axes.plot(*zip(*points, strict=True), style, color=_LINES[name][1], mfc=face)
    axes.set(xscale="log", yscale="log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
