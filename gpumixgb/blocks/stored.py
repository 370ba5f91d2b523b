"""All imputed blocks of a table, as the caller holds them: tasks, and a summary of each."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial, reduce
from itertools import chain
from typing import Any, NoReturn

import dask.dataframe as dd
import numpy as np
from dask.delayed import Delayed

from gpumixgb.blocks.block import Block, Summary
from gpumixgb.blocks.layout import Layout, Partitions
from gpumixgb.blocks.scheduler import dask_settings, task
from gpumixgb.blocks.survey import common_type, library_of, with_types
from gpumixgb.engine.trace import Trace
from gpumixgb.errors import InputError
from gpumixgb.table.adapters import wrap
from gpumixgb.table.column import Column
from gpumixgb.table.completions import LEAD, Completions


def refuse(what: str) -> NoReturn:
    """Say that something needs a table that one device holds."""
    raise InputError(
        f"{what} is not available for a Dask frame, which is imputed in blocks. Use it on `imp.block(0)`, "
        "which is one block in memory."
    )


class StoredBlocks(Completions):
    """The m completed tables as Dask frames. `blocks` are tasks that each give a `Block`."""

    def __init__(
        self, partitions: Partitions, layout: Layout, blocks: Sequence[Delayed], summaries: Sequence[Summary]
    ) -> None:
        self.partitions, self.layout, self.blocks, self.summaries = partitions, layout, blocks, summaries
        self.scheduler, self.m, self.n_rows = partitions.scheduler, summaries[0].m, layout.rows
        # A computed column may have needed a wider type in some blocks only.
        columns = zip(summaries[0].empty.columns, *(each.empty.dtypes for each in summaries), strict=True)
        dtypes = [reduce(partial(common_type, name), types) for name, *types in columns]
        self._empty = with_types(summaries[0].empty, dict(enumerate(dtypes)))
        self.table = wrap(self._empty)

    @classmethod
    def of(
        cls, partitions: Partitions, layout: Layout, blocks: Sequence[Delayed], summaries: Sequence[Any]
    ) -> "StoredBlocks":
        """Keep the blocks that got rows."""
        used = [number for number, summary in enumerate(summaries) if summary]
        return cls(partitions, layout, [blocks[i] for i in used], [summaries[i] for i in used])

    def total(self, function: Callable[..., Any], add: Callable[[Any, Any], Any], *arguments: Any) -> Any:
        """Add up `function(block, *arguments)` over the blocks."""
        return self.scheduler.total([task(function, block, *arguments) for block in self.blocks], add)

    def keeps_whole(self, name: Hashable) -> bool:
        """Tell whether all rows that share a value of this column lie in one block."""
        together = list(self.layout.unit) == [self.table.position(name, "cluster")] and not self.layout.pieces
        return together or len(self.blocks) == 1

    def _in_order(self, numbers: Sequence[int]) -> list[Delayed]:
        """Make the partitions of these completed tables, in one shuffle, as each takes memory of its own."""
        blocks = [
            task(Block.packed, block, number, self._empty, turn * self.n_rows)
            for block in self.blocks
            for turn, number in enumerate(numbers)
        ]
        lengths = [summary.rows for summary in self.summaries for _ in numbers]
        return self.partitions.from_blocks(blocks, lengths, self._empty)

    def one(self, number: int) -> Any:
        with dask_settings():
            return dd.from_delayed(
                self._in_order([number]), self._empty, self.partitions.divisions, verify_meta=False
            )

    def long(self) -> Any:
        *starts, end = self.partitions.stacked_starts(self.m)
        partitions = zip(self._in_order(range(self.m)), starts, strict=True)
        tasks = [task(_with_lead, partition, start, self.n_rows) for partition, start in partitions]
        with dask_settings():
            empty = _with_lead(self._empty, 0, self.n_rows)
            return dd.from_delayed(tasks, empty, (*starts, end - 1), verify_meta=False)

    def counts(self) -> dict[Hashable, int]:
        counts = sum((Counter(summary.filled) for summary in self.summaries), Counter())
        return {name: counts[name] for name in self.names if name in counts}

    def trace(self) -> Trace:
        """Pool the means and variances of the imputed cells, over the blocks of the commonest length."""
        traced = [summary for summary in self.summaries if summary.trace.names]
        if not traced:
            return Trace.empty(self.m)
        shape = Counter(summary.trace.means.shape[:2] for summary in traced).most_common(1)[0][0]
        traced = [summary for summary in traced if summary.trace.means.shape[:2] == shape]
        names, moments = list(dict.fromkeys(chain.from_iterable(each.trace.names for each in traced))), []
        for name in names:
            found = [(each, each.trace.names.index(name)) for each in traced if name in each.trace.names]
            means = np.array([each.trace.means[..., turn] for each, turn in found])
            variances = np.array([each.trace.variances[..., turn] for each, turn in found])
            average = partial(np.average, axis=0, weights=[each.filled.get(name) or 1 for each, _ in found])
            moments.append([average(means), average(variances + (means - average(means)) ** 2)])
        return Trace(names, *np.stack(moments, axis=-1))

    def column(self, position: int) -> NoReturn:
        refuse("A whole column")

    def imputed_cells(self, position: int) -> NoReturn:
        refuse("A whole column")

    def cell(self, position: int, row: int) -> NoReturn:
        refuse("A single cell")

    def donors(self, position: int) -> NoReturn:
        refuse("`donors`")

    def with_column(self, column: Column, sources: Collection[int]) -> NoReturn:
        refuse("A whole column")


def _with_lead(partition: Any, start: int, rows: int) -> Any:
    frame = partition.reset_index(drop=True)
    frame.index = library_of(frame).RangeIndex(start, start + len(frame))
    frame.insert(0, LEAD[1], frame.index.values % rows + 1)
    frame.insert(0, LEAD[0], frame.index.values // rows + 1)
    return frame
