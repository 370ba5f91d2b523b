"""Kolmogorov-Smirnov tests, with the permutations in batches.

The pooled values are sorted once. A permutation then only says which sample each belongs to, and the
difference of the two distribution functions is a running sum of +1 and -1, read where ties end. Distances
are whole numbers of cells, so they compare exactly.
"""

from math import ceil, isqrt
from typing import Any

from gpumixgb.device import Array, namespace, row_chunks


class _Pool:
    """Samples of one size, a row each, in one rising order. Unless `ordered`, the values are only labels."""

    def __init__(self, samples: Array, ordered: bool) -> None:
        xp = self.xp = namespace(samples)
        values, size = samples.ravel(), samples.shape[1]
        order = xp.argsort(values)
        rising = values[order]
        self.sample, self.cell = (order // size).astype("int32"), order % size
        self._ends, self._ordered = xp.flatnonzero(rising[1:] != rising[:-1]), ordered
        self.size, self._tied = len(values), len(self._ends) < len(values) - 1

    def distances(self, steps: Array) -> Array:
        """Measure the distance for each row of `steps`, which are +1 for one sample and -1 for the other."""
        xp = self.xp
        if not len(self._ends):
            return xp.zeros(len(steps), dtype="int64")
        walk = xp.cumsum(steps, axis=1, dtype="int32")
        if self._tied:
            walk = xp.take(walk, self._ends, axis=1)
        if self._ordered:
            return xp.maximum(walk.max(axis=1), -walk.min(axis=1)).astype("int64")
        # Total variation: the largest distance that any order of the labels gives.
        moves = xp.abs(xp.diff(walk, axis=1)).sum(axis=1) + xp.abs(walk[:, 0]) + xp.abs(walk[:, -1])
        return moves // 2


def paired_test(
    true: Array, imputed: Array, ordered: bool, permutations: int, generator: Any
) -> tuple[float, float]:
    """Compute the mean KS statistic of k true values against the m by k `imputed`, and its p-value.

    If the imputations are right, a cell's true value is one more draw beside its m imputed ones. So a
    permutation rotates each cell's m + 1 values, and the test is exact however well other columns predict.
    """
    xp, (m, cells) = namespace(true), imputed.shape
    pool = _Pool(xp.concatenate([true[None], imputed]), ordered)
    narrow = "int8" if m < 128 else "int32"
    sample = pool.sample.astype(narrow)

    def totals(turns: Array) -> Array:
        # After a cell's rotation by t, the value of sample s belongs to sample (s - t) mod (m + 1).
        offset = sample - turns
        true_cells = (offset == 0).view("int8")
        others = (
            ((offset == number) | (offset == number - m - 1)).view("int8") for number in range(1, m + 1)
        )
        return xp.asarray(sum(pool.distances(true_cells - other) for other in others))

    observed, reached = int(totals(xp.zeros((1, 1), dtype=narrow))[0]), 0
    for count in _batches(pool.cell, permutations, pool.size):
        turns = generator.integers(0, m + 1, size=(count, cells), dtype="int32").astype(narrow)
        reached += xp.count_nonzero(totals(xp.take(turns, pool.cell, axis=1)) >= observed)
    return observed / (m * cells), p_value(int(reached), permutations)


def shuffles_reaching(
    first: Array, second: Array, statistic: float, ordered: bool, permutations: int, generator: Any
) -> int:
    """Count the random splits of two pooled samples of one size that have at least this KS statistic."""
    xp, goal = namespace(first), ceil(statistic * len(first) - 1e-6)
    rising = xp.sort(xp.concatenate([first, second]))
    starts = xp.ones(len(rising) + 1, dtype=bool)
    starts[1:-1] = rising[1:] != rising[:-1]
    edges = xp.flatnonzero(starts)
    # A walk is about the root of its length high, and so needs about that many stretches at a time.
    stretches = min(len(edges), 2 * isqrt(len(rising))) if ordered else len(edges)
    return sum(
        _walks_reaching(edges, goal, ordered, count, generator)
        for count in _batches(edges, permutations, 4 * stretches)
    )


def _walks_reaching(edges: Array, goal: int, ordered: bool, count: int, generator: Any) -> int:
    """Draw `count` random walks from 0 to 0, and count those that reach `goal` at one of the `edges`.

    Given the heights at a stretch's ends, the rises in its first half are hypergeometric. So a walk is drawn
    by halving, and only where it could still reach the goal: exact, but without a draw for each row.
    """
    xp = namespace(edges)
    reached, variation = xp.full(count, goal <= 0), xp.zeros(count)
    walk, high = xp.arange(count), xp.full(count, len(edges) - 1)
    low = start = end = xp.zeros(count, dtype="int64")
    while True:
        steps = edges[high] - edges[low]
        undecided = (high - low > 1) & ~reached[walk]
        if ordered:
            undecided &= xp.abs(start + end) + steps >= 2 * goal
        if not len(pending := xp.flatnonzero(undecided)):
            return int(xp.count_nonzero(reached))
        walk, low, high, start, end, steps = (each[pending] for each in (walk, low, high, start, end, steps))
        middle = (low + high) // 2
        rises, half = (steps + end - start) // 2, edges[middle] - edges[low]
        height = start + 2 * generator.hypergeometric(rises, steps - rises, half, size=len(pending)) - half
        if ordered:
            reached[walk[xp.abs(height) >= goal]] = True
        else:
            detours = xp.abs(height - start) + xp.abs(end - height) - xp.abs(end - start)
            variation += xp.bincount(walk, weights=detours.astype("float64"), minlength=count)
            reached = variation >= 2 * goal
        halves = (walk, walk), (low, middle), (middle, high), (start, height), (height, end)
        walk, low, high, start, end = map(xp.concatenate, halves)


def _batches(array: Array, permutations: int, width: int) -> list[int]:
    """Size batches so that they fit in bounded memory on the array's device."""
    return [len(range(permutations)[chunk]) for chunk in row_chunks(array, permutations, width)]


def p_value(reached: int, permutations: int) -> float:
    """Compute a p-value. The observed order counts as one of the permutations, so it is never 0."""
    return (1 + reached) / (1 + permutations) if permutations else float("nan")
