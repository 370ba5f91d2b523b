"""Read a sheet of an Excel or OpenDocument workbook, by the rules for the text file that it would save as."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpumixgb.errors import InputError
from gpumixgb.io.fitted import Fitted
from gpumixgb.io.formats import Dialect, library
from gpumixgb.io.source import Source
from gpumixgb.io.text import AsText, from_cells


def read_sheet(path: Path, dialect: Dialect, as_text: AsText, fitted: Fitted) -> Source:
    calamine = library("python_calamine")
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            has_merges = path.suffix.lower() != ".ods"
            load = partial(book.get_sheet_by_name, load_merged_cells=has_merges)
            sheet = _chosen(book.sheet_names, dialect.sheet, load)
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            merged = sheet.merged_cell_ranges if has_merges else []
    except calamine.CalamineError as error:
        raise OSError(str(error)) from error
    # A cell that is merged down a column holds its value only in the top row.
    for (top, left), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    cells = [
        pa.chunked_array([[_spelled(cell, dialect.decimal) for cell in column]], pa.large_string())
        for column in zip(*rows[dialect.skip_rows :], strict=True)
    ]
    return from_cells(cells, dialect, as_text, fitted, lambda: [pc.equal(column, "NA") for column in cells])


def _chosen(names: list[str], name: str | None, load: Callable[[str], Any]) -> Any:
    """The sheet of this name or, with no name, the only one that holds anything."""
    if name is not None and name not in names:
        raise InputError(f"--sheet names {name!r}, but the sheets are {names}.")
    used = [sheet for sheet in map(load, names if name is None else [name]) if sheet.height]
    if not used:
        raise InputError("The sheet is empty. It needs a header and rows.")
    if len(used) > 1:
        raise InputError(f"The workbook has the sheets {[sheet.name for sheet in used]}. Give the --sheet.")
    return used[0]


def _spelled(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, bool):
        return "TRUE" if cell else "FALSE"
    return str(getattr(cell, "value", cell))  # An error's value is its word, such as #DIV/0!.
