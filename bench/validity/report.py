"""The summary as a Markdown table, with the targets that are missed."""

from collections.abc import Collection

import pandas as pd

from bench.validity.targets import is_icc, missed

_NOTES = """\
Bias is absolute, against the same rows with no gaps, in pooled standard errors. After ± is the Monte Carlo
error of one estimand's bias: the mean one, and the worst estimand's. A method with no bias shows a mean bias
of about 0.8 times that error. Coverage leaves out the ICC."""


def markdown(summary: pd.DataFrame, judged: Collection[str]) -> str:
    """Write a row for each study, size and method. The `judged` methods are held against the targets."""
    lines = []
    for (study, n), rows in summary.groupby(["study", "n"], sort=False):
        by_method = {name: part.set_index("estimand") for name, part in rows.groupby("method", sort=False)}
        for method, estimands in by_method.items():
            misses = "; ".join(missed(study, n, method, by_method))
            verdict = f"**missed: {misses}**" if misses else "met"
            cells = _cells(estimands, by_method.get("mice"))
            verdict = verdict if method in judged else ""
            lines.append({"study": study, "n": f"{n:,}", "method": method, **cells, "targets": verdict})
    header = [name for name in lines[0] if any(line[name] for line in lines)]
    table = [header, ["---"] * len(header), *([line[name] for name in header] for line in lines)]
    return "\n".join(f"| {' | '.join(row)} |" for row in table) + f"\n\n{_NOTES}"


def _cells(rows: pd.DataFrame, mice: pd.DataFrame | None) -> dict[str, str]:
    bias, coverage = rows.bias_in_se.abs(), rows.coverage[~is_icc(rows)]
    worst = bias.fillna(float("inf")).idxmax()
    widths = rows.width / mice.width if mice is not None and mice is not rows else None
    return {
        "runs": str(rows.runs.max()),
        "mean bias": _with_error(bias.mean(), rows.mc_error.mean()),
        "worst bias": _with_error(bias[worst], rows.mc_error[worst]),
        "of": f"`{worst}`",
        "mean bias, unscaled": f"{rows.bias.abs().mean():.3f}" if set(rows.study) == {"section3"} else "",
        "mean coverage": f"{coverage.mean():.1%}",
        "worst coverage": f"{coverage.min():.1%}",
        "ICC bias": ", ".join(f"{value:+.3f}" for value in rows.bias[is_icc(rows)]),
        "width / mice's: mean, most": "" if widths is None else f"{widths.mean():.2f}, {widths.max():.2f}",
    }


def _with_error(value: float, error: float) -> str:
    return f"{value:.2f}" + ("" if pd.isna(error) else f" ± {error:.2f}")
