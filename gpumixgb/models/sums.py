"""Running sums that give the same bits in every run."""

from gpumixgb.device import Array, namespace


def sums_before(values: Array) -> Array:
    """Accumulate along the last axis: entry i is the sum of the first i values, from none to all."""
    xp = namespace(values)
    sums = xp.zeros((*values.shape[:-1], values.shape[-1] + 1))
    # For one dimension CuPy would use CUB's scan, whose order of additions varies.
    sums[..., 1:] = xp.cumsum(values[None], axis=-1)[0]
    return sums


def sums_from(values: Array) -> Array:
    """Accumulate along the last axis: entry i is the sum of the values from i on, and the last is zero."""
    return sums_before(values[..., ::-1])[..., ::-1]


def group_sums(values: Array, groups: Array) -> Array:
    """Sum along the last axis within each distinct value of `groups`, in sorted order."""
    xp = namespace(values)
    order = xp.argsort(groups, kind="stable")
    ranked = groups[order]
    edges = xp.ones(len(groups) + 1, dtype=bool)
    edges[1:-1] = ranked[1:] != ranked[:-1]
    running = xp.take(sums_before(xp.take(values, order, axis=-1)), xp.flatnonzero(edges), axis=-1)
    return running[..., 1:] - running[..., :-1]


def split_in_two(values: Array) -> Array:
    """Split values into a coarse part, whose running sums are exact, and a tiny rest: a new first axis.

    A difference of two running sums then stays accurate where it is far smaller than they are.
    """
    xp = namespace(values)
    shift = 4 * xp.abs(values).sum(axis=-1, keepdims=True)
    grid = xp.ldexp(1.0, xp.frexp(shift)[1]) * 1.5
    coarse = (values + grid) - grid
    return xp.stack([coarse, values - coarse])
