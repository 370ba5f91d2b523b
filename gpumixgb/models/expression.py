"""Expressions in a formula as functions of device arrays. Only what is listed here can run."""

import ast
import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from inspect import signature
from typing import Any, TypeAlias, cast

import numpy as np

from gpumixgb.device import Array, namespace, on_gpu
from gpumixgb.errors import ModelError
from gpumixgb.models.formula import Symbols, elsewhere
from gpumixgb.table.column import Column, Kind

Values: TypeAlias = Mapping[Hashable, Array]
"""Each column's float64 values (codes, where it has levels), in shapes that broadcast together."""

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: lambda a, b: _xp(a, b).floor_divide(a, b),
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
# Conditions are 0, 1, or NaN for unknown; "false and unknown" is false.
_LOGIC: dict[type, Callable[..., Any]] = {
    **dict.fromkeys([ast.And, ast.BitAnd], lambda a, b: _xp(a, b).where((a == 0) | (b == 0), 0.0, a * b)),
    **dict.fromkeys([ast.Or, ast.BitOr], lambda a, b: _xp(a, b).where((a == 1) | (b == 1), 1.0, a + b)),
    **dict.fromkeys([ast.Not, ast.Invert], lambda a: 1.0 - a),
}
_UNARY = "abs ceil cos exp exp2 expm1 floor log log10 log1p log2 sign sin sqrt square tan tanh"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(lambda name, x: getattr(_xp(x), name)(x), name) for name in _UNARY.split()},
    "minimum": lambda a, b: _xp(a, b).minimum(a, b),
    "maximum": lambda a, b: _xp(a, b).maximum(a, b),
    "power": lambda a, b: a**b,
    "clip": lambda x, low, high: _FUNCTIONS["minimum"](_FUNCTIONS["maximum"](x, low), high),
    "where": lambda test, a, b: _where(test, a, b),
}


def _xp(*operands: Array) -> Any:
    return namespace(next(filter(on_gpu, operands), None))


def _unknown_with(result: Array, *operands: Array) -> Array:
    """Return `result` as numbers, and NaN wherever an operand is."""
    return _xp(result).where(
        reduce(operator.or_, (each != each for each in operands)), math.nan, result * 1.0
    )


def _where(test: Array, a: Array, b: Array) -> Array:
    xp = _xp(test, a, b)
    return _unknown_with(xp.where(xp.asarray(test != 0), a, b), test)


@dataclass(frozen=True)
class Variable:
    """An expression: its text, the function that computes it, and the columns that the function reads."""

    text: str
    at: Callable[[Values], Array]
    columns: tuple[Hashable, ...] = ()
    kind: Kind = Kind.NUMBER
    origin: int = 0

    @property
    def categorical(self) -> bool:
        return self.kind.has_levels and self.kind is not Kind.BOOLEAN

    def number(self) -> "Variable":
        """Return this variable for use in arithmetic, or refuse."""
        if self.categorical:
            raise ModelError(f"{self.text!r} holds levels, not numbers. Compare it with a level instead.")
        if self.kind is Kind.TIME:
            raise ModelError(f"{self.text!r} holds times. Make it a number, in the unit that you want.")
        if not self.origin:
            return self
        return Variable(self.text, lambda values: self.at(values) + float(self.origin), self.columns)

    def condition(self) -> "Variable":
        """Return this variable for use as true or false, or refuse."""
        if self.kind is not Kind.BOOLEAN:
            raise ModelError(
                f"{self.text!r} is not true or false. Write comparisons in brackets, like (x > 1) & (b == 1)."
            )
        return self


def function_name(node: ast.expr) -> str | None:
    """Name the function that an expression calls, less any `np.` in front."""
    if not isinstance(node, ast.Call):
        return None
    return ast.unparse(node.func).removeprefix("np.").removeprefix("numpy.")


