"""What all figures share: colours, plain text, and a figure that pyplot knows nothing of."""

from io import BytesIO
from math import ceil
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

OBSERVED, IMPUTED = "#2b6cb0", "#dd6b20"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For any text that comes from a user's table."""


class Picture(Figure):
    """A figure that a notebook shows even when pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := BytesIO(), format="png")
        return buffer.getvalue()


def panels(count: int, across: int, width: float, height: float) -> tuple[Picture, list[Axes]]:
    """Make a figure with `count` panels of this size in inches, and room for a line of text."""
    across = min(across, count)
    down = ceil(count / across)
    figure = Picture(figsize=(width * across, height * down + 0.4), layout="constrained")
    grid = figure.add_gridspec(down, across)
    axes = [figure.add_subplot(grid[index]) for index in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelsize=8, length=2)
        panel.locator_params(nbins=5)
    return figure, axes


def short(value: object, width: int = 30) -> str:
    """Cut a name to fit: in the middle, as long names often differ only at one end."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(value))
    return text if len(text) <= width else f"{text[: width // 2]}…{text[1 - (width + 1) // 2 :]}"


def footnote(figure: Figure, *notes: str) -> None:
    """Write any notes below the figure."""
    if text := "\n".join(filter(None, notes)):
        figure.supxlabel(text, fontsize=8, color="0.35")
