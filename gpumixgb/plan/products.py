"""The search for an outcome that products of incomplete columns nearly determine.

Such an outcome gives its predictors two modes, or a spread that follows it closely, which matching cannot
reproduce. The tests run on a sample of the rows, the cheapest first, and most tables fail the first.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from keyword import iskeyword
from typing import NamedTuple

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.models.ridge import solve_normal_equations
from gpumixgb.plan.outcome import sample_rows
from gpumixgb.table.column import Kind
from gpumixgb.table.matrix import Feature, gather

FEWEST_ROWS = 200
_SCREENED_ROWS, _ROWS_PER_TERM, _MOST_TERMS, _MOST_LEVELS = 2000, 10, 64, 8
_MOST_PRODUCTS, _RETESTED, _FEWEST_VALUES = 12, 12, 20
# With gaps at a typical value, one product must explain this share of what main effects leave.
_LEAST_SHARE = 0.03
# Products of incomplete columns must cut the residual variance to this share. An identity is no model.
MOST_LEFT, _LEAST_LEFT = 1 / 3, 1e-3
# Where complete rows cannot show that, all rows must show a part of it.
_MOST_LEFT_WITH_GAPS = 0.92

Pair = tuple[int, int]


class Selection(NamedTuple):
    """The `products` and `main` effects of an outcome, all as columns of the matrix."""

    outcome: int
    products: list[Pair]
    main: list[int]

    def formula(self, features: Sequence[Feature]) -> str:
        return f"{quoted(features[self.outcome])} ~ {right_side(features, self.main, self.products)}"


def right_side(features: Sequence[Feature], main: Collection[int], products: Sequence[Pair]) -> str:
    """Write main effects, those of the products' factors among them, and products."""
    names = {index: quoted(features[index]) for index in sorted({*main, *sum(products, ())})}
    written = [f"I({names[a]}**2)" if a == b else f"{names[a]}:{names[b]}" for a, b in sorted(products)]
    return " + ".join([*names.values(), *written])


def quoted(feature: Feature) -> str:
    """Write a column's name for a formula."""
    name = str(feature.name)
    return name if name.isascii() and name.isidentifier() and not iskeyword(name) else f"`{name}`"


