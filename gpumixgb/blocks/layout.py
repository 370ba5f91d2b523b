"""Which block each row goes to, and the shuffles that take it there and back.

A row's block follows from the seed and from its place in the whole table or, where rows must stay together,
from its unit: its cluster, or its group of `by`. How the table is cut into partitions does not matter.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import hash_object_dispatch
from dask.delayed import Delayed

from gpumixgb.blocks.scheduler import Scheduler, dask_settings, task
from gpumixgb.blocks.survey import Survey, library_of, with_types
from gpumixgb.device import Array, namespace, to_host
from gpumixgb.engine.hashing import RowGenerator

# While rows are shuffled, columns are named by position, and these two are added.
_KEY, _LABEL = "key", "label"
_PIECES_PER_BLOCK = 8
_SEEN_ENOUGH = 8
# Dask's shuffle copies a frame several times, and keeps the last ten that it sent, where it cannot spill
# them. So frames go into it in slices, of at most this share of a worker thread's memory.
_SLICE_SHARE = 0.01


@dataclass(frozen=True)
class Layout:
    """The table's `rows` in `count` blocks.

    The columns at the positions `unit` tell which rows stay together. A unit too large for that is cut into
    random pieces, which go to the blocks in turn: `pieces` maps its hash to its first piece and their number.
    """

    seed: int
    rows: int
    count: int
    unit: Sequence[int] = ()
    pieces: Mapping[int, tuple[int, int]] = field(default_factory=dict)

    def with_units(self, unit: Sequence[int], sample: Any) -> "Layout":
        """Keep units together, but for those that a random sample of the rows shows to be too large."""
        layout = replace(self, unit=list(unit))
        if not unit or self.count == 1:
            return layout
        hashes, known = map(to_host, layout._units(sample))
        units, seen = np.unique(hashes[known], return_counts=True)
        counts = np.ceil(seen / len(sample) * self.count * _PIECES_PER_BLOCK).astype(int)
        large = (counts > 1) & (seen >= _SEEN_ENOUGH)
        spans = zip(accumulate(counts[large].tolist(), initial=0), counts[large].tolist(), strict=False)
        return replace(layout, pieces=dict(zip(units[large].tolist(), spans, strict=False)))

    def _units(self, frame: Any) -> tuple[Array, Array]:
        """Hash each row's unit, and tell whether it has one."""
        columns = frame.iloc[:, list(self.unit)]
        return hash_object_dispatch(columns, index=False).values, columns.notna().all(axis=1).values

    def _uniform(self, keys: Array, purpose: int) -> Array:
        return RowGenerator(keys.astype("uint64"), [self.seed, purpose]).random(len(keys))

    def sample(self, frame: Any, start: int, share: float) -> Any:
        """Take a random share of the units, from the rows that begin at the place `start`."""
        keys = self._units(frame)[0] if self.unit else _places(frame, start)
        return frame.take(namespace(keys).flatnonzero(self._uniform(keys, 0) < share))

    def blocks(self, frame: Any, start: int) -> Array:
        """Number the block of each of the rows that begin at the place `start`."""
        by_row = self._uniform(_places(frame, start), 1)
        if not self.unit:
            return (by_row * self.count).astype("int64")
        xp, (hashes, known) = namespace(by_row), self._units(frame)
        blocks = (xp.where(known, self._uniform(hashes, 2), by_row) * self.count).astype("int64")
        if not self.pieces:
            return blocks
        large = xp.asarray(np.array(list(self.pieces), hashes.dtype))
        found = xp.minimum(xp.searchsorted(large, hashes), len(large) - 1)
        first, count = xp.asarray(np.array(list(self.pieces.values())))[found].T
        piece = first + (by_row * count).astype("int64")
        return xp.where(large[found] == hashes, piece % self.count, blocks)


def _places(frame: Any, start: int) -> Array:
    return library_of(frame).RangeIndex(start, start + len(frame)).values


