"""The goals, and whether one run meets them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from bench.speed.growth import GROWTH

Record = Mapping[str, Any]

MATCHING_ROWS, MATCHING_SECONDS = 5_000_000, 0.01
TABLES_PER_CHAIN = 2
TREE_SHARE, ERROR_RATIO = 1 / 3, 1.02
"""Against the baseline: the trees summed over the cases, and NRMSE and PFC in each."""


class Verdict(NamedTuple):
    target: str
    case: str
    measured: str
    outcome: str


class Target(NamedTuple):
    """`ours` must be `need` times as fast as the fastest of `peers`, on the cases that it `covers`."""

    name: str
    ours: str
    peers: tuple[str, ...]
    need: float
    covers: Callable[[Record], bool]
    cores: int | None = None


def _equal(least: int = 0) -> Callable[[Record], bool]:
    return lambda case: case["equal_work"] and case["rows"] >= least


def _large(case: Record) -> bool:
    return case["rows"] >= 10**5


_TREES = ("plain-cuda", "plain-cpu", "miceforest", "miceforest-1", "r-mixgb")
_PEERS = ("r-mice", "miceforest", "sklearn")
TARGETS = (
    Target(
        "defaults: CPU 10x the fastest peer, generated tables from 1e5 rows",
        "ours-cpu",
        _PEERS,
        10,
        lambda case: _large(case) and case["source"].startswith("generated"),
    ),
    Target("defaults: CPU faster than each peer", "ours-cpu", _PEERS, 1, bool),
    Target(
        "defaults: CPU 3x the baseline, from 1e4 rows",
        "ours-cpu",
        ("baseline",),
        3,
        lambda case: case["rows"] >= 10**4,
    ),
    Target(
        "defaults: the same 5x, on wide, flights and 1e6 x 51",
        "ours-cpu",
        ("baseline",),
        5,
        lambda case: case["case"] in ("wide", "flights") or (case["rows"], case["columns"]) == (10**6, 51),
    ),
    Target("equal work: GPU 2x the port on the GPU", "ours-cuda-boot", ("plain-cuda",), 2, _equal()),
    Target("equal work: the same 5x, from 1e6 rows", "ours-cuda-boot", ("plain-cuda",), 5, _equal(10**6)),
    Target(
        "equal work: GPU 10x the port on 16 cores, 1e6 x 51",
        "ours-cuda-boot",
        ("plain-cpu",),
        10,
        lambda case: (case["rows"], case["columns"]) == (10**6, 51),
        cores=16,
    ),
    Target("defaults: GPU 10x the fastest tree peer, from 1e5 rows", "ours-cuda", _TREES, 10, _large),
    Target("defaults: GPU 20x linear mice, from 1e5 rows", "ours-cuda", ("r-mice",), 20, _large),
    Target("defaults: the same, with scikit-learn standing in", "ours-cuda", ("sklearn",), 20, _large),
    Target("pmm: GPU 20x R's mice, from 1e5 rows", "ours-cuda-pmm", ("r-mice",), 20, _large),
)


def verdicts(run: Record) -> Iterator[Verdict]:
    """Judge each target on each case that measured it. A ratio is always between two times of this run."""
    if run["form"] == "speed":
        for target in TARGETS:
            yield from list(_ratios(target, run)) or [Verdict(target.name, "", "", "not measured")]
        yield from _against_baseline(run)
    if run["form"] == "growth":
        yield from _growth(run)
    for step in run["steps"]:
        if (step["step"], step.get("device"), step.get("rows")) == ("matching", "cuda", MATCHING_ROWS):
            name, seconds = f"matching under {MATCHING_SECONDS * 1000:g} ms on an H100", step.get("seconds")
            if seconds:
                yield Verdict(
                    name, "5e6 by 5e6", f"{seconds * 1000:.2f} ms", _word(seconds < MATCHING_SECONDS)
                )
    cases = {case["case"]: case for case in run["cases"]}
    for record in run["times"]:
        used = record.get("device_bytes" if "cuda" in record["contestant"] else "host_bytes")
        if used and "chains_at_once" in record:
            case, chains = cases[record["case"]], record["chains_at_once"]
            tables = used / chains / (4 * case["rows"] * case["columns"])
            name = f"working memory of at most {TABLES_PER_CHAIN} float32 tables a chain"
            measured = f"{tables:.2f} ({record['contestant']}, {chains} at once)"
            yield Verdict(name, record["case"], measured, _word(tables <= TABLES_PER_CHAIN))


def _ratios(target: Target, run: Record) -> Iterator[Verdict]:
    timed = _timed(run)
    for case in run["cases"]:
        ours = timed.get((case["case"], target.ours))
        peers = [timed[key] for name in target.peers if (key := (case["case"], name)) in timed]
        if not (ours and peers and target.covers(case)):
            continue
        peer = min(peers, key=_least)
        cores = run["machine"]["cores"]
        measured, outcome = _ratio(peer, ours, target.need, at_least=True)
        if len(target.peers) > 1:
            measured += f" ({peer['contestant']}, of {len(peers)})"
        if target.cores not in (None, cores):
            outcome = f"undecided: on {cores} cores"
        yield Verdict(target.name, case["case"], measured, outcome)


def _ratio(top: Record, bottom: Record, limit: float, at_least: bool) -> tuple[str, str]:
    """Give the ratio of two times, and its outcome. A run that passed the time limit gives only a bound."""
    ratio = _least(top) / _least(bottom)
    above, met = ratio >= limit, ratio >= limit if at_least else ratio <= limit
    if "seconds" in top and "seconds" in bottom:
        return f"{ratio:.2f}x", _word(met)
    if "seconds" in bottom:
        return f"more than {ratio:.2f}x", _word(at_least) if above else "undecided"
    if "seconds" in top:
        return f"less than {ratio:.2f}x", "undecided" if above else _word(not at_least)
    return "both past the limit", "undecided"


def baseline_pairs(run: Record) -> list[tuple[Record, Record]]:
    """Pair our record with the baseline's, on each case where both have a time or passed the limit."""
    timed = _timed(run)
    return [
        (ours, timed[case, "baseline"])
        for (case, name), ours in timed.items()
        if name == "ours-cpu" and (case, "baseline") in timed
    ]


