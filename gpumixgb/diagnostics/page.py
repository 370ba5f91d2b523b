"""One HTML page that needs no other file, no script and no network, and shows no individual's values."""

from base64 import b64encode
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gpumixgb.analysis import table_one
from gpumixgb.analysis.describe import describe, why_undescribed
from gpumixgb.atomic import replacing
from gpumixgb.device import to_host
from gpumixgb.diagnostics.agreement import unchecked
from gpumixgb.diagnostics.cells import read_cells
from gpumixgb.diagnostics.disclosure import FEWEST, Disclosure, masked
from gpumixgb.diagnostics.missing import Gaps, largest
from gpumixgb.diagnostics.paragraph import methods_paragraph, percent
from gpumixgb.diagnostics.pictures import Pictures
from gpumixgb.diagnostics.summary import device_name, html_table, tag, warnings_of
from gpumixgb.diagnostics.svg import as_svg
from gpumixgb.engine.completed import Completed
from gpumixgb.errors import InputError
from gpumixgb.options import METHODS, STUDY_OPTIONS
from gpumixgb.table.column import Column
from gpumixgb.version import __version__

_HEAD = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Imputation report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1a202c; background: white; max-width: 62rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h2 { margin-top: 2rem; border-bottom: 1px solid #cbd5e0; }
img { display: block; max-width: 100%; margin: 1rem 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem 1.2rem .15rem 0; text-align: left; border-bottom: 1px solid #edf2f7; }
td:first-child { min-width: 8rem; overflow-wrap: anywhere; }
.columns { max-height: 32rem; overflow: auto; }
.columns th { position: sticky; top: 0; background: white; }
.columns :is(th, td):nth-child(n+3) { text-align: right; }
.table-one { overflow-x: auto; }
.table-one td { white-space: nowrap; }
.references { font-size: 13px; }
.warning { background: #fff5eb; border-left: 4px solid #dd6b20; padding: .6rem 1rem; }
@media print { .columns { max-height: none; } }
</style></head><body>
<h1>Imputation report</h1>
"""
_BOOSTING_OPTIONS = ("maxit", "bootstrap", "pmm_type", "pmm_k", "initial", "nrounds", "xgb_params")
_MOST_DESCRIBED = 40


def check_page(path: Path, source: Path | None = None) -> None:
    """Refuse a name that is not a page's, so that a slip cannot replace a table."""
    if source is not None and source.exists() and path.exists() and path.samefile(source):
        raise InputError(f"The report {str(path)!r} is the input file. Name another file.")
    if path.suffix.lower() not in (".html", ".htm") or (path.exists() and not path.is_file()):
        raise InputError(f"The report must be a file whose name ends in .html, not {str(path)!r}.")
    if not path.parent.is_dir():
        raise InputError(f"The report's folder {str(path.parent)!r} does not exist. Make it first.")


def write_page(completed: Completed, path: Path, columns: Sequence[Hashable]) -> None:
    """Write the report, whole or not at all."""
    check_page(path)
    with completed.device.current():
        page = "\n".join([_HEAD, *_body(completed, columns), "</body></html>\n"])
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def _body(completed: Completed, columns: Sequence[Hashable]) -> Iterator[str]:
    disclosure = Disclosure.of(completed)
    pictures = Pictures(completed, disclosure)
    tables, gaps, trace, settings = completed.completions, pictures.gaps, completed.trace, completed.settings
    least, most = ("", "") if tables.knows_gaps else ("at least ", "at most ")
    yield tag(
        "p",
        f"{tables.m} completed table(s) of {tables.n_rows:,} rows and {len(tables.names):,} columns. "
        f"In each, {least}{sum(gaps.filled.values()):,} cells were filled, and "
        f"{most}{gaps.complete_rows:,} rows ({percent(gaps.complete_rows, tables.n_rows)}) had no gap. "
        f"This page shows no label or extreme value that fewer than {FEWEST} "
        f"{'rows' if disclosure.individuals is None else 'clusters'} hold.",
    )
    for warning in [*warnings_of(completed), *_cautions(completed, gaps)]:
        yield tag("p", warning, 'class="warning"')

    described, table = _table_one(completed, disclosure)
    harmless = {*map(str, tables.names), *map(str, described["level"].dropna())}
    # A named model may have been set aside. Only a model file of release 0.1 has no record of that.
    formula = settings.get("outcome_model", settings.get("analysis"))
    text, references = methods_paragraph(completed, gaps, formula and masked(formula, harmless))
    yield tag("h2", "Methods, for a paper")
    yield tag("p", text)
    yield from (tag("p", reference, 'class="references"') for reference in references)

    yield tag("h2", "Table 1")
    yield f'<div class="table-one" tabindex="0">{table}</div>'

    yield tag("h2", "What was missing")
    head = ["column", "kind", f"{least}missing", "share", "filled", "R-hat" if trace.rhat() else ""]
    yield f'<div class="columns" tabindex="0">{html_table(head, _columns(completed, gaps))}</div>'
    if any(gaps.missing.values()):
        yield _image(pictures.missing(), "The commonest patterns of missing values")

    yield tag("h2", "What was done")
    yield html_table([], _settings(completed, harmless))

    if columns or any(gaps.filled.values()):
        yield tag("h2", "Observed and imputed values")
        yield tag(
            "p",
            "The two need not match: where gaps depend on other columns, a good imputation differs from the "
            "observed values. Look for lost spread, and for shifts that you cannot explain. Rare labels and "
            "sparse bins are joined here; imp.plot() shows them, and the extremes.",
        )
        yield _image(pictures.columns(columns), "Observed and imputed values, by column")

    yield tag("h2", "Do the chains agree?")
    yield tag(
        "p",
        unchecked(trace, settings)
        or "The lines should cross each other, with no common drift. R-hat is near 1 when they agree, but it "
        f"is noisy: in a run of this size, chance explains values up to {trace.rhat_limit():.1f}. "
        "For a category, the lines follow the codes of its levels.",
    )
    if trace.means.shape[1] > 1:
        traced = [name for name in columns if name in trace.names]
        yield _image(pictures.convergence(traced), "Each chain's mean and standard deviation, by iteration")


def _table_one(completed: Completed, disclosure: Disclosure) -> tuple[pd.DataFrame, str]:
    """Describe the columns as far as disclosure allows. Return the figures, and their HTML."""
    tables, nothing = completed.completions, pd.DataFrame({"level": []})
    if tables.m < 2:
        return nothing, tag("p", "Pooled estimates need at least 2 imputations.")
    unlisted = [*completed.passed_through, completed.settings.get("cluster")]
    candidates = [name for name in tables.names if name not in unlisted and tables.names.count(name) == 1]
    names = [
        name for name in candidates[:_MOST_DESCRIBED] if not why_undescribed(completed.read(name), False)
    ]
    parts = []
    if names:
        frame = describe(completed, columns=names)
        for name in names:
            column = read_cells(completed, tables.names.index(name)).column
            parts.append(_disclosed(frame[[key == name for key in frame["column"]]], column, disclosure))
    if not (parts := [part for part in parts if len(part)]):
        return nothing, tag("p", "No column can be described without giving values away.")
    figures, layout = pd.concat(parts), frame.attrs["table_one"]
    notes = [*layout["notes"], "Unweighted. Rare labels, and figures that a few rows decide, are left out."]
    if omitted := len(candidates) - len(parts):
        notes.append(f"{omitted:,} more column(s) are not shown.")
    rows = table_one.printed_rows(figures, groups=1, rough_medians=True)
    return figures, table_one.as_html(layout["title"], layout["heads"], rows, notes)


def _disclosed(figures: pd.DataFrame, observed: Column, disclosure: Disclosure) -> pd.DataFrame:
    """Drop a column's rare labels, or blank the figures that would give a value of it away."""
    if observed.kind.has_levels:
        common = np.flatnonzero(to_host(disclosure.common_levels(observed)))
        labels = replace(observed, labels=observed.labels[common]).levels
        return figures[[level in labels for level in figures["level"]]]
    if not (inner := disclosure.inner_range(observed)):
        return figures[:0]
    numbers = figures[table_one.FIGURES].to_numpy(copy=True)
    if disclosure.is_dominated(observed):
        numbers[:2] = np.nan
    low, high = (end + observed.origin for end in inner)
    numbers[2, (numbers[2] < low) | (numbers[2] > high)] = np.nan
    return figures.assign(**dict(zip(table_one.FIGURES, numbers.T, strict=True)))


def _cautions(completed: Completed, gaps: Gaps) -> Iterator[str]:
    if not completed.completions.knows_gaps:
        yield (
            "The long form lacks the incomplete table (.imp 0), so gaps are known only where imputations "
            "differ. The counts here are too low, most of all for categories."
        )
    if left := sum(gaps.missing.values()) - sum(gaps.filled.values()):
        yield f"{left:,} missing cell(s) were not filled, and are still gaps in the completed tables."


def _columns(completed: Completed, gaps: Gaps) -> Iterator[list[object]]:
    tables, rhat, passed = completed.completions, completed.trace.rhat(), completed.passed_through
    for position in dict.fromkeys([*largest(gaps.missing), *range(len(tables.names))]):
        name = tables.names[position]
        if position not in gaps.missing:
            yield [name, f"passed through: {passed[name]}" if name in passed else "assigned", "", "", "", ""]
            continue
        missing, kind = gaps.missing[position], gaps.kinds[position].value
        counts = f"{missing:,}", percent(missing, tables.n_rows), f"{gaps.filled[position]:,}"
        yield [name, kind, *counts, f"{rhat[name]:.2f}" if name in rhat else ""]


def _settings(completed: Completed, harmless: set[str]) -> Iterator[tuple[str, object]]:
    settings = completed.settings
    if completed.seed is None:
        yield "method", "unknown: read from the long form"
    takes = METHODS[settings["method"]].takes if "method" in settings else None
    names = "method", "cluster", "time", "outcome_model", *STUDY_OPTIONS
    for name in dict.fromkeys([*names, *(_BOOSTING_OPTIONS if takes is None else takes)]):
        if name in settings and (settings[name] is not None or name == "pmm_type"):
            yield name, _setting(name, settings[name], harmless)
    yield "m", completed.completions.m
    if completed.seed is not None:
        yield from [("seed", completed.seed), ("device", device_name(completed))]
    yield "gpumixgb", __version__


def _setting(name: str, value: Any, harmless: set[str]) -> object:
    """Show a setting without what may be a value of the table, such as a bound or a condition."""
    if name in ("outcome_model", "analysis"):
        return masked(value, harmless) if value else "none"
    if name == "delta":
        return "; ".join(
            f"{column}: {shift if isinstance(shift, Real) else f'{list(shift.values())} in chosen rows'}"
            for column, shift in value.items()
        )
    if name in ("cluster", "time", "by", "predictors") or name not in STUDY_OPTIONS:
        return value
    return f"for {', '.join(map(str, value))}" if isinstance(value, Mapping) else "given"


def _image(figure: Figure, description: str) -> str:
    image = b64encode(as_svg(figure).encode(errors="replace")).decode()
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{image}">'
