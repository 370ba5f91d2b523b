"""Time the reading and writing of a file beside its library alone: `python -m bench.files`."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from gpumixgb.io.formats import TEXT, Dialect, format_of, library
from gpumixgb.io.jobs import read
from gpumixgb.io.output import write_tables


def make_table(rows: int) -> pa.Table:
    """Make 40 columns of decimals, 8 of integers and 3 of text, with gaps in a tenth of the cells."""
    random = np.random.default_rng(0)
    columns = [random.normal(50, 10, rows).round(4) for _ in range(40)]
    columns += [random.integers(0, 100, rows) for _ in range(8)]
    columns += [random.choice(["north", "south", "east", "west"], rows) for _ in range(3)]
    gaps = (random.random(rows) < 0.1 for _ in columns)
    return pa.table({f"x{n}": pa.array(column, mask=next(gaps)) for n, column in enumerate(columns)})


def _read_sheet(path: Path) -> Any:
    book = library("python_calamine").load_workbook(path)
    return book.get_sheet_by_index(0, load_merged_cells=False).to_python(empty_as_none=True)


def _write_sheet(rows: Any, path: Path) -> None:
    with library("xlsxwriter").Workbook(path, {"constant_memory": True, "use_zip64": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)


def library_alone(format: str) -> tuple[Callable[[Path], Any], Callable[[Any, Path], None]]:
    """Give the library's own reader and writer."""
    if format in ("dta", "sav"):
        reader, writer = (getattr(library("pyreadstat"), f"{verb}_{format}") for verb in ("read", "write"))
        return lambda path: reader(path)[0], writer
    return {
        "csv": (pyarrow.csv.read_csv, pyarrow.csv.write_csv),
        "parquet": (pq.read_table, pq.write_table),
        "xlsx": (_read_sheet, _write_sheet),
    }[format]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--formats", default="csv,parquet,dta,sav,xlsx")
    parser.add_argument("--cpu-time", action="store_true", help="Count CPU seconds, on a busy machine.")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter

    def timed(function: Callable[..., Any], *inputs: Any) -> tuple[Any, float]:
        start = clock()
        return function(*inputs), clock() - start

    print(f"{arguments.rows:,} rows, 51 columns. Seconds for gpumixgb / the library alone.")
    for format in arguments.formats.split(","):
        with TemporaryDirectory() as folder:
            path, copy = Path(folder, f"in.{format}"), Path(folder, f"out.{format}")
            write_tables([make_table(arguments.rows)], path)
            reader, writer = library_alone(format)
            data, their_read = timed(reader, path)
            their_write = timed(writer, data, copy)[1]
            del data
            source, our_read = timed(read, path, Dialect(), lambda names: [])
            cells = source.spelled if format_of(path) in TEXT else source.stored
            our_write = timed(write_tables, [cells], copy)[1]
            del source, cells
        ratio = (our_read + our_write) / (their_read + their_write)
        print(
            f"{format:8} read {our_read:.2f} / {their_read:.2f}  write {our_write:.2f} / {their_write:.2f}  "
            f"ratio of both {ratio:.2f}"
        )


if __name__ == "__main__":
    main()
