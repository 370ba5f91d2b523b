"""A folder of Parquet files as a Dask frame, and the long form as a folder with a part for each `.imp`."""

import gc
import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from dask.utils import natural_sort_key

from gpumixgb.atomic import as_private_as, naming_errors
from gpumixgb.blocks.long import from_long
from gpumixgb.blocks.scheduler import Scheduler, dask_settings, task
from gpumixgb.blocks.survey import with_types
from gpumixgb.errors import InputError
from gpumixgb.imputations import Imputations
from gpumixgb.io.formats import Dialect
from gpumixgb.io.long import long_schema
from gpumixgb.io.parquet import pandas_categories, retyped, row_labels, stackable
from gpumixgb.io.source import as_categories
from gpumixgb.io.values import without_gaps
from gpumixgb.table.completions import LEAD

_CLUSTER_KEY = b"gpumixgb.cluster"  # In an output's metadata, the column whose clusters were imputed.
_PIECE_CELLS = 2_000_000
_SAMPLED_PIECES, _SAMPLED_ROWS = 8, 10_000
# Readers of Parquet skip a folder whose name starts with a dot, as `.imp=1` would.
_WRITTEN = re.compile(r"imp-\d+(/part-\d+\.parquet)?")


class Piece(NamedTuple):
    """Some row groups of a file, with the `keys` that its path gives, as in year=2020/."""

    path: str
    groups: list[int]
    rows: int
    keys: dict[str, Any]


