"""The rows that are imputed together: the whole table, or each group of `by`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

from gpumixgb.device import Array, namespace
from gpumixgb.errors import InputError
from gpumixgb.methods.clusters import Clusters
from gpumixgb.methods.rules import Rule
from gpumixgb.plan.relations import Relations
from gpumixgb.table.column import Column
from gpumixgb.table.matrix import Matrix, gather


@dataclass(frozen=True)
class Part:
    """`rules` has each column of the matrix that may be filled. A group has its `rows` of the table."""

    matrix: Matrix
    rules: Mapping[int, Rule]
    rows: Array | None = None
    relations: Relations = field(default_factory=Relations)
    clusters: Clusters | None = None
    groups: Array | None = None
    """In a batch of small groups, the number of each row's group."""

    @cached_property
    def visit_sequence(self) -> list[int]:
        """The columns with gaps to fill, in order of increasing missingness, but gates before follow-ups."""
        counts = sorted((len(rule.missing), index) for index, rule in self.rules.items())
        return in_order([index for count, index in counts if count], self.rules)

    @cached_property
    def complete_columns(self) -> list[int]:
        """The columns with nothing to fill here, whose observed values could fill new rows."""
        features, rows = self.matrix.features, len(self.matrix.values)
        return [k for k, rule in self.rules.items() if not len(rule.missing) and features[k].gaps < rows]

    @property
    def keeps_gaps(self) -> bool:
        """Whether a completed table may still have gaps."""
        filled = {index: len(rule.missing) for index, rule in self.rules.items()}
        return bool(self.relations.conditions) or any(
            feature.gaps > filled.get(index, 0) for index, feature in enumerate(self.matrix.features)
        )

    def subset(self, rows: Array) -> "Part":
        """Make the part that has these ascending rows."""
        xp, values = namespace(rows), gather(self.matrix.values, rows, range(len(self.matrix.features))).T
        gaps = xp.isnan(values).sum(axis=0).tolist()
        features = [replace(each, gaps=count) for each, count in zip(self.matrix.features, gaps, strict=True)]
        rules = {}
        for index, rule in self.rules.items():
            # Rows that are drawn only for the chain's sake need no donors in a group that has none.
            missing = _places(rule.shown if gaps[index] == len(rows) else rule.missing, rows)
            required = None if rule.required is None else _places(rule.required, rows)
            limits = rule.limits and replace(rule.limits, exact=rule.limits.exact[rows])
            rules[index] = replace(rule, missing=missing, required=required, limits=limits)
        matrix = replace(self.matrix, values=values, features=features)
        return Part(
            matrix, rules, rows, self.relations.subset(rows), self.clusters and self.clusters.subset(rows)
        )


def in_order(indices: Sequence[int], rules: Mapping[int, Rule]) -> list[int]:
    """Reorder columns only so that each comes after those that its rule reads, and beside its fellows."""
    places = {index: place for place, index in enumerate(indices)}
    sequence: list[int] = []

    def visit(columns: Iterable[int]) -> None:
        for index in sorted((index for index in columns if index in places), key=places.__getitem__):
            if places.pop(index, None) is not None:
                visit(rules[index].after)
                sequence.append(index)
                visit(rules[index].beside)

    visit(indices)
    return sequence


def _places(members: Array, rows: Array) -> Array:
    """Find the places, among ascending rows, of those that are also among the ascending `members`."""
    if not len(members):
        return members
    xp = namespace(rows)
    found = xp.minimum(xp.searchsorted(members, rows.astype(members.dtype)), len(members) - 1)
    return xp.flatnonzero(members[found] == rows).astype("int32")


def groups(columns: Sequence[Column]) -> list[Array]:
    """List the rows of each combination of these columns' levels that occurs."""
    xp = namespace(columns[0].values)
    numbers = xp.zeros(len(columns[0].values), dtype="int64")
    for column in columns:
        if count := int(xp.isnan(column.values).sum()):
            raise InputError(
                f"Column {column.name!r} is in `by`, but {count:,} row(s) have a gap or an unknown level "
                "there. Give each row a group, or leave those rows out."
            )
        combined = numbers * len(column.labels) + column.values.astype("int64")
        numbers = xp.unique(combined, return_inverse=True)[1]
    order = xp.argsort(numbers, kind="stable")
    starts = xp.unique(numbers[order], return_index=True)[1].tolist()
    return [order[start:stop] for start, stop in pairwise([*starts, len(order)])]


def describe(columns: Sequence[Column], rows: Array) -> str:
    """Name the group that these rows are in."""
    return ", ".join(f"{each.name}={each.levels[int(each.values[rows[0]])]!r}" for each in columns)
