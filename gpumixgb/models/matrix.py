"""A design matrix whose many dummies are held sparsely, and the products that a fit needs from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from gpumixgb.device import Array, namespace, row_chunks, to_host
from gpumixgb.models.sums import group_sums


class Entries(NamedTuple):
    """One cell in each row: its column of the matrix, and its value."""

    columns: Array
    values: Array


@dataclass(frozen=True)
class DesignMatrix:
    """An n x k matrix X. `dense` holds its columns, except for the `sparse_columns`.

    Those are zero but for the `entries`, of which a category needs just one, however many levels it has.
    `sums`, `gram` and `group_totals` are sums over rows, so those of several blocks of rows add up.
    """

    dense: Array
    entries: Sequence[Entries] = ()
    sparse_columns: Sequence[int] = ()

    @classmethod
    def join(cls, matrices: Sequence["DesignMatrix"]) -> "DesignMatrix":
        """Put matrices side by side."""
        entries, sparse_columns, start = [], [], 0
        for matrix in matrices:
            entries += [Entries(columns + start, values) for columns, values in matrix.entries]
            sparse_columns += [j + start for j in matrix.sparse_columns]
            start += matrix.shape[1]
        dense = namespace(matrices[0].dense).concatenate([matrix.dense.T for matrix in matrices])
        return cls(dense.T, entries, sparse_columns)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), self.dense.shape[1] + len(self.sparse_columns)

    @property
    def dense_columns(self) -> np.ndarray:
        return np.delete(np.arange(self.shape[1]), list(self.sparse_columns))

    def take(self, rows: Array) -> "DesignMatrix":
        entries = [Entries(columns[rows], values[rows]) for columns, values in self.entries]
        return replace(self, dense=self.dense[rows], entries=entries)

    def without_first(self) -> "DesignMatrix":
        """Drop the first column, which must be dense."""
        entries = [Entries(columns - 1, values) for columns, values in self.entries]
        return DesignMatrix(self.dense[:, 1:], entries, [j - 1 for j in self.sparse_columns])

    def scaled(self, factors: Array) -> "DesignMatrix":
        """Multiply each row by its factor."""
        entries = [Entries(columns, values * factors) for columns, values in self.entries]
        return replace(self, dense=self.dense * factors[:, None], entries=entries)

    def times(self, coefficients: np.ndarray) -> Array:
        """Compute `coefficients @ X.T`, for one host vector or a row for each of several."""
        xp = namespace(self.dense)
        if not self.entries:
            return xp.asarray(coefficients) @ self.dense.T
        result = xp.asarray(coefficients[..., self.dense_columns]) @ self.dense.T
        for columns, values in self.entries:
            result += xp.take(xp.asarray(coefficients), columns, axis=-1) * values
        return result

    def sums(self, factors: Array) -> np.ndarray:
        """Compute `factors @ X` for the host."""
        dense = to_host(factors @ self.dense)
        if not self.entries:
            return dense
        if factors.ndim > 1:
            return np.array([self.sums(row) for row in factors]).reshape(len(factors), self.shape[1])
        sums = self._sparse_sums(factors)
        sums[self.dense_columns] = dense
        return sums

    def _sparse_sums(self, factors: Array) -> np.ndarray:
        xp, k = namespace(factors), self.shape[1]
        return to_host(sum(xp.bincount(j, values * factors, minlength=k) for j, values in self.entries))

    def gram(self, weights: Array | None = None) -> np.ndarray:
        """Compute `X.T @ diag(weights) @ X` for the host."""
        xp, dense, (n, k) = namespace(self.dense), self.dense, self.shape
        if weights is None:
            corner: Array | float = dense.T @ dense
        else:
            chunks = row_chunks(dense, n, 8 * min(dense.shape[1], 32))  # These fit a processor's cache.
            corner = sum((dense[rows].T * weights[rows]) @ dense[rows] for rows in chunks)
        if not self.entries:
            return to_host(corner)
        pairs, scale = product(self.entries, repeat=2), 1.0 if weights is None else weights
        cells = sum(xp.bincount(i * k + j, a * b * scale, minlength=k * k) for (i, a), (j, b) in pairs)
        gram, positions = to_host(cells).reshape(k, k), self.dense_columns
        for position, column in zip(positions, dense.T, strict=True):
            gram[position] = gram[:, position] = self._sparse_sums(column * scale)
        gram[np.ix_(positions, positions)] = to_host(corner)
        return gram

    def quadratic(self, matrix: np.ndarray) -> Array:
        """Compute `x @ matrix @ x` for each row x, with a symmetric host matrix."""
        xp, positions = namespace(self.dense), self.dense_columns
        result = ((xp.asarray(matrix[np.ix_(positions, positions)]) @ self.dense.T) * self.dense.T).sum(
            axis=0
        )
        if self.entries:
            whole, mixed = xp.asarray(matrix), xp.asarray(matrix[positions])
            for i, a in self.entries:
                result += 2 * a * (xp.take(mixed, i, axis=1) * self.dense.T).sum(axis=0)
                result += a * sum(whole[i, j] * b for j, b in self.entries)
        return result

    def group_totals(self, groups: Array) -> Array:
        """Add up the rows within each group, in sorted order: a dense array with a row for each group."""
        dense = group_sums(self.dense.T, groups).T
        if not self.entries:
            return dense
        xp, k = namespace(groups), self.shape[1]
        first = xp.searchsorted(xp.unique(groups), groups) * k
        cells = sum(xp.bincount(first + j, values, minlength=len(dense) * k) for j, values in self.entries)
        totals = xp.asarray(cells).reshape(-1, k)
        totals[:, self.dense_columns] = dense
        return totals
