"""Read a sheet of an Excel or OpenDocument workbook. Only cells that hold text are parsed."""

import re
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile, is_zipfile

import pyarrow as pa

from gpumixgb.errors import InputError
from gpumixgb.io.formats import Dialect, library
from gpumixgb.io.layout import case_rows, split_header
from gpumixgb.io.source import AsText, Fitted, Source, kind_of
from gpumixgb.io.spelling import spell
from gpumixgb.io.text import from_cells

_FORMULA = re.compile(rb'<c r="(\w+)"([^>]*)><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v>([^<]*))?')


def read_sheet(path: Path, dialect: Dialect, as_text: AsText, fitted: Fitted) -> Source:
    rows = _load(path, dialect)
    header, top = split_header([list(map(_text, row)) for row in rows[:200]], len(rows and rows[0]), dialect)
    cases = case_rows(lambda row: list(map(_text, rows[top + row])), len(rows) - top, dialect)
    columns = list(zip(*rows[top:][cases], strict=True)) or [()] * len(header)
    kinds = [set(map(type, column)) - {type(None)} for column in columns]
    # A sheet has no quotes, so NA may be a gap among text only where it is one among numbers.
    bare = any({str} < kind and "NA" in column for column, kind in zip(columns, kinds, strict=True))
    cells = [pa.chunked_array([_array(*pair, dialect, bare)]) for pair in zip(columns, kinds, strict=True)]
    texts = {name.strip() for name, kind in zip(header, kinds, strict=True) if kind == {str}}
    source = from_cells(header, cells, cases.start, dialect, as_text, fitted, texts)
    stored = source.stored
    for position, field in enumerate(source.table.schema):  # Digits that were stored as text stay so.
        if field.name in texts and kind_of(field.type) in ("number", "integer"):
            stored = stored.set_column(position, stored.column_names[position], source.spelled[position])
    return replace(source, stored=stored)


def _load(path: Path, dialect: Dialect) -> list[list[Any]]:
    """Give the rows of the named sheet, or of the only visible one that holds a table."""
    calamine, has_merges = library("python_calamine"), path.suffix.lower() != ".ods"
    try:
        # Many programs write another kind of workbook under the name .xls.
        with path.open("rb") as file, calamine.load_workbook(file if path.suffix == ".xls" else path) as book:
            names = book.sheet_names
            if dialect.sheet not in (None, *names):
                raise InputError(f"--sheet names {dialect.sheet!r}, but the sheets are {names}.")
            shown = [s.name for s in book.sheets_metadata if s.visible == calamine.SheetVisibleEnum.Visible]
            chosen = [dialect.sheet] if dialect.sheet else shown
            sheets = [book.get_sheet_by_name(name, load_merged_cells=has_merges) for name in chosen]
        used = [sheet for sheet in sheets if sheet.height] or sheets[:1]
        sheet, *others = [sheet for sheet in used if sheet.width > 1] or used  # One column holds notes.
        if others:
            raise InputError(
                f"The workbook has the sheets {[s.name for s in (sheet, *others)]}. Give the --sheet."
            )
        _refuse_unsaved_formulas(path, names.index(sheet.name))
    except (calamine.CalamineError, BadZipFile) as error:
        raise OSError(f"{error}. Open it in a spreadsheet program, and save it again as .xlsx.") from error
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    # A cell that is merged down a column holds its value only in the top row.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else []:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    margin = sheet.start[1] if sheet.start else 0
    return [row[margin:] if margin else row for row in rows[dialect.skip_rows :]]


def _refuse_unsaved_formulas(path: Path, number: int) -> None:
    """Raise if formulas have no results, as openpyxl writes them, or all 0, as XlsxWriter does."""
    part = f"xl/worksheets/sheet{number + 1}.xml"
    if not is_zipfile(path):
        return
    with ZipFile(path) as archive:
        xml = archive.read(part) if part in archive.namelist() else b""
        formulas = _FORMULA.findall(xml) if b"</f>" in xml else []
        zeros = {value for *_, value in formulas} == {b"0"} and b"fullCalcOnLoad" in archive.read(
            "xl/workbook.xml"
        )
    for cell, attributes, value in formulas:
        if zeros or not (value or b't="str"' in attributes):
            raise InputError(
                f"The formula in cell {cell.decode()} has no saved result. Open the file in a spreadsheet "
                "program, and save it again."
            )


def _array(column: tuple[Any, ...], kinds: set[type], dialect: Dialect, bare: bool) -> pa.Array:
    if kinds in ({float}, {int}, {float, int}, {bool}, {date}, {datetime}):
        return pa.array(column)
    if kinds and kinds <= {date, datetime}:
        return pa.array([datetime.combine(c, time()) if type(c) is date else c for c in column])
    if kinds and kinds <= {time, timedelta}:
        return pa.array(list(map(_duration, column)))
    if kinds == {str} and not bare:
        return pa.array(column, pa.large_string()).fill_null("")
    texts = (_text(cell, dialect.decimal or ".") for cell in column)
    return pa.array([None if bare and text == "NA" else text for text in texts], pa.large_string())


def _duration(cell: Any) -> Any:
    return datetime.combine(date.min, cell) - datetime.min if isinstance(cell, time) else cell


def _text(cell: Any, decimal: str = ".") -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    if isinstance(cell, timedelta):
        return spell(pa.array([cell]))[0].as_py()
    return (
        "" if cell is None else str(getattr(cell, "value", cell))
    )  # An error's value is its word, as #DIV/0!.
