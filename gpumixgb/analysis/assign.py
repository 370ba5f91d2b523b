"""Columns that are computed after imputing, in each completed table."""

from collections.abc import Mapping
from dataclasses import replace

from gpumixgb.device import namespace
from gpumixgb.engine.completed import Completed
from gpumixgb.errors import InputError
from gpumixgb.models.expression import Scope
from gpumixgb.models.formula import Symbols, parse_expression
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.completions import LEAD


def assign(completed: Completed, expressions: Mapping[str, str]) -> Completed:
    """Add a column for each expression, in order, and record them in the setting "assigned"."""
    for name, text in expressions.items():
        completions = completed.completions
        if name in completions.names or name in LEAD:
            raise InputError(f"The name {name!r} is taken by a column. Give the new one another name.")
        if not isinstance(text, str):
            raise InputError(
                f"`assign` must give {name!r} an expression as text, as 'bmi >= 30', not {text!r}."
            )
        symbols = Symbols(text, completions.names)
        scope = Scope(symbols, completed.read)
        with completed.device.current():
            variable = scope.compile(parse_expression(symbols.source))
            if not variable.columns:
                raise InputError(f"`assign` gives {name!r} the expression {text!r}, which uses no column.")
            values = scope.evaluate(variable.number())
            values = namespace(values).asarray(values, dtype="float64")
        kind, table = Kind.BOOLEAN if variable.kind is Kind.BOOLEAN else Kind.NUMBER, completions.table
        sources = [table.position(source, "assign") for source in variable.columns]
        with table.device.current():
            completions = completions.with_column(Column(name, kind, table.device.asarray(values)), sources)
        assigned = {**completed.settings.get("assigned", {}), name: text}
        completed = replace(
            completed, completions=completions, settings={**completed.settings, "assigned": assigned}
        )
    return completed
