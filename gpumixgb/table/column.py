"""One column as numbers on a device."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum
from typing import Any

from gpumixgb.device import Array


class Kind(Enum):
    """What a column holds."""

    NUMBER = "number"
    INTEGER = "integer"
    TIME = "time"
    BOOLEAN = "boolean"
    ORDERED = "ordered"
    CATEGORY = "category"
    TEXT = "text"
    OPAQUE = "opaque"

    @property
    def has_levels(self) -> bool:
        return self in (Kind.BOOLEAN, Kind.ORDERED, Kind.CATEGORY, Kind.TEXT)


@dataclass(frozen=True)
class Column:
    """A column as float64 `values`, with NaN for a gap. The last axis runs over the rows.

    A kind with levels holds positions in `labels`, an index or array that may list unused levels.
    Times, and integers that float64 cannot hold, are counted from `origin`.
    A `floating` column can store any float, where others take only values that they already hold.
    """

    name: Hashable
    kind: Kind
    values: Array
    labels: Any = None
    origin: int = 0
    floating: bool = False

    @property
    def levels(self) -> list[Any]:
        """The labels as Python objects."""
        return (self.labels.to_pandas() if hasattr(self.labels, "to_pandas") else self.labels).tolist()
