"""What ties a row's columns together: skip patterns, derived columns, and limits that are expressions."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from gpumixgb.device import Array, namespace
from gpumixgb.errors import InputError
from gpumixgb.methods.rules import Limits
from gpumixgb.models.expression import Variable
from gpumixgb.plan.derived import Definitions, Derived
from gpumixgb.plan.expressions import Columns
from gpumixgb.table.grid import Grid


@dataclass(frozen=True)
class Findings:
    """What a table's observed rows show about its rules. A saved model keeps it for new rows.

    Attributes
    ----------
    skipped
        The follow-ups that are answered only where their conditions hold.
    latent
        The follow-ups that a chain draws in all rows, and blanks only in its result.
    hidden
        The columns that keep their gaps, but are drawn in the chains.
    implied
        For columns that keep their gaps with no expression, the condition that their answers show.
    equations, grids
        The derived columns whose observed values obey their expressions, and the grids of their sources.
    floors
        The least observed value of each of those that is never negative, though its expression could be.
    answered_shares
        By condition, of the rows that meet it but lack a gate, the share that have an answer.
    """

    skipped: list[Hashable] = field(default_factory=list)
    latent: list[Hashable] = field(default_factory=list)
    hidden: list[Hashable] = field(default_factory=list)
    implied: dict[Hashable, str] = field(default_factory=dict)
    equations: list[Hashable] = field(default_factory=list)
    grids: dict[Hashable, Grid] = field(default_factory=dict)
    floors: dict[Hashable, float] = field(default_factory=dict)
    answered_shares: dict[str, float] = field(default_factory=dict)


class RowLimits(NamedTuple):
    """The expressions of a column's `Limits`, compiled."""

    low: Variable | None
    high: Variable | None
    shifts: list[tuple[Variable, float]]

    @property
    def columns(self) -> list[Hashable]:
        variables = self.low, self.high, *(condition for condition, _ in self.shifts)
        return [name for variable in variables if variable for name in variable.columns]


class Anchor(NamedTuple):
    """A column of the matrix that nearly determines another, the line by which it does, and its error."""

    source: int
    intercept: float
    slope: float
    spread: float