@dataclass(frozen=True)
class Sample:
    """The standardised main `terms` of some rows, with 0 for a gap, and where each is `known`.

    `columns` has each term's column of the matrix, and `incomplete` tells whether that column has gaps.
    """

    terms: Array
    known: Array
    columns: np.ndarray
    incomplete: np.ndarray
    features: Sequence[Feature]

    @classmethod
    def of(cls, values: Array, features: Sequence[Feature], usable: Collection[int], most: int) -> "Sample":
        xp, rows = namespace(values), sample_rows(values, most)
        skipped = {
            index
            for index, feature in enumerate(features)
            if index not in usable or feature.levels > _MOST_LEVELS or feature.kind is Kind.TIME
        }
        linear = LinearTerms.of(features, has_gaps=True).without(skipped)
        columns, terms = np.array(linear.columns, dtype=int), linear.design(values, rows)[1:]
        known = ~xp.isnan(gather(values, rows, linear.columns))
        counts = xp.maximum(known.sum(axis=1, keepdims=True), 1).astype("float32")
        terms = (terms - (terms * known).sum(axis=1, keepdims=True) / counts) * known
        terms = xp.clip(terms / (xp.sqrt((terms * terms).sum(axis=1, keepdims=True) / counts) + 1e-20), -5, 5)
        incomplete = np.array([features[index].gaps > 0 for index in columns], dtype=bool)
        room = min(_MOST_TERMS, len(rows) // _ROWS_PER_TERM)
        if len(columns) > room and incomplete.any():  # Keep the terms that go most with an incomplete one.
            sums = terms @ terms[xp.asarray(np.flatnonzero(incomplete)[: room // 2])].T
            selected = np.sort(np.argsort(-to_host(xp.abs(sums).max(axis=1)), kind="stable")[:room])
            terms, known = terms[xp.asarray(selected)], known[xp.asarray(selected)]
            columns, incomplete = columns[selected], incomplete[selected]
        return cls(terms, known, columns, incomplete, features)

    def likeliest_outcome(self) -> int | None:
        """Find the column of whose residuals products with an incomplete factor explain most, if any."""
        xp, terms, count = namespace(self.terms), self.terms, len(self.terms)
        gram = to_host(terms @ terms.T).astype("float64")
        precision = solve_normal_equations(gram, np.eye(count), 1e-4 * terms.shape[1])
        residuals = (xp.asarray(precision.astype("float32")) @ terms) * self.known
        residuals /= xp.sqrt((residuals * residuals).sum(axis=1, keepdims=True)) + 1e-30
        squares, total = terms * terms, xp.zeros(count)
        apart = xp.asarray(self.columns[:, None] != self.columns)
        least = max(_LEAST_SHARE, (2 * np.log(count**3) + 4) / terms.shape[1])
        for first in np.flatnonzero(self.incomplete).tolist():
            sizes = squares @ squares[first] - (terms @ terms[first]) ** 2 / terms.shape[1]
            shares = ((residuals * terms[first]) @ terms.T) ** 2 / (sizes + 1.0)
            total += (shares * (shares > least) * apart).sum(axis=1) * apart[first]
        total = to_host(total)
        for term in np.argsort(-total, kind="stable")[: np.count_nonzero(total)].tolist():
            is_number = self.features[self.columns[term]].kind in (Kind.NUMBER, Kind.INTEGER)
            if is_number and len(xp.unique(terms[term])) >= _FEWEST_VALUES:
                return int(self.columns[term])
        return None

    def design(self, outcome: Collection[int], products: Sequence[Pair]) -> Array:
        """Stack ones, the other columns' main terms and these products, and then the outcome's terms."""
        xp, places = namespace(self.terms), np.arange(len(self.columns))
        pairs = [
            (i, j) for a, b in products for i in places[self.columns == a] for j in places[self.columns == b]
        ]
        first, second = np.array(pairs, dtype=int).reshape(-1, 2).T
        is_outcome = np.isin(self.columns, [*outcome])
        main, first, second, last = (
            self.terms[xp.asarray(each)] for each in (places[~is_outcome], first, second, places[is_outcome])
        )
        return xp.concatenate([xp.ones_like(self.terms[:1]), main, first * second, last])

    def rows_with(self, columns: Collection[int]) -> Array:
        """List the rows that have all these columns."""
        xp = namespace(self.terms)
        return xp.flatnonzero(
            self.known[xp.asarray(np.flatnonzero(np.isin(self.columns, [*columns])))].all(axis=0)
        )

    def forward(
        self, outcome: Collection[int], rows: Array, residuals_of: Callable[[Array], Array], most: int
    ) -> list[Pair]:
        """Add products while a score test finds one. `residuals_of` fits a design of these rows."""
        xp, others = namespace(self.terms), np.flatnonzero(~np.isin(self.columns, [*outcome]))
        terms, columns = self.terms[xp.asarray(others)][:, rows], self.columns[others]
        is_number = np.array([self.features[index].kind in (Kind.NUMBER, Kind.INTEGER) for index in columns])
        is_open = (columns[:, None] != columns) | (is_number & is_number[:, None])  # No level is squared.
        products: list[Pair] = []
        while len(products) < most:
            design = self.design(outcome, products)[:, rows]
            explaining = design[: len(design) - len(self.columns) + len(others)]
            if (found := strongest_product(terms, explaining, residuals_of(design), is_open)) is None:
                break
            a, b = sorted(columns[list(found)].tolist())
            is_open &= ~np.outer(columns == a, columns == b) & ~np.outer(columns == b, columns == a)
            products.append((a, b))
        return products

    def select(self, outcome: int) -> Selection:
        """Choose a linear model's products, and the main effects that count."""
        rows, columns = self.rows_with([outcome]), self.columns[self.columns != outcome]
        products = self.forward([outcome], rows, lambda design: regress(design)[0], _MOST_PRODUCTS)
        statistics = regress(self.design([outcome], products)[:, rows])[1][1 : 1 + len(columns)]
        counting = columns[statistics > 2 * np.log(len(columns)) + 4]
        return Selection(outcome, products, sorted({*counting.tolist(), *sum(products, ())}))

    def share_left(self, selection: Selection, rows: Array | None = None) -> float:
        """Compute the share of residual variance that the products with an incomplete factor leave."""
        outcome, products, _ = selection
        complete = [pair for pair in products if not any(self.features[index].gaps for index in pair)]
        rows = self.rows_with([outcome]) if rows is None else rows
        with_all, without = (
            float((regress(design)[0] ** 2).sum()) / max(len(rows) - len(design) + 1, 1)
            for design in (self.design([outcome], each)[:, rows] for each in (products, complete))
        )
        return with_all / without if with_all > _LEAST_LEFT * without else 1.0

    def typical_rows(self, selection: Selection) -> Array | None:
        """Find the rows that have the outcome and all factors, if they are enough and vary as all do."""
        outcome = self.terms[int(np.argmax(self.columns == selection.outcome))]
        rows = self.rows_with([selection.outcome, *sum(selection.products, ())])
        if len(rows) < 2 * (len(self.columns) + 2 * len(selection.products)):
            return None
        return (
            rows
            if float(outcome[rows].var() / outcome[self.rows_with([selection.outcome])].var()) > 0.6
            else None
        )


def strongest_product(
    terms: Array, design: Array, residuals: Array, is_open: np.ndarray | bool = True
) -> Pair | None:
    """Find the two terms whose product adds most to a design, if a sandwich score test is sure of it.

    A product that the design nearly has already scores too low, so the likeliest are tested again without
    that part.
    """
    xp, weighted = namespace(terms), terms * residuals
    scores = to_host((weighted @ terms.T) ** 2 / ((weighted * weighted) @ (terms * terms).T + 1e-20))
    scores = np.triu(scores * is_open)
    if not (likeliest := np.argsort(-scores, axis=None)[: min(_RETESTED, np.count_nonzero(scores))]).size:
        return None
    first, second = np.divmod(likeliest, len(scores))
    products, gram = (
        terms[xp.asarray(first)] * terms[xp.asarray(second)],
        to_host(design @ design.T).astype("float64"),
    )
    slopes = solve_normal_equations(gram, to_host(design @ products.T), 1e-5 * np.diag(gram) + 1e-20)
    parts = (products - xp.asarray(slopes.T.astype(design.dtype)) @ design) * residuals
    floor = 1e-3 * ((products * residuals) ** 2).sum(axis=1) + 1e-20
    exact = to_host(parts.sum(axis=1) ** 2 / ((parts * parts).sum(axis=1) + floor))
    best = int(exact.argmax())
    return (int(first[best]), int(second[best])) if exact[best] > 2 * np.log(scores.size) + 6 else None


def regress(design: Array) -> tuple[Array, np.ndarray]:
    """Regress a design's last row on the others. Give the residuals, and each slope's squared t."""
    gram = to_host(design @ design.T).astype("float64")
    inverse = solve_normal_equations(gram[:-1, :-1], np.eye(len(gram) - 1), 1e-5 * gram[0, 0] + 1e-20)
    slopes = inverse @ gram[:-1, -1]
    variance = max(gram[-1, -1] - slopes @ gram[:-1, -1], 1e-20) / max(gram[0, 0] - len(slopes), 1)
    residuals = design[-1] - namespace(design).asarray(slopes.astype("float32")) @ design[:-1]
    return residuals, slopes**2 / (variance * np.diag(inverse))


def screen(values: Array, features: Sequence[Feature], usable: Collection[int]) -> Selection | None:
    """Look for such an outcome in a matrix with gaps. What is found has yet to pass on a completed one."""
    if len(values) < FEWEST_ROWS:
        return None
    sample = Sample.of(values, features, usable, _SCREENED_ROWS)
    if not sample.incomplete.any() or (outcome := sample.likeliest_outcome()) is None:
        return None
    selection = sample.select(outcome)
    if (rows := sample.typical_rows(selection)) is None:
        return selection if sample.share_left(selection) <= _MOST_LEFT_WITH_GAPS else None
    return selection if sample.share_left(selection, rows) <= MOST_LEFT else None
