"""Analyses of a file in the long form."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

import gpumixgb as gm
from gpumixgb.errors import InputError
from gpumixgb.io.formats import Dialect
from gpumixgb.io.jobs import read, write_frame
from gpumixgb.io.output import check_output
from gpumixgb.io.source import as_categories, listed

if TYPE_CHECKING:
    import pandas as pd

    from gpumixgb.analysis import Pooled
    from gpumixgb.analysis.rules import WaldTest


@dataclass(frozen=True)
class Analysed:
    """A pooled model. `table` is its table, with the exponentiated columns if they were asked for."""

    pooled: "Pooled"
    table: "pd.DataFrame"
    test: "WaldTest | None"
    device: str


def pool_file(
    path: Path,
    formula: str,
    output: Path | None,
    dialect: Dialect,
    *,
    categorical: Sequence[str] = (),
    test: Sequence[str] = (),
    exponentiate: bool = False,
    device: str = "auto",
    **options: Any,
) -> Analysed:
    """Pool a model over a file in the long form, with the options of `Imputations.pool`."""
    if output is not None:
        check_output(output, path)
    said = " ".join([formula, *options.values()])
    uses_all = re.search(r"(?<![\w.])\.(?![\w.])", formula)

    def as_text(names: list[str]) -> list[str]:
        return [*listed(categorical, names), *(name for name in names if not (uses_all or name in said))]

    table = read(path, dialect, as_text).table
    for name in listed(categorical, table.column_names):
        if name not in table.column_names:
            raise InputError(f"--categorical names {name!r}, but the columns are {table.column_names}.")
        if pa.types.is_nested(table[name].type):
            raise InputError(f"Column {name!r} is nested, so it has no levels. Drop it from --categorical.")
        table = table.set_column(table.column_names.index(name), name, as_categories(table[name]))
    imputations = gm.Imputations.from_long(table, device=device)
    pooled = imputations.pool(formula, **options)
    result = pooled.table
    if exponentiate:
        result = result.join(pooled.exponentiated().drop(columns="p_value").add_prefix("exp_"))
    done = Analysed(pooled, result, pooled.test(test) if test else None, imputations.device)
    if output is not None:
        write_frame(result.reset_index(), output)
    return done