def _against_baseline(run: Record) -> Iterator[Verdict]:
    pairs = [pair for pair in baseline_pairs(run) if all("trees" in record for record in pair)]
    grown, before = (sum(pair[side]["trees"] for pair in pairs) for side in (0, 1))
    if before:
        measured, met = f"{grown / before:.2f} ({grown:,} of {before:,})", grown <= TREE_SHARE * before
        yield Verdict("at most a third of the baseline's trees", f"{len(pairs)} cases", measured, _word(met))
    for score in "nrmse", "pfc":
        name = f"{score.upper()} at most {ERROR_RATIO} times the baseline's"
        for ours, baseline in pairs:
            if baseline.get(score):
                ratio = ours[score] / baseline[score]
                yield Verdict(name, ours["case"], f"{ratio:.3f}", _word(ratio <= ERROR_RATIO))


def _growth(run: Record) -> Iterator[Verdict]:
    timed = _timed(run)
    for growth in GROWTH.values():
        record = timed.get(growth.run)
        reference = timed.get(growth.reference) if growth.reference else {"seconds": 1}
        if not (record and reference):
            continue
        measured, outcome = _ratio(record, reference, growth.most or 0, at_least=False)
        unit = "x" if growth.reference else " s"
        name = growth.name + (f": at most {growth.most:g}{unit}" if growth.most else "")
        yield Verdict(
            name, growth.run[0], measured.replace("x", unit), outcome if growth.most else "no target"
        )


def _timed(run: Record) -> dict[tuple[str, str], Record]:
    return {(record["case"], record["contestant"]): record for record in run["times"] if _least(record)}


def _least(record: Record) -> float | None:
    """A time, or the limit that it passed."""
    return record.get("seconds", record.get("more_than"))


def _word(met: bool) -> str:
    return "met" if met else "missed"
