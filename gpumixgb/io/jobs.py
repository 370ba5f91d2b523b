"""What the commands do: a file in, a library call, a file out."""

import logging
import os
import shlex
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

import gpumixgb as gm
from gpumixgb.atomic import replacing
from gpumixgb.errors import InputError
from gpumixgb.io import gpu
from gpumixgb.io.cells import read_text
from gpumixgb.io.clusters import with_clusters
from gpumixgb.io.formats import LABELLED, SHEETS, TEXT, Dialect, Format, format_of
from gpumixgb.io.labelled import read_labelled
from gpumixgb.io.long import IMP, long_tables, refuse_long_names
from gpumixgb.io.output import check_holds, check_output, check_target, write_tables
from gpumixgb.io.parquet import read_parquet
from gpumixgb.io.settings import in_library_terms
from gpumixgb.io.sheets import read_sheet
from gpumixgb.io.source import AsText, Fitted, Source, kind_of, listed
from gpumixgb.io.values import codes_in
from gpumixgb.options import Options
from gpumixgb.table.adapters import wrap
from gpumixgb.table.sentinels import suspected_code

if TYPE_CHECKING:
    import pandas as pd

    from gpumixgb import Imputer
    from gpumixgb.imputations import Imputations

log = logging.getLogger("gpumixgb")

_AS_TEXT = ("categorical", "exclude", "by")
# A derived column may change its type, and a cluster's workers choose their own device.
_NOT_THROUGH_CUDF = {"derived", "scheduler", "gpus"}


@dataclass(frozen=True)
class Imputed:
    """A finished run, with the schema under which the file was read."""

    imputations: "Imputations"
    schema: pa.Schema
    rows: int

    @property
    def kinds(self) -> dict[str, str]:
        """What each column was read as, in a word."""
        return {field.name: kind_of(field.type) for field in self.schema}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise InputError(f"The input {str(path)!r} {'is not a file' if path.exists() else 'does not exist'}.")
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
        raise InputError(f"Cannot read {str(path)!r} as {format_of(path).name}: {reason.strip()}") from None


def read(path: Path, dialect: Dialect, as_text: AsText, fitted: Fitted | None = None) -> Source:
    """Read a file in the format that its name gives, and in the terms of any `fitted` model."""
    with _reading(path):
        dialect.check_applies(path)
        readers = {TEXT: read_text, SHEETS: read_sheet, LABELLED: read_labelled}
        reader = next((readers[group] for group in readers if format_of(path) in group), read_parquet)
        return reader(path, dialect, as_text, fitted or {})


def refuse_codes(table: Any, dialect: Dialect, skipped: Collection[str]) -> None:
    """Raise if a column of numbers, other than the `skipped`, seems to hold a code for its gaps."""
    columns, found = wrap(table), {}
    with columns.device.current():
        for position, name in enumerate(map(str, columns.names)):
            code = None if name in skipped else suspected_code(columns.column(position))
            if code and not any(
                abs(code / real - 1) < 1e-7 for real in codes_in(dialect.of_column(name).not_na) if real
            ):
                found[name] = f"{code:.0f}" if code.is_integer() else f"{code:.7g}"
    if found:
        remedy = " ".join(f"--na {shlex.quote(f'{name}={code}')}" for name, code in found.items())
        name, shown = next(iter(found.items()))
        raise InputError(
            f"Column {name!r} holds {shown}, far from its other values, like a code for a gap. If it is one, "
            f"give {remedy}. If the value is real, give --not-na in place of --na."
        )


def impute_file(
    path: Path,
    output: Path,
    dialect: Dialect,
    original: bool = False,
    model: Path | None = None,
    **options: Any,
) -> Imputed:
    """Impute a file, and write the long form and any `model`. `original` adds `.imp` 0.

    The options are those of `impute` as the command spells them, with `scheduler` or `gpus` for `client`.
    """
    if path.is_dir():
        if model is not None:
            raise InputError("A folder is imputed in blocks, which have no one model. Drop --save-model.")
        return _impute_folder(path, output, dialect, original, options)
    if "block_rows" in options:
        raise InputError("--block-rows is for a folder of Parquet files. Drop it, or name one.")
    format = check_output(output, path, checkpoint=options.get("checkpoint"))
    if model is not None:
        others = {"catalog": dialect.catalog, "checkpoint": options.get("checkpoint")}
        check_target(model, "model", input=path, output=output, **others)
    with _reading(path):
        plain = format is format_of(path) is Format.PARQUET and dialect == Dialect() and not original
        plain = plain and _NOT_THROUGH_CUDF.isdisjoint(options)
        schema = gpu.exact_schema(path, options.get("device", "auto")) if plain else None
        frame = gpu.read_frame(path) if schema else None
    if frame is not None:
        imputations, imputer = _impute(frame, [], dialect, options, model is not None)
        with replacing(output) as draft:
            gpu.write_frames(imputations, schema, draft)
        done = Imputed(imputations, schema, len(frame))
    else:
        source = _read_for(options, path, dialect)
        write = _long_writer(source, output, options.get("m", Options.m), original)
        imputations, imputer = _impute(source.table, source.labels, dialect, options, model is not None)
        done = write(imputations)
    if imputer is not None and model is not None:
        imputer.save(model)
    return done


def _folders() -> Any:
    """Import the module for folders, which needs Dask."""
    from gpumixgb.engine.cluster import require_extra

    require_extra("distributed", "dask")
    return import_module("gpumixgb.io.folders")


