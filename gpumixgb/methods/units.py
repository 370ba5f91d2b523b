"""The matrix's cells in the units of the table's columns, which is how a formula reads them."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpumixgb.device import Array, namespace
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.extend import as_objects
from gpumixgb.table.matrix import Feature

_MOST_LISTED, _MOST_DECIMALS, _QUANTILES = 64, 3, 4096


@dataclass(frozen=True)
class ModelColumn:
    """A column that the outcome model reads from column `index` of the matrix.

    A cell is a standardised float32, and so is a little off. That would upset `x == 0` or `log(x)`.

    Attributes
    ----------
    sample
        The values on which a formula's levels and transforms are fixed.
    edges, listed
        For levels and for few distinct numbers: the cells between edges[i - 1] and edges[i] are listed[i].
    lowest, decimals
        For other numbers: the least one, and the places to which all are rounded, if they are.
    """

    index: int
    name: Hashable
    kind: Kind
    sample: Array
    labels: Any = None
    origin: int = 0
    centre: float = 0.0
    scale: float = 1.0
    edges: Array | None = None
    listed: Array | None = None
    lowest: float | None = None
    decimals: int | None = None

    @classmethod
    def of(cls, index: int, feature: Feature, column: Column, cells: Array) -> "ModelColumn":
        """Learn how the `cells` of the matrix stand for the table's column."""
        xp = namespace(cells)
        known = xp.flatnonzero(~xp.isnan(cells))
        exact, cells = column.values[known], cells[known]
        read = cls(index, column.name, column.kind, column.values, column.labels, column.origin)
        if column.kind.has_levels or len(xp.unique(cells[:_QUANTILES])) <= _MOST_LISTED:
            distinct, first = xp.unique(cells, return_index=True)
            if column.kind.has_levels or len(distinct) <= _MOST_LISTED:
                edges = (distinct[:-1].astype("float64") + distinct[1:]) / 2
                return replace(read, edges=edges, listed=exact[first])
        some = exact[:: len(exact) // _QUANTILES + 1]
        fitting = (places for places in range(_MOST_DECIMALS) if bool((xp.round(some, places) == some).all()))
        lowest, decimals = float(exact.min()), next(fitting, None)
        return replace(read, centre=feature.centre, scale=feature.scale, lowest=lowest, decimals=decimals)

    def read(self, cells: Array) -> Array:
        """Convert cells of any shape. A gap counts as a typical value."""
        xp = namespace(cells)
        cells = xp.where(cells == cells, cells, np.float32(0))
        if self.edges is not None and self.listed is not None:
            if len(self.edges) == 1:
                return self.listed[(cells > self.edges).astype("intp")]
            return self.listed[xp.searchsorted(self.edges, cells.astype("float64"))]
        values = cells.astype("float64") * self.scale + self.centre
        if self.lowest is not None:
            values = xp.where(
                cells == np.float32((self.lowest - self.centre) / self.scale), self.lowest, values
            )
        return values if self.decimals is None else xp.round(values, self.decimals)

    def column(self) -> Column:
        labels = self.labels
        if isinstance(labels, pa.Array):
            labels = pd.Index(as_objects(labels), dtype=object, tupleize_cols=False)
        return Column(self.name, self.kind, self.sample, labels, self.origin)

    def for_saving(self) -> "ModelColumn":
        """Cut the sample down to quantiles and rare levels, in an order that ties no value to a row."""
        xp = namespace(self.sample)
        values = xp.sort(self.sample[~xp.isnan(self.sample)])
        quantiles, distinct = values[xp.arange(_QUANTILES) * (len(values) - 1) // (_QUANTILES - 1)], None
        if self.listed is not None or self.decimals == 0:
            distinct = xp.unique(values)
            distinct = distinct[~xp.isin(distinct, quantiles)][:_QUANTILES]
        sample = xp.full(2 * _QUANTILES, np.nan)
        sample[:_QUANTILES] = quantiles[xp.asarray(np.random.default_rng(self.index).permutation(_QUANTILES))]
        if distinct is not None:
            sample[_QUANTILES : _QUANTILES + len(distinct)] = distinct
        labels = None if self.labels is None else pa.array(pd.Index(self.column().levels))
        return replace(self, sample=sample, labels=labels)
