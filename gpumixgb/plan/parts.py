"""The rows that are imputed together: the whole table, or each group of `by`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from gpumixgb.device import Array, namespace
from gpumixgb.errors import InputError
from gpumixgb.methods.rules import Rule
from gpumixgb.table.column import Column
from gpumixgb.table.matrix import Matrix, gather


@dataclass(frozen=True)
class Part:
    """`rules` has each column of the matrix that may be filled. A group has its `rows` of the table."""

    matrix: Matrix
    rules: Mapping[int, Rule]
    rows: Array | None = None

    @cached_property
    def visit_sequence(self) -> list[int]:
        """The columns with gaps to fill, in order of increasing missingness."""
        counts = sorted((len(rule.missing), index) for index, rule in self.rules.items())
        return [index for count, index in counts if count]

    @cached_property
    def complete_columns(self) -> list[int]:
        """The columns with nothing to fill here, whose observed values could fill new rows."""
        features, rows = self.matrix.features, len(self.matrix.values)
        return [at for at, rule in self.rules.items() if not len(rule.missing) and features[at].gaps < rows]

    @property
    def keeps_gaps(self) -> bool:
        """Whether a completed table may still have gaps."""
        filled = {index: len(rule.missing) for index, rule in self.rules.items()}
        return any(feature.gaps > filled.get(index, 0) for index, feature in enumerate(self.matrix.features))

    def subset(self, rows: Array) -> "Part":
        """The part that has these ascending rows."""
        xp, values = namespace(rows), gather(self.matrix.values, rows, range(len(self.matrix.features))).T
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
        return Part(replace(self.matrix, values=values, features=features), rules, rows)


def groups(columns: Sequence[Column]) -> list[Array]:
    """The rows of each combination of these columns' levels that occurs."""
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
    """The group that these rows are in."""
    return ", ".join(f"{own.name}={own.levels[int(own.values[rows[0]])]!r}" for own in columns)
