"""What one block contributes to the fit of a formula. Every function here runs on a worker."""

import ast
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpumixgb.analysis.rows import Rows
from gpumixgb.blocks.block import Block
from gpumixgb.blocks.examples import BlockView, is_uncoded
from gpumixgb.device import Array, Device, namespace, row_chunks, to_host
from gpumixgb.engine.completed import Completed
from gpumixgb.errors import ModelError
from gpumixgb.models.categorical import LEVELLED, Multinomial, Ordinal
from gpumixgb.models.design import Design
from gpumixgb.models.expression import Scope, function_name
from gpumixgb.models.fit import check_outcome_values
from gpumixgb.models.formula import Symbols, parse_formula
from gpumixgb.models.glm import Glm
from gpumixgb.models.matrix import DesignMatrix
from gpumixgb.models.newton import Likelihood
from gpumixgb.table.column import Column

Sums = dict[Hashable, Any]
"""Sums by name, or such sums by table. A pandas object has a row for each cluster that blocks share."""

_MOST_SHARED_CLUSTERS = 100_000


def add(first: Any, second: Any) -> Any:
    """Add two blocks' sums."""
    if isinstance(first, dict):
        return first | second | {key: add(first[key], second[key]) for key in first.keys() & second.keys()}
    if isinstance(first, _Triangle):
        return _Triangle(np.linalg.qr(np.vstack([first.rows, second.rows]), mode="r"))
    if not isinstance(first, pd.DataFrame | pd.Series):
        return first + second
    if len(total := first.add(second, fill_value=0)) > _MOST_SHARED_CLUSTERS:
        raise split_clusters()
    return total


def split_clusters() -> ModelError:
    return ModelError(
        "The rows of these many clusters lie in different blocks. Impute with the same `cluster`, which "
        "keeps them together."
    )


class _Triangle(NamedTuple):
    """The R of a matrix's QR factorisation."""

    rows: Any


class _Chunk(NamedTuple):
    """Some whole clusters of one table."""

    x: Array
    y: Array
    weights: Array
    offset: Array
    cluster: Array | None


