"""The linear terms of the matrix, from which the default method starts boosting."""

from collections.abc import Collection, Sequence
from copy import copy

import numpy as np

from gpumixgb.device import Array, namespace, row_chunks, to_host
from gpumixgb.table.matrix import Feature

# A category gets indicators for its commonest levels: at most the first number, and about the second in all.
_INDICATORS_EACH, _INDICATORS_IN_ALL = 31, 256
# Factors of a product stop at this many standard deviations, so that an outlier is not squared.
_REACH = 4.0


class LinearTerms:
    """Numbers as they are, indicators for the levels of categories, and then any products of those."""

    def __init__(self, features: Sequence[Feature], values: Array, has_gaps: bool) -> None:
        """`has_gaps` says that the matrix keeps gaps while chains run. These count as a typical value."""
        xp = namespace(values)
        plain = [index for index, feature in enumerate(features) if feature.levels <= 2]
        coded = [index for index, feature in enumerate(features) if feature.levels > 2]
        most = int(np.clip(_INDICATORS_IN_ALL // max(len(coded), 1), 2, _INDICATORS_EACH))
        pairs = [(index, code) for index in coded for code in range(min(features[index].levels - 1, most))]
        self._owners = np.array(plain + [index for index, _ in pairs])
        self._sources = xp.asarray(self._owners) if pairs else None
        self._codes = xp.asarray(np.array([code for _, code in pairs], dtype="float32"))
        self._plain, self._has_gaps = len(plain), has_gaps
        self.width = self.main = len(self._owners)
        self._factors = np.zeros(0, dtype=int)
        self._device_factors = self._pairs = xp.asarray(self._factors)

    def with_products(self, factors: np.ndarray) -> "LinearTerms":
        """These terms, and the squares and pairwise products of those at the positions `factors`."""
        terms = copy(self)
        terms._factors, terms._device_factors = factors, namespace(self._codes).asarray(factors)
        terms._pairs = namespace(self._codes).asarray(np.stack(np.triu_indices(len(factors))))
        terms.width = self.main + len(factors) * (len(factors) + 1) // 2
        return terms

    def allowed(self, hidden: Collection[int]) -> np.ndarray:
        """The terms that come from no hidden column."""
        visible = ~np.isin(self._owners, list(hidden))
        first, second = np.triu_indices(len(self._factors))
        return np.flatnonzero(
            np.append(visible, visible[self._factors[first]] & visible[self._factors[second]])
        )

    def expand(self, block: Array) -> Array:
        """The terms of these rows of the matrix."""
        xp, terms = namespace(block), block
        if self._has_gaps:
            terms = xp.nan_to_num(terms)
        if self._sources is not None:
            terms = terms.take(self._sources, axis=1)
            terms[:, self._plain :] = terms[:, self._plain :] == self._codes
        if self.width == self.main:
            return terms
        # Terms run along the first axis here, so that each product is one contiguous pass.
        factors = xp.clip(terms.take(self._device_factors, axis=1).T, -_REACH, _REACH).copy(order="C")
        result = xp.empty((self.width, len(terms)), dtype="float32")
        result[: self.main] = terms.T
        xp.multiply(factors[self._pairs[0]], factors[self._pairs[1]], out=result[self.main :])
        return result.T

    def predict(self, block: Array, coefficients: Array) -> Array:
        """The product of [1, terms] and float32 coefficients on the same device."""
        xp = namespace(block)
        parts = [
            self.expand(block[rows]) @ coefficients[1:] for rows in row_chunks(block, len(block), self.width)
        ]
        return (parts[0] if len(parts) == 1 else xp.concatenate(parts)) + coefficients[0]

    def gram(self, block: Array, labels: Array, classes: int, weights: Array | None = None) -> np.ndarray:
        """Weighted sums of products of [1, terms, labels]. Classes give an indicator each."""
        xp = namespace(block)
        size = 1 + self.width + max(classes, 1)
        total = xp.zeros((size, size))
        for rows in row_chunks(block, len(block), size):
            terms, own = self.expand(block[rows]), labels[rows, None]
            part = xp.empty((len(own), size), order="F" if terms.flags.f_contiguous else "C")
            part[:, 0] = 1
            part[:, 1 : self.width + 1] = terms
            part[:, self.width + 1 :] = own == xp.arange(classes) if classes else own
            if weights is not None:
                part *= xp.sqrt(weights[rows, None].astype("float64"))
            total += part.T @ part
        return to_host(total)

    def sums(self, values: Array, rows: Array, starts: Array) -> np.ndarray:
        """The sum of the terms over each run of `rows`. Runs begin at `starts`, which ends with len(rows)."""
        xp = namespace(values)
        total = xp.zeros((len(starts) - 1, self.width))
        for chunk in row_chunks(values, len(rows), self.width):
            terms = self.expand(values.take(rows[chunk], axis=0))
            running = xp.zeros((len(terms) + 1, self.width))
            running[1:] = xp.cumsum(xp.nan_to_num(terms), axis=0, dtype="float64")
            total += xp.diff(running[xp.clip(starts - chunk.start, 0, len(terms))], axis=0)
        return to_host(total)
