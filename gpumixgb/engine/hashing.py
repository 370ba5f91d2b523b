"""Numbers that depend on a row's own cells and on nothing else, by the mixer of Steele et al. (2014)."""

from collections.abc import Sequence

import numpy as np

from gpumixgb.device import Array, namespace, row_chunks, special


def _mix(words: Array) -> Array:
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def row_keys(values: Array) -> Array:
    """Hash each row of a float32 matrix to 64 bits. All gaps count alike."""
    xp, (rows, width) = namespace(values), values.shape
    places, keys = xp.arange(1, width + 1, dtype="uint64") << np.uint64(32), xp.empty(rows, dtype="uint64")
    for chunk in row_chunks(values, rows, width):
        cells = xp.where(xp.isnan(values[chunk]), np.float32("inf"), values[chunk])
        keys[chunk] = _mix(xp.ascontiguousarray(cells).view("uint32") + places).sum(axis=1, dtype="uint64")
    return keys


def distinct_keys(keys: Array) -> Array:
    """Give each repeat of a key a key of its own, by its number. A first occurrence keeps its key."""
    xp = namespace(keys)
    order, repeats = xp.argsort(keys, kind="stable"), xp.empty_like(keys)
    repeats[order] = xp.arange(len(keys)) - xp.searchsorted(keys[order], keys[order])
    return keys + _mix(repeats)


class RowGenerator:
    """A generator of one number for each key: a function of that key, the salt and the call's turn."""

    def __init__(self, keys: Array, salt: Sequence[int]) -> None:
        self._keys, self._calls = keys, 0
        self._seed = np.random.SeedSequence(salt[0], spawn_key=salt[1:])

    def random(self, size: int) -> Array:
        assert size == len(self._keys)
        self._calls += 1
        word = self._seed.generate_state(self._calls, "uint64")[-1]
        return (_mix(self._keys + word) >> np.uint64(11)) * 2.0**-53

    def standard_normal(self, size: int) -> Array:
        return special(self._keys).ndtri(self.random(size) * (1 - 2.0**-52) + 2.0**-53)


def digest(keys: Array) -> int:
    """Hash whole numbers and their order to one number."""
    places = _mix(namespace(keys).arange(1, len(keys) + 1, dtype="uint64"))
    return int(_mix(keys.astype("uint64") + places).sum(dtype="uint64"))
