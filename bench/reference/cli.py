"""Impute one table many times by each method and by its original, and set the results side by side."""

import argparse
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

import gpumixgb as gm
from bench.reference import study

METHODS = ("sample", "norm", "pmm", "cart", "rf", "amelia")
STORED = Path(__file__).with_name("originals.csv")


def stored() -> pd.DataFrame:
    """The summaries of R's imputations, by method and statistic."""
    return pd.read_csv(STORED, index_col=["method", "statistic"])


def ours(method: str, m: int, device: str) -> pd.DataFrame:
    holes = study.table()
    return study.summary(study.measure(holes, gm.impute(holes, method=method, m=m, seed=1, device=device)))


def original(method: str, m: int, rscript: str) -> pd.DataFrame:
    holes = study.table()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        holes.to_csv(path, index=False)
        script = Path(__file__).with_name("original.R")
        subprocess.run([rscript, script, path, method, str(m), *study.FACTORS], check=True)
        long = pd.read_csv(path)
    tables = (done.set_axis(holes.index) for _, done in long.groupby(long.index // len(holes)))
    return study.summary(study.measure(holes, tables))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.reference", description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--m", type=int, default=100, help="imputations by each")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--rscript", help=f"run the originals with this Rscript, and update {STORED.name}")
    args = parser.parse_args(argv)
    if args.m < 2:
        parser.error("--m must be at least 2.")
    theirs = {method: rows.droplevel("method") for method, rows in stored().groupby("method", sort=False)}
    try:
        for method in args.methods:
            if args.rscript:
                theirs[method] = original(method, args.m, args.rscript)
                pd.concat(theirs, names=["method"]).to_csv(STORED, float_format="%.5f")
            rows = study.contrast(ours(method, args.m, args.device), theirs[method])
            print(f"{method}\n{rows.round(3).to_string()}")
            print(
                f"mean |shift| {rows['shift'].abs().mean():.2f}, worst {rows['shift'].abs().max():.2f}, ",
                end="",
            )
            print(f"median sd_ratio {rows.sd_ratio.median():.2f}\n", flush=True)
    except (gm.InputError, gm.DeviceError, OSError, subprocess.CalledProcessError) as error:
        parser.error(str(error))
