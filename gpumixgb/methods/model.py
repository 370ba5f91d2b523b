"""One column's model: a linear start, effects of levels, and boosted trees, any of which may be absent."""

from dataclasses import dataclass, replace
from typing import Any

from gpumixgb.device import Array, namespace, row_chunks
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.table.matrix import gather


@dataclass(frozen=True)
class LinearFit:
    """A function of the linear terms, held within `limits`."""

    terms: LinearTerms
    coefficients: Array
    limits: tuple[float, float] | None = None

    def predict(self, values: Array, rows: Array) -> Array:
        margin = self.terms.predict(values, rows, self.coefficients)
        return margin if self.limits is None else namespace(margin).clip(margin, *self.limits)


@dataclass(frozen=True)
class LevelEffects:
    """An amount for each level of a column. The last entry is for a gap, and is zero."""

    column: int
    effects: Array

    @classmethod
    def fit(cls, values: Array, rows: Array, column: int, levels: int, residuals: Array) -> "LevelEffects":
        """Average the residuals of each level, shrunk as in a random-effects model fitted by moments."""
        xp, codes = namespace(values), _codes(values, rows, column)
        sums, counts = xp.zeros(levels + 1), xp.zeros(levels + 1)
        # Multiples of a power of two add up exactly, and so to the same bits in any order.
        residuals = xp.rint(residuals.astype("float64") * 2**20) / 2**20
        xp.add.at(sums, codes, residuals)
        xp.add.at(counts, codes, 1.0)
        squares = (residuals**2).sum()
        between = xp.maximum((sums**2).sum() - squares, 0) / xp.maximum((counts**2).sum() - len(rows), 1)
        within = xp.maximum(squares / len(rows) - between, 1e-3 * between + 1e-30)
        effects = (between * sums / (between * counts + within)).astype("float32")
        effects[-1] = 0
        return cls(column, effects)

    def predict(self, values: Array, rows: Array) -> Array:
        return self.effects[_codes(values, rows, self.column)]


def _codes(values: Array, rows: Array, column: int) -> Array:
    codes = values[:, column][rows]
    return namespace(codes).where(codes == codes, codes, -1).astype("int64")


@dataclass(frozen=True)
class Trees:
    """The first `rounds` of a booster on these columns of the matrix."""

    booster: Any
    rounds: int
    columns: list[int]

    def predict(self, values: Array, rows: Array) -> Array:
        margins = [
            self.booster.inplace_predict(
                gather(values, rows[chunk], self.columns).T,
                iteration_range=(0, self.rounds),
                predict_type="margin",
                validate_features=False,
            )
            for chunk in row_chunks(values, len(rows), len(self.columns) // 4)
        ]
        return (margins[0] if len(margins) == 1 else namespace(values).concatenate(margins)).T

    def trimmed(self) -> "Trees":
        """Copy the trees without the unused rounds and the booster's training caches."""
        return replace(self, booster=self.booster[: self.rounds])


@dataclass(frozen=True)
class Model:
    """The sum of its parts."""

    parts: list[LinearFit | LevelEffects | Trees]

    def predict(self, values: Array, rows: Array) -> Array:
        """Predict rows of the matrix on the link scale. Three or more classes lie along the first axis."""
        first, *others = (part.predict(values, rows) for part in self.parts)
        return sum(others, first)

    def plus(self, *parts: LinearFit | LevelEffects | Trees) -> "Model":
        return Model([*self.parts, *parts])
