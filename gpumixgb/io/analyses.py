"""Analyses of a file in the long form."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from gpumixgb.errors import InputError
from gpumixgb.io.descriptives import assignments
from gpumixgb.io.formats import Dialect
from gpumixgb.io.jobs import long_imputations, read, read_long, write_frame
from gpumixgb.io.output import check_output
from gpumixgb.io.settings import in_library_terms
from gpumixgb.io.source import as_categories, kind_of, listed

if TYPE_CHECKING:
    from gpumixgb.analysis import Pooled
    from gpumixgb.analysis.rules import WaldTest


@dataclass(frozen=True)
class Analysed:
    """A pooled model. `table` is its table, with the exponentiated columns if they were asked for.

    `effects` has the contrasts, margins and predictions that were asked for, by that kind.
    """

    pooled: "Pooled"
    table: pd.DataFrame
    test: "WaldTest | None"
    device: str
    effects: dict[str, pd.DataFrame]


def pool_file(
    path: Path,
    formula: str,
    output: Path | None,
    dialect: Dialect,
    *,
    categorical: Sequence[str] = (),
    test: Sequence[str] = (),
    assign: Sequence[str] = (),
    contrast: Sequence[str] = (),
    margins: Sequence[str] = (),
    predict: Path | None = None,
    exponentiate: bool = False,
    device: str = "auto",
    **options: Any,
) -> Analysed:
    """Pool a model over a file in the long form, with the options of `Imputations.pool`."""
    if output is not None:
        for source in filter(None, (path, predict)):
            check_output(output, source)
    expressions = assignments(assign)
    said = " ".join([formula, *expressions.values(), *map(str, options.values())])
    uses_all = re.search(r"(?<![\w.])\.(?![\w.])", formula)

    def unused(names: list[str]) -> list[str]:
        return [name for name in names if not (uses_all or name in said)]

    def as_text(names: list[str]) -> list[str]:
        return [*listed(categorical, names), *unused(names)]

    table = read_long(path, dialect, as_text).table
    for name in listed(categorical, table.column_names):
        if name not in table.column_names:
            raise InputError(f"--categorical names {name!r}, but the columns are {table.column_names}.")
        if pa.types.is_nested(table[name].type):
            raise InputError(f"Column {name!r} is nested, so it has no levels. Drop it from --categorical.")
        table = table.set_column(table.column_names.index(name), name, as_categories(table[name]))
    options = in_library_terms(options, table.column_names)
    found = None if "cluster" in options else "auto"  # The model is checked against any that are found.
    imputations = long_imputations(path, dialect, table, device, found, unused(table.column_names))
    imputations = imputations.assign(**expressions)
    pooled = imputations.pool(formula, **options)
    result = pooled.table
    if exponentiate:
        result = result.join(pooled.exponentiated().drop(columns="p_value").add_prefix("exp_"))
    parts = {
        "contrast": [pooled.contrast(_contrast(text, pooled.terms)) for text in contrast],
        "margin": [pooled.margins(name) for name in listed(margins, [*table.column_names, *expressions])],
        "prediction": [],
    }
    if predict is not None:
        labels = [field.name for field in table.schema if kind_of(field.type) == "text"]
        rows = read(predict, Dialect(), lambda names: [name for name in names if name in labels]).table
        parts["prediction"].append(pooled.predict(rows).rename(index=lambda row: f"row {row + 1}", level=0))
    effects = {kind: pd.concat(map(_flat, frames)) for kind, frames in parts.items() if frames}
    done = Analysed(pooled, result, pooled.test(test) if test else None, imputations.device, effects)
    if output is not None:
        whole = pd.concat({"coefficient": result, **effects}, names=["kind", "term"]) if effects else result
        write_frame(whole.reset_index(), output)
    return done


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    """Label each row by one text, which ends in the outcome's level if there is one."""
    if frame.index.nlevels == 1:
        return frame
    return frame.set_axis([f"{label} ({level})" for label, level in frame.index])


def _contrast(text: str, terms: Sequence[Hashable]) -> dict[Hashable, float]:
    """Read a sum of terms, each with an optional factor, such as "g[T.b] - 0.5 * g[T.c]"."""
    names = "|".join(re.escape(str(term)) for term in sorted(terms, key=lambda term: -len(str(term))))
    part = re.compile(rf"\s*([+-])\s*(?:(\d*\.?\d+(?:e[+-]?\d+)?)\s*\*\s*)?({names})\s*")
    signed = text if text.lstrip().startswith(("+", "-")) else f"+{text}"
    if part.sub("", signed):
        raise InputError(
            f"--contrast takes a sum of terms, as 'a - b' or 'a + 10 * b', not {text!r}. The terms start "
            f"with {list(terms[:30])}."
        )
    weights: dict[Hashable, float] = {}
    for sign, factor, term in part.findall(signed):
        weights[term] = weights.get(term, 0.0) + float(sign + (factor or "1"))
    return weights
