"""The frame of pooled descriptives, which prints as a paper's Table 1."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

import pandas as pd

KEYS, FIGURES = ["column", "level", "statistic", "group"], ["estimate", "conf_low", "conf_high"]
_STATISTICS = {"mean": "mean", "sd": "SD", "median": "median"}


class TableOne(pd.DataFrame):
    """The pandas frame that `Imputations.describe` returns. Any frame made from it prints as usual."""

    @classmethod
    def of(cls, records: Sequence[tuple[Any, ...]], heads: list[str], m: int, notes: list[str]) -> "TableOne":
        """Make the frame. `heads` are the printed names of the groups, and `notes` go below the table."""
        columns = zip(KEYS + FIGURES, zip(*records, strict=True), strict=True)
        frame = cls(
            {name: pd.Series(cells, dtype=object if name in KEYS else float) for name, cells in columns}
        )
        title = f"Estimates and 95% intervals, pooled over {m} imputations"
        frame.attrs["table_one"] = {"title": title, "heads": heads, "notes": notes, "rows": len(frame)}
        return frame

    def _layout(self) -> dict[str, Any] | None:
        """Get the title, heads and notes, unless the frame has been changed in place."""
        layout = self.attrs.get("table_one")
        unchanged = (
            layout
            and list(self.columns) == KEYS + FIGURES
            and list(self.index) == list(range(layout["rows"]))
        )
        return layout if unchanged else None

    def __repr__(self) -> str:
        if not (layout := self._layout()):
            return super().__repr__()
        from rich.cells import cell_len

        rows = [["", *layout["heads"]], *printed_rows(self, len(layout["heads"]))]
        rows = [[_printable(cell) for cell in row] for row in rows]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines = []
        for label, *cells in rows:
            right = (
                " " * (width - cell_len(cell)) + cell for cell, width in zip(cells, widths[1:], strict=True)
            )
            lines.append("   ".join([label + " " * (widths[0] - cell_len(label)), *right]).rstrip())
        return "\n".join([layout["title"], *lines, *map(_printable, layout["notes"])])

    def _repr_html_(self) -> str | None:
        if not (layout := self._layout()):
            return super()._repr_html_()
        table = as_html(
            layout["title"], layout["heads"], printed_rows(self, len(layout["heads"])), layout["notes"]
        )
        # The classes keep a notebook's MathJax from reading dollar signs in names.
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}</div>'


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def as_html(title: str, heads: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str]) -> str:
    """Write printed rows as an HTML table, with all their text escaped."""
    lines = ["<th></th>" + "".join(f'<th style="text-align:right">{escape(head)}</th>' for head in heads)]
    for label, *cells in rows:
        line = f'<td style="text-align:left;white-space:pre-wrap">{escape(label)}</td>'
        lines.append(line + "".join(f'<td style="text-align:right">{escape(cell)}</td>' for cell in cells))
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f"<p>{escape(title)}</p><table>{body}</table>" + "".join(
        f"<p>{escape(note)}</p>" for note in notes
    )


def printed_rows(frame: pd.DataFrame, groups: int, rough_medians: bool = False) -> list[list[str]]:
    """Lay the frame out with a label and then a cell for each of its `groups`.

    Numbers show three digits of the column's SD, and more where an interval needs them. `rough_medians` show
    two, as a median is some row's value.
    """
    records = list(zip(*(frame[name].tolist() for name in KEYS + FIGURES), strict=True))
    columns: dict[Any, list[list[tuple[Any, ...]]]] = {}
    for start in range(0, len(records), groups):
        columns.setdefault(records[start][0], []).append(records[start : start + groups])
    return [row for name, lines in columns.items() for row in _column_rows(str(name), lines, rough_medians)]


def _column_rows(name: str, lines: list[list[tuple[Any, ...]]], rough_medians: bool) -> Iterator[list[str]]:
    if lines[0][0][2] == "share":
        cells = {line[0][1]: [_cell(record[4:], 1, 100) for record in line] for line in lines}
        if len(cells) == 2 and set(cells) == {0, 1}:
            yield [f"{name}, %", *cells[1]]
            return
        yield [f"{name}, %", *[""] * len(lines[0])]
        yield from ([f"  {level}", *row] for level, row in cells.items())
        return
    spread = max(
        (record[4] for line in lines for record in line if record[2] == "sd" and record[4] > 0), default=0
    )
    if not spread:
        spread = max((abs(record[4]) for line in lines for record in line if abs(record[4]) > 0), default=1)
    rough = 1 - math.floor(math.log10(spread))
    widths = [record[6] - record[5] for record in lines[0] if record[6] - record[5] > 1e-9 * spread]
    fine = max(rough + 1, 0, *(-math.floor(math.log10(width / 2)) for width in widths))
    yield [name, *[""] * len(lines[0])]
    for line in lines:
        digits = rough if rough_medians and line[0][2] == "median" else fine
        yield [f"  {_STATISTICS[line[0][2]]}", *(_cell(record[4:], digits) for record in line)]


def _cell(figures: Sequence[float], digits: int, unit: float = 1) -> str:
    estimate, low, high = (f"{round(unit * value, digits):z,.{max(digits, 0)}f}" for value in figures)
    if math.isnan(figures[0]):
        return "-"
    return estimate if math.isnan(figures[1] + figures[2]) else f"{estimate} ({low} to {high})"
