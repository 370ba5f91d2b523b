"""What chains leave behind: enough to complete the table, and to go on from there."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpumixgb.device import Array, Device, namespace
from gpumixgb.methods.column import Draw, Target
from gpumixgb.table.fill import Fill

ChainKey = tuple[int, int]
"""The number of a part, and of a chain."""


class State(NamedTuple):
    """One chain after some iterations.

    `cells` has each target's donor rows, or its new values. `moments` is iterations by targets by 2: the
    mean and the variance of the imputed cells, in the matrix's units.
    """

    cells: Sequence[Array]
    moments: Array

    @property
    def iterations(self) -> int:
        return len(self.moments)

    def to(self, device: Device) -> "State":
        return State([device.asarray(cells) for cells in self.cells], device.asarray(self.moments))

    def draws(self, targets: Sequence[Target]) -> list[Draw]:
        return [
            target.from_exact(cells) if cells.dtype.kind == "f" else Draw(donors=target.donors_at(cells))
            for target, cells in zip(targets, self.cells, strict=True)
        ]


class ChainRecorder:
    """Where one chain reports. `advance` is called after each step, and `save` after each iteration."""

    def __init__(
        self,
        targets: Sequence[Target],
        maxit: int,
        earlier: State | None,
        advance: Callable[[], None],
        save: Callable[[State], None],
    ) -> None:
        self._targets, self._advance, self._save = targets, advance, save
        self._moments, self._steps = namespace(targets[0].missing).empty((maxit, len(targets), 2)), 0
        self.iterations = range(earlier.iterations if earlier else 0, maxit)
        if earlier:
            self._moments[: earlier.iterations] = earlier.moments

    def advance(self) -> None:
        self._steps += 1
        self._advance()

    def record(self, iteration: int, draws: Mapping[int, Draw]) -> None:
        stored = []
        for turn, target in enumerate(self._targets):
            draw = draws[target.index]
            cells = target.cells_of(draw).astype("float64")
            self._moments[iteration, turn, 0], self._moments[iteration, turn, 1] = cells.mean(), cells.var()
            stored.append(target.observed[draw.donors] if draw.exact is None else draw.exact)
        for _ in range(self._steps, len(stored)):  # A chain that has ended takes no steps.
            self._advance()
        self._steps = 0
        self._save(State(stored, self._moments[: iteration + 1]))


@dataclass(frozen=True)
class ChainResults:
    """The finished chains of one part: a fill for each target, and all their states' moments."""

    fills: list[Fill]
    moments: Array

    @classmethod
    def of(cls, missing: Sequence[Array], states: Sequence[State], device: Device) -> "ChainResults":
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
