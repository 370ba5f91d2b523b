"""Settings of the whole process, which several threads may hold at once and the last one restores."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import Any


def _shared(setting: Callable[[], AbstractContextManager[Any]]) -> Callable[[], AbstractContextManager[None]]:
    """Make a context that enters `setting` for its first holder, and leaves it with its last."""
    lock, stack, holders = Lock(), ExitStack(), 0

    @contextmanager
    def hold() -> Iterator[None]:
        nonlocal holders
        with lock:
            if not holders:
                stack.enter_context(setting())
            holders += 1
        try:
            yield
        finally:
            with lock:
                holders -= 1
                if not holders:
                    stack.close()

    return hold


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


one_blas_thread = _shared(lambda: _blas().limit(limits=1))
restored_warnings = _shared(warnings.catch_warnings)
"""Undoes changes to the warning filters, also those that a library leaves when it is run in threads."""
