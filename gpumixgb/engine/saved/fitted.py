"""What new rows are filled from: each column's donor values, and each chain's samplers."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpumixgb.device import Array, namespace
from gpumixgb.errors import InputError
from gpumixgb.methods.base import Sampler
from gpumixgb.methods.column import ObservedColumn
from gpumixgb.methods.rules import Limits
from gpumixgb.plan.clusters import TimeScale
from gpumixgb.plan.relations import Findings
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.encode import encode_arrow
from gpumixgb.table.extend import as_objects
from gpumixgb.table.matrix import Feature


@dataclass(frozen=True)
class DonorValues:
    """A column's distinct `values` in ascending order, and the `cells` that stand for them in the matrix.

    Only a column of levels, or one that is filled, has them all. Another has one, to show its type.
    """

    feature: Feature
    values: pa.Array
    cells: Array

    @cached_property
    def labels(self) -> pd.Index | None:
        if not self.feature.kind.has_levels:
            return None
        return pd.Index(as_objects(self.values), dtype=object, tupleize_cols=False)

    @cached_property
    def exact(self) -> Array:
        """The values as a `Column` in these terms would hold them."""
        xp, values = namespace(self.cells), self.values
        if self.feature.kind.has_levels:
            return xp.arange(len(values), dtype="float64")
        column = encode_arrow(
            self.feature.name, values.storage if isinstance(values, pa.ExtensionArray) else values
        )
        return xp.asarray(column.values) + float(column.origin - self.feature.origin)

    @property
    def time_type(self) -> Any:
        return self.values.type if self.feature.kind is Kind.TIME else None

    def column(self, values: Array) -> Column:
        """Make a column in these terms: levels by their place in `values`, and numbers from the origin."""
        return Column(
            self.feature.name,
            self.feature.kind,
            values,
            self.labels,
            self.feature.origin,
            self.feature.floating,
        )


@dataclass(frozen=True)
class ColumnModels:
    """How column `index` of the matrix is drawn, by chain.

    `labels`, `classes`, `class_starts` and `limits` are as in `ObservedColumn`, and `places` has each donor's
    place in the column's `DonorValues`. `first_samplers` are for a sequential start, and see no column that
    comes later. They are absent where they would equal `samplers`.
    """

    index: int
    labels: Array
    classes: int
    class_starts: Array | None
    limits: Limits | None
    places: Array
    first_samplers: list[Sampler]
    samplers: list[Sampler]


@dataclass(frozen=True)
class FittedIds:
    """The `values` of the id in column `name`, one for each group of the fitted rows."""

    name: Hashable
    values: pa.Array

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(as_objects(self.values.drop_null()), dtype=object, tupleize_cols=False)

    def places(self, ids: pa.Array) -> np.ndarray:
        """Find each id's group, or -1. Groups with no id come last, and match none."""
        known = pd.Index(as_objects(ids.drop_null()), dtype=object, tupleize_cols=False)
        if len(known) and len(self._index) and isinstance(known[0], str) != isinstance(self._index[0], str):
            raise InputError(
                f"Column {self.name!r} has ids such as {known[0]!r}, but was fitted with such as "
                f"{self._index[0]!r}. Convert it to that type."
            )
        return np.append(self._index.get_indexer(known), np.full(ids.null_count, -1))


@dataclass(frozen=True)
class FittedClusters:
    """`ids` has the cluster's under None, and second ids by column of the matrix, as `time` is.

    `constant` has the columns with one value to a group throughout the table, each with the name of its id.
    """

    ids: dict[int | None, FittedIds]
    constant: dict[int, Hashable]
    time: int | None = None
    scale: TimeScale | None = None


@dataclass(frozen=True)
class FittedModel:
    """A whole model. `columns` are those of the matrix, and `by` and `fillable` are places among them.

    `groups` has each group's models in the order of drawing, under the places of its levels.
    `clusters` has each group's likewise, if the table had any.
    """

    names: list[Hashable]
    columns: list[DonorValues]
    fillable: list[int]
    by: list[int]
    groups: dict[tuple[int, ...], list[ColumnModels]]
    where: dict[Hashable, str]
    derived: dict[Hashable, str]
    passed: dict[Hashable, str]
    m: int
    seed: int
    settings: dict[str, Any]
    findings: Findings = field(default_factory=Findings)
    clusters: dict[tuple[int, ...], FittedClusters] = field(default_factory=dict)
    never_together: list[tuple[Hashable, Hashable]] = field(default_factory=list)
    _observed: dict[int, ObservedColumn] = field(default_factory=dict)

    def observed(self, models: ColumnModels) -> ObservedColumn:
        """Give the donors that one of this model's `ColumnModels` draws from."""
        if id(models) not in self._observed:
            column, limits = (
                self.columns[models.index],
                models.limits and models.limits.for_donors(slice(None)),
            )
            self._observed[id(models)] = ObservedColumn(
                column.feature,
                models.labels,
                column.cells[models.places],
                models.classes,
                models.class_starts,
                limits,
            )
        return self._observed[id(models)]
