"""What a method is: `fit(step)` gives a sampler, and `sampler.draw(...)` fills a column's rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from gpumixgb.device import Array, Device
from gpumixgb.methods.clusters import Clusters
from gpumixgb.methods.column import Draw, ObservedColumn, Target
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.streams import Streams
from gpumixgb.options import Settings
from gpumixgb.table.matrix import Matrix


class Step(NamedTuple):
    """One chain's visit to one column.

    Attributes
    ----------
    values
        The matrix, as the chain has completed it so far. A method only reads it.
    excluded_predictors
        The columns that may not predict the target now, itself among them.
    iteration, sweep, turn
        The iteration, the sweep within it, and the column's place in the visit sequence. All count from 0.
    generator, seed
        This step's random generator, and its seed for a library that has a generator of its own.
    draws
        The chain's latest draw of each column, by index.
    """

    values: Array
    target: Target
    excluded_predictors: frozenset[int]
    iteration: int
    sweep: int
    turn: int
    generator: Any
    seed: int
    draws: Mapping[int, Draw]

    @property
    def predictors(self) -> list[int]:
        return [index for index in range(self.values.shape[1]) if index not in self.excluded_predictors]


class Sampler(Protocol):
    """A column's fitted model, which draws for any rows: the table's own gaps, or new ones."""

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        """Draw the column for these rows of the matrix."""


class Fitter(Protocol):
    """A method, or what stands in for one: its tuning, or its stored samplers."""

    def fit(self, step: Step) -> Sampler: ...


class Pilot(Protocol):
    """A chain that is run once before the others, for the fits and choices that they all share."""

    streams: Streams

    def sweep(self, method: Fitter, iteration: int, *, shifts: bool = True) -> None:
        """Draw each target once, given the others, and with `shifts` add its `delta`."""

    def steps(self, iteration: int) -> list[Step]:
        """List an iteration's steps on the table as it stands, drawing nothing."""


@dataclass(frozen=True)
class Context:
    """What the engine gives a method. All chains share it, and only read it.

    Attributes
    ----------
    targets
        The columns to draw, in the order of their visits.
    computed
        The columns of the matrix that the engine computes from others.
    terms
        The main terms of a linear model on all columns.
    for_new_rows
        Whether the samplers are to be kept. They must then be small, and treat a row alike in any batch.
    threads
        The threads that one fit may use.
    check
        Raises once the run is to stop. A long fit calls it now and then.
    parallel
        Calls task(0), task(1), ... up to a count, side by side. It is for `Method.prepare` alone.
    clusters
        The rows' clusters, where the table has them.
    groups
        In a batch of small groups of `by`, the number of each row's group.
    """

    matrix: Matrix
    targets: Sequence[Target]
    computed: Sequence[int]
    settings: Settings
    device: Device
    terms: LinearTerms
    for_new_rows: bool
    threads: int
    check: Callable[[], None]
    parallel: Callable[[Callable[[int], None], int], None]
    clusters: Clusters | None = None
    groups: Array | None = None


class Method(ABC):
    """A way to impute. The engine makes one for a table, prepares it, and gives each chain `for_chain`."""

    def __init__(self, context: Context) -> None:
        self.context, self.settings = context, context.settings

    @abstractmethod
    def fit(self, step: Step) -> Sampler:
        """Model the step's target on its predictors."""

    def prepare(self, pilot: Callable[[], Pilot]) -> None:  # noqa: B027  (most methods share nothing)
        """Make the fits that all chains share. `pilot` starts a chain for that."""

    def for_chain(self, streams: Streams) -> "Method":
        """Give the method that one chain uses: a copy, if it remembers anything between steps."""
        return self

    def sweeps(self, iteration: int) -> int:
        """Count the sweeps over the columns that make up this iteration."""
        return 1

    def improved(self, draws: Mapping[int, Draw], before: Mapping[int, Draw]) -> bool:
        """Judge an iteration's draws. If they are no better than those before, the chain ends with those."""
        return True