def _impute_folder(
    path: Path, output: Path, dialect: Dialect, original: bool, options: dict[str, Any]
) -> Imputed:
    from gpumixgb.engine.cluster import connected

    folder = _folders().Folder.open(path, dialect)
    with _folders().replacing_folder(output, path, options.get("checkpoint")) as draft:
        options = _checked_options(folder.sample(), folder.labels, dialect, options)
        with connected(options.pop("scheduler", None), options.pop("gpus", None)) as client:
            imputations = gm.impute(folder.frame(), client=client, **options)
            folder.write(imputations, client, draft, original)
    return Imputed(imputations, folder.schema, sum(piece.rows for piece in folder.pieces))


def read_long(path: Path, dialect: Dialect, as_text: AsText) -> Source:
    """Read a file in the long form. Of a folder, read only the columns' names and types."""
    if not path.is_dir():
        return read(path, dialect, as_text)
    folder = _folders().Folder.open(path, dialect)
    empty = folder.schema.empty_table()
    return Source(empty, empty, empty, folder.labels)


def long_imputations(
    path: Path,
    dialect: Dialect,
    table: pa.Table,
    device: str = "auto",
    cluster: str | None = "auto",
    unused: Collection[str] = (),
) -> "Imputations":
    """Make imputations of what `read_long` gave, with the columns and categories that `table` has now.

    A folder's `unused` columns are not read.
    """
    if not path.is_dir():
        return with_clusters(table, device, cluster)
    categorical = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
    return _folders().Folder.open(path, dialect).imputations(table.column_names, categorical, device, unused)


def apply_file(
    model: Path, path: Path, output: Path, dialect: Dialect, original: bool = False, device: str = "auto"
) -> Imputed:
    """Fill a file's rows from a saved model, and write the long form."""
    check_output(output, path, model=model)
    imputer = gm.load(model, device)
    source = read(path, dialect, list, fitted := imputer.fitted_values())
    refuse_codes(source.table, dialect, set(source.table.column_names) - fitted.keys())
    refuse_long_names(source.table.column_names)
    write = _long_writer(source, output, imputer.m, original)
    return write(imputer.impute(source.table))


def imputations_of(
    path: Path, dialect: Dialect, plot: list[str], progress: bool, **options: Any
) -> tuple["Imputations", list[str]]:
    """Impute a file, unless it is in the long form, and give the columns that `plot` names too."""
    source = _read_for(options, path, dialect)
    names = source.table.column_names
    drawn = listed(plot, names)
    if unknown := [name for name in drawn if name not in names]:
        raise InputError(f"--plot names {unknown[0]!r}, but the columns are {names}.")
    if IMP.name not in names:
        return _impute(source.table, source.labels, dialect, options | {"progress": progress})[0], drawn
    if unused := sorted(options.keys() - {"device", "cluster"}):
        raise InputError(f"The file is imputed already, so --{unused[0]} has no effect. Drop it.")
    return with_clusters(source.table, **in_library_terms(options, names)), drawn


def _read_for(options: dict[str, Any], path: Path, dialect: Dialect) -> Source:
    as_text = [value for option in _AS_TEXT for value in options.get(option, [])]
    return read(path, dialect, lambda names: listed(as_text, names))


def _long_writer(source: Source, output: Path, m: int, original: bool) -> Callable[["Imputations"], Imputed]:
    """Refuse an output that cannot hold the long form, and give the function that writes it."""
    format, names = format_of(output), source.table.column_names
    cells = source.spelled if format in TEXT else source.stored
    original = original or format in LABELLED  # Stata and SPSS look for the rows with gaps.
    check_holds(format, cells, len(cells) * (m + original))
    for name, column in zip(names, cells.columns, strict=True) if original and format in TEXT else []:
        if "string" in str(column.type) and "NA" in column.unique().to_pylist():
            log.warning("R's read.csv will take the level 'NA' of %r for a gap. Rename the level.", name)

    def write(imputations: "Imputations") -> Imputed:
        # R takes an empty cell for a gap only among numbers.
        write_tables(long_tables(imputations, cells, names, original), output, gap="NA" if original else "")
        return Imputed(imputations, source.table.schema, len(cells))

    return write


def _impute(
    table: Any, labels: list[str], dialect: Dialect, options: dict[str, Any], keep: bool = False
) -> tuple["Imputations", "Imputer | None"]:
    """Impute the table and, with `keep`, give the model too."""
    from gpumixgb.engine.cluster import connected  # It brings XGBoost, which `pool` does without.

    options = _checked_options(table, labels, dialect, options)
    with connected(options.pop("scheduler", None), options.pop("gpus", None)) as client:
        if not keep:
            return gm.impute(table, client=client, **options), None
        imputer = gm.Imputer(client=client, **options)
        return imputer.fit_impute(table), imputer


def _checked_options(
    table: Any, labels: list[str], dialect: Dialect, options: dict[str, Any]
) -> dict[str, Any]:
    """Refuse a table that the command cannot impute, and put the options in the library's terms."""
    refuse_long_names(names := list(map(str, wrap(table).names)))
    options = in_library_terms(options, names)
    if labels:
        options["exclude"] = [*options.get("exclude", []), *labels]
    refuse_codes(table, dialect, [name for option in _AS_TEXT for name in options.get(option, [])])
    return options


def write_frame(frame: "pd.DataFrame", output: Path) -> None:
    """Write a pandas table without its index."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    check_holds(check_output(output), table, len(table))
    write_tables([table], output)
