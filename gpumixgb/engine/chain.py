"""Algorithm 1 of Deng and Lumley (2022), for one imputation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol

import numpy as np

from gpumixgb.device import Array, Device, tally
from gpumixgb.engine.record import Log, State
from gpumixgb.methods.initial import initial_fill
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.mixgb import Step
from gpumixgb.methods.target import Draw, Target, draw_below
from gpumixgb.options import Settings
from gpumixgb.plan.derived import Derived
from gpumixgb.table.matrix import Matrix


class Purpose(IntEnum):
    """What a random stream is for."""

    START = 0
    BOOTSTRAP = 1
    COLUMN = 2
    OUTCOME = 3
    PARAMETERS = 4
    ASSESS = 5
    NEW_ROWS = 6


class Method(Protocol):
    """A way to draw a column. All chains share one, so it keeps nothing from a draw."""

    def draw(self, values: Array, target: Target, step: Step) -> Draw:
        """Fills for the target's gaps, given the matrix as now completed."""


@dataclass(frozen=True)
class Job:
    """What all chains share, and only read. `targets` are in order of increasing missingness."""

    matrix: Matrix
    targets: Sequence[Target]
    terms: LinearTerms
    derived: Sequence[tuple[Derived, Array]]
    """Each with the rows of its gaps."""
    settings: Settings
    device: Device
    seed: int
    check: Callable[[], None]
    """Raises once the run is to stop."""

    def generator(self, purpose: Purpose, chain: int, iteration: int = 0, column: int = 0) -> Any:
        return self.device.generator((self.seed, purpose, chain, iteration, column))

    def booster_seed(self, chain: int, iteration: int, column: int) -> int:
        key = np.random.SeedSequence(self.seed, spawn_key=(chain, iteration, column))
        return int(key.generate_state(1)[0] >> 1)

    def start(self, chain: int, earlier: State | None = None) -> Array:
        """A chain's own copy of the matrix, filled: afresh, or as in an earlier state."""
        values = self.matrix.values.copy()
        generator = self.generator(Purpose.START, 0 if self.settings.shares_start else chain)
        fresh = (initial_fill(self.settings.initial, values, target, generator) for target in self.targets)
        for target, draw in zip(self.targets, earlier.draws(self.targets) if earlier else fresh, strict=True):
            values[:, target.index][target.missing] = target.cells(values, draw)
        for derived, rows in self.derived:
            derived.update(values, rows)
        return values

    def write(self, values: Array, target: Target, draw: Draw) -> Array:
        """Put a draw into the matrix, and return the cells."""
        cells = target.cells(values, draw)
        values[:, target.index][target.missing] = cells
        for derived, rows in self.derived:
            if target.index in derived.sources:
                derived.update(values, rows)
        return cells

    def resamples(self, chain: int, iteration: int) -> tuple[Array | None, Array | None]:
        """How often each row is in the bootstrap sample, and in the second one that type 3 matching needs."""
        if not self.settings.bootstrap:
            return None, None
        rows = len(self.matrix.values)
        generator = self.generator(Purpose.BOOTSTRAP, chain, iteration if self.settings.out_of_bag else 0)

        draws = round(rows * self.settings.bootstrap_size)

        def counts() -> Array:
            return tally(draw_below(rows, generator.random(draws)), rows).astype("float32")

        return counts(), counts() if self.settings.pmm_type == 3 else None

    def hidden(self, iteration: int, turn: int) -> frozenset[int]:
        """The columns that may not predict a target: those barred, and any that await a sequential start."""
        if iteration or self.settings.initial != "sequential":
            return self.targets[turn].barred
        waiting = {target.index for target in self.targets[turn:]}
        computed = {
            own.index for own, _ in self.derived if own.index is not None and waiting & own.sources.keys()
        }
        return self.targets[turn].barred | waiting | computed


def settled(target: Target, draw: Draw, generator: Any) -> Draw:
    return target.settle(draw, generator.random(len(target.missing)) if target.limits else None)


def sweep(
    method: Method, job: Job, values: Array, chain: int, iteration: int
) -> Iterator[tuple[int, Draw, Array]]:
    """Draw each target once, given the others. Yields its turn, its draw and its cells."""
    counts, donor_counts = job.resamples(chain, iteration)
    # Algorithm 1 copies its resample before it draws any column. A sequential start has nothing to copy yet.
    copies = job.settings.shares_start and counts is not None and job.settings.initial != "sequential"
    frozen = {
        own.index: values[:, own.index].copy() for own, _ in job.derived if copies and own.index is not None
    }
    for turn, target in enumerate(job.targets):
        job.check()
        generator = job.generator(Purpose.COLUMN, chain, iteration, turn)
        seed = job.booster_seed(chain, iteration, turn)
        step = Step(job.hidden(iteration, turn), counts, donor_counts, generator, seed, frozen)
        draw = settled(target, method.draw(values, target, step), generator)
        if copies:
            frozen[target.index] = values[:, target.index].copy()
        yield turn, draw, job.write(values, target, draw)


def run_chain(method: Method, job: Job, chain: int, log: Log) -> None:
    """Impute once, reporting after each step."""
    values = job.start(chain, log.earlier)
    for iteration in log.iterations:
        for outcome in sweep(method, job, values, chain, iteration):
            log.add(iteration, *outcome)
