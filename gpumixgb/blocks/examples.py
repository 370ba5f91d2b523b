"""A few rows that stand for all blocks when an analysis is set up.

They hold every level and the extremes of each column, so that a formula or a Table 1 that is laid out on them
is the one that the whole table would give. The blocks then only add up sums.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gpumixgb.blocks.block import Block
from gpumixgb.blocks.choices import refuse_whole_table_terms
from gpumixgb.blocks.stored import StoredBlocks
from gpumixgb.blocks.survey import MOST_LEVELS
from gpumixgb.device import Array, namespace, to_host
from gpumixgb.engine.completed import Completed
from gpumixgb.errors import InputError
from gpumixgb.table.column import Column

Selection = Callable[[Completed], tuple[Array | None, Mapping[Hashable, Array]]]
"""Gives a block's mask of the rows that count, or None, and further values that the examples must cover."""


def _attributes(completed: Completed) -> dict[str, Any]:
    return {each.name: getattr(completed, each.name) for each in fields(Completed)}


@dataclass(frozen=True)
class BlockView(Completed):
    """A block whose numbers count from zero, as every other's do. The `exact` column keeps its origin."""

    exact: Hashable = None

    @classmethod
    def of(cls, block: Block, exact: Hashable = None) -> "BlockView":
        return cls(**_attributes(block.completed), exact=exact)

    def read(self, name: Hashable, option: str = "formula") -> Column:
        column = super().read(name, option)
        if not column.origin or name == self.exact:
            return column
        return replace(column, values=column.values + float(column.origin), origin=0)


@dataclass(frozen=True)
class Examples(Completed):
    """The imputations, but `read` gives 1 x r example rows, on the host.

    A column with levels has no `labels` there if its codes differ between blocks.
    """

    columns: Mapping[Hashable, Column] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        completed: Completed,
        stored: StoredBlocks,
        names: Iterable[Hashable],
        most: int,
        selection: Selection | None = None,
    ) -> "Examples":
        """Collect rows with all the values of each of these columns, or with more than `most` of them."""
        names = list(dict.fromkeys(names))
        found = stored.total(_examples, partial(_merged, most), names, most, selection)
        return cls(**_attributes(completed), columns=found[0])

    def read(self, name: Hashable, option: str = "formula") -> Column:
        self.completions.table.position(name, option)
        return self.columns[name]


def is_uncoded(column: Column) -> bool:
    """Tell whether an example column has too many levels for them to have been fixed."""
    return column.kind.has_levels and column.labels is None


def named_in(names: Iterable[Hashable], **arguments: Any) -> list[Hashable]:
    """List the columns that these arguments, each a name or an expression, may read."""
    for option, argument in arguments.items():
        if not pd.api.types.is_hashable(argument):
            raise InputError(
                f"An array in `{option}` cannot follow the rows of a Dask frame. Name a column instead."
            )
        refuse_whole_table_terms(f"`{option}`", [argument])
    text = " ".join(str(argument) for argument in arguments.values() if argument is not None)
    if re.search(r"(?<![\w)])\.(?!\w)", text):  # In a formula, a dot stands for all other columns.
        return list(names)
    return [name for name in names if re.search(rf"(?<!\w){re.escape(str(name))}(?!\w)", text)]


_Found = tuple[dict[Hashable, Column], dict[Hashable, np.ndarray]]


def _examples(block: Block, names: list[Hashable], most: int, selection: Selection | None) -> _Found:
    view = BlockView.of(block)
    with view.device.current():
        xp, (mask, extra) = view.device.xp, selection(view) if selection else (None, {})
        columns = {name: view.read(name) for name in names}
        arrays = [xp.asarray(each) for each in (*(each.values for each in columns.values()), *extra.values())]
        n = view.completions.n_rows
        picks = [_covering(values, mask, most) for values in arrays]
        tables, rows = xp.divmod(xp.unique(xp.concatenate([xp.empty(0, "int64"), *picks])), n)
        taken = [to_host(values[tables % len(values), rows]) for values in arrays]
    for (name, column), values in zip(columns.items(), taken, strict=False):
        labels: Any = column.labels if column.kind.has_levels and len(column.labels) <= MOST_LEVELS else None
        labels = labels.to_pandas() if hasattr(labels, "to_pandas") else labels
        columns[name] = replace(column, values=values[None], labels=labels)
    return columns, dict(zip(extra, taken[len(columns) :], strict=True))


def _covering(values: Array, mask: Array | None, most: int) -> Array:
    """Pick cells of an m x n array, by flat position: evenly spread ones, the extremes, and each value."""
    xp = namespace(values)
    if mask is None:
        cells, values = xp.arange(values.size), values.ravel()
    else:
        values, mask = xp.broadcast_arrays(values, mask)
        cells, values = xp.flatnonzero(mask), values[mask]
    if not len(cells):
        return cells
    gaps, spread = xp.isnan(values), xp.arange(0, len(values), len(values) // (4 * most) + 1)
    ends = [xp.where(gaps, xp.inf, values).argmin(), xp.where(gaps, -xp.inf, values).argmax(), gaps.argmax()]
    picks = [spread, xp.stack(ends)]
    if len(xp.unique(values[spread])) <= most:
        picks.append(xp.unique(xp.where(gaps, xp.inf, values), return_index=True)[1][: 2 * most])
    return cells[xp.concatenate(picks)]


def _merged(most: int, first: _Found, second: _Found) -> _Found:
    columns = {}
    for name, column in first[0].items():
        other = second[0][name]
        agree = column.labels is not None and other.labels is not None and column.labels.equals(other.labels)
        values = np.hstack([column.values, other.values])
        columns[name] = replace(column, values=values, labels=column.labels if agree else None)
    extra = {key: np.r_[values, second[1][key]] for key, values in first[1].items()}
    arrays = [*(column.values for column in columns.values()), *extra.values()]
    rows = np.unique(np.concatenate([np.empty(0, int), *(_covering(each, None, most) for each in arrays)]))
    columns = {name: replace(column, values=column.values[:, rows]) for name, column in columns.items()}
    return columns, {key: values[rows] for key, values in extra.items()}
