"""Run the studies, and report bias, coverage and interval width."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path

import pandas as pd

from bench.checkout import checkout_path, use_checkout
from bench.validity.groups import GROUPS, STUDIES
from bench.validity.imputers import NAMES, Imputers, applies
from bench.validity.report import markdown
from bench.validity.runner import one_run, summarise, truth


def _arguments(words: Sequence[str] | None) -> argparse.Namespace:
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
        help="each runs on the studies that it applies to (default: ours, complete cases, a linear imputer)",
    )
    add("--sizes", nargs="+", type=int, help="numbers of rows (default: each study's own)")
    add("--runs", type=int, default=200, help="counting those in --out; 0 only reports (200)")
    add("--device", default="cpu")
    add("--jobs", type=int, default=os.cpu_count(), help="processes, each on one core")
    add("--rscript", default="Rscript")
    add("--checkout", type=checkout_path, metavar="PATH", help="impute with the gpumixgb of another checkout")
    add("--out", type=Path, default=Path("validity-results"), help="runs that are already there are kept")
    add("--beside", nargs="+", type=Path, default=[], metavar="FOLDER", help="other results to report too")
    return parser.parse_args(words)


def _run(name: str, n: int, method: str, imputers: Imputers, run: int) -> pd.DataFrame:
    with warnings.catch_warnings(action="ignore"):
        return one_run(name, STUDIES[name], n, method, imputers, run).assign(run=run)


def _write(text: str, path: Path) -> None:
    """Replace a file in one step, so that a killed job leaves no part of a run."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.part")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def _simulate(
    pool: Executor, name: str, n: int, method: str, imputers: Imputers, runs: int, out: Path
) -> list[str]:
    """Do the runs that the folder lacks, saving each as it ends. Returns a message for each that failed."""
    path = out / f"{name}-{n}-{method}.csv"
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    due = sorted(set(range(runs)) - set(pd.read_csv(path).run if text else ()))
    futures, failures = {pool.submit(_run, name, n, method, imputers, run): run for run in due}, []
    for future in as_completed(futures):
        if error := future.exception():
            failures.append(f"{name} n={n} {method}, run {futures[future]}: {type(error).__name__}: {error}")
        else:
            text += future.result().to_csv(header=not text)
            _write(text, path)
    if due:
        print(f"{name} n={n} {method}: {len(due) - len(failures)} of {len(due)} runs done", file=sys.stderr)
    return failures


def _truth(name: str, n: int, folders: Sequence[Path]) -> pd.Series:
    """Read the true values from any of the folders, or compute them and keep them in the first."""
    paths = [folder / f"{name}-truth-{n}.csv" for folder in folders]
    if not any(path.exists() for path in paths):
        _write(truth(STUDIES[name], n).to_csv(), paths[0])
    return pd.read_csv(next(path for path in paths if path.exists()), index_col=0).iloc[:, 0]


def _summaries(name: str, n: int, methods: Sequence[str], folders: Sequence[Path]) -> dict[str, pd.DataFrame]:
    """Summarise these methods in the first folder, and all in the others.

    A method that an earlier folder has too is labelled with its folder's name.
    """
    summaries = {}
    for folder in folders:
        for method in methods if folder is folders[0] else NAMES:
            if (path := folder / f"{name}-{n}-{method}.csv").exists():
                label = f"{method} ({folder.name})" if method in summaries else method
                summaries[label] = summarise(pd.read_csv(path, index_col=0), _truth(name, n, folders))
    return summaries


def main(words: Sequence[str] | None = None) -> None:
    args = _arguments(words)
    imputers = Imputers(rscript=args.rscript, options={"device": args.device})
    methods = args.methods or ["default", "complete-cases", "mice" if imputers.has_mice() else "linear"]
    names = dict.fromkeys(name for choice in args.studies for name in GROUPS.get(choice, [choice]))
    args.out.mkdir(parents=True, exist_ok=True)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    summaries, failures = {}, []
    pool = ProcessPoolExecutor(args.jobs, get_context("spawn"), use_checkout, (args.checkout,))
    try:
        for name, n in [(study, size) for study in names for size in args.sizes or STUDIES[study].sizes]:
            for method in methods:
                if applies(method, STUDIES[name]):
                    failures += _simulate(pool, name, n, method, imputers, args.runs, args.out)
            for method, summary in _summaries(name, n, methods, [args.out, *args.beside]).items():
                summaries[name, n, method] = summary
    finally:
        pool.shutdown(cancel_futures=True)
    if summaries:
        table = pd.concat(summaries, names=["study", "n", "method"]).reset_index()
        table.to_csv(args.out / "summary.csv", index=False, float_format="%.4g")
        print(markdown(table, {methods[0], "default", "analysis"}))
    if failures:
        raise SystemExit(
            "\n".join([f"{len(failures)} runs failed, and are not in the table:", *failures[:20]])
        )
    if not summaries:
        raise SystemExit(
            "There are no runs to report. `analysis` needs a study with a model, and `2l` one with clusters."
        )
