"""The linear terms of the matrix, from which the default method starts boosting."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpumixgb.device import Array, namespace, row_chunks, to_host
from gpumixgb.table.matrix import Feature

# A category gets indicators for its commonest levels: at most the first number, and about the second in all.
_INDICATORS_EACH, _INDICATORS_IN_ALL = 31, 256
# Factors of a product stop at this many standard deviations, so that an outlier is not squared.
_REACH = 4.0


@dataclass(eq=False)
class LinearTerms:
    """Numbers as they are, indicators for the levels of categories, and then any products of those.

    `owners` has each main term's column of the matrix, and `codes` each indicator's level. Products are of
    the terms at the positions `factors`. With `has_gaps`, a gap counts as a typical value.
    """

    owners: list[int]
    codes: Array
    has_gaps: bool
    factors: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, features: Sequence[Feature], values: Array, has_gaps: bool) -> "LinearTerms":
        plain = [index for index, feature in enumerate(features) if feature.levels <= 2]
        coded = [index for index, feature in enumerate(features) if feature.levels > 2]
        most = int(np.clip(_INDICATORS_IN_ALL // max(len(coded), 1), 2, _INDICATORS_EACH))
        pairs = [(index, code) for index in coded for code in range(min(features[index].levels - 1, most))]
        codes = namespace(values).asarray(np.array([code for _, code in pairs], dtype="float32"))
        return cls(plain + [index for index, _ in pairs], codes, has_gaps)

    def __post_init__(self) -> None:
        xp, count = namespace(self.codes), len(self.factors)
        self._owners, self._factors = np.array(self.owners, dtype=int), np.array(self.factors, dtype=int)
        self._sources = xp.asarray(self._owners) if len(self.codes) else None
        self._device_factors = xp.asarray(self._factors)
        self._pairs = xp.asarray(np.stack(np.triu_indices(count)))
        self.main, self._plain = len(self.owners), len(self.owners) - len(self.codes)
        self.width = self.main + count * (count + 1) // 2

    def with_products(self, factors: np.ndarray) -> "LinearTerms":
        """These terms, and the squares and pairwise products of those at the positions `factors`."""
        return replace(self, factors=factors.tolist())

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
        if self.has_gaps:
            terms = xp.where(xp.isnan(terms), np.float32(0), terms)
        if self._sources is not None:
            terms = terms.take(self._sources, axis=1)
            terms[:, self._plain :] = terms[:, self._plain :] == self.codes
        if self.width == self.main:
            return terms
        # Terms run along the first axis here, so that each product is one contiguous pass.
        factors = xp.clip(terms.take(self._device_factors, axis=1).T, -_REACH, _REACH).copy(order="C")
        result = xp.empty((self.width, len(terms)), dtype="float32")
        result[: self.main] = terms.T
        xp.multiply(factors[self._pairs[0]], factors[self._pairs[1]], out=result[self.main :])
        return result.T

    def predict(self, block: Array, coefficients: Array) -> Array:
        """The product of [1, terms] and coefficients on the same device, rounded to float32.

        With float64 coefficients, equal rows tie wherever they lie in a block of any size.
        """
        xp = namespace(block)
        parts = [
            self.expand(block[rows]) @ coefficients[1:] for rows in row_chunks(block, len(block), self.width)
        ]
        total = (parts[0] if len(parts) == 1 else xp.concatenate(parts)) + coefficients[0]
        return total.astype("float32", copy=False)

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
