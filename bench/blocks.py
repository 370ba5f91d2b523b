"""Measure the imputation of Dask frames in blocks, on a local cluster of CPU workers.

    python -m bench.blocks [memory] [folder] [time] [agreement]

`memory` imputes a table of four times the workers' memory, and `folder` does so with the command. `time`
compares ten times the rows, and two workers with one, and calculates the time for 10^9 rows. `agreement`
compares with a run in memory.
"""

import argparse
import math
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, get_task_stream

import gpumixgb as gm
from gpumixgb.cli import app

INCOMPLETE = 3
FORMULAS = {"gaussian": "y ~ x0 + x1 + x2", "binomial": "I(y > 0) ~ x0 + x1 + x2"}
WIDE, EACH = 40, 50_000  # The columns of the table that exceeds memory, and the rows of a partition.


def partition(number: int, rows: int, width: int, incomplete: int) -> pd.DataFrame:
    """Make correlated columns and an outcome y. Some lose about 25% of their cells, by the value of y."""
    rng = np.random.default_rng(number)
    x = rng.standard_normal((width - 1, rows))
    x += rng.standard_normal(rows)
    x[1] += np.sin(2 * x[3])
    y = 0.5 * x[0] + 0.3 * x[1] - 0.2 * x[2] + rng.standard_normal(rows)
    for column in range(incomplete):
        x[column, rng.random(rows) < 1 / (1 + np.exp(1.2 - 0.5 * (-1) ** column * y))] = np.nan
    return pd.DataFrame({"y": y, **{f"x{i}": values for i, values in enumerate(x)}})


