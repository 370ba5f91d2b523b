"""python -m bench.validity: run the studies, and report bias, coverage and interval width."""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pandas as pd

from bench.validity import holdout, known, studies
from bench.validity.imputers import NAMES, Imputers
from bench.validity.report import markdown
from bench.validity.runner import one_run, summarise, truth

GROUPS = {"tuning": studies.TUNING, "holdout": holdout.STUDIES, "known": known.STUDIES}
STUDIES = {name: study for group in GROUPS.values() for name, study in group.items()}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.validity", description=__doc__)
    add = parser.add_argument
    add(
        "--studies",
        nargs="+",
        choices=[*GROUPS, *STUDIES],
        default=["tuning", "holdout"],
        metavar="NAME",
        help=f"groups or studies: {', '.join([*GROUPS, *STUDIES])}",
    )
    add(
        "--methods",
        nargs="+",
        choices=NAMES,
        help="the first is judged (default: ours, complete cases, a linear imputer)",
    )
    add("--sizes", nargs="+", type=int, help="numbers of rows (default: each study's own)")
    add("--runs", type=int, default=200)
    add("--device", default="cpu")
    add("--jobs", type=int, default=os.cpu_count(), help="processes, each on one core")
    add("--rscript", default="Rscript")
    add("--out", type=Path, default=Path("validity-results"), help="runs that are already there are kept")
    return parser.parse_args()


def _run(name: str, n: int, method: str, imputers: Imputers, run: int) -> pd.DataFrame:
    return one_run(name, STUDIES[name], n, method, imputers, run).assign(run=run)


def _truth(name: str, out: Path) -> pd.Series:
    path = out / f"{name}-truth.csv"
    if not path.exists():
        truth(STUDIES[name]).to_csv(path)
    return pd.read_csv(path, index_col=0).iloc[:, 0]


def main() -> None:
    args = _arguments()
    imputers = Imputers(rscript=args.rscript, options={"device": args.device})
    methods = args.methods or ["mixgb-oob", "complete-cases", "mice" if imputers.has_mice() else "linear"]
    names = [name for choice in args.studies for name in GROUPS.get(choice, [choice])]
    if "analysis" in methods and (lacking := [name for name in names if not STUDIES[name].model]):
        raise SystemExit(f"{lacking[0]} names no model. Use `analysis` with --studies known.")
    args.out.mkdir(parents=True, exist_ok=True)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    summaries = {}
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        for name, n, method in (
            (a, n, c) for a in names for n in args.sizes or STUDIES[a].sizes for c in methods
        ):
            path = args.out / f"{name}-{n}-{method}.csv"
            parts = [pd.read_csv(path, index_col=0)] if path.exists() else []
            left = range(parts[0].run.max() + 1 if parts else 0, args.runs)
            runs = pd.concat([*parts, *pool.map(partial(_run, name, n, method, imputers), left)])
            runs.to_csv(path)
            summaries[name, n, method] = summary = summarise(runs, _truth(name, args.out))
            print(f"{name} n={n} {method}: worst coverage {summary.coverage.min():.1%}", flush=True)
    table = pd.concat(summaries, names=["study", "n", "method"]).reset_index()
    table.to_csv(args.out / "summary.csv", index=False, float_format="%.4g")
    print(markdown(table, methods[0]))
