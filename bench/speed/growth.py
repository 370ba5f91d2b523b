"""How the time grows with width, groups, clusters and options: pairs of runs, and their target ratios."""

from typing import NamedTuple


class Growth(NamedTuple):
    """`run` may take `most` times as long as `reference`. Each is a case and a contestant."""

    name: str
    run: tuple[str, str]
    reference: tuple[str, str] | None
    most: float | None
    """Seconds where there is no reference, and None where the ratio is only reported."""


def _option(name: str, suffix: str) -> Growth:
    return Growth(name, ("nonlinear-1e5x31", f"ours-cpu-{suffix}"), ("nonlinear-1e5x31", "ours-cpu"), None)


def _against_r(method: str) -> Growth:
    runs = ("nonlinear-1e5x31", f"ours-cpu-{method}"), ("nonlinear-1e5x31", f"r-mice-{method}")
    return Growth(f"`{method}` against R's", *runs, 1)


GROWTH = {
    "width": Growth("2,000 columns against 500", ("width-2000", "ours-cpu"), ("width-500", "ours-cpu"), 4),
    "square": Growth("2,000 incomplete columns of 2,000 rows", ("square", "ours-cpu"), None, 600),
    "by": Growth(
        "`by`, 1,000 groups against 10", ("groups-1000", "ours-cpu-by"), ("groups-10", "ours-cpu-by"), 5
    ),
    "analysis": _option("`analysis=` against the default", "analysis"),
    "fit": _option("`Imputer.fit` against the default", "fit"),
    "bounds": _option("`bounds` against the default", "bounds"),
    "cart": _against_r("cart"),
    "rf": _against_r("rf"),
    "clusters": Growth(
        "1e6 rows in 1e5 clusters against none",
        ("clustered-1e6", "ours-cpu"),
        ("unclustered-1e6", "ours-cpu"),
        2,
    ),
    "2l.pan": Growth(
        "1e5 clustered rows against 2l.pan",
        ("clustered-1e5", "ours-cpu"),
        ("clustered-1e5", "r-mice-2l.pan"),
        0.1,
    ),
}


def schedule(names: list[str]) -> dict[str, list[str]]:
    """List the contestants to time on each case, so that a run that comparisons share is made once."""
    cases: dict[str, list[str]] = {}
    for name in names:
        for case, contestant in filter(None, (GROWTH[name].reference, GROWTH[name].run)):
            if contestant not in cases.setdefault(case, []):
                cases[case].append(contestant)
    return cases
