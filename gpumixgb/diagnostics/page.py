"""One HTML page that needs no other file, no script and no network."""

import warnings
from base64 import b64encode
from collections.abc import Hashable, Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from matplotlib import rc_context
from matplotlib.figure import Figure

from gpumixgb import __version__
from gpumixgb.atomic import replacing
from gpumixgb.diagnostics.agreement import unchecked
from gpumixgb.diagnostics.missing import largest
from gpumixgb.diagnostics.pictures import Pictures
from gpumixgb.diagnostics.summary import html_table, tag
from gpumixgb.errors import InputError
from gpumixgb.options import METHODS, STUDY_OPTIONS

if TYPE_CHECKING:
    from gpumixgb.imputations import Imputations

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
.warning { background: #fff5eb; border-left: 4px solid #dd6b20; padding: .6rem 1rem; }
@media print { .columns { max-height: none; } }
</style></head><body>
<h1>Imputation report</h1>
"""
_BOOSTING_OPTIONS = ("maxit", "bootstrap", "pmm_type", "pmm_k", "initial", "nrounds", "xgb_params")


def check_page(path: Path, source: Path | None = None) -> None:
    """Refuse a name that is not a page's, so that a slip cannot replace a table."""
    if source is not None and source.exists() and path.exists() and path.samefile(source):
        raise InputError(f"The report {str(path)!r} is the input file. Name another file.")
    if path.suffix.lower() not in (".html", ".htm") or (path.exists() and not path.is_file()):
        raise InputError(f"The report must be a file whose name ends in .html, not {str(path)!r}.")
    if not path.parent.is_dir():
        raise InputError(f"The report's folder {str(path.parent)!r} does not exist. Make it first.")


def write_page(
    imputations: "Imputations", pictures: Pictures, path: Path, columns: Sequence[Hashable]
) -> None:
    check_page(path)
    page = "\n".join([_HEAD, *_body(imputations, pictures, columns), "</body></html>\n"])
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def _body(imputations: "Imputations", pictures: Pictures, columns: Sequence[Hashable]) -> Iterator[str]:
    source, gaps, trace = pictures.reader.completions, pictures.gaps, pictures.trace
    yield tag(
        "p",
        f"{len(imputations)} completed table(s) of {source.n_rows:,} rows and {len(source.names):,} columns. "
        f"{sum(gaps.filled.values()):,} cells were filled in each, and {gaps.complete_rows:,} rows "
        f"({gaps.complete_rows / source.n_rows:.0%}) had no gap.",
    )
    for warning in [*imputations.warnings, *_cautions(pictures)]:
        yield tag("p", warning, 'class="warning"')

    yield tag("h2", "What was missing")
    head = ["column", "kind", "missing", "share", "filled", "R-hat" if imputations.rhat else ""]
    yield f'<div class="columns" tabindex="0">{html_table(head, _columns(imputations, pictures))}</div>'
    if any(gaps.missing.values()):
        yield _image(pictures.missing(), "The commonest patterns of missing values")

    yield tag("h2", "What was done")
    yield html_table([], _settings(imputations))

    if columns or any(gaps.filled.values()):
        yield tag("h2", "Observed and imputed values")
        yield tag(
            "p",
            "The two need not match: where gaps depend on other columns, a good imputation differs from the "
            "observed values. Look for impossible values, lost spread, and shifts that you cannot explain.",
        )
        yield _image(pictures.columns(columns), "Observed and imputed values, by column")

    yield tag("h2", "Do the chains agree?")
    yield tag(
        "p",
        unchecked(trace, pictures.settings)
        or "The lines should cross each other, with no common drift. R-hat is near 1 when they agree, but it "
        f"is noisy: in a run of this size, chance explains values up to {trace.rhat_limit():.1f}. "
        "For a category, the lines follow the codes of its levels.",
    )
    if trace.means.shape[1] > 1:
        traced = [name for name in columns if name in trace.names]
        yield _image(pictures.convergence(traced), "Each chain's mean and standard deviation, by iteration")


def _cautions(pictures: Pictures) -> Iterator[str]:
    if pictures.reader.inferred:
        yield (
            "The long form lacks the incomplete table (.imp 0), so gaps are known only where imputations "
            "differ. The counts here are too low, most of all for categories."
        )
    gaps = pictures.gaps
    if left := sum(gaps.missing.values()) - sum(gaps.filled.values()):
        yield f"{left:,} missing cell(s) were not filled, and are still gaps in the completed tables."


def _columns(imputations: "Imputations", pictures: Pictures) -> Iterator[list[object]]:
    source, gaps, rhat = pictures.reader.completions, pictures.gaps, imputations.rhat
    for position in dict.fromkeys([*largest(gaps.missing), *range(len(source.names))]):
        name = source.names[position]
        if position not in gaps.missing:
            yield [name, f"passed through: {imputations.passed_through[name]}", "", "", "", ""]
            continue
        missing, kind = gaps.missing[position], gaps.kinds[position].value
        counts = f"{missing:,}", f"{missing / source.n_rows:.1%}", f"{gaps.filled[position]:,}"
        yield [name, kind, *counts, f"{rhat[name]:.2f}" if name in rhat else ""]


def _settings(imputations: "Imputations") -> Iterator[tuple[str, object]]:
    settings = imputations.settings
    if imputations.seed is None:
        yield "method", "unknown: read from the long form"
    takes = METHODS[settings["method"]].takes if "method" in settings else None
    for name in "method", *STUDY_OPTIONS, *(_BOOSTING_OPTIONS if takes is None else takes):
        if name in settings and (settings[name] is not None or name == "pmm_type"):
            yield name, settings[name]
    yield "m", len(imputations)
    if imputations.seed is not None:
        yield from [("seed", imputations.seed), ("device", imputations.device)]
    yield "gpumixgb", __version__


def _image(figure: Figure, description: str) -> str:
    """The figure as SVG whose text the browser sets, so that names show in any script."""
    buffer = BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gpumixgb"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return (
        f'<img alt="{description}" src="data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}">'
    )
