"""Predictive mean matching: a random one of the k donors whose keys are nearest to a recipient's."""

import numpy as np

from gpumixgb.device import Array, launch, namespace, on_gpu

_CHUNK = 1 << 14


def match(donors: Array, recipients: Array, k: int, uniforms: Array) -> Array:
    """Find each recipient's donor, as a position in `donors`. Keys are finite, and each has a uniform."""
    order = namespace(donors).argsort(donors, kind="stable")
    return order[nearest(donors[order], recipients, k, uniforms)]


def nearest(donors: Array, recipients: Array, k: int, uniforms: Array) -> Array:
    """Match among sorted donors. Donors that tie with one of the k nearest have the same chance."""
    xp = namespace(donors)
    donors, recipients, uniforms = (
        xp.ascontiguousarray(array, dtype="float64") for array in (donors, recipients, uniforms)
    )
    k = min(k, len(donors))
    if not on_gpu(donors):
        return _nearest_on_cpu(donors, recipients, k, uniforms)
    picks = xp.empty(len(recipients), dtype="int64")
    launch("match", len(picks), donors, len(donors), recipients, uniforms, len(picks), int(k), picks)
    return picks


def _nearest_on_cpu(donors: np.ndarray, keys: np.ndarray, k: int, uniforms: np.ndarray) -> np.ndarray:
    """Do on the CPU what kernels/match.cu does, with the same result."""
    padded = np.concatenate([np.full(k + 1, -np.inf), donors, np.full(k + 1, np.inf)])
    order, picks = _rough_order(keys), np.empty(len(keys), "int64")
    for start in range(0, len(keys), _CHUNK):  # Short runs of neighbouring keys keep to the cache.
        rows = order[start : start + _CHUNK]
        picks[rows] = _nearest_padded(padded, keys[rows], k, uniforms[rows] * k)
    return picks - (k + 1)


def _nearest_padded(padded: np.ndarray, keys: np.ndarray, k: int, draw: np.ndarray) -> np.ndarray:
    """Pick among donors that have k + 1 infinities at each end. A `draw` from 0 to k gives the rank."""
    rank = np.minimum(draw.astype(np.int64), k - 1)

    # The donors up to that rank are a window of rank + 1. Each donor that lies to the left of the key, and is
    # no further than its counterpart on the right, moves the window one place to the left.
    split = np.searchsorted(padded, keys)
    left, farthest = split.copy(), split + rank
    for step in range(k):
        left -= (keys - padded[split - step - 1] <= padded[farthest - step] - keys) & (step <= rank)
    right = left + rank + 1
    below, above = keys - padded[left], padded[right - 1] - keys
    distance = np.maximum(below, above)
    picks = np.where(below > above, left, right - 1)

    # Every donor at that distance is as near. They form at most one run on each side.
    tied = (keys - padded[left - 1] == distance) | (padded[right] - keys == distance)
    if k > 1:
        inner = np.where(below > above, left + 1, right - 2)
        tied |= (rank > 0) & ((below == above) | (padded[inner] == padded[picks]))
    if len(tied := np.flatnonzero(tied)):
        picks[tied] = _among_ties(
            padded, *(each[tied] for each in (keys, split, left, right, distance, draw - rank))
        )
    return picks


def _rough_order(keys: np.ndarray) -> np.ndarray:
    """Sort the keys' positions by 30 bits of each, as whole numbers, which is twice as quick as `argsort`."""
    low, high = keys.min(initial=0), keys.max(initial=0)
    packed = ((keys - low) * (2**30 / (high - low + 1e-30))).astype("int64") << 32 | np.arange(len(keys))
    packed.sort()
    return packed & 0xFFFFFFFF


def _among_ties(
    donors: np.ndarray,
    keys: np.ndarray,
    split: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    distance: np.ndarray,
    uniforms: np.ndarray,
) -> np.ndarray:
    """Choose among all donors at each distance, given the window [left, right) that reaches it."""
    left = left - (keys - donors[left - 1] == distance)
    last = right - 1 + (donors[right] - keys == distance)
    # Only the stretch of donors that these windows touch is searched for runs of equal keys.
    first, stop = (
        np.searchsorted(donors, donors[left.min()]),
        np.searchsorted(donors, donors[last.max()], "right"),
    )
    changes = np.concatenate([[True], donors[first + 1 : stop] != donors[first : stop - 1], [True]])
    starts, run = first + np.flatnonzero(changes), np.cumsum(changes[:-1]) - 1
    sizes, left_run, right_run = np.diff(starts), run[left - first], run[last - first]
    left_count = sizes[left_run] * ((left < split) & (keys - donors[left] == distance))
    count = left_count + sizes[right_run] * ((last >= split) & (donors[last] - keys == distance))
    place = np.minimum((uniforms * count).astype(np.int64), count - 1)
    return np.where(place < left_count, starts[left_run] + place, starts[right_run] + place - left_count)
