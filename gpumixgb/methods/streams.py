"""Random numbers that are a function of the seed, the chain, the iteration and the column alone."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from gpumixgb.device import Array, Device, namespace


class Purpose(IntEnum):
    """What a random stream is for. The numbers decide what a seed gives."""

    START = 0
    RESAMPLE = 1
    COLUMN = 2
    PARAMETERS = 4
    ASSESS = 5
    NEW_ROWS = 6
    NEW_CLUSTERS = 11


@dataclass(frozen=True)
class Streams:
    """One chain's random streams."""

    device: Device
    seed: int
    chain: int

    def generator(self, purpose: Purpose, iteration: int = 0, turn: int = 0, sweep: int = 0) -> Any:
        return self.device.generator(
            (self.seed, purpose, self.chain, iteration, turn, *[sweep] * (sweep > 0))
        )

    def library_seed(self, iteration: int, turn: int) -> int:
        """Make a seed for XGBoost, a forest, or a generator on the host."""
        key = np.random.SeedSequence(self.seed, spawn_key=(self.chain, iteration, turn))
        return int(key.generate_state(1)[0] >> 1)


def draw_below(limits: Array | int, uniforms: Array) -> Array:
    """Draw whole numbers from 0 up to each limit, which is left out."""
    return namespace(uniforms).minimum((uniforms * limits).astype("int64"), limits - 1)


def draw_classes(probabilities: Array, uniforms: Array) -> Array:
    """Draw a position along the first axis, in proportion to the probabilities there."""
    cumulative = namespace(probabilities).cumsum(probabilities, axis=0)
    return (cumulative[:-1] <= uniforms * cumulative[-1]).sum(axis=0)
