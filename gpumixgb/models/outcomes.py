"""The left side of a formula: a number, an event, levels, or a survival time."""

import ast
from dataclasses import dataclass, field, replace
from typing import Any

from gpumixgb.errors import ModelError
from gpumixgb.models.categorical import LEVELLED
from gpumixgb.models.expression import Scope, Variable, function_name
from gpumixgb.models.factors import build_category, level_positions, levels_in_use
from gpumixgb.table.column import Kind

MAX_OUTCOME_LEVELS = 100
_ANSWERS = {
    **dict.fromkeys(["0", "0.0", "false", "f", "no", "n"], False),
    **dict.fromkeys(["1", "1.0", "true", "t", "yes", "y"], True),
}


@dataclass(frozen=True)
class Outcome:
    """A model's family and the `variables` of its outcome, of which any event comes last.

    `event` says in the user's terms what counts as an event. `levels` are those of an ordinal or multinomial
    outcome, in order or with the reference first. `logged` tells whether the outcome is a natural logarithm.
    """

    family: str
    variables: list[Variable]
    event: str = ""
    levels: list[Any] = field(default_factory=list)
    logged: bool = False


def build_outcome(node: ast.expr, family: str, scope: Scope) -> Outcome:
    """Compile the left side of a formula. `Surv(...)` turns the default family into "cox"."""
    match node:
        case ast.Call(ast.Name("Surv"), [*nodes, last], []) if 0 < len(nodes) < 3 and family in (
            "gaussian",
            "cox",
        ):
            times = [scope.compile(each) for each in nodes]
            if (
                len(times) == 1 and times[0].kind is Kind.TIME
            ):  # Only the order matters, so no unit is needed.
                times = [replace(times[0], kind=Kind.NUMBER)]
            event, meaning = _event(last, scope)
            return Outcome("cox", [*(time.number() for time in times), event], meaning)
    if family == "cox" or function_name(node) == "Surv":
        raise ModelError(
            "Write a Cox model as 'Surv(time, event) ~ ...' or 'Surv(start, stop, event) ~ ...', and leave "
            "family= out."
        )
    if family in LEVELLED:
        return _levels(node, family, scope)
    if family == "binomial":
        event, meaning = _event(node, scope)
        return Outcome(family, [event], meaning)
    variable = scope.compile(node)
    if variable.categorical:
        raise ModelError(
            f"The outcome {variable.text!r} holds levels, not numbers. For two levels use family='binomial', "
            "and for more 'ordinal' or 'multinomial'."
        )
    return Outcome(family, [variable.number()], logged=function_name(node) in ("log", "log1p"))


def _event(node: ast.expr, scope: Scope) -> tuple[Variable, str]:
    """Compile an event as 0 or 1, and describe it. The alphabet never decides which level it is."""
    variable = scope.compile(node)
    if not variable.categorical:
        if variable.kind is Kind.BOOLEAN:
            return variable, variable.text
        sample, _ = scope.sample(variable.number())
        if len(others := sample[(sample != 0) & (sample != 1)]):
            example = f"{float(others.max()):g}"
            raise ModelError(
                f"An event must be 0 or 1, but {variable.text!r} has values such as {example}. Name the "
                f"event by a comparison, like I({variable.text} == {example})."
            )
        return variable.number(), f"{variable.text} == 1"
    codes, labels = levels_in_use(variable, scope)
    answers = [_ANSWERS.get(str(label).strip().lower()) for label in labels]
    written = scope.symbols.quote(variable.columns[0])
    remedy = " or ".join(f"I({written} == {label!r})" for label in labels[:2])
    if len(codes) != 2:
        raise ModelError(
            f"The outcome {variable.text!r} has {len(codes)} level(s) in these rows, and needs two. "
            f"Name the event by a comparison, like {remedy}."
        )
    if set(answers) != {False, True} and variable.kind is not Kind.ORDERED:
        raise ModelError(
            f"The outcome {variable.text!r} has the levels {labels}, which do not say which is the event. "
            f"Name it in the formula: {remedy}."
        )
    chosen = 0 if answers == [True, False] else 1
    event, other = codes[chosen], codes[1 - chosen]
    coded = Variable(variable.text, lambda values: (variable.at(values) - other) / (event - other))
    return replace(coded, columns=variable.columns), f"{written} == {labels[chosen]!r}"


def _levels(node: ast.expr, family: str, scope: Scope) -> Outcome:
    """Compile an outcome as positions among its levels."""
    factor = build_category(node, scope)
    variable, order = factor.variable, list(range(len(factor.labels)))
    if len(order) > MAX_OUTCOME_LEVELS:
        raise ModelError(
            f"The outcome {variable.text!r} has {len(order):,} levels, and family={family!r} takes at most "
            f"{MAX_OUTCOME_LEVELS}. Merge levels, or fit a linear model."
        )
    listed = isinstance(node, ast.Call) and any(option.arg == "levels" for option in node.keywords)
    if family == "multinomial":
        order.sort(key=lambda position: position != factor.reference)
    elif variable.kind in (Kind.CATEGORY, Kind.TEXT) and not (listed or _rising(factor.labels)):
        raise ModelError(
            f"The levels of {variable.text!r}, {factor.labels}, have no order. List them from lowest to "
            f"highest, as in C({scope.symbols.quote(variable.columns[0])}, levels=[...]), or use "
            "family='multinomial'."
        )
    codes, labels = [factor.codes[i] for i in order], [factor.labels[i] for i in order]
    coded = Variable(variable.text, lambda values: level_positions(variable.at(values), codes))
    return Outcome(family, [replace(coded, columns=variable.columns)], levels=labels)


def _rising(labels: list[Any]) -> bool:
    """Tell whether the labels are numbers in rising order."""
    return all(isinstance(label, int | float) for label in labels) and labels == sorted(labels)
