"""A formula as outcome arrays and a design matrix, with levels and transforms fixed once for all tables."""

import ast
import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import cache, reduce
from itertools import product
from typing import NamedTuple, TypeAlias, TypeGuard

import numpy as np

from gpumixgb.device import Array, namespace
from gpumixgb.errors import InputError, ModelError
from gpumixgb.models.categorical import coefficient_names
from gpumixgb.models.expression import Scope, Values, Variable, function_name
from gpumixgb.models.factors import Factor, build_factor, level_positions
from gpumixgb.models.formula import Symbols, codings, elsewhere, parse_formula, refuse_random_effects
from gpumixgb.models.matrix import DesignMatrix, Entries
from gpumixgb.models.outcomes import build_outcome
from gpumixgb.table.column import Column

FAMILIES = ("gaussian", "binomial", "poisson", "cox", "ordinal", "multinomial")
MAX_COEFFICIENTS = 5000
_OTHER_FAMILIES = {
    "gamma": "smf.glm({!r}, done, family=sm.families.Gamma(sm.families.links.Log())).fit()",
    "probit": "smf.probit({!r}, done).fit()",
    "quantile": "smf.quantreg({!r}, done).fit(q=0.5)",
}
_DENSE_LEVELS = 32  # A product of categories with more combinations is held sparsely.
_Entry: TypeAlias = tuple[Array | int, Array | float]  # A position and a value, for each row or for all.


class _Block(NamedTuple):
    """The matrix's `columns` that are products of `factors`: (position, without its reference level?)."""

    factors: list[tuple[int, bool]]
    columns: range
    sparse: bool


