"""One interface to the kinds of table that users bring. Each keeps its own snapshot of the data."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from gpumixgb.device import CPU, Array, Device
from gpumixgb.errors import InputError
from gpumixgb.table.column import Column


class Gather(NamedTuple):
    """A new column: these `rows` of the old one, after `extra`, floats or Arrow, is put at its end."""

    rows: Array
    extra: Array | None = None


class Table(ABC):
    """A user's table. Arrays that are passed to its methods lie on `device`."""

    names: list[Hashable]
    n_rows: int
    device: Device = CPU

    @abstractmethod
    def column(self, position: int, as_levels: bool = False, extra: pa.Array | None = None) -> Column:
        """Encode one column as numbers, with any `extra` values at its end."""

    @abstractmethod
    def arrow(self, position: int, rows: Array) -> pa.Array:
        """Copy these rows of a column to the host."""

    @abstractmethod
    def build(self, changed: Mapping[int, Gather], rows: Array | None, lead: Mapping[str, Array]) -> Any:
        """Make a new table of the user's kind.

        It has the `changed` columns and these `rows` of the others. With no `rows`, it has all rows
        and the index. The integer columns `lead` come first.
        """

    @abstractmethod
    def select(self, positions: Sequence[int]) -> "Table":
        """Keep these columns, in this order."""

    @abstractmethod
    def blank(self, gaps: Mapping[int, Array]) -> Any:
        """Make a table of the user's kind, with a gap wherever a column's mask in `gaps` is True."""

    def without(self, positions: Sequence[int]) -> "Table":
        return self.select([other for other in range(len(self.names)) if other not in positions])

    def check_index(self, other: Any, what: str) -> None:  # noqa: B027  (only frames have an index)
        """Refuse a frame or series whose rows are labelled otherwise than the table's."""

    def positions(self, names: Any, option: str) -> set[int]:
        """Find the named columns. One name may stand alone."""
        if names is None:
            return set()
        if (
            isinstance(names, str)
            or not isinstance(names, Iterable)
            or (isinstance(names, tuple) and names in self.names)
        ):
            names = [names]
        return {self.position(name, option) for name in names}

    def position(self, name: Hashable, option: str) -> int:
        """Find the column with this name. `option` is the argument that named it."""
        found = [position for position, other in enumerate(self.names) if other is name or other == name]
        if len(found) > 1:
            raise InputError(f"`{option}` names {name!r}, which {len(found)} columns share. Rename them.")
        if not found:
            shown = ", ".join(map(repr, self.names[:20])) + (", ..." if len(self.names) > 20 else "")
            raise InputError(f"`{option}` names {name!r}, which is not a column. Choose from {shown}.")
        return found[0]
