"""Imputations as a few lines of text or HTML. Every name from a user's table is escaped here."""

from collections.abc import Iterable, Sequence
from html import escape

import pandas as pd

from gpumixgb.diagnostics.agreement import chain_warning
from gpumixgb.engine.completed import Completed

_MOST_ROWS, _MOST_PAIRS = 20, 5
_STRUCTURE = {"cluster": "Clusters", "time": "Time", "outcome_model": "Imputed for the model"}


def tag(name: str, text: object, attributes: str = "") -> str:
    """Write an HTML element that holds plain text."""
    return f"<{name}{attributes and ' '}{attributes}>{escape(str(text))}</{name}>"


def html_table(head: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Write an HTML table that holds plain text."""
    lines = ["".join(tag("th", cell) for cell in head)] if head else []
    lines += ["".join(tag("td", cell) for cell in row) for row in rows]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def device_name(completed: Completed) -> str:
    """Name the device that the chains ran on, or else the one that analyses the tables."""
    return completed.chains.ran_on if completed.chains else completed.device.name


def warnings_of(completed: Completed) -> list[str]:
    """Say what is amiss, and what to do."""
    warnings = [warning] if (warning := chain_warning(completed.trace, completed.settings)) else []
    if pairs := [f"{first!r} and {second!r}" for first, second in completed.never_together]:
        more = f"; and {len(pairs) - _MOST_PAIRS:,} more pairs" * (len(pairs) > _MOST_PAIRS)
        warnings.append(
            f"No row has a value for both {'; '.join(pairs[:_MOST_PAIRS])}{more}. The data cannot say how "
            "such columns are related, so put only one of a pair in a model."
        )
    return warnings


def headline(completed: Completed) -> str:
    """Sum the imputations up in one line."""
    tables = completed.completions
    size = f"{tables.n_rows:,} rows and {len(tables.names):,} columns"
    cells = f", {sum(tables.counts().values()):,} cells filled" if completed.seed is not None else ""
    return f"Imputations: {tables.m} tables of {size}{cells}, on {device_name(completed)}"


def _parts(completed: Completed) -> tuple[pd.DataFrame, list[str]]:
    """Make a row for each of the most filled columns, and the lines that follow."""
    filled, rhat, settings = completed.completions.counts(), completed.trace.rhat(), completed.settings
    names = sorted(filled, key=lambda name: -filled[name])[:_MOST_ROWS]
    table = pd.DataFrame({"column": list(map(str, names)), "filled": [f"{filled[name]:,}" for name in names]})
    if rhat:
        table["R-hat"] = [f"{rhat[name]:.2f}" if name in rhat else "" for name in names]
    notes = [f"... and {len(filled) - len(names):,} more columns."] if len(filled) > len(names) else []
    notes += [
        f"{text}: {settings[key]!r}" for key, text in _STRUCTURE.items() if settings.get(key) is not None
    ]
    if passed := [name for name in completed.passed_through if name != settings.get("cluster")]:
        notes.append(f"Passed through: {', '.join(map(repr, passed[:10]))}{', ...' * (len(passed) > 10)}")
    return table, notes + [f"Warning: {warning}" for warning in warnings_of(completed)]


def as_text(completed: Completed) -> str:
    """Write the summary for a terminal."""
    table, notes = _parts(completed)
    table["column"] = [name if name.isprintable() else repr(name) for name in table["column"]]
    return "\n".join(
        [f"<{headline(completed)}>", *([table.to_string(index=False)] if len(table) else []), *notes]
    )


def as_html(completed: Completed) -> str:
    """Write the summary for a notebook."""
    table, notes = _parts(completed)
    body = html_table(list(table), table.to_numpy()) if len(table) else ""
    parts = tag("p", headline(completed)), body, *(tag("p", note) for note in notes)
    # The classes keep a notebook's MathJax from reading dollar signs in names.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
