"""What the commands print: plain text, so that nothing in a user's table is read as markup."""

import logging
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from gpumixgb.errors import DeviceError, InputError, PassedThroughWarning


class _Stopped(KeyboardInterrupt):
    """A signal to end the process, which unwinds the stack as Ctrl-C does, so that no draft is left."""


def _stop(number: int, _: object) -> None:
    raise _Stopped(number)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def note(message: object, *_: object) -> None:
    print(f"Note: {message}", file=sys.stderr)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Show the library's logs and warnings as notes, and its errors as one message."""
    from gpumixgb.errors import SuspectedCodeWarning

    log, notes = logging.getLogger("gpumixgb"), _Notes()
    log.addHandler(notes)
    endings = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    in_main = threading.current_thread() is threading.main_thread()
    endings = [number for number in endings if in_main and signal.getsignal(number) is signal.SIG_DFL]
    try:
        for number in endings:
            signal.signal(number, _stop)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PassedThroughWarning)  # The summary names these columns.
            warnings.simplefilter("ignore", SuspectedCodeWarning)  # The command stops for these itself.
            warnings.showwarning = note  # type: ignore[assignment]
            yield
    except (InputError, DeviceError) as error:
        _fail(str(error))
    except MemoryError as error:
        _fail(f"Out of memory ({error}). Use fewer rows or columns, or a device with more memory.")
    except KeyboardInterrupt as stop:
        typer.echo("Interrupted.", err=True)
        raise typer.Exit(128 + (stop.args[0] if isinstance(stop, _Stopped) else signal.SIGINT)) from None
    finally:
        log.removeHandler(notes)
        for number in endings:
            signal.signal(number, signal.SIG_DFL)


def _fail(message: str) -> None:
    typer.echo(f"Error: {message}", err=True)
    raise typer.Exit(1)


def show_rows(rows: list[list[str]], text_columns: int = 1) -> None:
    """Print aligned rows, never cut or wrapped: text to the left, and the columns after it to the right."""
    from rich.cells import cell_len

    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        pads = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = (row[i] + pad if i < text_columns else pad + row[i] for i, pad in enumerate(pads))
        typer.echo("  ".join(cells).rstrip())
