"""What a table cannot answer, or seems to hold by mistake, said by name before anything is imputed."""

from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.errors import SuspectedCodeWarning, UnanswerableWarning
from gpumixgb.plan.blank_levels import blank_levels
from gpumixgb.plan.parts import Part
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.sentinels import suspected_code

_FIRST_ROWS, _MOST_NAMED = 2048, 5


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
    gaps = {index: part.rules[index].shown for index in part.visit_sequence}
    if blanks := list(blank_levels(part.matrix, gaps, column_at)):
        names = [part.matrix.features[blank.column].name for blank in blanks]
        problems = [
            f"{name!r} is blank in all {blank.rows:,} rows where {blank.condition(True)}"
            for name, blank in zip(names, blanks, strict=True)
        ]
        where = {
            name: blank.condition(False) for name, blank in zip(names[:_MOST_NAMED], blanks, strict=False)
        }
        yield UnanswerableWarning(
            f"{_listed(problems)}. Those rows have no donors like them, and are filled from the others. "
            f"If the gaps mean 'does not apply', keep them: where={where}."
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
    apart = gaps[indices] + gaps[indices, None] >= len(values)
    np.fill_diagonal(apart, False)
    stride = 8 * (len(values) // _FIRST_ROWS) + 8
    # Most pairs meet in a few rows from all over the table, so each finer sample has few left to look at.
    while stride > 1 and apart.any():
        stride = max(stride // 8, 1)
        bits = np.zeros((len(indices), -(-len(range(0, len(values), stride)) // 8)), dtype="uint8")
        for place in np.flatnonzero(apart.any(axis=1)).tolist():
            bits[place] = np.packbits(to_host(~xp.isnan(values[::stride, int(indices[place])])))
        forms: dict[bytes, list[int]] = {}
        is_seen = bits.any(axis=1)
        for place in np.flatnonzero(is_seen).tolist():  # The columns of one form are tested together.
            forms.setdefault((apart[place] & is_seen).tobytes(), []).append(place)
        for key, members in forms.items():
            partners = np.flatnonzero(np.frombuffer(key, dtype=bool))
            others = bits[partners]
            for place in np.array(members)[(bits[members] & np.bitwise_or.reduce(others)).any(axis=1)]:
                apart[place, partners] = apart[partners, place] = ~(others & bits[place]).any(axis=1)
    lacking = {}
    for index in indices[apart.any(axis=1)].tolist():
        if index not in part.rules or len(part.rules[index].shown) < features[index].gaps:
            lacking[index] = _in_result(part, index)
    return [
        (features[first].name, features[second].name)
        for first, second in indices[np.argwhere(np.triu(apart))].tolist()
        if first not in lacking or second not in lacking or bool((lacking[first] & lacking[second]).any())
    ]
