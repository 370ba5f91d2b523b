"""Counts of what would cost time on a GPU. Work inside XGBoost is left out."""

import sys
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

_FOLDER = str(Path(__file__).parent)
_open_counts, _lock = [], threading.Lock()


class Counts:
    """Totals over all threads, each of which is an attribute.

    `launches` has one for each operation that computes or copies, though CuPy needs several kernels for
    some, such as a sort. `waits` has each time that the host must wait for the device. `uploads` has the
    copies from the host, of `bytes_to_device` in all. `bytes_to_host` is what came back.
    """

    KINDS = ("launches", "waits", "uploads", "bytes_to_device", "bytes_to_host")

    def __init__(self):
        self.lines = {kind: Counter() for kind in self.KINDS}

    def __getattr__(self, kind):
        if kind not in self.KINDS:
            raise AttributeError(kind)
        return self.lines[kind].total()

    def __repr__(self):
        return "Counts({})".format(", ".join(f"{kind}={getattr(self, kind)}" for kind in self.KINDS))

    def report(self, kind="waits"):
        """List the source lines behind one of the totals, the costliest first."""
        return "\n".join([repr(self), *(f"{n:8} {line}" for line, n in self.lines[kind].most_common())])


@contextmanager
def counting():
    """Count the stand-in's work within a block."""
    counts = Counts()
    _open_counts.append(counts)
    try:
        yield counts
    finally:
        _open_counts.remove(counts)


def record(**amounts):
    """Add to the open counts, under the line that called the stand-in."""
    if not _open_counts:
        return
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_FOLDER):
        frame = frame.f_back
    line = f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno} {frame.f_code.co_name}"
    with _lock:
        for counts in _open_counts:
            for kind, amount in amounts.items():
                if amount:
                    counts.lines[kind][line] += amount
