"""A strict stand-in for CuPy that computes with NumPy, so that the GPU path can be tested without a GPU.

It is a test double: a pass says nothing of speed, of streams or of XGBoost's GPU code. The installed CuPy,
which imports without a GPU, decides which names and keywords exist.

    with stand_in.installed(), stand_in.counting() as counts:
        gm.impute(table, device="cuda")
    assert counts.waits <= 3, counts.report()

`conftest.py` installs it around each test that is marked `gpu` when no GPU works.
"""

import os
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

from stand_in.counts import counting

__all__ = ["counting", "installed", "is_installed"]


def is_installed():
    """Tell whether `import cupy` now gives the stand-in."""
    return vars(sys.modules.get("cupy", sys)).get("is_stand_in", False)


@contextmanager
def installed():
    """Make this process, and the Python processes that it starts, find one GPU."""
    from stand_in.boosters import patches
    from stand_in.modules import MODULES

    if is_installed():
        yield
        return
    folder = Path(__file__).parent
    path = [str(folder / "startup"), str(folder.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    with ExitStack() as stack:
        for name, module in MODULES.items():
            stack.callback(_restore_module, name, sys.modules.get(name))
            sys.modules[name] = module
        stack.enter_context(patch.dict(os.environ, PYTHONPATH=os.pathsep.join(path)))
        for replacement in patches():
            stack.enter_context(replacement)
        _forget_devices()
        stack.callback(_forget_devices)
        yield


def _restore_module(name, module):
    if module is None:
        del sys.modules[name]
    else:
        sys.modules[name] = module


def _forget_devices():
    """Clear what gpumixgb has cached about the GPUs."""
    for value in vars(sys.modules.get("gpumixgb.device", sys)).values():
        if hasattr(type(value), "cache_clear"):
            value.cache_clear()
