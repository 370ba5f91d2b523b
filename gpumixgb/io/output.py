"""Check an output's path, and write tables to it."""

import os
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from gpumixgb.atomic import naming_errors, new_draft, replacing
from gpumixgb.errors import InputError
from gpumixgb.io.formats import WRITTEN, Format, compression_of, format_of, library
from gpumixgb.io.parquet import write_parquet
from gpumixgb.io.spelling import refuse_unspellable, write_text
from gpumixgb.io.xlsx import refuse_oversized, write_xlsx


def check_output(path: Path, source: Path | None = None, **others: Path | None) -> Format:
    """As `check_target`, for a table. It gives the format."""
    check_target(path, "output", input=source, **others)
    format = format_of(path, WRITTEN)
    if format is Format.XLSX:
        library("xlsxwriter")
    return format


def check_target(path: Path, role: str, **others: Path | None) -> None:
    """Refuse a path that cannot be written, or that leads to one of the `others`, which go by their roles."""
    target = Path(os.path.realpath(path))
    with naming_errors(path):
        if target.exists() and not target.is_file():
            raise InputError(f"The {role} {str(path)!r} is a folder or a device. Name a file.")
        for name, other in others.items():
            if other is not None and _same(target, Path(os.path.realpath(other))):
                raise InputError(f"The {role} {str(path)!r} is the {name} too. Name another file.")
        if not target.parent.is_dir():
            raise InputError(f"The {role}'s folder {str(target.parent)!r} does not exist. Make it first.")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"The {role} {str(path)!r} is read-only. Name another file.")
        new_draft(target).unlink()


def _same(one: Path, other: Path) -> bool:
    return one == other or (one.exists() and other.exists() and one.samefile(other))


def check_holds(format: Format, table: pa.Table, rows: int) -> None:
    """Refuse a format that cannot hold this many rows like the table's."""
    if format is not Format.PARQUET:
        refuse_unspellable(table)
    if format is Format.XLSX:
        refuse_oversized(table, rows)


def write_tables(tables: Iterable[pa.Table], path: Path, gap: str = "") -> None:
    """Write tables of one schema, one below the other, in the path's format. `gap` is for text files."""
    format = format_of(path)
    with replacing(path) as draft:
        if format is Format.PARQUET:
            write_parquet(tables, draft)
        elif format is Format.XLSX:
            write_xlsx(tables, draft)
        else:
            write_text(tables, draft, format.separator, compression_of(path), gap)
