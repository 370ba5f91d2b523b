"""Numbers that depend on a row's own cells and on nothing else, by the mixer of Steele et al. (2014)."""

from collections.abc import Sequence

import numpy as np

from gpumixgb.device import Array, namespace, row_chunks


def _mix(words: Array) -> Array:
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def row_keys(values: Array) -> Array:
    """64 bits for each row of a float32 matrix. All gaps count alike."""
    xp, (rows, width) = namespace(values), values.shape
    places, keys = xp.arange(1, width + 1, dtype="uint64") << np.uint64(32), xp.empty(rows, dtype="uint64")
    for chunk in row_chunks(values, rows, width):
        cells = xp.where(xp.isnan(values[chunk]), np.float32("inf"), values[chunk])
        keys[chunk] = _mix(xp.ascontiguousarray(cells).view("uint32") + places).sum(axis=1, dtype="uint64")
    return keys


def uniforms(keys: Array, salt: Sequence[int], count: int) -> Array:
    """`count` rows of draws from [0, 1), each a function of its key and the salt."""
    words = np.random.SeedSequence(salt[0], spawn_key=salt[1:]).generate_state(count, "uint64")
    return (_mix(keys + namespace(keys).asarray(words)[:, None]) >> np.uint64(11)) * 2.0**-53


def digest(keys: Array) -> int:
    """One number for whole numbers and their order."""
    places = _mix(namespace(keys).arange(1, len(keys) + 1, dtype="uint64"))
    return int(_mix(keys.astype("uint64") + places).sum(dtype="uint64"))
