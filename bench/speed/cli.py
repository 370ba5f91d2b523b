"""Time gpumixgb against its peers, and say which targets it meets."""

import json
import signal
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from fnmatch import filter as matching
from functools import partial
from pathlib import Path

from bench.checkout import checkout_path
from bench.speed import steps
from bench.speed.cases import CASES, FULL, GROWTH_WARM_UP, QUICK
from bench.speed.contestants import CONTESTANTS, GROWTH_CONTESTANTS, PROFILES
from bench.speed.growth import GROWTH, schedule
from bench.speed.plot import plot, plot_grid
from bench.speed.race import Rules, race
from bench.speed.report import hardware, markdown, summary
from bench.speed.results import Results
from bench.speed.targets import MATCHING_ROWS

_FORMS = """speed (the default): the contestants on the cases. kernel: the matching time, working memory and
the share of time inside XGBoost. interfaces: each way of using the package. growth: how the time grows with
width, groups, clusters and options. report: tables and plots from results files."""


def main(words: Sequence[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_intermixed_args(words)
    if (args.form == "report") != bool(args.results):
        parser.error("`report` needs results files, and no other form takes any")
    if args.form == "report":
        _report(args.results, args.out)
        return
    if args.contestants == ["baseline"] and not args.baseline:
        parser.error("the contestant `baseline` needs --baseline PATH")
    full = args.size == "full"
    limit = args.limit or (600 if full else 30)
    rules = Rules(args.repeats, limit, args.enough or (60 if full else 5), args.rscript)
    results = Results(
        args.out, args.form, {"size": args.size, **asdict(rules), "rscript": Path(rules.rscript).name}
    )
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _measure(args, full, rules, results)
        results.run["finished"] = True
    except KeyboardInterrupt:
        raise SystemExit("Stopped. The results so far are kept.") from None
    finally:
        signal.signal(signal.SIGTERM, before)
        results.save(with_plot=True)
        print(f"\n{hardware(results.run)}\n\n{summary(results.run)}", flush=True)


def _measure(args: Namespace, full: bool, rules: Rules, results: Results) -> None:
    if args.form == "interfaces":
        sizes = args.rows or ([1000, 10**6] if full else [1000, 50_000])
        steps.interfaces(args.steps, sizes, steps.usable(args.devices, results), rules, results)
        return
    if args.form == "growth":
        cases = schedule(args.comparisons)
        chosen = {name: GROWTH_CONTESTANTS[name] for names in cases.values() for name in names}
        race(cases, chosen, {}, rules, results, GROWTH_WARM_UP)
        return
    if args.form == "kernel":
        for device in steps.usable(args.devices, results):
            for size in args.rows or [MATCHING_ROWS if full or device == "cuda" else 10**5]:
                steps.matching(size, device, rules, results)
        cases, field = ["nonlinear-1e6x51" if full else "nonlinear-1e5x51"], PROFILES
    else:
        cases, field = FULL if full else QUICK, CONTESTANTS
    chosen = {
        name: field[name]
        for name in args.contestants or field
        if name in field and ("cuda" if field[name].on_gpu else "cpu") in args.devices
    }
    chosen.pop("baseline", None)
    if args.baseline:
        baseline = CONTESTANTS["baseline"]
        chosen["baseline"] = replace(baseline, options={**baseline.options, "checkout": args.baseline})
    race(dict.fromkeys(args.cases or cases, chosen), chosen, dict(args.file), rules, results)


def _report(files: list[Path], folder: Path) -> None:
    """Each run keeps its own tables, as times from different runs cannot be compared."""
    runs = [json.loads(file.read_text(encoding="utf-8")) for file in files]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "report.md").write_text("\n".join(map(markdown, runs)), encoding="utf-8")
    plot(runs, folder / "report.png")
    plot_grid(runs, folder / "grid.png")
    print(*(f"{hardware(run)}\n\n{summary(run)}" for run in runs), sep="\n\n")


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="python -m bench.speed", description=__doc__)
    add = parser.add_argument
    add(
        "form",
        nargs="?",
        default="speed",
        choices=("speed", "kernel", "interfaces", "growth", "report"),
        help=_FORMS,
    )
    add("results", nargs="*", type=_existing, help="for report: the .json files of earlier runs")
    add("--size", choices=("quick", "full"), default="quick", help="sets the defaults below (quick/full)")
    add("--out", type=Path, default=Path("speed-results"), help="the folder to write to (speed-results)")
    for option, names, default in (
        ("--cases", CASES, None),
        ("--contestants", CONTESTANTS | PROFILES, None),
        ("--devices", ("cuda", "cpu"), "*"),
        ("--comparisons", GROWTH, "*"),
        ("--steps", steps.INTERFACES, "*"),
    ):
        about = f"names or patterns, with commas between, run in that order: {', '.join(names)}"
        add(option, type=partial(_select, names), default=default, metavar="NAMES", help=about)
    add("--rows", type=_sizes, metavar="N,N", help="the sizes for matching and for interfaces")
    add("--repeats", type=_count, default=3, help="the most runs of each measurement (3)")
    add("--enough", type=_seconds, help="repeat no more once the runs add up to these seconds (5/60)")
    add("--limit", type=_seconds, help="stop a contestant or a command after these seconds a run (30/600)")
    add(
        "--file",
        type=_case_file,
        action="append",
        default=[],
        metavar="CASE=PATH",
        help="a CSV or Parquet file for a case; repeatable. Cells are removed from LIMIT_BAL and default"
        " (credit, from UCI), loss and cat1 (allstate, from Kaggle), and label and lepton_pT"
        " (higgs, from UCI)",
    )
    add("--baseline", type=checkout_path, metavar="PATH", help="time another checkout too, as `baseline`")
    add("--rscript", default="Rscript", metavar="PATH", help="the Rscript that has mice or mixgb")
    return parser


def _select(names: Iterable[str], patterns: str) -> list[str]:
    chosen = []
    for pattern in patterns.split(","):
        if not (found := matching(names, pattern)):
            raise ArgumentTypeError(f"nothing matches {pattern!r}; --help lists the names")
        chosen += found
    return list(dict.fromkeys(chosen))


def _seconds(text: str) -> float:
    if not float(text) > 0:
        raise ArgumentTypeError(f"must be above 0, not {text}")
    return float(text)


def _count(text: str) -> int:
    return max(1, int(_seconds(text)))


def _sizes(text: str) -> list[int]:
    return [_count(size) for size in text.split(",")]


def _existing(text: str) -> Path:
    if not Path(text).is_file():
        raise ArgumentTypeError(f"there is no file {text!r}")
    return Path(text)


def _case_file(text: str) -> tuple[str, Path]:
    case, _, path = text.partition("=")
    if case not in CASES:
        raise ArgumentTypeError(f"give CASE=PATH, such as credit=credit.csv, not {text!r}")
    return case, _existing(path)
