"""Imputations as a few lines of text or HTML. Every name from a user's table is escaped here."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from gpumixgb.imputations import Imputations

_MOST_ROWS = 20


def tag(name: str, text: object, attributes: str = "") -> str:
    return f"<{name}{attributes and ' '}{attributes}>{escape(str(text))}</{name}>"


def html_table(head: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    lines = ["".join(tag("th", cell) for cell in head)] if head else []
    lines += ["".join(tag("td", cell) for cell in row) for row in rows]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _parts(imputations: "Imputations") -> tuple[pd.DataFrame, list[str]]:
    """A row for each of the most filled columns, and the lines that follow."""
    filled, rhat = imputations.filled, imputations.rhat
    names = sorted(filled, key=lambda name: -filled[name])[:_MOST_ROWS]
    table = pd.DataFrame({"column": list(map(str, names)), "filled": [f"{filled[name]:,}" for name in names]})
    if rhat:
        table["R-hat"] = [f"{rhat[name]:.2f}" if name in rhat else "" for name in names]
    notes = [f"... and {len(filled) - len(names):,} more columns."] if len(filled) > len(names) else []
    if passed := list(imputations.passed_through):
        notes.append(f"Passed through: {', '.join(map(repr, passed[:10]))}{', ...' * (len(passed) > 10)}")
    return table, notes + [f"Warning: {warning}" for warning in imputations.warnings]


def as_text(imputations: "Imputations") -> str:
    table, notes = _parts(imputations)
    table["column"] = [name if name.isprintable() else repr(name) for name in table["column"]]
    return "\n".join([repr(imputations), *([table.to_string(index=False)] if len(table) else []), *notes])


def as_html(imputations: "Imputations") -> str:
    table, notes = _parts(imputations)
    body = html_table(list(table), table.to_numpy()) if len(table) else ""
    parts = tag("p", repr(imputations)[1:-1]), body, *(tag("p", note) for note in notes)
    # The classes keep a notebook's MathJax from reading dollar signs in names.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
