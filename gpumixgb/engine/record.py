"""What chains leave behind: enough to complete the table, and to go on from there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpumixgb.device import Array, Device, namespace
from gpumixgb.methods.target import Draw, Target
from gpumixgb.table.fill import Fill


class State(NamedTuple):
    """One chain after some iterations.

    `cells` has each target's donor rows, or its new values. `moments` is iterations by targets by 2: the
    mean and the variance of the imputed cells, in the matrix's units.
    """

    cells: Sequence[Array]
    moments: Array

    @property
    def done(self) -> int:
        return len(self.moments)

    def to(self, device: Device) -> "State":
        return State([device.asarray(cells) for cells in self.cells], device.asarray(self.moments))

    def draws(self, targets: Sequence[Target]) -> list[Draw]:
        return [
            target.of_values(cells) if cells.dtype.kind == "f" else Draw(picks=target.picks_of(cells))
            for target, cells in zip(targets, self.cells, strict=True)
        ]


class Log:
    """Where one chain reports each step. It calls `advance` after a step, and `keep` after an iteration."""

    def __init__(
        self,
        targets: Sequence[Target],
        maxit: int,
        earlier: State | None,
        advance: Callable[[], None],
        keep: Callable[[State], None],
    ) -> None:
        self._targets, self._advance, self._keep = targets, advance, keep
        self._cells: list[Array] = [None] * len(targets)
        self._moments = namespace(targets[0].missing).empty((maxit, len(targets), 2))
        self.earlier, self.iterations = earlier, range(earlier.done if earlier else 0, maxit)
        if earlier:
            self._moments[: earlier.done] = earlier.moments

    def add(self, iteration: int, turn: int, draw: Draw, cells: Array) -> None:
        cells = cells.astype("float64")
        mean = cells.sum() / len(cells)
        self._moments[iteration, turn, 0] = mean
        self._moments[iteration, turn, 1] = ((cells - mean) ** 2).sum() / len(cells)
        self._cells[turn] = draw.exact if draw.picks is None else self._targets[turn].observed[draw.picks]
        self._advance()
        if turn == len(self._targets) - 1:
            self._keep(State(list(self._cells), self._moments[: iteration + 1]))


@dataclass(frozen=True)
class Record:
    """The finished chains of one part: a fill for each target, and all their states' moments."""

    fills: list[Fill]
    moments: Array

    @classmethod
    def of(cls, missing: Sequence[Array], states: Sequence[State], device: Device) -> "Record":
        def stack(arrays: Sequence[Array]) -> Array:
            # A chain that a checkpoint had finished lies on the host, and the others where they ran.
            return device.xp.stack([device.asarray(array) for array in arrays])

        fills = [
            Fill.of(device.asarray(rows), stack([state.cells[turn] for state in states]))
            for turn, rows in enumerate(missing)
        ]
        return cls(fills, stack([state.moments for state in states]))

    def state(self, chain: int) -> State:
        return State([fill.cells[chain] for fill in self.fills], self.moments[chain])