@dataclass(frozen=True)
class Relations:
    """The rules that read other columns. They are judged on exact values, never on the matrix's.

    Attributes
    ----------
    values
        Each column that a rule reads or governs, with its gaps.
    conditions
        Each follow-up's `where`. A follow-up comes after those that its condition reads, its gates.
    masks
        By column of the matrix, the rows in which its gaps may be filled, whatever is drawn.
    anchors
        By column of the matrix, what nearly determines it.
    donor_values
        For new rows, the values of each column's donors. A table's own donors are rows of `values`.
    """

    values: Mapping[Hashable, Array] = field(default_factory=dict)
    derived: Sequence[Derived] = ()
    conditions: Mapping[Hashable, Variable] = field(default_factory=dict)
    limits: Mapping[Hashable, RowLimits] = field(default_factory=dict)
    masks: Mapping[int, Array] = field(default_factory=dict)
    findings: Findings = field(default_factory=Findings)
    anchors: Mapping[int, Anchor] = field(default_factory=dict)
    donor_values: Mapping[Hashable, Array] | None = None

    @classmethod
    def of(
        cls,
        columns: Columns,
        definitions: Definitions,
        where: Mapping[Hashable, str],
        limits: Mapping[Hashable, Limits],
    ) -> "Relations":
        """Compile the rules, and read the columns that they need."""
        conditions = {name: definitions.compile("where", name, text, True) for name, text in where.items()}
        row_limits = {
            name: _compiled(name, each, columns, definitions)
            for name, each in limits.items()
            if each.low_text or each.high_text or each.shifts
        }
        names = [*conditions, *row_limits, *(each.name for each in definitions.derived)]
        for variable in *conditions.values(), *(each.variable for each in definitions.derived):
            names += variable.columns
        names += [name for each in row_limits.values() for name in each.columns]
        values = {name: columns.read(name).values for name in dict.fromkeys(names)}
        return cls(values, definitions.derived, _gates_first(conditions), row_limits)

    def subset(self, rows: Array) -> "Relations":
        values = {name: column[rows] for name, column in self.values.items()}
        return replace(self, values=values, masks={index: mask[rows] for index, mask in self.masks.items()})

    def of_donors(self, name: Hashable, donors: Array) -> Array:
        """Look up the exact values of a column's donors."""
        return (self.values if self.donor_values is None else self.donor_values)[name][donors]

    def reads(self, name: Hashable) -> list[Hashable]:
        """List the columns that a column's condition and limits read."""
        return [
            column
            for rules in (self.conditions, self.limits)
            if name in rules
            for column in rules[name].columns
        ]

    def descendants(self, name: Hashable) -> set[Hashable]:
        """List the follow-ups and derived columns that depend on a column, directly or not."""
        reads = [(each.name, each.variable) for each in self.derived] + list(self.conditions.items())
        found: set[Hashable] = set()
        news = {name} if name in self.values else set()
        while news := {other for other, variable in reads if news.intersection(variable.columns)} - found:
            found |= news
        return found

    def answers(self) -> dict[str, tuple[Variable, Array]]:
        """Give, by its text, each condition that an answer implies, and the rows that have an answer."""
        answers: dict[str, tuple[Variable, Array]] = {}
        for name in self.findings.skipped:
            condition, xp = self.conditions[name], namespace(self.values[name])
            answered = answers.get(condition.text, (None, xp.zeros((), bool)))[1]
            for follow_up in {name} | self.descendants(name).intersection(self.findings.skipped):
                answered = answered | ~xp.isnan(self.values[follow_up])
            answers[condition.text] = condition, answered
        return answers

    def equations(self) -> list[tuple[Derived, Array]]:
        """List the derived columns that constrain their sources, smallest first, each with those rows."""
        found = []
        for derived in sorted(self.derived, key=lambda each: len(each.variable.columns)):
            sources = [name for name in derived.variable.columns if name in self.findings.grids]
            if derived.name in self.findings.equations and sources:
                xp = namespace(self.values[derived.name])
                lacking = xp.isnan(sum(self.values[name] for name in sources))
                has_say = ~xp.isnan(self.values[derived.name]) | (derived.name in self.findings.floors)
                if len(rows := xp.flatnonzero(lacking & has_say)):
                    found.append((derived, rows))
        return found

    def constrained(self) -> set[Hashable]:
        """List the columns that have a gap which an equation constrains."""
        return {
            name
            for derived, rows in self.equations()
            for name in derived.variable.columns
            if name in self.findings.grids and bool(namespace(rows).isnan(self.values[name][rows]).any())
        }


def _compiled(name: Hashable, limits: Limits, columns: Columns, definitions: Definitions) -> RowLimits:
    low, high = (
        columns.in_units_of(columns.read(name), definitions.compile("bounds", name, text)) if text else None
        for text in (limits.low_text, limits.high_text)
    )
    shifts = [(definitions.compile("delta", name, text, True), by) for text, by in limits.shifts.items()]
    compiled = RowLimits(low, high, shifts)
    if name in compiled.columns:
        raise InputError(
            f"The `bounds` or `delta` of {name!r} depend on that column itself. Use only others."
        )
    return compiled


def _gates_first(conditions: Mapping[Hashable, Variable]) -> dict[Hashable, Variable]:
    try:
        order = list(
            TopologicalSorter({name: conditions[name].columns for name in conditions}).static_order()
        )
    except CycleError as error:
        circle = " on ".join(map(repr, reversed(error.args[1])))
        raise InputError(
            f"`where` goes in a circle: {circle}. Let one of them be filled whatever the others hold."
        ) from None
    return {name: conditions[name] for name in order if name in conditions}
