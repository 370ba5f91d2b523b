"""Run the benchmarks of this checkout on the gpumixgb of another."""

import sys
from argparse import ArgumentTypeError
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path


def checkout_path(text: str) -> Path:
    """Check a command-line argument that names a checkout."""
    if not Path(text, "gpumixgb", "__init__.py").is_file():
        raise ArgumentTypeError(f"{text!r} has no gpumixgb/ in it; give the root of a checkout")
    return Path(text).resolve()


def use_checkout(root: Path | None) -> None:
    """Make `import gpumixgb` find the package under `root`, in a process that has not yet imported it.

    PYTHONPATH cannot do this, because the other checkout's bench/ would come with it.
    """
    if root is None:
        return
    if "gpumixgb" in sys.modules:
        raise RuntimeError("gpumixgb is already imported, so another checkout cannot take its place.")
    spec = PathFinder.find_spec("gpumixgb", [str(root)])
    sys.modules["gpumixgb"] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
