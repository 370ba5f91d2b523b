"""One factor of a formula's term as columns: a number, the dummies of a category, or a basis."""

import ast
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.errors import ModelError
from gpumixgb.models.bases import BASES
from gpumixgb.models.expression import Scope, Variable, function_name, position
from gpumixgb.table.column import Kind

MAX_LEVELS = 2000
_TREATMENT = ("Treatment", "contr.treatment")


@dataclass(frozen=True)
class Factor:
    """`expand` turns the variable's values into one array per label.

    A category has the position of its `reference` level, and the `codes` that stand for its labels.
    """

    text: str
    variable: Variable
    labels: list[Any]
    expand: Callable[[Array], list[Array]]
    reference: int | None = None
    codes: Sequence[float] = ()

    def names(self, reduced: bool) -> dict[int, str]:
        """Name each column by its position, with or without the reference level."""
        if not self.labels:
            return {0: self.text}
        if not reduced:
            return {i: f"{self.text}[{label}]" for i, label in enumerate(self.labels)}
        return {i: f"{self.text}[T.{label}]" for i, label in enumerate(self.labels) if i != self.reference}


def level_positions(values: Array, codes: Collection[float]) -> Array:
    """Find each value's position among the codes, as a float that is NaN for any other value."""
    xp = namespace(values)
    order = xp.argsort(known := xp.asarray(codes))
    found = order[xp.minimum(xp.searchsorted(known[order], xp.ascontiguousarray(values)), len(known) - 1)]
    return xp.where(known[found] == values, found, math.nan)


def build_category(node: ast.expr, scope: Scope) -> Factor:
    """Compile an expression, or a call of C, as a category."""
    text = scope.symbols.show(node)
    if isinstance(node, ast.Call) and node.args and function_name(node) == "C":
        return _category(text, scope.compile(node.args[0]), scope, *_coding(text, node, scope))
    return _category(text, scope.compile(node), scope)


def build_factor(node: ast.expr, scope: Scope) -> Factor:
    text, function = scope.symbols.show(node), function_name(node)
    if isinstance(node, ast.Call) and node.args and function == "C":
        return build_category(node, scope)
    if isinstance(node, ast.Call) and node.args and function in BASES:
        variable = scope.compile(node.args[0]).number()
        arguments = [scope.literal(argument) for argument in node.args[1:]]
        options = {str(option.arg): scope.literal(option.value) for option in node.keywords}
        sample, tables = scope.sample(variable)
        try:
            labels, expand = BASES[function](sample, tables, *arguments, **options)
        except (TypeError, ValueError) as error:
            raise ModelError(f"Cannot build {text!r}: {error}.") from error
        return Factor(text, variable, list(labels), expand)
    variable = scope.compile(node)
    if variable.categorical:
        return _category(text, variable, scope)
    return Factor(text, variable.number(), [], lambda x: [x])


def levels_in_use(variable: Variable, scope: Scope) -> tuple[list[float], list[Any]]:
    """List the values that a variable takes in any table, in order, and their labels."""
    sample, _ = scope.sample(variable)
    distinct = namespace(sample).unique(sample)
    if distinct.size > MAX_LEVELS:
        raise ModelError(
            f"{variable.text!r} has {distinct.size:,} levels, and a model takes at most {MAX_LEVELS:,}. "
            "Leave it out of the formula, or use it as cluster=."
        )
    codes = to_host(distinct).tolist()
    if variable.categorical:
        levels = scope.column(variable.columns[0]).levels
        return codes, [levels[int(code)] for code in codes]
    if variable.kind is Kind.INTEGER:
        return codes, [int(code) + variable.origin if code.is_integer() else code for code in codes]
    return codes, [bool(code) for code in codes] if variable.number().kind is Kind.BOOLEAN else codes


def _coding(text: str, call: ast.Call, scope: Scope) -> tuple[Any, Any]:
    """Read the reference level and the order of levels that a call of C asks for."""
    options = dict(zip(["contrasts"], call.args[1:], strict=False))
    options.update({str(option.arg): option.value for option in call.keywords})
    order = scope.literal(options.pop("levels")) if "levels" in options else None
    if len(call.args) <= 2 and set(options) <= {"contrasts"} and isinstance(order, list | tuple | None):
        match options.get("contrasts"):
            case None:
                return None, order
            case ast.Name() | ast.Attribute() as coding if ast.unparse(coding) in _TREATMENT:
                return None, order
            case ast.Call(coding, [], []) if ast.unparse(coding) in _TREATMENT:
                return None, order
            case ast.Call(coding, [level], []) | ast.Call(
                coding, [], [ast.keyword("base" | "reference", level)]
            ):
                if ast.unparse(coding) in _TREATMENT:
                    return scope.literal(level), order
    raise ModelError(
        f"{text!r} is not supported. Write C(g), C(g, Treatment('reference')) or C(g, levels=['b', 'a'])."
    )


def _category(
    text: str, variable: Variable, scope: Scope, reference: Any = None, order: Any = None
) -> Factor:
    codes, labels = levels_in_use(variable, scope)
    if order is not None:
        if unlisted := [label for label in labels if label not in order]:
            raise ModelError(f"{text!r} does not list the levels {unlisted[:10]}. Add them, or use subset=.")
        ranked = sorted(range(len(labels)), key=lambda i: order.index(labels[i]))
        codes, labels = [codes[i] for i in ranked], [labels[i] for i in ranked]
    if len(labels) == 1:
        raise ModelError(
            f"{text!r} has the single level {labels[0]!r} in these rows. Leave it out of the model."
        )
    base = 0 if reference is None else position(reference, labels, variable.text)
    return Factor(text, variable, labels, lambda x: [x == code for code in codes], base, codes)
