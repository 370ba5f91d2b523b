"""The text of a formula as terms. formulaic sees made-up names in place of awkward column names."""

import ast
import keyword
import re
from collections.abc import Hashable, Sequence
from difflib import get_close_matches
from functools import lru_cache

import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term

from gpumixgb.errors import ModelError

_STRING_OR_QUOTED_NAME = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`([^`]*)`""")


class Symbols:
    """Translates between column names and the identifiers that stand for them in `source`."""

    def __init__(self, text: str, names: Sequence[Hashable]) -> None:
        self._named: dict[str, list[Hashable]] = {}
        for name in names:
            self._named.setdefault(str(name), []).append(name)
        self._prefix = "_quoted"
        while any(self._prefix in written for written in (text, *self._named)):
            self._prefix += "_"
        self._aliases: dict[str, str] = {}
        self._written: dict[str, str] = {}
        self.source = _STRING_OR_QUOTED_NAME.sub(
            lambda found: found[0] if found[1] is None else f" {self.symbol(found[1])} ", text
        ).strip()

    def symbol(self, name: Hashable) -> str:
        written = str(name)
        if written.isascii() and written.isidentifier() and not keyword.iskeyword(written):
            return written
        alias = self._aliases.setdefault(written, f"{self._prefix}{len(self._aliases)}_")
        self._written[alias] = written
        return alias

    def name(self, symbol: str) -> Hashable:
        """The column that a symbol stands for."""
        written = self._written.get(symbol, symbol)
        found = self._named.get(written, [])
        if len(found) > 1:
            raise ModelError(f"The columns {found} are written alike in a formula. Rename one of them.")
        if not found:
            close = get_close_matches(written, self._named, n=1)
            hint = (
                f"Did you mean {close[0]!r}?" if close else "Write a name with odd characters in backticks."
            )
            raise ModelError(f"The table has no column {written!r}. {hint}")
        return found[0]

    def show(self, node: ast.expr) -> str:
        """An expression as the user would write it."""
        if isinstance(node, ast.Name):
            return self._written.get(node.id, node.id)
        return re.sub(rf"{self._prefix}\d+_", lambda found: f"`{self._written[found[0]]}`", ast.unparse(node))


def parse_expression(source: str) -> ast.expr:
    try:
        return ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise ModelError(
            f"Cannot read the expression {source!r}. Use Python's syntax, with odd column names in backticks."
        ) from error


def parse_formula(source: str, dot: Sequence[str] = ()) -> tuple[ast.expr, list[dict[str, ast.expr]]]:
    """The outcome, and each term as its factors by their source. `dot` lists the symbols that `.` means.

    The intercept is the term with no factor.
    """
    try:
        formula = Formula(source, _context={"__formulaic_variables_available__": list(dot)})
    except (FormulaicError, SyntaxError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise ModelError(f"Cannot read the formula: {reason} Write it like 'y ~ x + g'.") from error
    left, right = getattr(formula, "lhs", None), getattr(formula, "rhs", None)
    if not isinstance(left, SimpleFormula) or not isinstance(right, SimpleFormula):
        raise ModelError("A formula needs an outcome, one '~' and no '|', like 'y ~ x + g'.")
    outcomes = [factor for term in left for factor in term.factors]
    if len(outcomes) != 1:
        raise ModelError(
            "A formula needs exactly one outcome. Put arithmetic inside I(), like 'I(a - b) ~ x'."
        )
    terms = [{f.expr: _node(f) for f in term.factors if f.expr != "1"} for term in right]
    return _node(outcomes[0]), terms


def _node(factor: Factor) -> ast.expr:
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return ast.Name(factor.expr)
    return parse_expression(factor.expr)


@lru_cache(maxsize=64)
def codings(
    terms: tuple[tuple[int, ...], ...], categorical: tuple[bool, ...]
) -> list[list[list[tuple[int, bool]]]]:
    """For each term, the products of (factor, without its reference level?) that give a matrix of full rank.

    Factors are positions in `categorical`. formulaic decides, on a two-row stand-in for the table.
    """
    stand_in = pd.DataFrame(
        {f"f{i}": pd.Categorical([0, 1]) if levels else [0.0, 1.0] for i, levels in enumerate(categorical)},
        index=range(2),
    )
    one = [Factor("1", eval_method="literal")]
    formula = SimpleFormula(
        [Term([Factor(f"f{i}", eval_method="lookup") for i in term] or one) for term in terms],
        _ordering="none",
    )
    return [
        [
            [(int(part.factor.expr[1:]), part.reduced) for part in product.factors]
            for product in row.scoped_terms
        ]
        for row in formula.get_model_matrix(stand_in, output="numpy").model_spec.structure
    ]
