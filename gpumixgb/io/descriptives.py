"""The pooled descriptives of a file in the long form, and the command's `--assign`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from gpumixgb.errors import InputError
from gpumixgb.io.formats import Dialect
from gpumixgb.io.jobs import long_imputations, read_long, write_frame
from gpumixgb.io.output import check_output
from gpumixgb.io.settings import in_library_terms
from gpumixgb.io.source import as_categories, listed

if TYPE_CHECKING:
    import pandas as pd


def assignments(texts: Sequence[str]) -> dict[str, str]:
    """Read each NAME=EXPRESSION of `--assign`, as the arguments of `Imputations.assign`."""
    expressions = {}
    for text in texts:
        name, _, expression = (part.strip() for part in text.partition("="))
        if not name or not expression or expression.startswith("=") or name[-1] in "<>!":
            raise InputError(f"--assign takes NAME=EXPRESSION, as 'obese=bmi >= 30', not {text!r}.")
        if name in expressions:
            raise InputError(f"--assign names {name!r} twice. Give it once.")
        expressions[name] = expression
    return expressions


def describe_file(
    path: Path,
    output: Path | None,
    dialect: Dialect,
    *,
    columns: Sequence[str] = (),
    categorical: Sequence[str] = (),
    assign: Sequence[str] = (),
    device: str = "auto",
    **options: Any,
) -> "pd.DataFrame":
    """Describe a file in the long form with the options of `Imputations.describe`, and write any `output`."""
    if output is not None:
        check_output(output, path)
    expressions = assignments(assign)
    source = read_long(path, dialect, lambda names: listed(categorical, names))
    table = source.table
    for name in listed(categorical, table.column_names):
        if name not in table.column_names or pa.types.is_nested(table[name].type):
            raise InputError(f"--categorical names {name!r}, which is no column of labels or numbers.")
        table = table.set_column(table.column_names.index(name), name, as_categories(table[name]))
    named = listed(columns, [*table.column_names, *expressions])
    table = table.drop_columns([name for name in source.labels if name not in (*named, *options.values())])
    cluster = options.pop("cluster", "auto")
    options |= in_library_terms({"cluster": cluster}, table.column_names)
    found = "auto" if cluster == "auto" else None
    imputations = long_imputations(path, dialect, table, device, found).assign(**expressions)
    described = imputations.describe(columns=named or None, **options)
    if output is not None:
        frame = described.assign(
            **{key: described[key].map(str, na_action="ignore") for key in ("level", "group")}
        )
        frame.attrs = {}
        write_frame(frame.astype({"level": "string", "group": "string"}), output)
    return described
