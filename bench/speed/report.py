"""One run's results as Markdown tables."""

from collections.abc import Iterable, Sequence

from bench.speed.machine import SAMPLE_SECONDS
from bench.speed.profiled import PARTS
from bench.speed.targets import Record, baseline_pairs, verdicts

_NOTES = f"""\
A time runs from table in to m tables out, synchronised, and is the median of the runs (the lower, of
two). Memory is the peak above that in use with the table loaded, sampled every {SAMPLE_SECONDS:g} s: the
process's on the host, and the whole card's on the device. NRMSE, PFC and the ratio of imputed to true SD
are taken on removed cells. A proper random draw has an SD ratio near 1, and an NRMSE up to 1.41 times
that of the best prediction. Generated numbers are float32. Section 4's continuous and categorical columns
are independent, which lets early stopping end at once: judge the default method on the other cases."""
_WARM_UP = """\
Two calls on a small table with m=1, after the imports and before any timed run. CuPy keeps compiled
kernels on disk, so on a fresh machine the first GPU contestant compiles for the later ones."""


def hardware(run: Record) -> str:
    machine = run["machine"]
    host = f"{machine['cores']} cores of {machine['cpu']}, {machine['memory_gib']} GiB"
    limits = "".join(f", {name}={value}" for name, value in machine["thread_limits"].items())
    return f"{machine['gpu'] or 'No GPU seen by NVML'}; {host}{limits}"


def outcome(record: Record) -> str:
    """The time in seconds, or why there is none."""
    if "more_than" in record:
        return f"more than {record['more_than']:g} s"
    return _seconds(record["seconds"]) if "seconds" in record else record.get("note", "")


def markdown(run: Record) -> str:
    versions = [f"{name} {version}" for name, version in run["machine"]["versions"].items()]
    versions += sorted({f"R {record['version']}" for record in run["times"] if "version" in record})
    parts = [f"# Benchmark `{run['form']}`, {run['started']}", hardware(run) + ".", ", ".join(versions) + "."]
    if not run["finished"]:
        parts.append("The run did not finish.")
    parts.append(summary(run))
    if run["times"]:
        parts += ["## Accuracy and memory", _details(run), _NOTES, "## Cases", _cases(run)]
    if run["contestants"]:
        parts += ["## Contestants and their warm-up", _contestants(run), _WARM_UP]
    return "\n\n".join(parts) + "\n"


def summary(run: Record) -> str:
    """The compact part: times and targets."""
    absent = [f"{one['contestant']}: {one['note']}" for one in run["contestants"] if "note" in one]
    absent += [f"{one['case']}: {one['note']}" for one in run["cases"] if "note" in one]
    sections = {
        "Seconds": _times(run),
        "Against the baseline": _against_baseline(run),
        "Not run": "; ".join(absent),
        "Inside XGBoost, as shares of the chains' time": _shares(run),
        "Single steps": _steps(run),
        "Targets": _table(("target", "case", "measured", "outcome"), verdicts(run)),
    }
    return "\n\n".join(f"## {title}\n\n{body}" for title, body in sections.items() if body)


def _times(run: Record) -> str:
    cells = {(one["case"], one["contestant"]): outcome(one).partition(":")[0] for one in run["times"]}
    names = [one["contestant"] for one in run["contestants"] if "note" not in one]
    rows = [
        [label(case), *(cells.get((case["case"], name), "") for name in names)]
        for case in run["cases"]
        if "note" not in case
    ]
    return _table(["case", *names], rows)


def _against_baseline(run: Record) -> str:
    rows = [
        [ours["case"], outcome(ours), outcome(baseline)]
        + [
            " / ".join(format(one[name], spec) if name in one else "-" for one in (ours, baseline))
            for name, spec in (("trees", ","), ("nrmse", ".3f"), ("pfc", ".3f"))
        ]
        for ours, baseline in baseline_pairs(run)
    ]
    scores = (f"{name}, ours / baseline" for name in ("trees", "NRMSE", "PFC"))
    return _table(("case", "our seconds", "baseline's", *scores), rows)


def label(case: Record) -> str:
    return case["case"] + (" (stand-in)" if "stand-in" in case["source"] else "")


def _details(run: Record) -> str:
    rows = [
        [one["case"], one["contestant"], outcome(one), len(one.get("runs", ())) or ""]
        + [f"{one[name]:.3f}" if name in one else "" for name in ("nrmse", "pfc", "sd_ratio")]
        + [f"{one[name] / 2**20:,.0f}" if name in one else "" for name in ("host_bytes", "device_bytes")]
        for one in run["times"]
    ]
    return _table(
        ("case", "contestant", "seconds", "runs", "NRMSE", "PFC", "SD ratio", "host MiB", "device MiB"), rows
    )


def _cases(run: Record) -> str:
    keys = ("case", "rows", "columns", "incomplete", "m", "source")
    return _table(keys, ([case[key] for key in keys] for case in run["cases"] if "note" not in case))


def _contestants(run: Record) -> str:
    rows = [
        [
            one["contestant"],
            one["about"],
            one.get("note") or _seconds(one["first_call"]),
            _seconds(one.get("second_call")),
        ]
        for one in run["contestants"]
    ]
    return _table(("contestant", "what it is", "first call, s", "second call, s"), rows)


def _shares(run: Record) -> str:
    rows = [
        [one["case"], one["contestant"], outcome(one), one["chains_at_once"]]
        + [f"{share:.0%}" for share in (sum(shares.values()), *(shares.get(part, 0) for part in PARTS))]
        for one in run["times"]
        if (shares := one.get("xgboost_shares"))
    ]
    return _table(("case", "contestant", "seconds", "chains at once", "XGBoost", *PARTS), rows)


def _steps(run: Record) -> str:
    rows = [
        [
            one["step"],
            one.get("device", ""),
            one.get("rows", ""),
            outcome(one),
            _seconds(one.get("first_call")),
            len(one.get("runs", ())) or "",
        ]
        for one in run["steps"]
    ]
    return _table(("step", "device", "rows", "seconds", "first run", "runs"), rows)


def _seconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.3g}" if seconds < 100 else f"{seconds:.0f}"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Empty if there are no rows."""
    body = [[str(cell).replace("|", "/") for cell in row] for row in rows]
    lines = [header, ["---"] * len(header), *body] if body else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
