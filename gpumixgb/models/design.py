"""A formula as outcome arrays and a design matrix, with levels and transforms fixed once for all tables."""

import ast
import operator
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product

import numpy as np

from gpumixgb.device import Array, namespace
from gpumixgb.errors import InputError, ModelError
from gpumixgb.models.expression import Scope, Values, Variable, function_name
from gpumixgb.models.factors import build_factor, levels_in_use
from gpumixgb.models.formula import Symbols, codings, parse_formula
from gpumixgb.options import check_choice
from gpumixgb.table.column import Column, Kind

FAMILIES = ("gaussian", "binomial", "poisson", "cox")


class Design:
    """A model formula, compiled against one table or against m completed ones.

    Parameters
    ----------
    names, read
        The table's column names, and the function that gives one column. Gaps are ignored while levels and
        transforms are fixed; `check` refuses them.
    family
        A `Surv(time, event)` outcome turns the default into "cox".
    rows
        A mask of the rows on which levels and transforms are fixed.
    spare
        Columns that `.` leaves out, beside those of the outcome.

    Attributes
    ----------
    terms
        The name of each column of the matrix.
    groups
        The names that each term of the formula gave rise to.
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
        rows: Array = None,
        spare: Collection[Hashable] = (),
    ) -> None:
        if not isinstance(formula, str):
            raise InputError(f"A formula must be text like 'y ~ x + g', not {type(formula).__name__}.")
        check_choice("family", family, FAMILIES)
        symbols = Symbols(formula, names)
        scope = Scope(symbols, read, rows)
        left, terms = parse_formula(symbols.source)
        self.family, self._outcome = _outcome(left, family, scope)
        self.outcome_columns = _columns(self._outcome)
        if "." in symbols.source:
            others = [name for name in names if name not in self.outcome_columns and name not in spare]
            _, terms = parse_formula(symbols.source, [symbols.symbol(name) for name in others])

        offsets = [_offset(term, scope) for term in terms]
        self._offsets = [offset for offset in offsets if offset]
        terms = [term for term, offset in zip(terms, offsets, strict=True) if not offset]
        if not any(terms) and (self.family == "cox" or not terms):
            raise ModelError("The formula has no term to estimate. Add a predictor.")
        if (
            self.family == "cox"
        ):  # The baseline hazard takes the intercept's place, so categories lose a level.
            terms = [{}, *filter(None, terms)]
        nodes = {source: node for term in terms for source, node in term.items()}
        self._factors = [build_factor(node, scope) for node in nodes.values()]
        self._variables = [*self._outcome, *(factor.variable for factor in self._factors), *self._offsets]
        if constant := [variable.text for variable in self._variables if not variable.columns]:
            raise ModelError(f"{constant[0]!r} uses no column. Put arithmetic inside I(), like I(2 * x).")
        self.predictor_columns = _columns(self._variables[len(self._outcome) :])
        places = {source: place for place, source in enumerate(nodes)}
        self._lay_out(tuple(tuple(places[source] for source in term) for term in terms))

    def _lay_out(self, terms: tuple[tuple[int, ...], ...]) -> None:
        """Name each column of the matrix, and note which columns of which factors multiply to give it."""
        self.terms: list[str] = []
        self.groups: dict[str, list[str]] = {}
        self._products: list[list[tuple[int, int]]] = []
        categorical = tuple(factor.reference is not None for factor in self._factors)
        for term, blocks in zip(terms, codings(terms, categorical), strict=True):
            if not term and self.family == "cox":
                continue
            start = len(self.terms)
            for block in blocks:
                choices = [
                    [(f, *named) for named in self._factors[f].names(less).items()] for f, less in block
                ]
                for backwards in product(*reversed(choices)):
                    self.terms.append(
                        ":".join(name for *_, name in reversed(backwards)) if block else "Intercept"
                    )
                    self._products.append([(factor, column) for factor, column, _ in backwards])
            self.groups[":".join(self._factors[f].text for f in term) if term else "Intercept"] = self.terms[
                start:
            ]
        if repeated := [name for name, count in Counter(self.terms).items() if count > 1]:
            raise ModelError(f"Two terms are both called {repeated[0]!r}. Rename the column or level.")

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
        """`(y,)`, or `(time, event)` for a Cox model."""
        return tuple(variable.at(values) for variable in self._outcome)

    @np.errstate(all="ignore")
    def offset(self, values: Values) -> Array:
        """The sum of the formula's offsets, or None."""
        return reduce(operator.add, (each.at(values) for each in self._offsets)) if self._offsets else None

    @np.errstate(all="ignore")
    def matrix(self, values: Values) -> Array:
        """The n x k matrix, for columns of length n."""
        some = values[(self.predictor_columns or self.outcome_columns)[0]]
        transposed = namespace(some).empty((len(self.terms), len(some)))
        for j, column in enumerate(self._expand(values)):
            transposed[j] = column
        return transposed.T

    @np.errstate(all="ignore")
    def linear_predictor(self, values: Values, beta: np.ndarray) -> Array:
        """The matrix times the host vector `beta`, plus any offset, in the columns' broadcast shape.

        With an intercept alone it is a float.
        """
        # Terms of one shape are added up first, so that only those of the largest shape cost its size.
        sums: dict[tuple[int, ...], Array] = {}
        for coefficient, column in zip(beta.tolist(), self._expand(values), strict=True):
            shape, part = getattr(column, "shape", ()), column * coefficient
            sums[shape] = sums[shape] + part if shape in sums else part
        return reduce(
            operator.add, [*(each.at(values) for each in self._offsets), *map(sums.get, sorted(sums))]
        )

    def _expand(self, values: Values) -> Iterable[Array]:
        expanded = [factor.expand(factor.variable.at(values)) for factor in self._factors]
        for parts in self._products:
            yield reduce(operator.mul, [expanded[factor][column] for factor, column in parts] or [1.0])


