"""The figures of one set of imputations, and the choice of columns when the user makes none."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from matplotlib.figure import Figure

from gpumixgb.diagnostics.agreement import disagreeing, unchecked, worst_first
from gpumixgb.diagnostics.bins import histogram
from gpumixgb.diagnostics.cells import Reader
from gpumixgb.diagnostics.convergence import draw_convergence
from gpumixgb.diagnostics.distributions import draw_columns, draw_pair
from gpumixgb.diagnostics.missing import Gaps, count_gaps, draw_missing, largest
from gpumixgb.engine.trace import Trace
from gpumixgb.errors import InputError

_MOST_PANELS, _MOST_TRACES = 12, 6


@dataclass
class Pictures:
    reader: Reader
    trace: Trace
    settings: Mapping[str, Any]
    passed_through: Collection[Hashable]

    @cached_property
    def gaps(self) -> Gaps:
        with self.reader.device.current():
            return count_gaps(self.reader, self.passed_through)

    @property
    def _caveat(self) -> str:
        return "Imputed cells on which all imputations agree count as observed." * self.reader.inferred

    def columns(self, names: Sequence[Hashable]) -> Figure:
        """A panel for each of these columns, or else for those with the most filled cells."""
        positions, cut = self._positions(names), ""
        if not positions:
            filled = largest(self.gaps.filled)
            if not filled:
                raise InputError("No cell is known to have been filled. Name a column to plot.")
            positions = filled[:_MOST_PANELS]
            if len(filled) > len(positions):
                cut = (
                    f"Shown are the {len(positions)} columns with the most filled cells, of {len(filled):,}."
                )
        with self.reader.device.current():
            return draw_columns([histogram(self.reader, at) for at in positions], self._caveat, cut)

    def pair(self, x: Hashable, y: Hashable) -> Figure:
        with self.reader.device.current():
            return draw_pair(histogram(self.reader, *self._positions([x, y])), self._caveat)

    def missing(self) -> Figure:
        if not self.gaps.missing:
            raise InputError("Every column was passed through, so there is no pattern to plot.")
        with self.reader.device.current():
            return draw_missing(self.reader, self.gaps, self._caveat)

    def convergence(self, names: Sequence[Hashable]) -> Figure:
        """The chains of these columns, or else of those with the highest R-hat."""
        if not self.trace.means.size:
            raise InputError(f"{unchecked(self.trace, self.settings)} Use `plot` to see the imputed values.")
        self._positions(names)
        for name in names:
            if name not in self.trace.names:
                raise InputError(f"Column {name!r} was not filled, so it has no chains. Name one that was.")
        names = names or worst_first(self.trace)[:_MOST_TRACES]
        return draw_convergence(self.trace, names, disagreeing(self.trace, self.settings))

    def _positions(self, names: Sequence[Hashable]) -> list[int]:
        return [self.reader.completions.table.position(name, "plot") for name in names]