class Design:
    """A model formula, compiled against one table or against m completed ones.

    Parameters
    ----------
    names, read
        The table's column names, and the function that gives one column. Gaps are ignored while levels and
        transforms are fixed; `check` refuses them.
    family
        A `Surv(...)` outcome turns the default into "cox".
    rows
        A mask of the rows on which levels and transforms are fixed.
    spare
        Columns that `.` leaves out, beside those of the outcome.

    Attributes
    ----------
    terms
        The name of each column of the matrix.
    coefficients
        The name of each coefficient. They differ from `terms` for ordinal and multinomial outcomes.
    groups
        The coefficients that each term of the formula gave rise to.
    factors
        The factors that the terms multiply.
    event, levels, logged
        What `Outcome` says of the left side.
    stepped_columns
        The columns that a factor compares or rounds, so that the matrix has no derivative in them.
    strata_columns
        The columns in `strata()`, which are among `predictor_columns`.
    outcome_columns, predictor_columns
        The table's columns that the left and the right side read.
    """

    def __init__(
        self,
        formula: str,
        names: Sequence[Hashable],
        read: Callable[[Hashable], Column],
        family: str = "gaussian",
        *,
        rows: Array | None = None,
        spare: Collection[Hashable] = (),
    ) -> None:
        if not isinstance(formula, str):
            raise InputError(f"A formula must be text like 'y ~ x + g', not {type(formula).__name__}.")
        if not isinstance(family, str) or family not in FAMILIES:
            line = _OTHER_FAMILIES.get(str(family).lower(), "smf.negativebinomial({!r}, done).fit()").format(
                formula
            )
            raise InputError(
                f"family must be one of {', '.join(map(repr, FAMILIES))}, not {family!r}. {elsewhere(line)}"
            )
        symbols = Symbols(formula, names)
        scope = Scope(symbols, read, rows)
        refuse_random_effects(symbols.source, family)
        left, terms = parse_formula(symbols.source)
        outcome = build_outcome(left, family, scope)
        self.family, self._outcome = outcome.family, outcome.variables
        self.event, self.levels, self.logged = outcome.event, outcome.levels, outcome.logged
        self.outcome_columns = _columns(self._outcome)
        calls = [node for term in terms for node in term.values() if function_name(node) == "strata"]
        self._strata = [each for call in calls for each in _strata(call, self.family, scope)]
        self.strata_columns = _columns(variable for variable, _ in self._strata)
        if "." in symbols.source:
            taken = {*self.outcome_columns, *self.strata_columns, *spare}
            _, terms = parse_formula(symbols.source, [symbols.symbol(n) for n in names if n not in taken])

        offsets = [_offset(term, scope) for term in terms]
        self._offsets = [offset for offset in offsets if offset]
        if self._offsets and self.family == "multinomial":
            raise ModelError("A multinomial model takes no offset. Leave it out, or make it a term.")
        terms = [
            term
            for term, offset in zip(terms, offsets, strict=True)
            if not offset and [function_name(node) for node in term.values()] != ["strata"]
        ]
        if not any(terms) and (self.family == "cox" or not terms):
            raise ModelError("The formula has no term to estimate. Add a predictor.")
        if self.family in ("cox", "ordinal"):  # The baseline hazard or the thresholds act as the intercept.
            terms = [{}, *filter(None, terms)]
        nodes = {source: node for term in terms for source, node in term.items()}
        self.factors = [build_factor(node, scope) for node in nodes.values()]
        self.stepped_columns = _columns(
            scope.compile(part) for node in nodes.values() for part in ast.walk(node) if _is_step(part)
        )
        self._predictors = [
            *(factor.variable for factor in self.factors),
            *self._offsets,
            *(variable for variable, _ in self._strata),
        ]
        self._variables = [*self._outcome, *self._predictors]
        if constant := [variable.text for variable in self._variables if not variable.columns]:
            raise ModelError(f"{constant[0]!r} uses no column. Put arithmetic inside I(), like I(2 * x).")
        self.predictor_columns = _columns(self._predictors)
        places = {source: place for place, source in enumerate(nodes)}
        self._lay_out(tuple(tuple(places[source] for source in term) for term in terms))

    def _lay_out(self, terms: tuple[tuple[int, ...], ...]) -> None:
        """Name each column of the matrix, and note which columns of which factors multiply to give it."""
        self.terms: list[str] = []
        self.groups: dict[str, list[str]] = {}
        self._products: list[list[tuple[int, int]]] = []
        self._blocks: list[_Block] = []
        categorical = tuple(factor.reference is not None for factor in self.factors)
        copies = len(self.levels) - 1 if self.family == "multinomial" else 1
        for term, blocks in zip(terms, codings(terms, categorical), strict=True):
            if not term and self.family == "cox":
                continue
            start, text = len(self.terms), ":".join(self.factors[f].text for f in term) or "Intercept"
            for block in blocks:
                choices = [
                    [(f, *named) for named in self.factors[f].names(less).items()] for f, less in block
                ]
                columns = range(len(self.terms), len(self.terms) + math.prod(map(len, choices)))
                if columns.stop * copies > MAX_COEFFICIENTS:
                    raise ModelError(
                        f"With the term {text!r} the model has {columns.stop * copies:,} coefficients, and "
                        f"it may have {MAX_COEFFICIENTS:,}. Merge levels, or leave the term out."
                    )
                levels = math.prod(len(choice) for choice in choices if categorical[choice[0][0]])
                self._blocks.append(_Block(block, columns, levels > _DENSE_LEVELS and self.family != "cox"))
                for backwards in product(*reversed(choices)):
                    self.terms.append(":".join(name for *_, name in reversed(backwards)) if block else text)
                    self._products.append([(factor, column) for factor, column, _ in backwards])
            if self.family == "multinomial":
                self.groups[text] = coefficient_names(self.family, self.terms[start:], self.levels)
            elif term or self.family != "ordinal":
                self.groups[text] = self.terms[start:]
        self.coefficients = coefficient_names(self.family, self.terms, self.levels)
        if repeated := [name for name, count in Counter(self.coefficients).items() if count > 1]:
            raise ModelError(f"Two terms are both called {repeated[0]!r}. Rename the column or level.")

    @property
    def dense_width(self) -> int:
        """The number of columns that `compact_matrix` holds densely."""
        return sum(len(block.columns) for block in self._blocks if not block.sparse)

    @property
    def times(self) -> list[Variable]:
        """A Cox model's time, or its start and stop times."""
        return self._outcome[:-1]

    @np.errstate(all="ignore")
    def check_new_rows(self, values: Values) -> None:
        """Refuse rows to predict for that have an undefined term, or a level that the model has not seen."""
        for variable in (*self._predictors, *self.times):
            if count := int((~namespace(column := variable.at(values)).isfinite(column)).sum()):
                raise ModelError(
                    f"{variable.text!r} is missing, infinite or undefined in {count:,} of the rows to "
                    "predict for. Give them values, or leave them out."
                )
        categories = [(f.variable, f.codes) for f in self.factors if f.reference is not None]
        for variable, codes in (*categories, *self._strata):
            positions = level_positions(variable.at(values), codes)
            if count := int((positions != positions).sum()):
                raise ModelError(
                    f"{variable.text!r} has, in {count:,} of the rows to predict for, a level that the model "
                    "was not fitted to. Leave those rows out."
                )

    @np.errstate(all="ignore")
    def check(self, values: Values) -> None:
        """Refuse a table with a gap in a column of the model, or where an expression is not finite."""
        for name in _columns(self._variables):
            xp = namespace(values[name])
            if gaps := int(xp.isnan(values[name]).sum()):
                raise ModelError(
                    f"Column {name!r} still has {gaps:,} gap(s). Impute it, or skip those rows with subset=."
                )
        for variable in self._variables:
            if count := int((~xp.isfinite(variable.at(values))).sum()):
                raise ModelError(
                    f"{variable.text!r} is infinite or undefined in {count:,} row(s). "
                    "Change the expression, or leave those rows out with subset=."
                )

    @np.errstate(all="ignore")
    def outcome(self, values: Values) -> tuple[Array, ...]:
        """Compute `(y,)`, or for a Cox model `(time, event)` or `(start, stop, event)`."""
        return tuple(variable.at(values) for variable in self._outcome)

    @np.errstate(all="ignore")
    def offset(self, values: Values) -> Array | None:
        """Add up the formula's offsets, if it has any."""
        return reduce(operator.add, (each.at(values) for each in self._offsets)) if self._offsets else None

    @np.errstate(all="ignore")
    def strata(self, values: Values) -> Array | None:
        """Number each row's stratum, if the model has strata."""
        numbers = None
        for variable, codes in self._strata:
            positions = level_positions(variable.at(values), codes)
            numbers = positions if numbers is None else numbers * len(codes) + positions
        return numbers

    @np.errstate(all="ignore")
    def matrix(self, values: Values, columns: Sequence[int] | None = None) -> Array:
        """Build the n x k matrix, or these `columns` of it, from values of length n."""
        some = next(iter(values.values()))
        columns = range(len(self.terms)) if columns is None else columns
        transposed = namespace(some).empty((len(columns), len(some)))
        for j, column in enumerate(self._expand(values, columns)):
            transposed[j] = column
        return transposed.T

    @np.errstate(all="ignore")
    def compact_matrix(self, values: Values) -> DesignMatrix:
        """Build the same matrix, with the dummies of large categories held sparsely."""
        dense = self.matrix(values, [j for block in self._blocks if not block.sparse for j in block.columns])
        sparse_columns: list[int] = []
        entries = []
        for block in (block for block in self._blocks if block.sparse):
            partial: list[_Entry] = [(block.columns.start, 1.0)]
            stride = 1
            for position, reduced in block.factors:
                factor = self.factors[position]
                parts = _entries(factor, factor.variable.at(values), reduced)
                partial = [(j + stride * i, a * b) for i, b in parts for j, a in partial]
                stride *= len(factor.names(reduced))
            entries += [Entries(*map(namespace(dense).asarray, pair)) for pair in partial]
            sparse_columns += block.columns
        return DesignMatrix(dense, entries, sparse_columns)

    @np.errstate(all="ignore")
    def linear_predictor(self, values: Values, beta: np.ndarray) -> Array:
        """Multiply the matrix by the host vector `beta` and add any offset, in the columns' broadcast shape.

        With an intercept alone it is a float.
        """
        # Terms of one shape are added up first, so that only those of the largest shape cost its size.
        sums: dict[tuple[int, ...], Array | float] = {}
        for coefficient, column in zip(
            beta.tolist(), self._expand(values, range(len(self.terms))), strict=True
        ):
            shape, part = getattr(column, "shape", ()), column * coefficient
            sums[shape] = sums[shape] + part if shape in sums else part
        return reduce(
            operator.add, [*(each.at(values) for each in self._offsets), *map(sums.get, sorted(sums))]
        )

    def _expand(self, values: Values, columns: Iterable[int]) -> Iterable[Array | float]:
        expand = cache(lambda position: (factor := self.factors[position]).expand(factor.variable.at(values)))
        for j in columns:
            parts = [expand(factor)[column] for factor, column in self._products[j]]
            yield reduce(operator.mul, parts) if parts else 1.0


