"""What a run hands to the layers above: the completed tables, and the record of how they were made."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import pandas as pd

from gpumixgb.device import Device
from gpumixgb.engine.trace import Trace
from gpumixgb.table.column import Column
from gpumixgb.table.completions import Completions


class Chains(Protocol):
    """The finished chains behind some completed tables."""

    @property
    def ran_on(self) -> str:
        """The name of the device that they ran on, which a cluster's workers choose."""

    def iterate(self, iterations: int, progress: bool) -> "Completed":
        """Complete the tables again after more iterations."""

    def importance(self, name: Hashable) -> pd.Series:
        """Measure how much each predictor matters for a column."""


@dataclass(frozen=True)
class Completed:
    """The m completed tables, and the `device` on which they are analysed.

    `seed` is None for tables that were imputed elsewhere, and `chains` also for new rows.
    `never_together` has the pairs of columns that no row observes both of.
    """

    completions: Completions
    device: Device
    trace: Trace
    seed: int | None = None
    passed_through: Mapping[Hashable, str] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    chains: Chains | None = None
    never_together: Sequence[tuple[Hashable, Hashable]] = ()

    def read(self, name: Hashable, option: str = "formula") -> Column:
        """Read a column onto `device`: m by n values, or 1 by n where all tables agree."""
        table = self.completions.table
        with table.device.current():
            column = self.completions.column(table.position(name, option))
        return replace(column, values=self.device.asarray(column.values))
