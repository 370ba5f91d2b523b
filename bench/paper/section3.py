"""Section 3's simulation: one table, fresh gaps in each run, and a file for each run so that it resumes."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
import xgboost  # noqa: F401  (loads the OpenMP runtime that the jobs share out)
from threadpoolctl import threadpool_limits

from bench.paper.inputs import read_complete
from bench.validity.imputers import Imputers
from bench.validity.known import STUDIES
from bench.validity.runner import analyse
from gpumixgb.atomic import replacing
from gpumixgb.errors import InputError

STUDY = STUDIES["section3"]
_FACTORS = ("bin1", "ord1")


def read_table(path: Path) -> pd.DataFrame:
    columns = ["y", *(f"norm{number}" for number in range(1, 9)), *_FACTORS]
    return read_complete(path, columns, {"y.num": "y"}).astype(dict.fromkeys(_FACTORS, "category"))


def generate_table() -> pd.DataFrame:
    return STUDY.draw(np.random.default_rng(2022), STUDY.sizes[0])


def simulate(
    table: pd.DataFrame, methods: Sequence[str], runs: int, folder: Path, device: str, jobs: int
) -> None:
    """Do those of the first `runs` runs that the folder lacks."""
    _claim(folder, table)
    task = partial(_run, table, device, jobs, folder)
    due = [(name, run) for name in methods for run in range(runs) if not _file(folder, name, run).exists()]
    with ProcessPoolExecutor(jobs, get_context("spawn")) as workers:
        for done, (name, run) in enumerate((workers.map if jobs > 1 else map)(task, due), 1):
            print(f"{done}/{len(due)}: {name}, run {run}", flush=True)


def kept(folder: Path, method: str) -> list[pd.DataFrame]:
    """Read every finished run of a method."""
    return [pd.read_csv(path, index_col="estimand") for path in sorted((folder / method).glob("[0-9]*.csv"))]


def _claim(folder: Path, table: pd.DataFrame) -> None:
    """Tie the folder to this table, since runs on different tables must not be averaged."""
    digest = hashlib.sha256(table.to_numpy(np.float32).tobytes()).hexdigest()
    path = folder / "table.sha256"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(digest)
    elif path.read_text() != digest:
        raise InputError(f"{folder} holds runs on another table. Give that table, or another --out.")


def _file(folder: Path, method: str, run: int) -> Path:
    return folder / method / f"{run:04}.csv"


def _run(
    table: pd.DataFrame, device: str, jobs: int, folder: Path, which: tuple[str, int]
) -> tuple[str, int]:
    """Impute and save one run. Every method meets the same gaps, and the jobs share the cores."""
    method, run = which
    holes = STUDY.ampute(np.random.default_rng([3, run]), table)
    start = perf_counter()
    with threadpool_limits(max(1, (os.cpu_count() or 1) // jobs) if jobs > 1 else None):
        tables = Imputers(options={"device": device}).complete(method, holes, run, STUDY)
    seconds = perf_counter() - start
    path = _file(folder, method, run)
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as draft:
        analyse(STUDY, tables).assign(seconds=seconds).to_csv(draft)
    return which
