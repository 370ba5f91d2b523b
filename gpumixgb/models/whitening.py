"""A design matrix in coordinates with orthogonal columns, so that scale and offset cost no accuracy."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import compress

import numpy as np
from scipy.linalg import solve_triangular

from gpumixgb.device import Array, namespace, on_gpu, to_host
from gpumixgb.errors import ModelError

_GRAM_CONDITION = (
    1e8  # Up to here the Gram matrix is accurate enough; beyond it a QR decomposition is needed.
)
_UNEXPLAINED = 1e-7  # A column is collinear when the earlier ones leave less than this share of its spread,
_CONDITION = 1e12  # or when it lifts the condition number to where rounding decides.


class Whitened:
    """`z` (k x n) has orthogonal rows of mean square 1, and `x @ (back @ theta)` equals `theta @ z`.

    `penalty` is the ridge penalty on the standardised coefficients, as a matrix for theta. With a ridge,
    collinear columns are accepted, and the rows of `z` that stand for them are short.
    """

    def __init__(self, x: Array, terms: Sequence[str], ridge: float) -> None:
        self._x, self._terms = x, terms
        xp = namespace(x)
        n, k = x.shape
        prior = np.diag(math.sqrt(ridge) * self._penalised() if ridge else np.zeros(k))
        gram = to_host(x.T @ x) + prior**2
        if not np.isfinite(gram).all():
            term = terms[int(np.argmin(np.isfinite(np.diag(gram))))]
            raise ModelError(
                f"The term {term!r} has values that are missing, infinite or too large to square. "
                "Rescale it, or leave those rows out."
            )
        norms = np.sqrt(np.diag(gram))
        norms[norms == 0] = 1.0
        unit_gram = gram / np.outer(norms, norms)
        eigenvalues = np.linalg.eigvalsh(unit_gram)
        if eigenvalues[0] * _GRAM_CONDITION > eigenvalues[-1]:
            triangle = np.linalg.cholesky(unit_gram).T
        else:
            block = max(4 * k, 1 << 20 if on_gpu(x) else 1 << 12)
            parts = [to_host(xp.linalg.qr(x[i : i + block], mode="r")) for i in range(0, n, block)]
            triangle = np.linalg.qr(np.vstack([*parts, prior]), mode="r") / norms
            if not ridge:
                self._refuse_collinear(triangle, self._spread * math.sqrt(n) / norms)
        self.forth = triangle * norms / math.sqrt(n)
        self.back = solve_triangular(triangle, np.eye(k)) * math.sqrt(n) / norms[:, None]
        self.penalty = (prior @ self.back).T @ (prior @ self.back)
        self.z = xp.asarray(np.ascontiguousarray(self.back.T)) @ x.T

    @cached_property
    def _spread(self) -> np.ndarray:
        """Each column's standard deviation: exactly 0 for a constant."""
        return to_host((self._x - self._x[0]).std(axis=0))

    def _penalised(self) -> np.ndarray:
        """The scale on which each coefficient is penalised: 0 for the intercept."""
        level = np.abs(to_host(self._x[0]))
        scale = np.where(self._spread > 0, self._spread, np.maximum(level, 1.0))
        scale[np.flatnonzero((self._spread == 0) & (level > 0))[:1]] = 0.0
        return scale

    def _refuse_collinear(self, triangle: np.ndarray, spread: np.ndarray) -> None:
        """`triangle` and `spread` are those of the columns scaled to length 1."""
        for j, term in enumerate(self._terms):
            shares = solve_triangular(triangle[:j, :j], triangle[:j, j]) if j else np.zeros(0)
            left = abs(triangle[j, j])
            if left > max(_UNEXPLAINED * spread[j], math.hypot(1, *shares) / _CONDITION):
                continue
            if spread[j] == 0:
                raise ModelError(
                    f"The term {term!r} is constant in these rows. Leave it out, or merge rare levels."
                )
            raise ModelError(
                f"The term {term!r} is collinear with {self._largest(shares, 1e-6)}. Leave one of them out, "
                "or center() a column whose values lie far from zero."
            )

    def terms_along(self, direction: np.ndarray) -> str:
        """The terms whose coefficients change most when theta moves in this direction."""
        change = self.back @ direction
        return self._largest(change * self._spread if self._spread.any() else change, 0.1)

    def _largest(self, sizes: np.ndarray, share: float) -> str:
        large = np.abs(sizes) >= share * np.abs(sizes).max()
        found = [repr(term) for term in compress(self._terms, large)]
        return ", ".join(found[:6]) + (f" and {len(found) - 6} more" if found[6:] else "")