def _entries(factor: Factor, values: Array, reduced: bool) -> list[_Entry]:
    """List a factor's columns as (position, values). For a category, one pair says it all, row by row."""
    if factor.reference is None:
        return list(enumerate(factor.expand(values)))
    xp, positions = namespace(values), level_positions(values, factor.codes).astype("int64")
    if not reduced:
        return [(positions, xp.ones(len(values)))]
    return [(xp.maximum(positions - (positions >= factor.reference), 0), positions != factor.reference)]


def _columns(variables: Iterable[Variable]) -> tuple[Hashable, ...]:
    return tuple(dict.fromkeys(name for variable in variables for name in variable.columns))


def _offset(term: dict[str, ast.expr], scope: Scope) -> Variable | None:
    match list(term.values()):
        case [ast.Call(ast.Name("offset"), [inner], [])]:
            return scope.compile(inner).number()
    if any(function_name(node) == "cluster" for node in term.values()):
        raise ModelError("Clusters are no term of the formula. Name their column in cluster=.")
    if len(term) > 1 and any(function_name(node) == "strata" for node in term.values()):
        raise ModelError(
            "strata() is a term of its own. For a slope in each stratum, add a term like x:site."
        )
    if any(function_name(node) == "offset" for node in term.values()):
        raise ModelError("An offset is a term of its own with one argument, like offset(log(years)).")
    return None


def _strata(call: ast.expr, family: str, scope: Scope) -> list[tuple[Variable, Array]]:
    """Compile each argument of strata(), and collect its distinct values."""
    if family != "cox":
        raise ModelError("strata() in a formula is for Cox models. For a survey's strata, use strata=.")
    if not isinstance(call, ast.Call) or call.keywords or not call.args:
        raise ModelError("strata() takes one or more columns, like strata(site, sex).")
    samples = [(variable, scope.sample(variable)[0]) for variable in map(scope.compile, call.args)]
    return [(variable, namespace(sample).unique(sample)) for variable, sample in samples]


def _is_step(node: ast.AST) -> TypeGuard[ast.expr]:
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, ast.FloorDiv | ast.Mod)
    if isinstance(node, ast.Call):
        name = function_name(node) or ""
        return name in ("floor", "ceil", "sign") or name.endswith(".isin")
    return isinstance(node, ast.Compare)
