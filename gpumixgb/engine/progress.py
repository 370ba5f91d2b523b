"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(steps: int, shown: bool) -> Iterator[Callable[[], None]]:
    """Yield a function that any thread calls when it has finished a step."""
    if not shown:
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn

    columns = (
        "Imputing",
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        "elapsed,",
        TimeRemainingColumn(),
        "left",
    )
    # Steps differ in length, so the estimate looks back over ten minutes rather than seconds.
    with Progress(*columns, console=Console(stderr=True), speed_estimate_period=600) as progress:
        task = progress.add_task("", total=steps)
        yield lambda: progress.advance(task)
