"""What new rows are filled from: each column's donor values, and each chain's samplers."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from gpumixgb.device import Array, namespace
from gpumixgb.methods.base import Sampler
from gpumixgb.methods.column import ObservedColumn
from gpumixgb.methods.rules import Limits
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
class FittedModel:
    """A whole model. `columns` are those of the matrix, and `by` and `fillable` are places among them.

    `groups` has each group's models in the order of drawing, under the places of its levels.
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
