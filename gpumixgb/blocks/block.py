"""One imputed block, as a worker keeps it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpumixgb.analysis.assign import assign
from gpumixgb.blocks.layout import packed
from gpumixgb.blocks.survey import with_types, without_rows
from gpumixgb.device import Array
from gpumixgb.engine.completed import Completed
from gpumixgb.engine.trace import Trace


@dataclass(frozen=True)
class Summary:
    """What the caller learns of a block. `empty` is a completed table with no row."""

    m: int
    rows: int
    empty: Any
    filled: Mapping[Hashable, int]
    trace: Trace
    settings: Mapping[str, Any]
    never_together: Sequence[tuple[Hashable, Hashable]]


@dataclass(frozen=True)
class Block:
    """`places` has each row's place in the table, and `size` the bytes of the incomplete rows.

    The columns at the positions in `dtypes` are held as categories, and are given back in those types.
    """

    completed: Completed
    places: Array
    dtypes: Mapping[int, Any]
    size: int

    def __sizeof__(self) -> int:
        """Tell Dask how much it would free by spilling the block."""
        completions = self.completed.completions
        return self.size + self.places.nbytes + 8 * (completions.m + 1) * sum(completions.counts().values())

    def table(self, number: int) -> Any:
        completions = self.completed.completions
        with completions.table.device.current():
            return with_types(completions.one(number), self.dtypes)

    def packed(self, number: int, empty: Any, offset: int) -> Any:
        """Build a completed table in the types of `empty`, for a shuffle to below `offset` other rows."""
        return packed(with_types(self.table(number), dict(enumerate(empty.dtypes))), self.places + offset)

    def assign(self, expressions: Mapping[str, str]) -> "Block":
        size = self.size + 8 * len(self.places) * len(expressions)
        return replace(self, completed=assign(self.completed, expressions), size=size)

    def summary(self) -> Summary:
        completed, completions = self.completed, self.completed.completions
        return Summary(
            m=completions.m,
            rows=completions.n_rows,
            empty=without_rows(self.table(0)),
            filled=completions.counts(),
            trace=completed.trace,
            settings=completed.settings,
            never_together=completed.never_together,
        )
