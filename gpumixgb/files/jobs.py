"""What the commands do: a file in, a library call, a file out."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

import gpumixgb as gm
from gpumixgb.errors import InputError
from gpumixgb.files import gpu
from gpumixgb.files.formats import SHEETS, TEXT, Dialect, Format, format_of
from gpumixgb.files.labelled import read_labelled
from gpumixgb.files.long import long_tables, refuse_long_names
from gpumixgb.files.output import check_holds, check_output, replacing, write_tables
from gpumixgb.files.parquet import read_parquet
from gpumixgb.files.sheets import read_sheet
from gpumixgb.files.source import Source, as_categories, listed
from gpumixgb.files.spelling import holds_na
from gpumixgb.files.text import AsText, read_text

if TYPE_CHECKING:
    import pandas as pd

    from gpumixgb.imputations import Imputations
    from gpumixgb.pooling import Pooled
    from gpumixgb.pooling.rules import WaldTest

log = logging.getLogger("gpumixgb")

_DEFAULT_M = 5
_NAME_LISTS = ("columns", "exclude", "categorical")


@dataclass(frozen=True)
class Imputed:
    """A finished run, with the schema under which the file was read."""

    imputations: "Imputations"
    schema: pa.Schema
    rows: int

    @property
    def kinds(self) -> dict[str, str]:
        """What each column was read as, in a word."""
        return {field.name: _kind(field.type) for field in self.schema}


@dataclass(frozen=True)
class Analysed:
    """A pooled model. `table` is its table, with the exponentiated columns if they were asked for."""

    pooled: "Pooled"
    table: "pd.DataFrame"
    test: "WaldTest | None"
    device: str


def _kind(type: pa.DataType) -> str:
    if pa.types.is_dictionary(type):
        return "category"
    if pa.types.is_floating(type):
        return "number"
    if pa.types.is_integer(type):
        return "integer"
    return "text" if "string" in str(type) else re.split(r"[\W\d]", str(type))[0]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise InputError(f"The input {str(path)!r} {'is not a file' if path.exists() else 'does not exist'}.")
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
        raise InputError(f"Cannot read {str(path)!r} as {format_of(path).name}: {reason.strip()}") from None


def read(path: Path, dialect: Dialect, as_text: AsText) -> Source:
    """Read a file in the format that its name gives."""
    with _reading(path):
        dialect.check_applies(path)
        format = format_of(path)
        if format is Format.PARQUET:
            return read_parquet(path)
        reader = read_text if format in TEXT else read_sheet if format in SHEETS else read_labelled
        return reader(path, dialect, as_text)


def impute_file(
    path: Path, output: Path, dialect: Dialect, original: bool = False, **options: Any
) -> Imputed:
    """Impute a file with the options of `impute`, and write the long form. `original` adds `.imp` 0."""
    format = check_output(output, path)
    with _reading(path):
        plain = format is format_of(path) is Format.PARQUET and dialect == Dialect() and not original
        schema = gpu.exact_schema(path, options.get("device", "auto")) if plain else None
    if schema is not None:
        with _reading(path):
            frame = gpu.read_frame(path)
        imputations = _impute(frame, schema.names, [], options)
        with replacing(output) as draft:
            gpu.write_frames(imputations, schema, draft)
        return Imputed(imputations, schema, len(frame))

    as_text = [*options.get("categorical", []), *options.get("exclude", [])]
    source = read(path, dialect, lambda names: listed(as_text, names))
    own = source.spelled if format in TEXT and source.spelled is not None else source.stored
    check_holds(format, own, len(own) * (options.get("m", _DEFAULT_M) + original))
    names = source.table.column_names
    if original and format in TEXT:
        for name in compress(names, map(holds_na, own.columns)):
            log.warning("R's read.csv will take the level 'NA' of %r for a gap. Rename the level.", name)
    imputations = _impute(source.table, names, source.labels, options)
    # R takes an empty cell for a gap only among numbers.
    write_tables(long_tables(imputations, own, names, original), output, gap="NA" if original else "")
    return Imputed(imputations, source.table.schema, len(own))


def _impute(table: Any, names: list[str], labels: list[str], options: dict[str, Any]) -> "Imputations":
    refuse_long_names(names)
    options = options | {
        option: listed(options[option], names) for option in _NAME_LISTS if option in options
    }
    if labels:
        options["exclude"] = [*options.get("exclude", []), *labels]
    return gm.impute(table, **options)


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


def write_frame(frame: "pd.DataFrame", output: Path) -> None:
    """Write a pandas table without its index."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    check_holds(check_output(output), table, len(table))
    write_tables([table], output)
