"""Read a CSV file that came from R, or from anywhere else."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from gpumixgb.errors import InputError


def read_csv(path: Path, columns: Sequence[str], aliases: Mapping[str, str] | None = None) -> pd.DataFrame:
    """The named columns alone, which drops R's row names. NA and an empty field are gaps."""
    table = pd.read_csv(path).rename(columns=aliases or {})
    if absent := [name for name in columns if name not in table]:
        raise InputError(f"{path} lacks the columns {', '.join(absent)}. See docs/paper.md for its form.")
    return table[list(columns)]


def read_complete(
    path: Path, columns: Sequence[str], aliases: Mapping[str, str] | None = None
) -> pd.DataFrame:
    table = read_csv(path, columns, aliases)
    if table.isna().any(axis=None):
        raise InputError(f"{path} has gaps. Give the complete table.")
    return table
