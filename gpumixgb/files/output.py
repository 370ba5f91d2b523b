"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from gpumixgb.errors import InputError
from gpumixgb.files.formats import WRITTEN, Format, compression_of, format_of, library
from gpumixgb.files.parquet import write_parquet
from gpumixgb.files.spelling import refuse_unspellable, write_text
from gpumixgb.files.xlsx import refuse_oversized, write_xlsx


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
    with _naming(path):
        if target.exists() and not target.is_file():
            raise InputError(f"The {role} {str(path)!r} is a folder or a device. Name a file.")
        for name, other in others.items():
            if other is not None and _same(target, Path(os.path.realpath(other))):
                raise InputError(f"The {role} {str(path)!r} is the {name} too. Name another file.")
        if not target.parent.is_dir():
            raise InputError(f"The {role}'s folder {str(target.parent)!r} does not exist. Make it first.")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"The {role} {str(path)!r} is read-only. Name another file.")
        _new_draft(target).unlink()


def _same(one: Path, other: Path) -> bool:
    return one == other or (one.exists() and other.exists() and one.samefile(other))


def check_holds(format: Format, table: pa.Table, rows: int) -> None:
    """Refuse a format that cannot hold this many rows like the table's."""
    if format is not Format.PARQUET:
        refuse_unspellable(table)
    if format is Format.XLSX:
        refuse_oversized(table, rows)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise InputError(f"Cannot write {str(path)!r}: {reason}.") from None


def _new_draft(target: Path) -> Path:
    draft = target.with_name(f".gpumixgb-{secrets.token_hex(6)}.part")
    draft.touch(exist_ok=False)
    return draft


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft beside the file, which takes its place only when the block has ended well."""
    target = Path(os.path.realpath(path))
    with _naming(path):
        draft = _new_draft(target)
        try:
            if target.exists():
                shutil.copymode(target, draft)
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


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
