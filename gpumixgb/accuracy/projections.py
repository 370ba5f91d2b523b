"""Distances between two clouds of points, from batches of projections (Cramér and Wold, 1936)."""

from math import exp, lgamma, pi, sqrt
from typing import Any

from gpumixgb.device import Array, namespace, row_chunks

# Equal rows can project to values that differ in their last bits. Points are standardised.
_TIE = 1e-12


def random_directions(count: int, dimensions: int, generator: Any) -> Array:
    """Draw unit vectors, uniform on the sphere, a row each."""
    normal = generator.standard_normal((count, dimensions))
    return normal / namespace(normal).linalg.norm(normal, axis=1, keepdims=True)


def projected_distances(first: Array, second: Array, directions: Array, rows: int) -> tuple[Array, float]:
    """Compute each direction's KS statistic, and the energy distance, between two tables of `rows` rows.

    Rows that the tables share cancel in both measures, so `first` and `second` need hold only the others.
    A vector's length is a constant times its mean absolute projection. The squared energy distance is
    therefore that constant times its mean over the directions, at the cost of a sort and not of all pairs.
    """
    xp, (size, dimensions) = namespace(first), first.shape
    ks, squares = xp.zeros(len(directions)), xp.zeros(len(directions))
    points = xp.ascontiguousarray(xp.concatenate([first, second]).T)
    for chunk in row_chunks(points, len(directions) if size else 0, 2 * size):
        line = directions[chunk] @ points
        # Each value carries its table in its last bit: a sort is several times faster than an argsort.
        bits = line.view("int64")
        bits[:, :size] |= 1
        bits[:, size:] &= -2
        line.sort(axis=1)
        walk = xp.cumsum(2 * (line.view("int64")[:, :-1].astype("int8") & 1) - 1, axis=1, dtype="int32")
        widths = line[:, 1:] - line[:, :-1]
        walk *= widths > _TIE
        ks[chunk] = xp.maximum(walk.max(axis=1), -walk.min(axis=1))
        widths *= walk
        widths *= walk
        squares[chunk] = widths.sum(axis=1)
    constant = sqrt(pi) * exp(lgamma((dimensions + 1) / 2) - lgamma(dimensions / 2))
    return ks / rows, sqrt(2 * constant * float(squares.mean())) / rows