@dataclass(frozen=True)
class Partitions:
    """A Dask frame's partitions that have rows, in the types of the `survey`.

    `starts` has the place in the table of each one's first row, and then the number of rows.
    """

    scheduler: Scheduler
    survey: Survey
    tasks: Sequence[Delayed]
    starts: Sequence[int]
    divisions: tuple[Any, ...] | None

    @classmethod
    def of(cls, scheduler: Scheduler, frame: Any, categorical: set[int]) -> "Partitions":
        frame = frame.optimize()  # Dask may merge partitions, and must do so in one way for all passes.
        partitions = frame.to_delayed()
        survey = Survey.of(scheduler, partitions, categorical)
        dtypes, used = survey.dtypes, np.flatnonzero(survey.lengths).tolist()
        tasks = [task(with_types, partitions[number], dtypes) for number in used]
        starts = list(accumulate((survey.lengths[number] for number in used), initial=0))
        known = frame.known_divisions and frame.npartitions == len(partitions)
        divisions = tuple(frame.divisions[number] for number in (*used, -1)) if known else None
        return cls(scheduler, survey, tasks, starts, divisions)

    @property
    def empty(self) -> Any:
        return with_types(self.survey.empty, self.survey.dtypes)

    def sample(self, layout: Layout, rows: int) -> Delayed:
        """Draw about so many rows, in whole units and in the table's order."""
        pairs = zip(self.tasks, self.starts, strict=False)
        return task(_stacked, 4 * rows, *(task(layout.sample, *pair, rows / layout.rows) for pair in pairs))

    def head(self, rows: int) -> Delayed:
        needed = (each for each, start in zip(self.tasks, self.starts, strict=False) if start < rows)
        return task(_stacked, rows, *needed)

    def to_blocks(self, layout: Layout) -> list[Delayed]:
        """Shuffle the rows into blocks. `unpacked` makes a frame of each."""
        keyed = [task(_keyed, *pair, layout) for pair in zip(self.tasks, self.starts, strict=False)]
        edges = [number * layout.rows for number in range(layout.count + 1)]
        return self._shuffled(keyed, np.diff(self.starts).tolist(), self.empty, edges)

    def stacked_starts(self, tables: int) -> list[int]:
        """List the `starts` of so many such tables, one below the other."""
        return list(accumulate(np.diff(self.starts).tolist() * tables, initial=0))

    def from_blocks(self, blocks: Sequence[Delayed], lengths: Sequence[int], empty: Any) -> list[Delayed]:
        """Shuffle the blocks of one or more tables back into partitions like `empty`.

        The blocks are `packed` with their rows' places in the stacked tables.
        """
        edges = self.stacked_starts(sum(lengths) // self.survey.rows)
        return [task(_restored, each, empty) for each in self._shuffled(blocks, lengths, empty, edges)]

    def _shuffled(
        self, frames: Sequence[Delayed], lengths: Sequence[int], empty: Any, edges: list[int]
    ) -> list[Delayed]:
        row_bytes = self.survey.size / self.survey.rows + 16  # With the key and the label.
        slices = []
        for frame, length in zip(frames, lengths, strict=True):
            count = min(math.ceil(length * row_bytes / (_SLICE_SHARE * self.scheduler.memory.host)), length)
            slices += [task(_slice, frame, number, count) for number in range(count)]
        with dask_settings():
            sliced = dd.from_delayed(slices, packed(empty, np.empty(0, "int64")), verify_meta=False)
            return self.scheduler.shuffle(sliced, _KEY, edges)


def _slice(frame: Any, number: int, count: int) -> Any:
    return frame.iloc[len(frame) * number // count : len(frame) * (number + 1) // count]


def _stacked(most: int, *frames: Any) -> Any:
    return library_of(frames[0]).concat([frame.iloc[:most] for frame in frames], ignore_index=True)[:most]


def _keyed(partition: Any, start: int, layout: Layout) -> Any:
    return packed(partition, layout.blocks(partition, start) * layout.rows + _places(partition, start))


def packed(frame: Any, keys: Array) -> Any:
    """Make a frame ready for a shuffle that sorts its rows by these keys."""
    body = frame.reset_index(drop=True)
    body.columns = pd.Index(list(map(str, range(frame.shape[1]))))
    return body.assign(**{_LABEL: frame.index.to_series().reset_index(drop=True), _KEY: keys})


def unpacked(shuffled: Any, empty: Any) -> tuple[Any, Array]:
    """Undo `packed`, for a frame like `empty`. Return it and its keys."""
    frame = with_types(shuffled.iloc[:, :-1], dict(enumerate(empty.dtypes)))
    frame.columns = empty.columns
    frame.index = library_of(frame).Index(shuffled[_LABEL].astype(empty.index.dtype)).rename(empty.index.name)
    return frame, shuffled.index.values


def _restored(shuffled: Any, empty: Any) -> Any:
    return unpacked(shuffled, empty)[0]
