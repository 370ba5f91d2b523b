"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpumixgb.errors import InputError


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Turn a failure to write into an `InputError` that names the file."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise InputError(f"Cannot write {str(path)!r}: {reason}.") from None


def new_draft(target: Path) -> Path:
    draft = target.with_name(f".gpumixgb-{secrets.token_hex(6)}.part")
    draft.touch(exist_ok=False)
    return draft


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft beside the file, which takes its place only when the block has ended well."""
    target = Path(os.path.realpath(path))
    with naming_errors(path):
        draft = new_draft(target)
        try:
            if target.exists():
                shutil.copymode(target, draft)
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
