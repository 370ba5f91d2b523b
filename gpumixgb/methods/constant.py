"""Columns that have one value in each cluster, or in each group of a second id."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpumixgb.device import Array, namespace
from gpumixgb.methods.base import Sampler, Step
from gpumixgb.methods.clusters import Clusters
from gpumixgb.methods.column import Draw, ObservedColumn, Target
from gpumixgb.methods.grouping import Grouping
from gpumixgb.table.matrix import Matrix

# A second id must show that a column is constant: the log of the chance that it only seems to be.
_BY_CHANCE = -15.0


def group_table(values: Array, grouping: Grouping, coded: Sequence[int]) -> Array:
    """Make a matrix with a row for each group: its means, or its first row's level in the `coded` columns."""
    table = namespace(values).empty((values.shape[1], grouping.count), dtype="float32")
    for index, column in enumerate(values.T):
        table[index] = column[grouping.examples] if index in coded else grouping.means(column)
    return table.T


@dataclass(frozen=True)
class GroupSampler:
    """Gives a row its group's `known` donor. Groups with none, marked -1, are drawn once each by `sampler`.

    That draws from `column`, whose donors stand for these `donors` of the table's rows. `second_id` is the
    column of the matrix that makes the groups, or None for the clusters. A sampler that is kept has no
    `grouping`. New rows give it one, and a `generator` for their unknown groups.
    """

    known: Array
    sampler: Sampler | None
    donors: Array
    class_starts: Array | None
    coded: list[int]
    second_id: int | None
    grouping: Grouping | None = None
    table: Array | None = None
    generator: Any = None

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        assert self.grouping is not None
        xp, donors = namespace(values), self.known
        if self.sampler is not None and len(unknown := xp.flatnonzero(donors < 0)):
            generator = self.generator or generator
            labels, cells = column.labels[self.donors], column.cells[self.donors]
            groups = ObservedColumn(column.feature, labels, cells, column.classes, self.class_starts, None)
            table = group_table(values, self.grouping, self.coded) if self.table is None else self.table
            draw = self.sampler.draw(groups, table, unknown, generator)
            # Only a donor keeps a known value exactly, and a column's fills are all of one kind.
            draw = (
                groups.from_labels(draw.required_values(), False, generator) if draw.donors is None else draw
            )
            donors = donors.copy()
            donors[unknown] = self.donors[draw.donors]
        return Draw(donors=donors[self.grouping.codes[rows]])

    def keep_constant(self, target: Target, draw: Draw, preferred: Array) -> Draw:
        """Undo what rules, which go row by row, did to the column's known values and to its constancy.

        A group with no known value takes the draw of its first row, or of its first `preferred` one.
        """
        assert self.grouping is not None
        xp, codes = namespace(target.missing), self.grouping.codes[target.missing]
        known, first = self.known[codes], Grouping(codes, self.grouping.count).first_rows(preferred)[codes]
        if draw.exact is None:
            assert draw.donors is not None
            return Draw(donors=xp.where(known < 0, draw.donors[first], known))
        assert target.limits is not None
        return target.from_exact(xp.where(known < 0, draw.exact[first], target.limits.exact[known]))


@dataclass(frozen=True)
class ConstantColumn:
    """A column whose observed rows agree within every group. `target` is that column with a row a group."""

    target: Target
    blank: GroupSampler

    @classmethod
    def find(cls, matrix: Matrix, target: Target, clusters: Clusters) -> "ConstantColumn | None":
        """Find the largest groups within which the column is constant, if there are any."""
        column, xp = matrix.values[:, target.index], namespace(matrix.values)
        found: list[tuple[int | None, Grouping]] = []
        rows = xp.arange(len(column)) if clusters.second_ids else None
        if clusters.grouping.chance_of_constancy(column) is not None:
            found.append((None, clusters.grouping))
            rows = clusters.grouping.known_rows(column)  # A cluster's rows are no evidence for a second id.
            rows = rows[rows >= 0]
        for index, grouping in clusters.second_ids.items():
            if index not in target.excluded_predictors and grouping.chance_of_constancy(column) is not None:
                # Nor are rows with no id: all who answer a follow-up agree on its gate.
                cells = xp.where(xp.isnan(matrix.values[:, index]), xp.nan, column)[rows]
                chance = Grouping(grouping.codes[rows], grouping.count).chance_of_constancy(cells)
                found += [(index, grouping)] * ((chance or 0) < _BY_CHANCE)
        if not found or target.is_constant:
            return None
        second_id, grouping = min(found, key=lambda pair: pair[1].count)
        known = grouping.known_rows(column)
        known = xp.where(known < 0, -1, target.donors_at(known))
        donors = xp.sort(known[known >= 0])
        class_starts = None if target.class_starts is None else xp.searchsorted(donors, target.class_starts)
        needed = grouping.codes[target.missing]
        groups = replace(
            target,
            feature=replace(target.feature, gaps=grouping.count - len(donors)),
            labels=target.labels[donors],
            cells=target.cells[donors],
            class_starts=class_starts,
            limits=None,
            observed=grouping.codes[target.observed[donors]],
            missing=xp.unique(needed[known[needed] < 0]),
        )
        coded = [index for index, feature in enumerate(matrix.features) if feature.levels > 2]
        return cls(groups, GroupSampler(known, None, donors, class_starts, coded, second_id, grouping))

    @property
    def needs_model(self) -> bool:
        return bool(len(self.target.missing))

    def step(self, step: Step) -> Step:
        """Give the same step on the table that has a row for each group."""
        assert self.blank.grouping is not None
        return step._replace(
            values=group_table(step.values, self.blank.grouping, self.blank.coded), target=self.target
        )

    def sampler(self, step: Step, fit: Callable[[Step], Sampler] | None, for_new_rows: bool) -> GroupSampler:
        if fit is None:
            return self.blank
        step = self.step(step)
        sampler = replace(self.blank, sampler=fit(step))
        return replace(sampler, grouping=None) if for_new_rows else replace(sampler, table=step.values)
