"""The rows that are imputed together: the whole table, or each group of `by`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import prod

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.errors import InputError
from gpumixgb.methods.rules import Rule
from gpumixgb.table.column import Column
from gpumixgb.table.matrix import Matrix


@dataclass(frozen=True)
class Part:
    """`rules` has each column of the matrix that may be filled. A group has its `rows` of the table."""

    matrix: Matrix
    rules: Mapping[int, Rule]
    rows: Array | None = None
    group: int = 0

    @cached_property
    def wanted(self) -> list[int]:
        """The columns with gaps to fill, in order of increasing missingness."""
        counts = sorted((len(rule.missing), index) for index, rule in self.rules.items())
        return [index for count, index in counts if count]

    def subset(self, group: int, rows: Array) -> "Part":
        """The part that has these ascending rows."""
        xp, values = namespace(rows), self.matrix.values.take(rows, axis=0)
        gaps = xp.isnan(values).sum(axis=0).tolist()
        features = [replace(own, gaps=count) for own, count in zip(self.matrix.features, gaps, strict=True)]
        rules = {}
        for index, rule in self.rules.items():
            missing = rule.missing
            if len(missing):
                found = xp.minimum(xp.searchsorted(missing, rows.astype(missing.dtype)), len(missing) - 1)
                missing = xp.flatnonzero(missing[found] == rows).astype("int32")
            limits = rule.limits and replace(rule.limits, exact=rule.limits.exact[rows])
            rules[index] = replace(rule, missing=missing, limits=limits)
        return Part(replace(self.matrix, values=values, features=features), rules, rows, group)


def groups(columns: Sequence[Column]) -> Iterator[tuple[int, Array]]:
    """Each combination of these columns' levels that occurs: a number for it, and its rows."""
    xp, numbers = namespace(columns[0].values), 0
    if prod(len(column.labels) for column in columns) >= 2**63:
        raise InputError("The columns in `by` have too many combinations. Name fewer.")
    for column in columns:
        if count := int(xp.isnan(column.values).sum()):
            raise InputError(
                f"Column {column.name!r} is in `by`, but {count:,} row(s) have a gap or an unknown level "
                "there. Give each row a group, or leave those rows out."
            )
        numbers = numbers * len(column.labels) + column.values.astype("int64")
    order = xp.argsort(numbers, kind="stable")
    found, starts = map(to_host, xp.unique(numbers[order], return_index=True))  # type: ignore[index]
    for number, (start, stop) in zip(found.tolist(), pairwise([*starts, len(order)]), strict=True):
        yield number, order[start:stop]


def describe(columns: Sequence[Column], rows: Array) -> str:
    """The group that these rows are in."""
    return ", ".join(f"{own.name}={own.levels[int(own.values[rows[0]])]!r}" for own in columns)