def _columns(variables: Iterable[Variable]) -> tuple[Hashable, ...]:
    return tuple(dict.fromkeys(name for variable in variables for name in variable.columns))


def _offset(term: dict[str, ast.expr], scope: Scope) -> Variable | None:
    match list(term.values()):
        case [ast.Call(ast.Name("offset"), [inner], [])]:
            return scope.compile(inner).number()
    if any(function_name(node) == "offset" for node in term.values()):
        raise ModelError("An offset is a term of its own with one argument, like offset(log(years)).")
    return None


def _outcome(node: ast.expr, family: str, scope: Scope) -> tuple[str, list[Variable]]:
    match node:
        case ast.Call(ast.Name("Surv"), [time, event], []) if family in ("gaussian", "cox"):
            # Only the order of the times matters, so a duration needs no unit.
            variable = scope.compile(time)
            duration = replace(variable, kind=Kind.NUMBER) if variable.kind is Kind.TIME else variable
            return "cox", [duration.number(), _event(scope.compile(event), scope)]
    if family == "cox" or function_name(node) == "Surv":
        raise ModelError("Write a Cox model as 'Surv(time, event) ~ ...', and leave family= out.")
    variable = scope.compile(node)
    if family == "binomial":
        return family, [_event(variable, scope)]
    if variable.categorical:
        raise ModelError(
            f"The outcome {variable.text!r} holds levels, not numbers. For two levels use family='binomial'."
        )
    return family, [variable.number()]


def _event(variable: Variable, scope: Scope) -> Variable:
    """Zero or one: of two levels, the second is the event."""
    if not variable.categorical:
        return variable.number()
    codes, labels = levels_in_use(variable, scope)
    if len(codes) != 2:
        raise ModelError(
            f"The outcome {variable.text!r} has {len(codes)} level(s) in these rows, and needs two. "
            f"Name the event by a comparison, like I({variable.text} == {labels[-1]!r})."
        )
    first, second = codes
    return Variable(
        variable.text, lambda values: (variable.at(values) - first) / (second - first), variable.columns
    )