class Scope:
    """The table that expressions refer to. Levels and transforms are fixed on its `rows` (default: all)."""

    def __init__(
        self, symbols: Symbols, read: Callable[[Hashable], Column], rows: Array | None = None
    ) -> None:
        self.symbols, self._read, self._rows = symbols, read, rows
        self._columns: dict[Hashable, Column] = {}

    def column(self, name: Hashable) -> Column:
        if name not in self._columns:
            self._columns[name] = self._read(name)
        return self._columns[name]

    def evaluate(self, variable: Variable) -> Array:
        """Compute the variable in every table."""
        if not variable.columns:
            raise ModelError(f"{variable.text!r} uses no column. Put arithmetic inside I(), like I(2 * x).")
        with np.errstate(all="ignore"):
            return variable.at({name: self.column(name).values for name in variable.columns})

    def sample(self, variable: Variable) -> tuple[Array, int]:
        """Collect the variable's finite values from all tables, and count the tables."""
        values = self.evaluate(variable)
        xp = namespace(values)
        keep = xp.isfinite(values) if self._rows is None else xp.isfinite(values) & self._rows
        sample = xp.broadcast_to(values, keep.shape)[keep]
        if not sample.size:
            raise ModelError(f"{variable.text!r} has no finite value. Fill it, or leave it out of the model.")
        return sample, keep.size // keep.shape[-1]

    def literal(self, node: ast.expr) -> Any:
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError):
            raise ModelError(f"{self.symbols.show(node)!r} must be a plain number, text or list.") from None

    def compile(self, node: ast.expr) -> Variable:
        text = self.symbols.show(node)
        match node:
            case ast.Attribute(ast.Name("np" | "numpy"), "pi" | "e" as constant):
                return _constant(text, getattr(math, constant))
            case ast.Name(symbol) | ast.Call(ast.Name("Q"), [ast.Constant(str(symbol))], []):
                return self._lookup(symbol)
            case ast.Attribute():
                return self._lookup(ast.unparse(node))
            case ast.Constant(int(value) | float(value)):
                return _constant(text, float(value))
            case ast.BinOp(_, ast.BitXor(), _):
                raise ModelError(f"In {text!r}, write a power as ** and not as ^.")
            case ast.BinOp(left, op, right):
                return self._operate(text, op, [left, right])
            case ast.UnaryOp(unary, operand):
                return self._operate(text, unary, [operand])
            case ast.BoolOp(joint, parts):
                halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
                return self._operate(text, joint, [ast.BoolOp(joint, h) if h[1:] else h[0] for h in halves])
            case ast.Compare(left, [comparison], [right]):
                return self._compare(text, left, comparison, right)
            case ast.Compare(left, [comparison, *others], [middle, *rest]):
                links = [ast.Compare(left, [comparison], [middle]), ast.Compare(middle, others, rest)]
                return self._operate(text, ast.And(), links)
            case ast.Call(ast.Attribute(left, "isin"), [right], []):
                return self._compare(text, left, ast.In(), right)
            case ast.Call(ast.Name("I"), [inner], []):
                return self.compile(inner)
            case ast.Call(ast.Name("center" | "scale" | "standardize" as how), [inner], []):
                return self._standardise(text, self.compile(inner).number(), scale=how != "center")
            case ast.Call(_, arguments, []) if function := _FUNCTIONS.get(function_name(node) or ""):
                if len(arguments) == len(signature(function).parameters):
                    return _apply(text, function, [self.compile(each).number() for each in arguments])
        raise ModelError(
            f"{text!r} is not supported. An expression may use arithmetic, comparisons, I, center, scale, "
            f"{', '.join(_FUNCTIONS)}; a whole factor may be C, poly, bs, cr, offset or strata. "
            f"{elsewhere()}"
        )

    def _lookup(self, symbol: str) -> Variable:
        name = self.symbols.name(symbol)
        column = self.column(name)
        if column.kind is Kind.OPAQUE:
            raise ModelError(f"Column {name!r} holds neither numbers nor levels. Leave it out of the model.")
        if column.kind is Kind.BOOLEAN and column.levels[:1] == [True]:
            return Variable(str(name), lambda values: 1.0 - values[name], (name,), column.kind)
        return Variable(str(name), operator.itemgetter(name), (name,), column.kind, column.origin)

    def _operate(self, text: str, op: ast.AST, nodes: Sequence[ast.expr]) -> Variable:
        operands = [self.compile(node) for node in nodes]
        if type(op) in _LOGIC:
            return _apply(text, _LOGIC[type(op)], [each.condition() for each in operands], Kind.BOOLEAN)
        if type(op) not in _OPERATORS:
            raise ModelError(f"The operator in {text!r} is not supported. Use + - * / // % or **.")
        return _apply(text, _OPERATORS[type(op)], [each.number() for each in operands])

    def _standardise(self, text: str, variable: Variable, scale: bool) -> Variable:
        sample, tables = self.sample(variable)
        mean = float(sample.mean())
        if scale and float(sample.min()) == float(sample.max()):
            raise ModelError(
                f"{variable.text!r} is constant and cannot be scaled. Leave it out of the model."
            )
        spread = float(sample.std(ddof=min(tables, sample.size - 1))) if scale else 1.0
        return _apply(text, lambda x: (x - mean) / spread, [variable])

    def _compare(self, text: str, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Variable:
        if isinstance(op, ast.In | ast.NotIn):
            variable, listed = self.compile(left), self.literal(right)
            if not isinstance(listed, list | tuple | set) or not listed:
                raise ModelError(f"In {text!r}, list the values in brackets, like ['a', 'b'].")
            codes, inside = [self._code(variable, label) for label in listed], isinstance(op, ast.In)

            def among(x: Array) -> Array:
                return _unknown_with(reduce(operator.or_, (x == code for code in codes)) == inside, x)

            return _apply(text, among, [variable], Kind.BOOLEAN)
        if type(op) not in _COMPARISONS:
            raise ModelError(f"The comparison in {text!r} is not supported. Use == != < <= > >= or in.")
        test, ranks = _COMPARISONS[type(op)], not isinstance(op, ast.Eq | ast.NotEq)
        if isinstance(left, ast.Constant):
            left, right, test = right, left, lambda a, b: _COMPARISONS[type(op)](b, a)
        variable = self.compile(left)
        if ranks and variable.categorical and variable.kind is not Kind.ORDERED:
            raise ModelError(f"The levels of {variable.text!r} have no order. Use ==, != or in.")
        if variable.categorical or isinstance(right, ast.Constant):
            code = self._code(variable, self.literal(right))
            operands = [variable, _constant(text, code)]
        else:
            operands = [variable.number(), self.compile(right).number()]
        return _apply(text, lambda a, b: _unknown_with(test(a, b), a, b), operands, Kind.BOOLEAN)

    def _code(self, variable: Variable, label: Any) -> float:
        """Find the value that a variable takes where it equals `label`."""
        if variable.categorical:
            return float(position(label, self.column(variable.columns[0]).levels, variable.text))
        text = variable.number().text
        if not isinstance(label, int | float):
            raise ModelError(f"{text!r} holds numbers, and cannot be compared with {label!r}.")
        return float(label - variable.origin)


def position(label: Any, levels: list[Any], text: str) -> int:
    if label not in levels:
        raise ModelError(f"{text!r} has no level {label!r}. Its levels start with {levels[:10]}.")
    return levels.index(label)


def _apply(
    text: str, function: Callable[..., Array], operands: list[Variable], kind: Kind = Kind.NUMBER
) -> Variable:
    columns = tuple(dict.fromkeys(name for operand in operands for name in operand.columns))
    parts = [operand.at for operand in operands]
    if columns:
        return Variable(text, lambda values: function(*[part(values) for part in parts]), columns, kind)
    with np.errstate(all="ignore"):
        return _constant(text, float(function(*[np.float64(part({})) for part in parts])))


def _constant(text: str, value: float) -> Variable:
    """Make a variable of no column. Its float broadcasts like an array, on either device."""
    return Variable(text, lambda _: cast(Array, value))
