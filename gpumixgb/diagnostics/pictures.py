"""The figures of one set of imputations, and the choice of columns when the user makes none."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from matplotlib.figure import Figure

from gpumixgb.diagnostics.agreement import disagreeing, unchecked, worst_first
from gpumixgb.diagnostics.bins import histogram
from gpumixgb.diagnostics.convergence import draw_convergence
from gpumixgb.diagnostics.disclosure import FEWEST, Disclosure
from gpumixgb.diagnostics.distributions import draw_columns, draw_pair
from gpumixgb.diagnostics.missing import Gaps, count_gaps, draw_missing, largest
from gpumixgb.engine.completed import Completed
from gpumixgb.errors import InputError

_MOST_PANELS, _MOST_TRACES = 12, 6


@dataclass
class Pictures:
    """Draws figures, with the device current. With `disclosure`, they give away no individual's values."""

    completed: Completed
    disclosure: Disclosure | None = None

    @cached_property
    def gaps(self) -> Gaps:
        return count_gaps(self.completed)

    @property
    def _caveat(self) -> str:
        known = self.completed.completions.knows_gaps
        return "" if known else "Imputed cells on which all imputations agree count as observed."

    def columns(self, names: Sequence[Hashable]) -> Figure:
        """Draw a panel for each of these columns, or else for those with the most filled cells."""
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
        panels = [
            (
                self.completed.completions.names[position],
                histogram(self.completed, position, disclosure=self.disclosure),
            )
            for position in positions
        ]
        return draw_columns(panels, self._caveat, cut)

    def pair(self, x: Hashable, y: Hashable) -> Figure:
        """Draw two columns against each other. This is for the analyst alone: a point is a row."""
        counts = histogram(self.completed, *self._positions([x, y]))
        assert counts is not None
        return draw_pair(counts, self._caveat)

    def missing(self) -> Figure:
        """Draw the commonest patterns of gaps."""
        if not self.gaps.missing or not self.completed.completions.n_rows:
            raise InputError("There is no pattern to plot: no row, or every column was passed through.")
        return draw_missing(self.completed, self.gaps, FEWEST if self.disclosure else 1, self._caveat)

    def convergence(self, names: Sequence[Hashable]) -> Figure:
        """Draw the chains of these columns, or else of those with the highest R-hat."""
        trace, settings = self.completed.trace, self.completed.settings
        if not trace.means.size:
            raise InputError(f"{unchecked(trace, settings)} Use `plot` to see the imputed values.")
        self._positions(names)
        for name in names:
            if name not in trace.names:
                raise InputError(f"Column {name!r} was not filled, so it has no chains. Name one that was.")
        names = names or worst_first(trace)[:_MOST_TRACES]
        return draw_convergence(trace, names, disagreeing(trace, settings), scales=not self.disclosure)

    def _positions(self, names: Sequence[Hashable]) -> list[int]:
        return [self.completed.completions.table.position(name, "plot") for name in names]
