"""What a table cannot answer, or seems to hold by mistake, said by name before anything is imputed."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from math import log

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.plan.parts import Part
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.matrix import gather
from gpumixgb.table.sentinels import SuspectedCodeWarning, suspected_code

_FIRST_ROWS, _SAMPLE_CELLS, _MOST_NAMED = 2048, 500_000, 5
_MOST_LEVELS, _MOST_NUMBERS, _FEWEST_ROWS, _FALSE_ALARMS = 64, 12, 10, 1e-3


class UnanswerableWarning(UserWarning):
    """Gaps are filled although no observed row shows what they should hold."""


def doubts(
    part: Part, column_at: Callable[[int], Column], apart: Sequence[tuple[Hashable, Hashable]]
) -> Iterator[Warning]:
    """Give the warnings about a whole table, whose pairs of columns that are `apart` are known."""
    if apart:
        pairs = _listed([f"{first!r} and {second!r}" for first, second in apart])
        yield UnanswerableWarning(
            f"No row has a value for both {pairs}. The data cannot say how such columns are related, so a "
            "model may hold only one of a pair."
        )
    if blanks := list(_blank_levels(part, column_at)):
        name, _, condition = blanks[0]
        yield UnanswerableWarning(
            f"{_listed([problem for _, problem, _ in blanks])}. Those rows have no donors like them, and are "
            f"filled from the others. If the gaps mean 'does not apply', keep them: where={{{name!r}: "
            f"{condition!r}}}."
        )
    for feature in part.matrix.features:
        is_number = feature.kind in (Kind.NUMBER, Kind.INTEGER)
        if is_number and (code := suspected_code(column_at(feature.position))) is not None:
            yield SuspectedCodeWarning(
                f"Column {feature.name!r} holds {code:.10g}, far outside its other values. If that is a "
                "code for a missing value, make it a gap first: otherwise fills will copy it."
            )


def _listed(texts: list[str]) -> str:
    return "; ".join(texts[:_MOST_NAMED]) + f"; and {len(texts) - _MOST_NAMED:,} more" * (
        len(texts) > _MOST_NAMED
    )


def _in_result(part: Part, index: int) -> Array:
    """Mark the rows in which a completed table may have a value."""
    has_value = ~namespace(part.matrix.values).isnan(part.matrix.values[:, index])
    has_value[part.rules[index].shown if index in part.rules else slice(0)] = True
    return has_value


def never_together(part: Part) -> list[tuple[Hashable, Hashable]]:
    """List the pairs of columns that no row observes both of, but that completed rows will both have."""
    values, features, xp = part.matrix.values, part.matrix.features, namespace(part.matrix.values)
    computed = {derived.index for derived in part.relations.derived}
    gaps = np.array([0 if index in computed else feature.gaps for index, feature in enumerate(features)])
    indices = np.flatnonzero(gaps + gaps.max(initial=0) >= len(values))
    apart = np.triu(gaps[indices] + gaps[indices, None] >= len(values), 1)
    start, stop = 0, _FIRST_ROWS
    # Most pairs meet in the first rows, so each longer stretch has few left to look at.
    while start < len(values) and apart.any():
        bits = np.zeros((len(indices), -(-(min(stop, len(values)) - start) // 8)), dtype="uint8")
        for place in np.flatnonzero(apart.any(axis=0) | apart.any(axis=1)):
            bits[place] = np.packbits(to_host(~xp.isnan(values[start:stop, int(indices[place])])))
        key, union = b"", bits[0]
        for place in np.flatnonzero(apart.any(axis=1)):
            if key != apart[place].tobytes():  # The columns of one form share their partners.
                key, union = apart[place].tobytes(), np.bitwise_or.reduce(bits[apart[place]])
            if (bits[place] & union).any():
                apart[place, apart[place].copy()] = ~(bits[apart[place]] & bits[place]).any(axis=1)
        start, stop = stop, 4 * stop
    lacking = {}
    for index in indices[apart.any(axis=0) | apart.any(axis=1)].tolist():
        if index not in part.rules or len(part.rules[index].shown) < features[index].gaps:
            lacking[index] = _in_result(part, index)
    return [
        (features[first].name, features[second].name)
        for first, second in indices[np.argwhere(apart)].tolist()
        if first not in lacking or second not in lacking or bool((lacking[first] & lacking[second]).any())
    ]


def _blank_levels(part: Part, column_at: Callable[[int], Column]) -> Iterator[tuple[Hashable, str, str]]:
    """Find each column that is filled in whole levels of another in which it is never observed.

    Each comes with those words, and with a condition that would keep the gaps.
    """
    values, features, xp = part.matrix.values, part.matrix.features, namespace(part.matrix.values)
    drawn = [index for index in part.visit_sequence if len(part.rules[index].shown) >= _FEWEST_ROWS]
    if not drawn:
        return
    rows = xp.arange(0, len(values), len(values) // max(_SAMPLE_CELLS // len(features), _FIRST_ROWS) + 1)
    first = np.sort(to_host(gather(values, rows[:: len(rows) // 256 + 1], range(len(features)))), axis=1)
    distinct = (np.diff(first, axis=1) > 0).sum(axis=1) + 1
    gates = [
        index
        for index, feature in enumerate(features)
        if distinct[index] <= (_MOST_LEVELS if feature.kind.has_levels else _MOST_NUMBERS)
        and feature.kind is not Kind.TIME
        and distinct[index] > 1
    ]
    if not gates:
        return
    levels = [(gate, cell) for gate in gates for cell in np.unique(first[gate][~np.isnan(first[gate])])]
    places, cells = (
        xp.asarray(each) for each in ([gates.index(g) for g, _ in levels], [c for _, c in levels])
    )
    members = (gather(values, rows, gates)[places] == cells[:, None]).astype("float32")
    observed = (~xp.isnan(gather(values, rows, drawn))).astype("float32")
    sizes, answers = to_host(members.sum(axis=1)), to_host(observed @ members.T)
    most_chance = log(_FALSE_ALARMS / answers.size)
    for index, counts in zip(drawn, answers, strict=True):
        suspects: dict[int, list[float]] = {}
        for place in np.flatnonzero((counts == 0) & (sizes >= _FEWEST_ROWS)):
            suspects.setdefault(levels[place][0], []).append(float(levels[place][1]))
        blanks = {
            gate: _blank_rows(part, index, gate, cells, most_chance) for gate, cells in suspects.items()
        }
        gate = max(blanks, key=lambda gate: sum(map(len, blanks[gate])), default=None)
        if gate is not None and blanks[gate]:
            column, name = column_at(features[gate].position), features[index].name
            codes = [float(column.values[blank[0]]) for blank in blanks[gate]]
            labels = [
                column.levels[int(k)] if column.kind.has_levels else _plain(k + column.origin) for k in codes
            ]
            spelled = str(column.name) if str(column.name).isidentifier() else f"`{column.name}`"
            is_in, is_out = ("==", "!=") if len(labels) == 1 else ("in", "not in")
            shown, count = repr(labels[0] if len(labels) == 1 else labels), sum(map(len, blanks[gate]))
            problem = f"{name!r} is blank in all {count:,} rows where {spelled} {is_in} {shown}"
            yield name, problem, f"{spelled} {is_out} {shown}"


def _plain(number: float) -> float:
    return int(number) if number.is_integer() else number


def _blank_rows(part: Part, index: int, gate: int, cells: list[float], most_chance: float) -> list[Array]:
    """Give the rows to fill in each of a gate's levels that has no donor, and is too large for chance."""
    values, xp, found = part.matrix.values, namespace(part.matrix.values), []
    shown, gaps = part.rules[index].shown, part.matrix.features[index].gaps
    for cell in cells:
        members = values[:, gate] == np.float32(cell)
        rows, size = shown[members[shown]], int(members.sum())
        # Gaps at random may be commoner in one level: allow for half of the others' rate of response.
        chance = (1 + (gaps - size) / max(len(values) - size, 1)) / 2
        if bool(xp.isnan(values[:, index][members]).all()) and len(rows) * log(chance) < most_chance:
            found.append(rows)
    return found
