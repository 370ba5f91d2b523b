"""The summary table, as Markdown beside the targets."""

import pandas as pd

LEAST_COVERAGE, WIDEST = 0.90, 1.15
_CELL = ["study", "n"]


def markdown(summary: pd.DataFrame, method: str) -> str:
    """A row for each study and size: each method's worst coverage, and `method`'s worst bias and width."""
    lines = []
    others = [name for name in summary.method.unique() if name != method]
    header = ["study", "n", "runs", "worst coverage", "of", "worst bias / SE", *others, "width / mice's"]
    for (study, n), rows in summary.groupby(_CELL, sort=False):
        by = {name: part.set_index("estimand") for name, part in rows.groupby("method")}
        if method not in by:
            continue
        own = by[method]
        bias = (own.bias / (own.within + own.between) ** 0.5).abs().max()
        worst = [_coverage(by[name]) if name in by else "" for name in others]
        row = [
            study,
            f"{n:,}",
            own.runs.max(),
            _coverage(own, bold=True),
            f"`{own.coverage.idxmin()}`",
            f"{bias:.2f}",
        ]
        lines.append([*row, *worst, _width(own, by.get("mice"))])
    return "\n".join(
        "| " + " | ".join(map(str, line)) + " |" for line in [header, ["---"] * len(header), *lines]
    )


def _coverage(rows: pd.DataFrame, bold: bool = False) -> str:
    least = rows.coverage.min()
    return f"**{least:.1%}**" if bold and least < LEAST_COVERAGE else f"{least:.1%}"


def _width(own: pd.DataFrame, mice: pd.DataFrame | None) -> str:
    """The mean and the largest ratio. The target holds where mice itself covers every estimand."""
    if mice is None:
        return ""
    ratio = own.width / mice.width
    text = f"{ratio.mean():.2f}, {ratio.max():.2f}"
    if mice.coverage.min() < LEAST_COVERAGE:
        return f"({text})"
    return f"**{text}**" if round(ratio.max(), 2) > WIDEST else text