@dataclass(frozen=True)
class Folder:
    """The files under a folder, in the order of their names. `schema` has the columns of them all."""

    schema: pa.Schema
    pieces: Sequence[Piece]
    dialect: Dialect

    @classmethod
    def open(cls, path: Path, dialect: Dialect) -> "Folder":
        """Read the files' footers."""
        dialect.check_applies(Path(f"{path.name}.parquet"))
        with _naming(path):
            found = ds.dataset(path.absolute(), format="parquet", partitioning="hive")
        schemas, pieces = [], []
        from_paths: dict[str, pa.Field] = {}
        for file in sorted(found.get_fragments(), key=lambda file: natural_sort_key(file.path)):
            with _naming(file.path), _opened(file.path) as opened:
                schema, footer = opened.schema_arrow, opened.metadata
            keys = ds.get_partition_keys(file.partition_expression)
            schemas.append(pa.schema(map(_plain, schema), schema.metadata))
            from_paths |= {name: found.schema.field(name) for name in keys if name not in schema.names}
            sizes = np.array([footer.row_group(number).num_rows for number in range(footer.num_row_groups)])
            turns = (sizes.cumsum() - sizes) * len(schema) // _PIECE_CELLS
            for turn in np.unique(turns[sizes > 0]):
                groups = np.flatnonzero(turns == turn)
                pieces.append(Piece(file.path, groups.tolist(), int(sizes[groups].sum()), keys))
        if not pieces:
            raise InputError(f"The folder {str(path)!r} has no Parquet file with rows.")
        try:
            schema = pa.unify_schemas(
                [*schemas, pa.schema(from_paths.values())], promote_options="permissive"
            )
        except pa.ArrowException as error:
            raise InputError(f"The files in {str(path)!r} do not make one table: {error}.") from None
        labels = [name for name in row_labels(schema) if name in schema.names]
        metadata = stackable(schema.metadata, schema.pandas_metadata, labels)
        return cls(pa.schema([field.with_nullable(True) for field in schema], metadata), pieces, dialect)

    @property
    def labels(self) -> list[str]:
        """The columns of a pandas index."""
        return row_labels(self.schema)

    def read(self, piece: Piece) -> pa.Table:
        """Read a piece in the folder's schema. A column that its file lacks is all gaps."""
        with _naming(piece.path), _opened(piece.path) as file:
            stored, columns = file.read_row_groups(piece.groups, self.schema.names, use_threads=False), []
            for field in self.schema:
                if field.name in stored.column_names:
                    column = stored[field.name].cast(field.type)
                else:
                    column = pa.chunked_array([pa.repeat(piece.keys.get(field.name), piece.rows)]).cast(
                        field.type
                    )
                columns.append(without_gaps(column, self.dialect.of_column(field.name)))
        return pa.table(columns, self.schema.names)

    def sample(self) -> pa.Table:
        """Read some rows from several places."""
        spread = self.pieces[:: -(-len(self.pieces) // _SAMPLED_PIECES)]
        rows = (np.arange(0, piece.rows, piece.rows // _SAMPLED_ROWS + 1) for piece in spread)
        return pa.concat_tables(map(pa.Table.take, map(self.read, spread), rows))

    def frame(self, groups: Iterable[Sequence[Piece]] | None = None) -> Any:
        """Make a Dask frame, in types that keep every value, with a partition for each piece or group."""
        reader = Folder(self.schema, (), self.dialect)
        with dask_settings():
            tasks = [task(reader._partition, group) for group in groups or zip(self.pieces)]
            return dd.from_delayed(tasks, self._in_pandas(self.schema.empty_table()), verify_meta=False)

    def imputations(
        self, names: Sequence[str], categorical: Sequence[str], device: str, unused: Collection[str] = ()
    ) -> Imputations:
        """Take these columns of a folder that `write` made for completed tables, less the `unused`."""
        tables: dict[str, list[Piece]] = {}
        for piece in self.pieces:
            tables.setdefault(Path(piece.path).parent.name, []).append(piece)
        sizes = {tuple(piece.rows for piece in pieces) for pieces in tables.values()}
        if len(sizes) > 1 or not all(map(_WRITTEN.fullmatch, tables)):
            raise InputError("The folder is not a whole output of `gpumixgb impute`. Name one, or a file.")
        completed = [pieces for name, pieces in tables.items() if int(name.removeprefix("imp-"))]
        cluster = (self.schema.metadata or {}).get(_CLUSTER_KEY)
        named = next((name for name in names if name.encode() == cluster), None)
        names = [name for name in names if name not in unused or name in (*LEAD, named)]
        selected = replace(self, schema=pa.schema(map(self.schema.field, names), self.schema.metadata))
        frame = selected.frame(list(zip(*completed, strict=True)))
        categorical = [name for name in categorical if name in names]
        return from_long(frame, categorical, device, named)

    def _partition(self, pieces: Sequence[Piece]) -> pd.DataFrame:
        return self._in_pandas(pa.concat_tables(map(self.read, pieces)))

    def _in_pandas(self, table: pa.Table) -> pd.DataFrame:
        categories = pandas_categories(self.schema)
        columns = [
            as_categories(column, categories[name]) if name in categories else column
            for name, column in zip(table.column_names, table.columns, strict=True)
        ]
        return pa.table(columns, table.column_names).to_pandas(
            types_mapper=lambda type: None if pa.types.is_dictionary(type) else pd.ArrowDtype(type)
        )

    def write(self, tables: Imputations, client: Any, draft: Path, original: bool) -> None:
        """Write each of the completed `tables` to a folder of its own, after the input if `original`."""
        scheduler = Scheduler.of(client, "cpu")
        starts = np.cumsum([0, *(piece.rows for piece in self.pieces)]).tolist()
        metadata = {key: text for key, text in (self.schema.metadata or {}).items() if key != _CLUSTER_KEY}
        if (cluster := tables.settings["cluster"]) is not None:
            metadata[_CLUSTER_KEY] = cluster
        schema = self.schema.with_metadata(metadata)
        for number in range(0 if original else 1, len(tables) + 1):
            folder = draft / f"imp-{number:0{len(str(len(tables)))}}"
            with naming_errors(folder):
                folder.mkdir()
                partitions = (tables[number - 1] if number else self.frame()).to_delayed()
                like = tables[0].dtypes
                paths = (
                    folder / f"part-{i:0{len(str(len(partitions)))}}.parquet" for i in range(len(partitions))
                )
                jobs = zip(partitions, starts, paths, strict=False)
                scheduler.compute([task(_write, *job, number, like, schema) for job in jobs])
            gc.collect()  # This removes the files of the last shuffle but one.


def _opened(path: str) -> pq.ParquetFile:
    return pq.ParquetFile(path, coerce_int96_timestamp_unit="us")  # Nanoseconds wrap outside 1677 to 2262.


def _plain(field: pa.Field) -> pa.Field:
    """Give a dictionary codes that are wide enough for the levels of all files."""
    if not pa.types.is_dictionary(kind := field.type):
        return field
    return field.with_type(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))


@contextmanager
def _naming(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {str(path)!r} as Parquet: {str(error).strip()}") from None


def _write(frame: Any, start: int, path: Path, number: int, dtypes: pd.Series, schema: pa.Schema) -> None:
    frame = with_types(frame, dict(enumerate(dtypes)))
    columns = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1).columns
    ids = np.arange(start + 1, start + len(frame) + 1)
    schema = long_schema(retyped(schema, [column.type for column in columns]))
    with naming_errors(path), path.open("wb") as file:
        pq.write_table(pa.Table.from_arrays([np.full_like(ids, number), ids, *columns], schema=schema), file)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def replacing_folder(path: Path, source: Path, checkpoint: Path | None) -> Iterator[Path]:
    """Give a hidden folder that takes the output's place when the block has ended well.

    It is no more open than the source. Only an empty folder, or an earlier output, is ever replaced.
    """
    target, source = Path(os.path.realpath(path)), Path(os.path.realpath(source))
    for role, other in ("input", source), ("checkpoint", checkpoint and Path(os.path.realpath(checkpoint))):
        if other and (target.is_relative_to(other) or other.is_relative_to(target)):
            raise InputError(f"The output {str(path)!r} overlaps the {role}. Name a folder elsewhere.")
    draft, old = (target.with_name(f".gpumixgb-{secrets.token_hex(6)}.part") for _ in range(2))
    try:
        with naming_errors(path), as_private_as([source, *source.rglob("*")]):
            _require_replaceable(path, target)
            draft.mkdir(mode=0o700 | source.stat().st_mode & 0o777 if source.is_dir() else 0o777)
        yield draft
        with naming_errors(path):
            _require_replaceable(path, target)
            if target.exists():
                draft.chmod(draft.stat().st_mode & (target.stat().st_mode | 0o700))
                target.rename(old)
            draft.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        for leftover in draft, old:
            shutil.rmtree(leftover, ignore_errors=True)


def _require_replaceable(path: Path, target: Path) -> None:
    if target.exists() and not target.is_dir():
        raise InputError(f"The output {str(path)!r} is a file, but a folder's output is a folder. Name one.")
    names = (entry.relative_to(target).as_posix() for entry in target.rglob("*") if entry.name != ".DS_Store")
    if not all(map(_WRITTEN.fullmatch, names)):
        raise InputError(f"The output {str(path)!r} holds other files. Name a new or empty folder.")
