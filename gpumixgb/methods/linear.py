"""The terms of a linear model on the matrix: numbers, indicators of levels, and products of those."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gpumixgb.device import Array, namespace, row_chunks, to_host
from gpumixgb.table.matrix import Feature, gather

# A category gets indicators for its commonest levels: at most the first number, and about the second in all.
_INDICATORS_EACH, _INDICATORS_IN_ALL = 31, 256
# The factors of a product are cut off at this many standard deviations, so that an outlier is not squared.
_FACTOR_LIMIT = 4.0


@dataclass(frozen=True, eq=False)
class LinearTerms:
    """The main terms, then the squares and pairwise products of some, and then linear splines.

    Attributes
    ----------
    columns, codes
        Each main term's column of the matrix. The last main terms are indicators, of the levels in `codes`.
    has_gaps
        Whether the matrix may have gaps. A gap counts as a typical value.
    factors
        The positions of the main terms that are multiplied.
    knots
        For each spline term, a main term's position and a value, below which the spline is zero.
    """

    columns: list[int]
    codes: list[int]
    has_gaps: bool
    factors: list[int] = field(default_factory=list)
    knots: list[tuple[int, float]] = field(default_factory=list)

    @classmethod
    def of(cls, features: Sequence[Feature], has_gaps: bool) -> "LinearTerms":
        plain = [index for index, feature in enumerate(features) if feature.levels <= 2]
        coded = [index for index, feature in enumerate(features) if feature.levels > 2]
        most = min(max(_INDICATORS_IN_ALL // max(len(coded), 1), 2), _INDICATORS_EACH)
        pairs = [(index, code) for index in coded for code in range(min(features[index].levels - 1, most))]
        return cls(plain + [index for index, _ in pairs], [code for _, code in pairs], has_gaps)

    @property
    def width(self) -> int:
        return len(self.columns) + len(self.factors) * (len(self.factors) + 1) // 2 + len(self.knots)

    def only(self, positions: Sequence[int]) -> "LinearTerms":
        """Keep the main terms at these ascending positions, and no products."""
        plain = len(self.columns) - len(self.codes)
        codes = [self.codes[position - plain] for position in positions if position >= plain]
        return LinearTerms([self.columns[position] for position in positions], codes, self.has_gaps)

    def without(self, excluded: Collection[int]) -> "LinearTerms":
        """Keep the main terms that come from no excluded column, and no products."""
        return self.only([position for position, column in enumerate(self.columns) if column not in excluded])

    @property
    def main(self) -> "LinearTerms":
        return replace(self, factors=[], knots=[])

    @cached_property
    def _categories(self) -> tuple[list[int], np.ndarray, np.ndarray]:
        """The columns to read, each indicator's place among them, and its level."""
        plain = len(self.columns) - len(self.codes)
        coded, places = np.unique(np.array(self.columns[plain:], dtype=int), return_inverse=True)
        return self.columns[:plain] + coded.tolist(), plain + places, np.array(self.codes, "float32")[:, None]

    def main_terms(self, values: Array, rows: Array) -> Array:
        """Compute the main terms of these rows of the matrix, a row for each term."""
        xp, (columns, places, codes) = namespace(values), self._categories
        block = gather(values, rows, columns)
        if self.has_gaps:
            xp.copyto(block, 0, where=xp.isnan(block))
        if not self.codes:
            return block
        indicators = block[xp.asarray(places)] == xp.asarray(codes)
        return xp.concatenate([block[: len(self.columns) - len(self.codes)], indicators], dtype="float32")

    def _factor_values(self, main: Array) -> Array:
        xp = namespace(main)
        return xp.clip(main[xp.asarray(self.factors)], -_FACTOR_LIMIT, _FACTOR_LIMIT)

    def _splines(self, main: Array) -> Array:
        xp, (positions, knots) = namespace(main), zip(*self.knots, strict=True)
        splines = main[xp.asarray(positions)]
        splines -= xp.asarray(knots, dtype="float32")[:, None]
        return xp.maximum(splines, 0, out=splines)

    def design(self, values: Array, rows: Array, responses: Array | None = None) -> Array:
        """Stack a row of ones, the terms, and any rows of `responses`."""
        xp, main = namespace(values), self.main_terms(values, rows)
        design = xp.empty(
            (1 + self.width + (0 if responses is None else len(responses)), len(rows)), "float32"
        )
        design[0], design[1 : 1 + len(main)] = 1, main
        if self.factors:
            factors, start = self._factor_values(main), 1 + len(main)
            for first in range(len(factors)):
                stop = start + len(factors) - first
                xp.multiply(factors[first], factors[first:], out=design[start:stop])
                start = stop
        if self.knots:
            design[1 + self.width - len(self.knots) : 1 + self.width] = self._splines(main)
        if responses is not None:
            design[1 + self.width :] = responses
        return design

    def chunks(self, values: Array, rows: Array) -> Iterator[slice]:
        return iter(row_chunks(values, len(rows), self.width + 2))

    def gram(self, values: Array, rows: Array, responses: Array, precise: bool = True) -> np.ndarray:
        """Sum the products of [1, terms, responses] over these rows: in float64 if `precise`."""
        total = 0
        for chunk in self.chunks(values, rows):
            design = self.design(values, rows[chunk], responses[:, chunk])
            design = design.astype("float64") if precise else design
            total = total + (design @ design.T).astype("float64", copy=False)
        return to_host(total)

    def predict(self, values: Array, rows: Array, coefficients: Array) -> Array:
        """Multiply [1, terms] by coefficients, which have a column for each class if there are several.

        The result is float32, with any classes along its first axis. Float64 coefficients make equal rows
        tie wherever they lie in a batch of any size.
        """
        xp, count = namespace(values), len(self.columns)
        by_class = coefficients.reshape(len(coefficients), -1).T
        if self.factors:  # The products are a quadratic form, which is quicker than listing them.
            first, second = map(xp.asarray, np.triu_indices(len(self.factors)))
            form = xp.zeros((len(by_class), len(self.factors), len(self.factors)), coefficients.dtype)
            form[:, first, second] = by_class[:, 1 + count : 1 + count + len(first)]
        result = xp.empty((len(by_class), len(rows)), "float32")
        for chunk in row_chunks(values, len(rows), count + len(by_class) * len(self.factors)):
            main = self.main_terms(values, rows[chunk])
            total = by_class[:, 1 : 1 + count] @ main + by_class[:, :1]
            if self.factors:
                factors = self._factor_values(main)
                total += ((form @ factors) * factors).sum(axis=1)
            if self.knots:
                total += by_class[:, -len(self.knots) :] @ self._splines(main)
            result[:, chunk] = total
        return result[0] if coefficients.ndim == 1 else result

    def sums(self, values: Array, rows: Array, starts: Array) -> np.ndarray:
        """Sum the main terms over each run of `rows`. Runs begin at `starts`, which ends with len(rows)."""
        xp = namespace(values)
        total = xp.zeros((len(self.columns), len(starts) - 1))
        for chunk in self.chunks(values, rows):
            main = xp.nan_to_num(self.main_terms(values, rows[chunk]))
            cumulative = xp.zeros((len(main), main.shape[1] + 1))
            cumulative[:, 1:] = xp.cumsum(main, axis=1, dtype="float64")
            total += xp.diff(cumulative[:, xp.clip(starts - chunk.start, 0, main.shape[1])], axis=1)
        return to_host(total).T


def indicators(labels: Array, classes: int) -> Array:
    """Give a row of responses for each class, or the labels themselves as one row."""
    return labels == namespace(labels).arange(classes)[:, None] if classes else labels[None]