def table(rows: int, columns: int, each: int, incomplete: int = INCOMPLETE) -> Any:
    """Make a Dask frame whose partitions of `each` rows are computed on the workers."""
    from bench.blocks import partition  # Workers can import it by this name, and not from __main__.

    return dd.from_map(
        partition,
        range(max(rows // each, 1)),
        args=(each, columns, incomplete),
        meta=partition(0, 0, columns, 0),
    )


@contextmanager
def cluster(workers: int, limit: int | str = "auto") -> Iterator[Client]:
    """Start workers of one thread each, which have imported everything."""
    with (
        tempfile.TemporaryDirectory() as place,
        dask.config.set({"temporary-directory": place}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as started,
        Client(started) as client,
    ):
        gm.impute(table(4000, 5, 1000), m=1, device="cpu", client=client, block_rows=1000)
        yield client


def peak_bytes() -> int:
    """Return the most memory that this process has held."""
    if sys.platform == "linux":  # Its `ru_maxrss` starts from that of the parent process.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


@contextmanager
def _four_times(workers: int, limit: int) -> Iterator[tuple[Client, Any, Callable[[str], None]]]:
    """Give a client, a table of four times all its workers' memory, and a way to print the peaks so far."""
    from bench.blocks import peak_bytes

    rows = math.ceil(4 * workers * limit / (8 * WIDE * EACH)) * EACH
    print(f"{rows:,} rows x {WIDE} columns, {8 * rows * WIDE / 1e6:,.0f} MB, m = 2")
    print(f"{workers} worker(s) of {limit / 1e6:,.0f} MB")
    with cluster(workers, limit) as client:
        started = client.run(peak_bytes).keys()

        def report(step: str) -> None:
            peaks = client.run(peak_bytes)
            print(
                f"{step}. Peak so far: worker {max(peaks.values()) / 1e6:,.0f} MB, client "
                f"{peak_bytes() / 1e6:,.0f} MB. Workers restarted: {len(started - peaks.keys())}.",
                flush=True,
            )

        yield client, table(rows, WIDE, EACH, incomplete=1), report


def count_right(done: pd.DataFrame, partition_info: dict[str, int]) -> pd.Series:
    """Count the rows of a completed partition that have no gap, and each observed cell in its place."""
    incomplete = partition(partition_info["number"], EACH, WIDE, 1)
    right = (done[incomplete.columns] == incomplete) | incomplete.isna()
    return pd.Series([(right.all(axis=1) & done.notna().all(axis=1)).sum()])


def _check(frame: Any) -> str:
    from bench.blocks import count_right

    right = frame.map_partitions(count_right, meta=(None, "int64")).sum().compute()
    return f"{right:,} rows complete and in their order"


def memory(workers: int, limit: int) -> None:
    """Impute a Dask frame of four times the workers' memory, pool it, and read a completed table back."""
    with _four_times(workers, limit) as (client, frame, report):
        imp = gm.impute(frame, m=2, seed=1, device="cpu", client=client)
        report(f"Imputed in {imp.settings['blocks']} blocks")
        report(f"Pooled, with a slope of {imp.pool(FORMULAS['gaussian']).table.estimate['x0']:.4f} for 0.5")
        report(f"Read back {_check(imp[0])}")


def folder(workers: int, limit: int) -> None:
    """Impute and pool such a table with the commands. This needs about four times its size on disk."""
    with _four_times(workers, limit) as (client, frame, report), tempfile.TemporaryDirectory() as place:
        source, output = f"{place}/table", f"{place}/imputed"
        frame.to_parquet(source, write_index=False, use_dictionary=False, compression=None)
        options = ["--m", "2", "--seed", "1", "--device", "cpu", "--scheduler", client.scheduler.address]
        if status := app(["impute", source, "-o", output, *options], standalone_mode=False):
            sys.exit(status)
        report(f"Wrote {_check(dd.read_parquet(f'{output}/imp-2', split_row_groups=False))}")
        app(["pool", output, FORMULAS["gaussian"], "--device", "cpu"], standalone_mode=False)
        report("Pooled")


def _timed(client: Client, rows: int, block_rows: int) -> tuple[float, dict[str, float]]:
    """Time `impute`, and add up its tasks' seconds by kind."""
    with get_task_stream(client) as stream:
        start = time.perf_counter()
        gm.impute(table(rows, 10, block_rows), seed=1, device="cpu", client=client, block_rows=block_rows)
        seconds = time.perf_counter() - start
    parts = {"blocks": 0.0, "choices": 0.0, "rows": 0.0}
    for record in stream.data:
        kind = {"impute": "blocks", "settle": "choices"}.get(str(record["key"]).partition("-")[0], "rows")
        parts[kind] += sum(span["stop"] - span["start"] for span in record["startstops"])
    return seconds, parts


def timing(rows: int, block_rows: int) -> None:
    """Time a tenth of the rows and all of them on one worker, and all of them on two."""
    with cluster(1) as client:
        few, _ = _timed(client, rows // 10, block_rows)
        one, parts = _timed(client, rows, block_rows)
    with cluster(2) as client:
        two, _ = _timed(client, rows, block_rows)
    print(f"10 columns, {INCOMPLETE} incomplete, m = 5, blocks of {block_rows:,} rows")
    print(f"{rows // 10:,} rows, one worker: {few:.1f} s")
    print(f"{rows:,} rows, one worker: {one:.1f} s, which is {one / few:.1f} times as long")
    print(f"{rows:,} rows, two workers: {two:.1f} s, which is {one / two:.2f} times as fast")
    imputing, moving, efficiency = parts["blocks"] / rows, parts["rows"] / rows, min(one / two / 2, 1)
    print(f"For 10^6 rows: {1e6 * imputing:.1f} s to impute, {1e6 * moving:.2f} s to make and shuffle")
    impute, shuffle = (1e9 * part / (8 * efficiency) / 60 for part in (imputing, moving))
    print(
        f"\nA calculation, not a measurement: 10^9 rows on 8 devices take {impute + shuffle:.0f} minutes,\n"
        f"{impute:.0f} to impute and {shuffle:.0f} to read and shuffle. It assumes that\n"
        "- a device imputes a row as fast as one CPU core did here, also in larger blocks. No GPU was\n"
        f"  timed: if one is k times as fast as that core: {impute:.0f} / k + {shuffle:.0f} minutes;\n"
        f"- eight workers are as efficient as two were here ({efficiency:.0%});\n"
        "- disks and network keep up, and the rows cost no more to read than they did here to make.\n"
        "It leaves out writing the completed tables."
    )


def agreement(rows: int, blocks: int) -> None:
    """Compare pooled estimates and intervals with those of a run in memory, and of one with another seed."""
    frame, options = table(rows, 10, rows // blocks), {"m": 20, "device": "cpu"}
    with cluster(2) as client:
        runs = [gm.impute(frame, seed=1, client=client, block_rows=rows // blocks, **options)]
        whole = frame.compute()
        runs += [gm.impute(whole, seed=seed, **options) for seed in (1, 2)]
        in_blocks, in_memory, again = map(_estimates, runs)
    error = (in_memory.conf_high - in_memory.conf_low) / (2 * 1.96)
    report = {"in memory": in_memory.estimate, "in blocks": in_blocks.estimate}
    for name, other in ("blocks", in_blocks), ("other seed", again):
        report[f"{name}: shift / SE"] = (other.estimate - in_memory.estimate) / error
        report[f"{name}: width"] = (other.conf_high - other.conf_low) / (2 * 1.96 * error)
    print(f"{rows:,} rows x 10 columns, m = 20, in {blocks} blocks and in memory")
    print(pd.DataFrame(report).round(4).to_string())


def _estimates(imp: gm.Imputations) -> pd.DataFrame:
    found = {family: imp.pool(formula, family).table for family, formula in FORMULAS.items()}
    found["x1"] = pd.DataFrame(imp.describe(columns="x1")).set_index("statistic")
    return pd.concat(found)[["estimate", "conf_low", "conf_high"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="memory, folder, time or agreement; all by default")
    parser.add_argument("--workers", type=int, default=1, help="of `memory` and `folder`")
    parser.add_argument("--limit", type=float, default=1e9, help="each worker's bytes, for those two")
    parser.add_argument("--rows", type=float, default=3e6, help="of the larger table of `time`")
    arguments = parser.parse_args()
    parts = {
        "memory": lambda: memory(arguments.workers, int(arguments.limit)),
        "folder": lambda: folder(arguments.workers, int(arguments.limit)),
        "time": lambda: timing(int(arguments.rows), int(arguments.rows) // 20),
        "agreement": lambda: agreement(100_000, 5),
    }
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"choose from {', '.join(parts)}, not {unknown.pop()}")
    for name in arguments.parts or parts:
        print(f"\n== {name}")
        parts[name]()


if __name__ == "__main__":
    main()
