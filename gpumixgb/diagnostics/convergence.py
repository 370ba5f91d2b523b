"""The chains, iteration by iteration."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpumixgb.diagnostics.canvas import LITERAL, footnote, panels, short
from gpumixgb.engine.trace import Trace


def draw_convergence(
    trace: Trace, names: Sequence[Hashable], flagged: Collection[Hashable], scales: bool
) -> Figure:
    """Draw the mean and the standard deviation of each column's imputed cells, with a line for a chain.

    Without `scales` the axes have no values, as the mean of one or two cells is a donor's value.
    """
    chains, iterations, columns = trace.means.shape
    figure, axes = panels(
        2 * len(names), 2 if len(names) < 4 else 4, *(3.3, 2) if len(names) < 4 else (2.5, 1.8)
    )
    rhat, steps = trace.rhat(), np.arange(1, iterations + 1)
    for name, left, right in zip(names, axes[::2], axes[1::2], strict=True):
        index = trace.names.index(name)
        mean = f"mean, R-hat {rhat[name]:.2f}" if name in rhat else "mean"
        spread = np.sqrt(trace.variances[..., index])
        for panel, lines, what in (
            (left, trace.means[..., index], mean),
            (right, spread, "standard deviation"),
        ):
            marker = "o" if iterations == 1 else ""
            panel.plot(steps, lines.T, marker=marker, linewidth=1.2 if chains <= 10 else 0.5)
            colour = "#c53030" if name in flagged and panel is left else "black"
            panel.set_title(f"{short(name, 28)}\n{what}", fontsize=9, color=colour, y=1, **LITERAL)
            panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
            if not scales:
                panel.set_yticks([])
    cut = f" Shown are {len(names)} of {columns:,} columns." * (len(names) < columns)
    footnote(figure, f"Imputed cells by iteration, a line for each chain.{cut}")
    return figure
