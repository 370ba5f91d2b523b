"""A design matrix whose many dummies are held sparsely, and the products that a fit needs from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

import numpy as np

from gpumixgb.device import Array, namespace, on_gpu, row_chunks, to_host


def sparse_namespace(array: Array) -> Any:
    """Return the twin of `scipy.sparse` that works on this dense array."""
    return import_module("cupyx.scipy.sparse" if on_gpu(array) else "scipy.sparse")


def is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "tocsr")


def sparse_rows(columns: Sequence[Array], values: Sequence[Array], width: int) -> Any:
    """Build the n x width matrix that has, for each j, `values[j][i]` in row i and column `columns[j][i]`."""
    xp, n = namespace(columns[0]), len(columns[0])
    entries = xp.stack(values, axis=1).ravel().astype("float64"), xp.stack(columns, axis=1).ravel()
    starts = xp.arange(n + 1) * len(columns)
    return sparse_namespace(starts).csr_matrix((*entries, starts), shape=(n, width))


def scale_rows(matrix: Any, factors: Array) -> Any:
    """Multiply each row of a dense or sparse matrix by its factor."""
    if is_sparse(matrix):
        return sparse_namespace(factors).diags(factors, format="csr") @ matrix
    return matrix * factors[:, None]


def side_by_side(blocks: Sequence[Any]) -> Any:
    """Join matrices of n rows. The result is sparse if the first one is."""
    if not is_sparse(blocks[0]):
        return namespace(blocks[0]).concatenate([block.T for block in blocks]).T
    sparse = sparse_namespace(blocks[0].data)
    return sparse.hstack([sparse.csr_matrix(block) for block in blocks], format="csr")


def cross_product(matrix: Any) -> np.ndarray:
    """Compute `matrix.T @ matrix` for the host."""
    product = matrix.T @ matrix
    return to_host(product.toarray() if is_sparse(product) else product)


@dataclass(frozen=True)
class DesignMatrix:
    """An n x k matrix X. `sparse` holds its columns at `sparse_columns`, and `dense` the others.

    `sums` and `gram` are sums over rows, so those of several blocks of rows add up.
    """

    dense: Array
    sparse: Any = None
    sparse_columns: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), self.dense.shape[1] + len(self.sparse_columns)

    @property
    def dense_columns(self) -> np.ndarray:
        return np.delete(np.arange(self.shape[1]), self.sparse_columns)

    @property
    def _order(self) -> np.ndarray:
        """Where each column of X is, among the dense columns followed by the sparse ones."""
        return np.argsort(np.r_[self.dense_columns, self.sparse_columns])

    def take(self, rows: Array) -> "DesignMatrix":
        sparse = None if self.sparse is None else self.sparse[rows]
        return replace(self, dense=self.dense[rows], sparse=sparse)

    def times(self, coefficients: np.ndarray) -> Array:
        """Compute `coefficients @ X.T`, for one host vector or a row for each of several."""
        xp = namespace(self.dense)
        if self.sparse is None:
            return xp.asarray(coefficients) @ self.dense.T
        product = xp.asarray(coefficients[..., self.dense_columns]) @ self.dense.T
        return product + (self.sparse @ xp.asarray(coefficients[..., self.sparse_columns].T)).T

    def sums(self, values: Array) -> np.ndarray:
        """Compute `values @ X` for the host."""
        sums = to_host(values @ self.dense)
        if self.sparse is None:
            return sums
        return np.concatenate([sums, to_host(self.sparse.T @ values.T).T], axis=-1)[..., self._order]

    def gram(self, weights: Array) -> np.ndarray:
        """Compute `X.T @ diag(weights) @ X` for the host."""
        dense, (n, k) = self.dense, self.dense.shape
        chunks = row_chunks(dense, n, 8 * min(k, 32))  # Small enough for a processor's cache.
        gram = to_host(sum((dense[rows].T * weights[rows]) @ dense[rows] for rows in chunks))
        if self.sparse is None:
            return gram
        weighted = scale_rows(self.sparse, weights).T
        mixed, corner = to_host(weighted @ dense), to_host((weighted @ self.sparse).toarray())
        return np.block([[gram, mixed.T], [mixed, corner]])[np.ix_(self._order, self._order)]

    def scaled(self, factors: Array) -> Any:
        """Multiply each row of X by its factor. The result is sparse if a part of X is."""
        dense = scale_rows(self.dense, factors)
        if self.sparse is None:
            return dense
        order = np.argsort(np.r_[self.sparse_columns, self.dense_columns])
        return side_by_side([scale_rows(self.sparse, factors), dense])[:, namespace(dense).asarray(order)]
