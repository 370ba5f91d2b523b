"""The smoke run's steps other than tests: `python -m bench.smoke.steps STEP FOLDER FILE ROWS...`."""

import os
import platform
import signal
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

COLUMNS, INCOMPLETE, MISSING_SHARE = 31, ["y", "x1", "x2"], 0.3


def gpu_name() -> str:
    """Return the GPU's model. The stand-in says here that it is none."""
    return import_module("cupy").cuda.runtime.getDeviceProperties(0)["name"].decode()


def describe_machine() -> None:
    print(f"GPU: {gpu_name()}. CPU: {len(os.sched_getaffinity(0))} cores, {platform.machine()}.")
    versions = (
        f"{name} {import_module(name).__version__}" for name in ("cupy", "xgboost", "numpy", "pandas")
    )
    print(f"Python {platform.python_version()}, {', '.join(versions)}")


def run_command(*arguments: object) -> float:
    """Run the `gpumixgb` command, and return the seconds that it took."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "gpumixgb", *map(str, arguments)], check=True)
    return time.perf_counter() - start


def main_job(out: Path, file: str) -> None:
    """Run the command twice, since the first run on a machine compiles CuPy's kernels."""
    if not file:
        run_command("example", "-o", file := str(out / "example.csv"))
    results = []
    for run in ("first", "second"):
        output = out / "imputed.csv"
        seconds = run_command("impute", file, "-o", output, "--device", "cuda", "--seed", 1, "--no-progress")
        results.append(done := pd.read_csv(output, keep_default_na=False, na_values=[""]))
        # Free text and wholly empty columns are not imputed.
        gaps = int(done.select_dtypes("number").dropna(axis=1, how="all").isna().sum().sum())
        save(out, f"main job, {run} run", "cuda", done[".id"].max(), done[".imp"].max(), seconds)
        if gaps:
            sys.exit(f"{output} has {gaps:,} empty cells.")
    if not results[0].equals(results[1]):
        sys.exit("The same seed gave two results.")


def cudf_job(out: Path) -> None:
    """Impute and pool the main job's kind of table, as a cuDF frame."""
    import cudf

    import gpumixgb as gm

    frame = cudf.from_pandas(gm.example_table())
    start = time.perf_counter()
    imp = gm.impute(frame, seed=1)
    if not isinstance(imp[0], cudf.DataFrame) or imp[0].isna().any().any() or imp.device == "cpu":
        sys.exit("The result is not a complete cuDF frame from the GPU.")
    save(out, "cuDF frame", "cuda", len(frame), len(imp), time.perf_counter() - start)
    print(imp.pool("pressure ~ age + bmi + smoker"))


def time_default(rows: int, device: str, m: int) -> tuple[float, float]:
    """Return the default method's seconds from table in to tables out, and its normalised error."""
    import gpumixgb as gm
    from bench.speed.tables import nonlinear

    table = nonlinear(rows, COLUMNS)
    truth = table[INCOMPLETE].to_numpy(copy=True)
    gaps = np.random.default_rng(0).random(truth.shape) < MISSING_SHARE
    table[INCOMPLETE] = np.where(gaps, np.nan, truth)
    start = time.perf_counter()
    completed = list(gm.impute(table, m=m, device=device, seed=1))
    seconds = time.perf_counter() - start
    errors = (completed[0][INCOMPLETE].to_numpy() - truth) / truth.std(axis=0)
    return seconds, float(np.sqrt(np.mean(errors[gaps] ** 2)))


def compare(out: Path, step: str, sizes: list[int], runs: list[tuple[str, int]]) -> None:
    """Time two runs, each a device and m, at each size, and print the second's time over the first's."""
    for device in {device for device, _ in runs}:
        time_default(sizes[0], device, 1)  # Loading and compiling are not to be timed.
    for rows in sizes:
        times = []
        for device, m in runs:
            seconds, nrmse = time_default(rows, device, m)
            save(out, step, device, rows, m, seconds, nrmse)
            times.append(seconds)
        print(f"  ratio {times[1] / times[0]:.2f}")


def save(out: Path, step: str, device: str, rows: int, m: int, seconds: float, nrmse: float = np.nan) -> None:
    """Print a timing, and add it to timings.csv."""
    error = "" if np.isnan(nrmse) else f", NRMSE {nrmse:.3f}"
    print(f"{step}: {device}, {rows:,} rows, m={m}: {seconds:.2f} s{error}")
    row = {"gpu": gpu_name(), "step": step, "device": device, "rows": rows, "m": m}
    path = out / "timings.csv"
    timing = pd.DataFrame([row | {"seconds": seconds, "nrmse": nrmse}]).round(4)
    timing.to_csv(path, mode="a", header=not path.exists(), index=False)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A step that is out of time ends without a traceback.
    step, folder, file, *rows = sys.argv[1:]
    out, sizes = Path(folder), list(map(int, rows))
    {
        "machine": describe_machine,
        "main-job": lambda: main_job(out, file),
        "cudf-job": lambda: cudf_job(out),
        # A ratio of 1 means that five chains overlap fully, and 5 that they gain nothing.
        "chains": lambda: compare(out, step, sizes[:2], [("cuda", 1), ("cuda", 5)]),
        "rows": lambda: compare(out, step, sizes, [("cuda", 5), ("cpu", 5)]),
    }[step]()
