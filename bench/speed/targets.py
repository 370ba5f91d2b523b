"""The goals, and whether one run meets them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

Record = Mapping[str, Any]

MATCHING_ROWS, MATCHING_SECONDS = 5_000_000, 0.01
TABLES_PER_CHAIN = 2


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
TARGETS = (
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
    Target(
        "equal work: CPU 0.91x bare XGBoost (1.1x its time)",
        "ours-cpu-boot",
        ("bare-xgboost",),
        1 / 1.1,
        _equal(),
    ),
    Target("defaults: GPU 10x the fastest tree peer, from 1e5 rows", "ours-cuda", _TREES, 10, _large),
    Target("defaults: GPU 20x linear mice, from 1e5 rows", "ours-cuda", ("r-mice",), 20, _large),
    Target("defaults: the same, with scikit-learn standing in", "ours-cuda", ("sklearn",), 20, _large),
    Target(
        "pmm: GPU 20x R's mice, at 1e5 rows",
        "ours-cuda-pmm",
        ("r-mice",),
        20,
        lambda case: case["rows"] == 10**5,
    ),
    Target("one iteration: CPU 2x the port", "ours-cpu-1", ("plain-cpu",), 2, bool),
    Target("one iteration: CPU 2x miceforest", "ours-cpu-1", ("miceforest-1",), 2, bool),
)


def verdicts(run: Record) -> Iterator[Verdict]:
    """Each target on each case that measured it. A ratio is always between two times of this run."""
    if run["form"] == "speed":
        for target in TARGETS:
            yield from list(_ratios(target, run)) or [Verdict(target.name, "", "", "not measured")]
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
            name = f"working memory under {TABLES_PER_CHAIN} float32 tables a chain"
            measured = f"{tables:.2f} ({record['contestant']}, {chains} at once)"
            yield Verdict(name, record["case"], measured, _word(tables < TABLES_PER_CHAIN))


def _ratios(target: Target, run: Record) -> Iterator[Verdict]:
    timed = {(record["case"], record["contestant"]): record for record in run["times"] if _least(record)}
    for case in run["cases"]:
        ours = timed.get((case["case"], target.ours))
        peers = [timed[key] for name in target.peers if (key := (case["case"], name)) in timed]
        if not (ours and peers and target.covers(case)):
            continue
        peer = min(peers, key=_least)
        ratio, cores = _least(peer) / _least(ours), run["machine"]["cores"]
        if "seconds" in ours and "seconds" in peer:
            measured, outcome = f"{ratio:.2f}x", _word(ratio >= target.need)
        elif "seconds" in ours:
            measured, outcome = f"more than {ratio:.2f}x", "met" if ratio >= target.need else "undecided"
        elif "seconds" in peer:
            measured, outcome = f"less than {ratio:.2f}x", "missed" if ratio < target.need else "undecided"
        else:
            measured, outcome = "both past the limit", "undecided"
        if len(target.peers) > 1:
            measured += f" ({peer['contestant']}, of {len(peers)})"
        if target.cores not in (None, cores):
            outcome = f"undecided: on {cores} cores"
        yield Verdict(target.name, case["case"], measured, outcome)


def _least(record: Record) -> float | None:
    """A time, or the limit that it passed."""
    return record.get("seconds", record.get("more_than"))


def _word(met: bool) -> str:
    return "met" if met else "missed"
