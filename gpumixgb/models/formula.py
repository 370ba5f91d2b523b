"""The text of a formula as terms. formulaic sees made-up names in place of awkward column names."""

import ast
import keyword
import re
from collections.abc import Hashable, Sequence
from difflib import get_close_matches
from functools import lru_cache
from itertools import pairwise

import pandas as pd
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Term, Token

from gpumixgb.errors import ModelError

_STRING_OR_QUOTED_NAME = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`([^`]*)`""")
_RANDOM_EFFECT = re.compile(r"(?<=[~+])\s*\(([\w\s.+]+)\|\s*([\w.]+)\s*\)")
_LONG_CHAIN, _MAX_DEPTH = 32, 100
_ASSOCIATIVE = ((ast.Add, ast.Sub), (ast.Mult,), (ast.BitAnd,), (ast.BitOr,))


def elsewhere(fit: str = 'smf.ols("y ~ x", done).fit()') -> str:
    """Point to statsmodels, with a line that pools such a `fit` of the completed table `done`."""
    return (
        "For other models, `import statsmodels.api as sm, statsmodels.formula.api as smf` and pool the "
        f"fits: gm.pool([{fit} for done in imp])"
    )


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

    def quote(self, name: Hashable) -> str:
        """Write a column's name as a formula needs it."""
        return str(name) if self.symbol(name) == str(name) else f"`{name}`"

    def name(self, symbol: str) -> Hashable:
        """Find the column that a symbol stands for."""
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
        """Write an expression as the user would write it."""
        if isinstance(node, ast.Name):
            return self._written.get(node.id, node.id)
        return re.sub(rf"{self._prefix}\d+_", lambda found: f"`{self._written[found[0]]}`", ast.unparse(node))


def parse_expression(source: str) -> ast.expr:
    """Parse an expression into a tree that is shallow enough to recurse on."""
    try:
        return _balanced(ast.parse(source, mode="eval").body, 0)
    except (SyntaxError, ValueError) as error:
        raise ModelError(
            f"Cannot read the expression {source!r}. Use Python's syntax, with odd column names in backticks."
        ) from error
    except (RecursionError, MemoryError) as error:
        raise _too_deep(source) from error


def _too_deep(source: str) -> ModelError:
    return ModelError(
        f"{source[:40]!r}... is too long or too deeply nested. Compute it, or parts of it, as columns first."
    )


def _balanced(node: ast.expr, depth: int) -> ast.expr:
    """Regroup each long sum, product or chain of conditions as a balanced tree."""
    if depth > _MAX_DEPTH:
        raise RecursionError
    for operators in _ASSOCIATIVE:
        first, operands = node, []
        while isinstance(first, ast.BinOp) and isinstance(first.op, operators):
            negated = isinstance(first.op, ast.Sub)
            operands.append(ast.UnaryOp(ast.USub(), first.right) if negated else first.right)
            first = first.left
        if len(operands) > _LONG_CHAIN:
            operands = [first, *reversed(operands)]
            while operands[1:]:
                pairs = (operands[i : i + 2] for i in range(0, len(operands), 2))
                operands = [ast.BinOp(a, operators[0](), *b) if b else a for a, *b in pairs]
            node = operands[0]
            break
    for name, child in ast.iter_fields(node):
        if isinstance(child, ast.expr):
            setattr(node, name, _balanced(child, depth + 1))
        elif isinstance(child, list):
            child[:] = [_balanced(each, depth + 1) if isinstance(each, ast.expr) else each for each in child]
    return node


def refuse_random_effects(source: str, family: str) -> None:
    """Refuse a term such as (1 | site), with the nearest model in statsmodels."""
    for found in _RANDOM_EFFECT.finditer(source):
        if source.count("(", 0, found.start()) > source.count(")", 0, found.start()):
            continue  # Inside a call, | means "or".
        fixed = " ".join(re.sub(r"([~+])(\s*\+)+", r"\1", _RANDOM_EFFECT.sub("", source)).split()).rstrip(
            " +"
        )
        fixed += " 1" * fixed.endswith("~")
        slopes = "" if found[1].strip() == "1" else f", re_formula={'~' + found[1].strip()!r}"
        line = f"smf.mixedlm({fixed!r}, done, groups={found[2]!r}{slopes}).fit()"
        if family != "gaussian" or source.startswith("Surv("):
            raise ModelError(f"Random effects are not fitted here. Fit {fixed!r} with cluster={found[2]!r}.")
        raise ModelError(f"Random effects are not fitted here, though cluster= may do. {elsewhere(line)}")


def parse_formula(source: str, dot: Sequence[str] = ()) -> tuple[ast.expr, list[dict[str, ast.expr]]]:
    """Parse the outcome, and each term as its factors by their source.

    The intercept is the term with no factor. `dot` lists the symbols that `.` means.
    """
    try:
        formula = Formula(source, _context={"__formulaic_variables_available__": list(dot)})
    except (FormulaicError, SyntaxError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise ModelError(f"Cannot read the formula: {reason} Write it like 'y ~ x + g'.") from error
    except RecursionError as error:
        raise _too_deep(source) from error
    for base, power in pairwise(tokenize(source)):
        if power.token in ("**", "^") and base.kind in (Token.Kind.NAME, Token.Kind.PYTHON) and base != ".":
            raise ModelError(
                f"In a formula, {power.token} crosses terms, so a single term stays as it is. Write a square "
                "as I(x**2)."
            )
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
    """For each term, list the products of (factor, without its reference level?) that give full rank.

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
