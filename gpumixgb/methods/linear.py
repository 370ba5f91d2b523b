"""The terms of a linear model on the matrix: numbers, indicators of levels, and products of those."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import combinations_with_replacement, groupby

import numpy as np

from gpumixgb.device import Array, launch, namespace, on_gpu, row_chunks, to_host
from gpumixgb.table.matrix import Feature, gather

# A category gets indicators for its commonest levels: at most the first number, and about the second in all.
INDICATORS_EACH, INDICATORS_IN_ALL = 31, 256
# The factors of a product are cut off at this many standard deviations, so that an outlier is not squared.
_FACTOR_LIMIT = 4.0
# On the CPU: copying a cell costs so many multiplications in place; few rows gain nothing by avoiding it; and
# chunks that were sized for a wider design would be too short for NumPy.
_COPY_COST, _FEW_ROWS, _WIDEST_CHUNK = 8, 1000, 128

_pairs = cache(np.triu_indices)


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
        most = min(max(INDICATORS_IN_ALL // max(len(coded), 1), 2), INDICATORS_EACH)
        pairs = [(index, code) for index in coded for code in range(min(features[index].levels - 1, most))]
        return cls(plain + [index for index, _ in pairs], [code for _, code in pairs], has_gaps)

    @property
    def width(self) -> int:
        return len(self.columns) + len(self.factors) * (len(self.factors) + 1) // 2 + len(self.knots)

    def only(self, positions: Sequence[int]) -> "LinearTerms":
        """Keep the main terms at these ascending positions, and no products."""
        codes = [self.codes[position - self._plain] for position in positions if position >= self._plain]
        return LinearTerms([self.columns[position] for position in positions], codes, self.has_gaps)

    def without(self, excluded: Collection[int]) -> "LinearTerms":
        """Keep the main terms that come from no excluded column, and no products."""
        return self.only([position for position, column in enumerate(self.columns) if column not in excluded])

    @property
    def main(self) -> "LinearTerms":
        return replace(self, factors=[], knots=[])

    def design(self, values: Array, rows: Array, responses: Array | None = None) -> Array:
        """Stack, for these rows of the matrix, a line of ones, a line for each term, and any `responses`."""
        xp, lines = namespace(values), 1 + self.width
        design = xp.empty((lines + (0 if responses is None else len(responses)), len(rows)), "float32")
        if on_gpu(values):
            matrix, rows = xp.ascontiguousarray(values.T), xp.ascontiguousarray(rows, dtype="int32")
            if (device := matrix.device.id) not in self._tables:
                self._tables[device] = xp.asarray(self._table())
            arguments = matrix, len(values), rows, len(rows), self._tables[device], lines, int(self.has_gaps)
            launch("design", lines * len(rows), *arguments, design)
        else:
            self._design_on_cpu(values, rows, design)
        if responses is not None:
            design[lines:] = responses
        return design

    @cached_property
    def _tables(self) -> dict[int, Array]:
        return {}

    def _table(self) -> np.ndarray:
        """Describe the terms as kernels/design.cu reads them."""
        main = list(zip(self.columns, [-1] * self._plain + self.codes, strict=True))
        pairs = combinations_with_replacement(self.factors, 2)
        table: list[tuple[float, ...]] = [(0, 0, 0, 0, 0, 0), *((1, *term, 0, 0, 0) for term in main)]
        table += [(2, *main[first], *main[second], _FACTOR_LIMIT) for first, second in pairs]
        table += [(3, *main[position], 0, 0, knot) for position, knot in self.knots]
        return np.array(table, "float32")

    @cached_property
    def _plain(self) -> int:
        return len(self.columns) - len(self.codes)

    @cached_property
    def _categories(self) -> tuple[list[int], np.ndarray, np.ndarray]:
        """The columns that have indicators, each indicator's place among them, and its level."""
        columns, places = np.unique(np.array(self.columns[self._plain :], dtype=int), return_inverse=True)
        return columns.tolist(), places, np.array(self.codes, "float32")[:, None]

    def _cells(self, values: Array, rows: Array, columns: list[int], out: Array | None = None) -> Array:
        cells = gather(values, rows, columns, out)
        if self.has_gaps:
            np.copyto(cells, 0, where=np.isnan(cells))
        return cells

    def _main_on_cpu(self, values: Array, rows: Array, main: Array) -> Array:
        self._cells(values, rows, self.columns[: self._plain], main[: self._plain])
        if self.codes:
            columns, places, codes = self._categories
            main[self._plain :] = self._cells(values, rows, columns)[places] == codes
        return main

    def _splines(self, main: Array, out: Array) -> Array:
        start = 0
        for position, knots in self._knots_by_position:
            np.subtract(main[position], knots, out=out[start : (start := start + len(knots))])
        return np.maximum(out, np.zeros_like(main[0]), out=out)  # A scalar zero is several times slower.

    @cached_property
    def _knots_by_position(self) -> list[tuple[int, np.ndarray]]:
        runs = groupby(self.knots, key=lambda knot: knot[0])
        return [(position, np.array([[knot] for _, knot in run], "float32")) for position, run in runs]

    def _design_on_cpu(self, values: Array, rows: Array, design: Array) -> None:
        """Do on the CPU what kernels/design.cu does."""
        start, design[0] = 1 + len(self.columns), 1
        main = self._main_on_cpu(values, rows, design[1:start])
        factors = main[self.factors].clip(-_FACTOR_LIMIT, _FACTOR_LIMIT)
        for first, factor in enumerate(factors):
            np.multiply(factor, factors[first:], out=design[start : (start := start + len(factors) - first)])
        if self.knots:
            self._splines(main, design[start : start + len(self.knots)])

    def chunks(self, values: Array, rows: Array) -> list[slice]:
        return row_chunks(values, len(rows), min(self.width + 2, _WIDEST_CHUNK))

    def gram(self, values: Array, rows: Array, responses: Array, precise: bool = True) -> np.ndarray:
        """Sum the products of [1, terms, responses] over these rows: in float64 if `precise`."""
        total = None
        for chunk in self.chunks(values, rows):
            design = self.design(values, rows[chunk], responses[:, chunk])
            design = design.astype("float64") if precise else design
            total = (
                design @ design.T
                if total is None
                else total.astype("float64", copy=False) + design @ design.T
            )
        assert total is not None, "There is at least one row."
        return to_host(total).astype("float64", copy=False)

    def predict(self, values: Array, rows: Array, coefficients: Array) -> Array:
        """Multiply [1, terms] by coefficients, which have a column for each class if there are several.

        The result is float32, with any classes along its first axis. Float64 coefficients make equal rows
        tie wherever they lie in a batch of any size.
        """
        xp = namespace(values)
        if on_gpu(values) or len(rows) < _FEW_ROWS:
            parts = [coefficients.T @ self.design(values, rows[chunk]) for chunk in self.chunks(values, rows)]
            return (parts[0] if len(parts) == 1 else xp.concatenate(parts, axis=-1)).astype(
                "float32", copy=False
            )
        result = self._predict_on_cpu(values, rows, coefficients.reshape(len(coefficients), -1).T)
        return (result[0] if coefficients.ndim == 1 else result).astype("float32", copy=False)

    def _predict_on_cpu(self, values: Array, rows: Array, by_class: np.ndarray) -> np.ndarray:
        """Predict with no design matrix: the products are a quadratic form, and most cells need no copy."""
        count, factors = len(self.columns), len(self.factors)
        slopes, terms = by_class[:, 1 : 1 + count], self
        result = np.repeat(by_class[:, :1], len(rows), axis=1)
        is_dense = _COPY_COST * len(rows) * self._plain > values.size * len(by_class)
        if is_dense and not self.has_gaps and by_class.dtype == values.dtype:
            spread = np.zeros((len(by_class), values.shape[1]), values.dtype)
            spread[:, self.columns[: self._plain]] = slopes[:, : self._plain]
            result += (spread @ values.T).take(rows, axis=1)
            left, terms = self._nonlinear_part
            slopes = slopes[:, left] * (left >= self._plain)
        form = np.zeros((len(by_class), factors, factors), by_class.dtype)
        form[:, *_pairs(factors)] = by_class[:, 1 + count : 1 + self.width - len(self.knots)]
        for chunk in row_chunks(
            values, len(rows) * bool(terms.columns), len(terms.columns) + form[:, :, :3].size
        ):
            main = np.empty((len(terms.columns), len(rows[chunk])), "float32")
            total = slopes @ terms._main_on_cpu(values, rows[chunk], main)
            if factors:
                cut = main[terms.factors].clip(-_FACTOR_LIMIT, _FACTOR_LIMIT)
                total += np.einsum("cfr,fr->cr", form @ cut, cut)
            if self.knots:
                total += by_class[:, -len(self.knots) :] @ terms._splines(
                    main, np.empty((len(self.knots), main.shape[1]), "float32")
                )
            result[:, chunk] += total
        return result

    @cached_property
    def _nonlinear_part(self) -> tuple[np.ndarray, "LinearTerms"]:
        """The positions of the indicators and of the terms in products and splines, and those terms alone."""
        splined = (position for position, _ in self.knots)
        positions = sorted({*range(self._plain, len(self.columns)), *self.factors, *splined})
        factors = [positions.index(position) for position in self.factors]
        knots = [(positions.index(position), knot) for position, knot in self.knots]
        return np.array(positions, dtype=int), replace(self.only(positions), factors=factors, knots=knots)

    def sums(self, values: Array, rows: Array, starts: Array) -> np.ndarray:
        """Sum the main terms over each run of `rows`. Runs begin at `starts`, which ends with len(rows)."""
        xp = namespace(values)
        total = xp.zeros((len(self.columns), len(starts) - 1))
        for chunk in self.chunks(values, rows):
            main = xp.nan_to_num(self.design(values, rows[chunk])[1:])
            cumulative = xp.zeros((len(main), main.shape[1] + 1))
            cumulative[:, 1:] = xp.cumsum(main, axis=1, dtype="float64")
            total += xp.diff(cumulative[:, xp.clip(starts - chunk.start, 0, main.shape[1])], axis=1)
        return to_host(total).T


def indicators(labels: Array, classes: int) -> Array:
    """Give a row of responses for each class, or the labels themselves as one row."""
    return labels == namespace(labels).arange(classes)[:, None] if classes else labels[None]
