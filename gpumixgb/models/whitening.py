"""A design matrix in coordinates with orthogonal columns, so that scale and offset cost no accuracy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress

import numpy as np
from scipy.linalg import lapack, solve_triangular

from gpumixgb.device import Array, namespace, on_gpu, to_host
from gpumixgb.errors import ModelError
from gpumixgb.models.matrix import DesignMatrix, Entries
from gpumixgb.models.ridge import solve_normal_equations

_GRAM_CONDITION = 1e8  # Up to here the Gram matrix is accurate enough. Beyond it, QR is needed.
_UNEXPLAINED = 1e-7  # A column is collinear when the earlier ones leave less than this share of its spread,
_CONDITION = 1e12  # or when it lifts the condition number to where rounding decides.
_LEAST_EIGENVALUE = 1e-10  # Sparse columns are judged from the Gram matrix alone.


@dataclass(frozen=True)
class Coordinates:
    """The coordinates theta in which a model is fitted. Its coefficients, named `terms`, are `back @ theta`.

    `forth` is the inverse of `back`, and `penalty` the ridge penalty as a matrix for theta. `spread` computes
    the standard deviation of each coefficient's column, which is exactly 0 for a constant.
    """

    terms: Sequence[str]
    back: np.ndarray
    forth: np.ndarray
    penalty: np.ndarray
    spread: Callable[[], np.ndarray]

    def terms_along(self, direction: np.ndarray) -> str:
        """List the terms whose coefficients change most when theta moves in this direction."""
        change, spread = self.back @ direction, self.spread()
        return _largest(self.terms, change * spread if spread.any() else change, 0.1)


def first_dependent(matrix: np.ndarray, least: float) -> int | None:
    """Find the row at which a symmetric matrix first gets an eigenvalue of `least` or less."""
    failed = lapack.dpotrf(matrix - least * np.eye(len(matrix)), overwrite_a=True, clean=False)[1]
    return failed - 1 if failed else None


def whiten(x: DesignMatrix, terms: Sequence[str], ridge: float = 0.0) -> tuple[DesignMatrix, Coordinates]:
    """Transform `x` to columns of mean square 1, of which the dense ones are orthogonal.

    Collinear columns are refused. With a `ridge` on the standardised coefficients, which is only for a dense
    matrix, they are accepted, and the columns that stand for them are short.
    """
    xp, (n, k), dense = namespace(x.dense), x.shape, x.dense_columns
    inner = dense_coordinates(x.dense, [terms[j] for j in dense], ridge)
    z = replace(x, dense=(xp.asarray(np.ascontiguousarray(inner.back.T)) @ x.dense.T).T)
    if not x.entries:
        return z, inner
    gram = z.gram() / n
    _require_finite(gram, terms)
    scale = np.sqrt(np.diag(gram))
    if not scale.all():
        raise _constant(terms[int(np.argmin(scale))])
    scale[dense] = 1.0
    back, forth, spread = np.diag(1 / scale), np.diag(scale), scale.copy()
    back[np.ix_(dense, dense)], forth[np.ix_(dense, dense)] = inner.back, inner.forth
    spread[dense], gram = inner.spread(), gram / np.outer(scale, scale)
    if (j := first_dependent(gram, _LEAST_EIGENVALUE)) is not None:
        shares = back[:j, : j + 1] @ np.r_[solve_normal_equations(gram[:j, :j], gram[:j, j], 0.0), -1.0]
        raise _collinear(terms, j, shares * np.linalg.norm(forth[:, :j], axis=0))
    entries = [Entries(columns, values / xp.asarray(scale)[columns]) for columns, values in x.entries]
    return replace(z, entries=entries), Coordinates(terms, back, forth, np.zeros((k, k)), lambda: spread)


def dense_coordinates(x: Array, terms: Sequence[str], ridge: float = 0.0) -> Coordinates:
    """Find the coordinates that make the columns of a dense matrix orthogonal, as `whiten` describes."""
    xp, (n, k) = namespace(x), x.shape
    spread = cache(lambda: to_host((x - x[0]).std(axis=0)))
    prior = np.diag(math.sqrt(ridge) * _penalised(to_host(x[0]), spread()) if ridge else np.zeros(k))
    gram = to_host(x.T @ x) + prior**2
    _require_finite(gram, terms)
    norms = np.sqrt(np.diag(gram))
    norms[norms == 0] = 1.0
    unit_gram = gram / np.outer(norms, norms)
    if not k:
        return Coordinates(terms, gram, gram, gram, spread)
    if first_dependent(unit_gram, max(float(np.linalg.norm(unit_gram, 1)), 1) / _GRAM_CONDITION) is None:
        triangle = np.linalg.cholesky(unit_gram).T
    else:
        block = max(4 * k, 1 << 20 if on_gpu(x) else 1 << 12)
        parts = [to_host(xp.linalg.qr(x[i : i + block], mode="r")) for i in range(0, n, block)]
        triangle = np.linalg.qr(np.vstack([*parts, prior]), mode="r") / norms
        if not ridge:
            _refuse_collinear(terms, triangle, spread() * math.sqrt(n) / norms)
    back = lapack.dtrtri(triangle)[0] * math.sqrt(n) / norms[:, None]
    pull = np.diag(prior)[:, None] * back
    return Coordinates(terms, back, triangle * norms / math.sqrt(n), pull.T @ pull, spread)


def _penalised(first_row: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Choose the scale on which each coefficient is penalised: 0 for the intercept."""
    scale = np.where(spread > 0, spread, np.maximum(np.abs(first_row), 1.0))
    scale[np.flatnonzero((spread == 0) & (first_row != 0))[:1]] = 0.0
    return scale


def _require_finite(gram: np.ndarray, terms: Sequence[str]) -> None:
    if not np.isfinite(gram).all():
        raise ModelError(
            f"The term {terms[int(np.argmin(np.isfinite(np.diag(gram))))]!r} has values that are missing, "
            "infinite or too large to square. Rescale it, or leave those rows out."
        )


def _refuse_collinear(terms: Sequence[str], triangle: np.ndarray, spread: np.ndarray) -> None:
    """Name the first collinear column. `triangle` and `spread` are of the columns scaled to length 1."""
    for j, term in enumerate(terms):
        shares = solve_triangular(triangle[:j, :j], triangle[:j, j]) if j else np.zeros(0)
        if abs(triangle[j, j]) <= max(_UNEXPLAINED * spread[j], math.hypot(1, *shares) / _CONDITION):
            raise _constant(term) if spread[j] == 0 else _collinear(terms, j, shares)


def _constant(term: str) -> ModelError:
    return ModelError(f"The term {term!r} is constant in these rows. Leave it out, or merge rare levels.")


def _collinear(terms: Sequence[str], position: int, shares: np.ndarray) -> ModelError:
    return ModelError(
        f"The term {terms[position]!r} is collinear with {_largest(terms, shares, 1e-6)}. Leave one of them "
        "out, or center() a column whose values lie far from zero."
    )


def _largest(terms: Sequence[str], sizes: np.ndarray, share: float) -> str:
    found = [repr(term) for term in compress(terms, np.abs(sizes) >= share * np.abs(sizes).max())]
    return ", ".join(found[:6]) + (f" and {len(found) - 6} more" if found[6:] else "")
