"""The times as a picture, with a panel for each run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.speed.contestants import CONTESTANTS
from bench.speed.report import hardware, label
from bench.speed.targets import Record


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
        own = [record for record in run["times"] if record["contestant"] == name]
        colour, shift = (
            colormaps["tab20"](2 * number % 20 + number // 10),
            0.6 * (number / len(CONTESTANTS) - 0.5),
        )
        legend = name
        for key, marker in ("seconds", "D" if contestant.on_gpu else "o"), ("more_than", ">"):
            if points := [(record[key], places[record["case"]] + shift) for record in own if key in record]:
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
