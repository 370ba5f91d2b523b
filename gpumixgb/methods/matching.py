"""Predictive mean matching: a random one of the k donors whose keys are nearest to a recipient's."""

import numpy as np

from gpumixgb.device import Array, kernel, namespace, on_gpu

_THREADS_PER_BLOCK = 256


def match(donors: Array, recipients: Array, k: int, uniforms: Array) -> Array:
    """Each recipient's donor, as a position in `donors`. Keys are finite; `uniforms` has a draw for each."""
    order = namespace(donors).argsort(donors, kind="stable")
    return order[nearest(donors[order], recipients, k, uniforms)]


def nearest(donors: Array, recipients: Array, k: int, uniforms: Array) -> Array:
    """As `match`, for sorted donors. Donors that tie with one of the k nearest have the same chance."""
    xp = namespace(donors)
    # The kernel checks neither types nor strides.
    donors, recipients, uniforms = (
        xp.ascontiguousarray(array, dtype="float64") for array in (donors, recipients, uniforms)
    )
    k = min(k, len(donors))
    if not on_gpu(donors):
        return _nearest_on_cpu(donors, recipients, k, uniforms)
    picks = xp.empty(len(recipients), dtype="int64")
    sizes = np.int64(len(donors)), np.int64(len(recipients)), np.int64(k)
    kernel("match")(
        (len(recipients) // _THREADS_PER_BLOCK + 1,),
        (_THREADS_PER_BLOCK,),
        (donors, sizes[0], recipients, uniforms, sizes[1], sizes[2], picks),
    )
    return picks


def _nearest_on_cpu(donors: np.ndarray, keys: np.ndarray, k: int, uniforms: np.ndarray) -> np.ndarray:
    """The twin of kernels/match.cu, which gives the same picks."""
    order = np.argsort(keys)  # Searching in order keeps to the cache.
    keys, draw = keys[order], uniforms[order] * k
    rank = np.minimum(draw.astype(np.int64), k - 1)

    # Position p of `donors` is p + 1 here, between two donors that are never near.
    padded = np.concatenate([[-np.inf], donors, [np.inf]])
    split = np.searchsorted(donors, keys)
    left, right, distance = split.copy(), split.copy(), np.zeros(len(keys))
    for step in range(rank.max(initial=0) + 1):
        below, above, walking = keys - padded[left], padded[right + 1] - keys, step <= rank
        np.copyto(distance, np.minimum(below, above), where=walking)
        left -= walking & (below <= above)
        right += walking & (below > above)

    left -= keys - padded[left] == distance
    right += padded[right + 1] - keys == distance
    ends = np.stack([padded[left + 1], padded[right]])
    starts = np.searchsorted(donors, ends)
    sizes = np.searchsorted(donors, ends, side="right") - starts
    left_count = sizes[0] * ((left < split) & (keys - ends[0] == distance))
    tied = left_count + sizes[1] * ((right > split) & (ends[1] - keys == distance))
    place = np.minimum(((draw - rank) * tied).astype(np.int64), tied - 1)
    picks = np.empty_like(split)
    picks[order] = np.where(place < left_count, starts[0] + place, starts[1] + place - left_count)
    return picks
