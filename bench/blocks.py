"""Measure the imputation of Dask frames in blocks, on a local cluster of CPU workers.

    python -m bench.blocks [memory] [time] [agreement]

`memory` imputes a table of four times the workers' memory. `time` compares ten times the rows, and two
workers with one, and calculates the time for 10^9 rows. `agreement` compares with a run in memory.
"""

import argparse
import math
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, get_task_stream

import gpumixgb as gm

INCOMPLETE = 3
FORMULAS = {"gaussian": "y ~ x0 + x1 + x2", "binomial": "I(y > 0) ~ x0 + x1 + x2"}
# By default, Dask's shuffle may buffer 1.1 GB on each worker.
SMALL_BUFFERS = {"distributed.p2p.comm.buffer": "16 MB", "distributed.p2p.storage.buffer": "16 MB"}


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
        tempfile.TemporaryDirectory() as folder,
        dask.config.set({"temporary-directory": folder, **SMALL_BUFFERS}),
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


def memory(workers: int, limit: int, columns: int = 40, each: int = 50_000) -> None:
    """Impute and pool a table of four times the memory of all workers together."""
    from bench.blocks import peak_bytes

    rows = math.ceil(4 * workers * limit / (8 * columns * each)) * each
    with cluster(workers, limit) as client:
        started = client.run(peak_bytes).keys()
        imp = gm.impute(table(rows, columns, each, incomplete=1), m=2, seed=1, device="cpu", client=client)
        imputed = max(client.run(peak_bytes).values())
        slope = imp.pool(FORMULAS["gaussian"]).table.estimate["x0"]
        peaks = client.run(peak_bytes)
    size, shown = 8 * rows * columns, ", ".join(f"{peak / 1e6:,.0f}" for peak in peaks.values())
    print(f"{rows:,} rows x {columns} columns, {size / 1e6:,.0f} MB, m = 2, {imp.settings['blocks']} blocks")
    print(f"{workers} worker(s) of {limit / 1e6:,.0f} MB; table: {size / limit / workers:.1f} times that")
    print(f"Peak of a worker: {imputed / 1e6:,.0f} MB while imputing; {shown} MB with pooling")
    print(f"Peak of the client: {peak_bytes() / 1e6:,.0f} MB")
    print(f"Workers restarted: {len(started - peaks.keys())}. Slope: {slope:.4f} for 0.5.")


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
    parser.add_argument("parts", nargs="*", help="memory, time or agreement; all by default")
    parser.add_argument("--workers", type=int, default=1, help="of `memory`")
    parser.add_argument("--limit", type=float, default=1e9, help="each worker's bytes, for `memory`")
    parser.add_argument("--rows", type=float, default=3e6, help="of the larger table of `time`")
    arguments = parser.parse_args()
    parts = {
        "memory": lambda: memory(arguments.workers, int(arguments.limit)),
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
