"""Running sums that give the same bits in every run."""

from gpumixgb.device import Array, namespace


def sums_before(values: Array) -> Array:
    """Along the last axis, entry i is the sum of the first i values, up to and with the sum of all."""
    xp = namespace(values)
    sums = xp.zeros((*values.shape[:-1], values.shape[-1] + 1))
    # For one dimension CuPy would use CUB's scan, whose order of additions varies.
    sums[..., 1:] = xp.cumsum(values[None], axis=-1)[0]
    return sums


def sums_from(values: Array) -> Array:
    """Along the last axis, entry i is the sum of the values from i on, and a last entry is zero."""
    return sums_before(values[..., ::-1])[..., ::-1]


def group_sums(values: Array, groups: Array) -> Array:
    """The sums along the last axis within each distinct value of `groups`, in sorted order."""
    xp = namespace(values)
    order = xp.argsort(groups, kind="stable")
    ranked = groups[order]
    edges = xp.ones(len(groups) + 1, dtype=bool)
    edges[1:-1] = ranked[1:] != ranked[:-1]
    running = xp.take(sums_before(xp.take(values, order, axis=-1)), xp.flatnonzero(edges), axis=-1)
    return running[..., 1:] - running[..., :-1]