@dataclass(frozen=True)
class _LeastSquares:
    """The likelihood of a linear model at unit variance. Its value is minus half the sum of squares."""

    z: DesignMatrix
    y: Array
    weights: Array

    def start(self) -> np.ndarray:
        return np.zeros(self.z.shape[1])

    def derivatives(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        residual = self.y - self.z.times(theta)
        weighted = self.weights * residual
        return -float(weighted @ residual) / 2, self.z.sums(weighted), self.z.gram(self.weights)

    def scores(self, theta: np.ndarray) -> DesignMatrix:
        return self.z.scaled(self.weights * (self.y - self.z.times(theta)))


@dataclass(frozen=True)
class Model:
    """A formula and its options. It is laid out on the `examples`, so that all blocks have the same terms.

    `whole` tells whether each cluster lies in one block. `tables` counts the completed tables that differ.
    """

    formula: str
    family: str
    subset: Any
    weights: Any
    cluster: Any
    robust: bool
    whole: bool
    tables: int
    names: list[Hashable]
    examples: Mapping[Hashable, Column]

    def selection(self, view: Completed) -> tuple[Array | None, dict[Hashable, Array]]:
        """Give the rows that count, and the expressions whose levels the examples must show."""
        symbols = Symbols(self.formula, self.names)
        scope, nodes = Scope(symbols, view.read), []
        left, terms = parse_formula(symbols.source)
        for node in (left, *(node for term in terms for node in term.values())):
            if isinstance(node, ast.Call) and node.args and function_name(node) == "C":
                nodes.append(node.args[0])
            elif node is left:
                nodes.append(node)
        values = {number: scope.evaluate(scope.compile(node)) for number, node in enumerate(nodes)}
        return Rows(view, self.subset, self.weights, may_be_empty=True).mask, dict(values.items())

    def design(self, device: Device) -> Design:
        def read(name: Hashable) -> Column:
            if is_uncoded(column := self.examples[name]):
                raise ModelError(f"{name!r} has too many levels. Leave it out, or use it as cluster=.")
            return replace(column, values=device.asarray(column.values))

        spare = [name for name in (self.subset, self.weights, self.cluster) if name in self.names]
        return Design(self.formula, self.names, read, self.family, spare=spare)

    def _tables(self, block: Block, numbers: Any) -> Iterator[tuple[int, Design, Rows, Iterator[_Chunk]]]:
        view = BlockView.of(block, self.cluster if self.whole else None)
        with view.device.current(), np.errstate(all="ignore"):
            design = self.design(view.device)
            rows = Rows(view, self.subset, self.weights, self.cluster, may_be_empty=True)
            names = (*design.outcome_columns, *design.predictor_columns)
            columns = {name: view.read(name).values for name in names}
            for number in numbers:
                pick = rows.picker(number)
                values = {name: pick(array) for name, array in columns.items()}
                yield (
                    number,
                    design,
                    rows,
                    self._chunks(design, values, pick(rows.weights), pick(rows.cluster)),
                )

    def _chunks(
        self, design: Design, values: dict[Any, Array], weights: Array | None, cluster: Array | None
    ) -> Iterator[_Chunk]:
        design.check(values)
        some = next(iter(values.values()))
        xp, n = namespace(some), len(some)
        chunks: list[Any] = row_chunks(some, n, len(design.coefficients))
        if cluster is not None and len(chunks) > 1:
            order = xp.argsort(cluster, kind="stable")
            ranked = cluster[order]
            starts = xp.unique(xp.searchsorted(ranked, ranked[:: chunks[0].stop].copy())).tolist()
            chunks = [order[start:stop] for start, stop in pairwise([*starts, n])]
        for rows in chunks:
            part = {name: column[rows] for name, column in values.items()}
            (y,), offset = design.outcome(part), design.offset(part)
            yield _Chunk(
                x=design.matrix(part),
                y=y,
                weights=xp.ones(len(y)) if weights is None else weights[rows],
                offset=xp.zeros(len(y)) if offset is None else offset,
                cluster=None if cluster is None else cluster[rows],
            )

    def counts(self, block: Block, origin: np.ndarray, centre: float) -> Sums:
        """Check each table, and sum what needs no coefficients.

        The first table also gives the triangle of [1, X - `origin`]. The outcome counts from `centre`.
        """
        sums: Sums = {}
        for number, design, _, chunks in self._tables(block, range(self.tables)):
            for x, y, weights, offset, _ in chunks:
                check_outcome_values(design.family, [y], self.robust)
                xp, shifted = namespace(y), y - offset - centre
                found: Sums = {"rows": len(y), "events": int((y > 0).sum()), "outcome": float(y.sum())}
                found["powers"] = to_host(xp.stack([(weights * shifted**power).sum() for power in range(3)]))
                found["columns"] = to_host(weights @ x)
                if design.family in LEVELLED:
                    found["levels"] = to_host(xp.bincount(y.astype("int64"), weights, len(design.levels)))
                elif design.family != "gaussian":
                    glm = Glm(design.family == "binomial", DesignMatrix(x), y, weights, offset)
                    found["start"] = glm.start() * len(y)
                if not number:
                    centred = xp.concatenate([xp.ones((len(y), 1)), x - xp.asarray(origin)], axis=1)
                    found["triangle"] = _Triangle(to_host(xp.linalg.qr(centred, mode="r")))
                sums = add(sums, {number: found})
        return sums

    def derivatives(
        self, block: Block, back: np.ndarray, thetas: Mapping[int, np.ndarray], is_last: bool
    ) -> Sums:
        """Sum the likelihood and its derivatives for X @ `back`, and at last the middle of the sandwich."""
        sums: Sums = {}
        for number, design, rows, chunks in self._tables(block, thetas):
            parts: list[Sums] = [{}]
            for chunk in chunks:
                likelihood = _likelihood(design, chunk, back)
                names = "value", "gradient", "information"
                found: Sums = dict(zip(names, likelihood.derivatives(thetas[number]), strict=True))
                if is_last and self.robust:
                    found |= self._meat(likelihood.scores(thetas[number]), chunk.cluster)
                parts = [reduce(add, parts, found)]
            if is_last and rows.cluster is not None:  # A survey's clusters outside the subset count as drawn.
                ids = rows.cluster[number % len(rows.cluster)]
                ids = namespace(ids).unique(ids[ids == ids])
                parts[0]["drawn"] = len(ids) if self.whole else pd.Series(1, to_host(ids))
            sums[number] = parts[0]
        return sums

    def _meat(self, scores: DesignMatrix, cluster: Array | None) -> Sums:
        if cluster is None:
            return {"meat": scores.gram(), "clusters": scores.shape[0]}
        totals = scores.group_totals(cluster)
        if self.whole:
            return {"meat": to_host(totals.T @ totals), "clusters": len(totals)}
        return {"totals": pd.DataFrame(to_host(totals), to_host(namespace(cluster).unique(cluster)))}


def _likelihood(design: Design, chunk: _Chunk, back: np.ndarray) -> Likelihood:
    x, y, weights, offset, _ = chunk
    z = DesignMatrix((namespace(x).asarray(np.ascontiguousarray(back.T)) @ x.T).T)
    if design.family == "gaussian":
        return _LeastSquares(z, y - offset, weights)
    if design.family in LEVELLED:
        kind = Ordinal if design.family == "ordinal" else Multinomial
        return kind(z, y, len(design.levels), weights, offset)
    return Glm(design.family == "binomial", z, y, weights, offset)
