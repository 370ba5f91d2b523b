"""Check an output's path, and write tables to it."""

import os
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from gpumixgb.atomic import draft_of, naming_errors, replacing
from gpumixgb.errors import InputError
from gpumixgb.io.formats import LABELLED, WRITTEN, Format, compression_of, format_of, library
from gpumixgb.io.parquet import write_parquet
from gpumixgb.io.spelling import write_text
from gpumixgb.io.stata_spss import write_labelled
from gpumixgb.io.xlsx import refuse_oversized, write_xlsx


def check_output(path: Path, source: Path | None = None, **others: Path | None) -> Format:
    """Check a table's path as `check_target` does, and give its format."""
    check_target(path, "output", input=source, **others)
    format = format_of(path, WRITTEN)
    if format in (Format.XLSX, *LABELLED):
        library("xlsxwriter" if format is Format.XLSX else "pyreadstat")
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
        with draft_of(target):
            pass


def _same(one: Path, other: Path) -> bool:
    return one == other or (one.exists() and other.exists() and one.samefile(other))


def check_holds(format: Format, table: pa.Table, rows: int) -> None:
    """Refuse a format that cannot hold this many rows like the table's."""
    for field in table.schema if format is not Format.PARQUET else []:
        if (
            pa.types.is_nested(kind := field.type)
            or isinstance(kind, pa.BaseExtensionType)
            or "binary" in str(kind)
        ):
            raise InputError(f"Column {field.name!r} ({kind}) has no text form. Write a .parquet file.")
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
        elif format in LABELLED:
            write_labelled(tables, draft, format, path.suffix.lower() == ".zsav")
        else:
            write_text(tables, draft, "\t" if format is Format.TSV else ",", compression_of(path), gap)
