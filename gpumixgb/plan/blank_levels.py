"""Columns that are blank for whole levels of another, such as a cause of death for everyone alive."""

import keyword
from collections.abc import Callable, Iterator, Mapping
from math import log
from typing import Any, NamedTuple

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.process import one_blas_thread
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.matrix import Matrix, gather

_SAMPLE_CELLS, _FEWEST_SAMPLED, _LEVEL_ROWS = 500_000, 2048, 512
_MOST_LEVELS, _MOST_NUMBERS, _FEWEST_ROWS, _FALSE_ALARMS = 64, 12, 10, 1e-3


class BlankLevels(NamedTuple):
    """The `labels` of a `gate` at which `column` is never observed, and how many `rows` they have."""

    column: int
    gate: int
    gate_name: str
    labels: list[Any]
    rows: int

    def condition(self, is_blank: bool) -> str:
        """Write the expression for those rows, or for the others."""
        name = self.gate_name
        name = name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"
        if len(self.labels) == 1:
            return f"{name} {'==' if is_blank else '!='} {self.labels[0]!r}"
        return f"{name} {'in' if is_blank else 'not in'} {self.labels!r}"


def blank_levels(
    matrix: Matrix, gaps: Mapping[int, Array], column_at: Callable[[int], Column]
) -> Iterator[BlankLevels]:
    """Find, for each column, the gate in whose blank levels most of these rows of its `gaps` lie."""
    values, features, xp = matrix.values, matrix.features, namespace(matrix.values)
    tested = [index for index, rows in gaps.items() if len(rows) >= _FEWEST_ROWS]
    rows = xp.arange(
        0, len(values), len(values) // max(_SAMPLE_CELLS // max(len(features), 1), _FEWEST_SAMPLED) + 1
    )
    if not tested or not (levels := _levels(matrix, rows[:: len(rows) // _LEVEL_ROWS + 1])):
        return
    gates, places = np.unique([gate for gate, _ in levels], return_inverse=True)
    cells = xp.asarray([cell for _, cell in levels], dtype="float32")[:, None]
    members = (gather(values, rows, gates.tolist())[xp.asarray(places)] == cells).astype("float32")
    observed = (~xp.isnan(gather(values, rows, tested))).astype("float32")
    with one_blas_thread():  # Other threads would cost more to wake than they save.
        answers = to_host(observed @ members.T)
    is_large, most_chance = to_host(members.sum(axis=1)) >= _FEWEST_ROWS, log(_FALSE_ALARMS / answers.size)
    for index, counts in zip(tested, answers, strict=True):
        found: dict[int, list[Array]] = {}
        for gate, cell in (levels[place] for place in np.flatnonzero((counts == 0) & is_large)):
            is_member = values[:, gate] == np.float32(cell)
            blank, size = gaps[index][is_member[gaps[index]]], int(is_member.sum())
            # Gaps at random may be commoner in one level: allow for half of the others' rate of response.
            chance = (1 + (features[index].gaps - size) / max(len(values) - size, 1)) / 2
            if bool(xp.isnan(values[:, index][is_member]).all()) and len(blank) * log(chance) < most_chance:
                found.setdefault(gate, []).append(blank)
        if found:
            count, gate = max((sum(map(len, blanks)), -gate) for gate, blanks in found.items())
            column = column_at(features[-gate].position)
            labels = [_label(column, float(column.values[blank[0]])) for blank in found[-gate]]
            yield BlankLevels(index, -gate, str(column.name), labels, count)


def _levels(matrix: Matrix, rows: Array) -> list[tuple[int, float]]:
    """List the cells that these rows have, in the columns that have few."""
    sample = np.sort(to_host(gather(matrix.values, rows, range(len(matrix.features)))), axis=1)
    distinct = (np.diff(sample, axis=1) > 0).sum(axis=1) + 1
    return [
        (index, cell)
        for index, feature in enumerate(matrix.features)
        if 1 < distinct[index] <= (_MOST_LEVELS if feature.kind.has_levels else _MOST_NUMBERS)
        and feature.kind is not Kind.TIME
        for cell in np.unique(sample[index][~np.isnan(sample[index])]).tolist()
    ]


def _label(column: Column, value: float) -> Any:
    if column.kind.has_levels:
        return column.levels[int(value)]
    return int(value) + column.origin if value.is_integer() else value
