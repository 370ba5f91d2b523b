"""Write a file whole or not at all, and no more open than its source."""

import os
import secrets
from collections.abc import Iterable, Iterator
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


@contextmanager
def as_private_as(sources: Iterable[Path]) -> Iterator[None]:
    """Narrow the process's umask, so that new files and folders are no more open than these files."""
    mask = before = os.umask(0o077)
    try:
        for status in (source.stat() for source in sources if os.path.isfile(source)):
            mode = status.st_mode
            if os.name == "posix" and status.st_gid != os.getegid():  # New files go to another group.
                mode &= ~0o070 | mode << 3
            denied = ~mode & 0o066
            mask |= denied | (denied & 0o044) >> 2  # Who may not read a file may not enter a folder.
        os.umask(mask)
        yield
    finally:
        os.umask(before)


@contextmanager
def draft_of(target: Path) -> Iterator[Path]:
    """Make a hidden file beside the target, and remove it after the block."""
    draft = target.with_name(f".gpumixgb-{secrets.token_hex(6)}.part")
    try:
        draft.touch(exist_ok=False)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a draft beside the file, which takes its place only when the block has ended well."""
    target = Path(os.path.realpath(path))
    with naming_errors(path), draft_of(target) as draft:
        if target.exists():  # The new file is no more open than the old one, nor than the umask allows.
            draft.chmod(draft.stat().st_mode & (target.stat().st_mode | 0o600))
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
