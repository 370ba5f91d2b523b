"""A figure as SVG whose text the browser sets, so that names show in any script.

`savefig` does that only through `rcParams`, and warns of each glyph that its own font lacks. Those settings
and the warning filters belong to the whole process, so this renderer takes their place.
"""

import re
from io import StringIO
from typing import Any

from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font


class _Renderer(RendererSVG):
    def get_text_width_height_descent(self, s: str, prop: Any, ismath: Any) -> tuple[float, float, float]:
        font = get_font(findfont(prop))
        measured = "".join(letter if font.get_char_index(ord(letter)) else "W" for letter in s)
        return super().get_text_width_height_descent(measured, prop, ismath)

    def draw_text(
        self,
        gc: Any,
        x: float,
        y: float,
        s: str,
        prop: Any,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        if ismath:
            return super().draw_text(gc, x, y, s, prop, angle, ismath, mtext)
        # The browser's font may be narrower, so the text is anchored at the side that it is aligned to.
        side = {"center": 1, "right": 2}.get(mtext.get_horizontalalignment() if mtext else "left", 0)
        return self.writer.element(
            "text",
            s,
            x=f"{side / 2 * self.get_text_width_height_descent(s, prop, False)[0]:.2f}",
            transform=f"translate({x:.2f} {y:.2f}) rotate({-angle:g})",
            style=f"font: {prop.get_size_in_points():g}px 'DejaVu Sans', sans-serif; white-space: pre; "
            f"fill: {to_hex(gc.get_rgb())}; text-anchor: {('start', 'middle', 'end')[side]}",
        )


def as_svg(figure: Figure) -> str:
    """Draw a figure that is not needed afterwards. The same figure gives the same text."""
    figure.set_dpi(72)
    width, height = 72 * figure.get_size_inches()
    renderer = _Renderer(width, height, text := StringIO(), metadata={"Date": None})
    FigureCanvasSVG(figure).get_renderer = lambda: renderer  # type: ignore[attr-defined]
    figure.draw(renderer)
    renderer.finalize()
    numbers: dict[str, int] = {}  # In place of random identifiers.
    return re.sub(
        r'(?:(?<= id=")|(?<=href="#)|(?<="url\(#))[mp][0-9a-f]{10}',
        lambda found: f"i{numbers.setdefault(found[0], len(numbers))}",
        text.getvalue(),
    )
