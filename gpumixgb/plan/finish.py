"""From the chains' draws to the completed tables: follow-ups are blanked, and derived columns computed."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial

from gpumixgb.device import Array, namespace
from gpumixgb.plan.derived import Derived
from gpumixgb.plan.expressions import evaluate
from gpumixgb.plan.relations import Relations
from gpumixgb.table.base import Table
from gpumixgb.table.fill import Fill
from gpumixgb.table.grid import Grid, typed
from gpumixgb.table.matrix import Feature


def final_fills(
    table: Table,
    relations: Relations,
    features: Sequence[Feature],
    drawn: Mapping[int, Fill],
    m: int,
    position_of: Callable[[Hashable], int],
    in_table: Callable[[int, Fill], tuple[int, Fill]],
) -> dict[int, Fill]:
    """Give the fills of a table by position, from those `drawn` for the columns of the matrix.

    `in_table` gives such a column's position, and its fill with donors and types that are the table's.
    """
    shown = {
        index: namespace(mask).tile(mask[drawn[index].missing], (m, 1))
        for index, mask in relations.masks.items()
        if index in drawn
    }
    related = {features[index].name: index for index in drawn if features[index].name in relations.values}
    computed = (
        _apply(relations, related, drawn, shown, m) if relations.conditions or relations.derived else []
    )
    fills = {}
    for index, fill in drawn.items():
        position, fill = in_table(index, fill)
        fills[position] = fill.only(shown[index]) if index in shown else fill
    for derived, fill in computed:
        position = position_of(derived.name)
        with table.device.current():
            is_floating = table.column(position).floating and derived.time_type is None
        if not is_floating or derived.column.origin:
            fill = fill.from_extra(table.n_rows, partial(typed, derived.column, derived.time_type))
        fills[position] = fill
    return {position: fill for position, fill in fills.items() if len(fill.missing)}


def _apply(
    relations: Relations,
    related: Mapping[Hashable, int],
    drawn: Mapping[int, Fill],
    shown: dict[int, Array],
    m: int,
) -> list[tuple[Derived, Fill]]:
    """Compute each imputation's derived columns, and mark in `shown` the follow-ups that it has."""
    xp = namespace(next(iter(relations.values.values())))
    rows = {
        each.name: xp.flatnonzero(
            xp.isnan(relations.values[each.name])
            & relations.masks.get(-1 if each.index is None else each.index, True)
        )
        for each in relations.derived
    }
    results = {name: xp.empty((m, len(gaps))) for name, gaps in rows.items()}
    undefined = {name: xp.zeros(len(gaps), dtype=bool) for name, gaps in rows.items()}
    for index in related.values():
        shown.setdefault(index, xp.ones((m, len(drawn[index].missing)), dtype=bool))
    values = {name: column.copy() if name in related else column for name, column in relations.values.items()}
    gates_first = [name for name in related if name not in relations.conditions]
    gates_first += [name for name in relations.conditions if name in related]
    for number in range(m):
        for name in gates_first:
            fill, is_shown = drawn[related[name]], shown[related[name]][number]
            if name in relations.conditions:
                is_shown &= evaluate(relations.conditions[name], values, fill.missing) == 1
            cells = (
                fill.values[number] if fill.donors is None else relations.of_donors(name, fill.donors[number])
            )
            values[name][fill.missing] = xp.where(is_shown, cells, xp.nan)
        for each in relations.derived:
            results[each.name][number] = result = each.compute(values, rows[each.name])
            is_due = each.condition is None or evaluate(each.condition, values, rows[each.name]) == 1
            undefined[each.name] |= xp.isnan(result) & is_due
    computed = []
    for each in relations.derived:
        if count := int(undefined[each.name].sum()):
            warnings.warn(
                f"Column {each.name!r} keeps {count:,} gap(s), where {each.variable.text!r} has no finite "
                "value. Fill its sources, give them `bounds`, or say by `where` which rows it is for.",
                stacklevel=2,
            )
        result = _tidied(results[each.name], each)
        computed.append((each, Fill(rows[each.name], values=result).only(~xp.isnan(result))))
    return computed


def _tidied(values: Array, derived: Derived) -> Array:
    """Remove the floating-point error from results that lie on the column's grid, such as 0.1 + 0.2."""
    xp = namespace(values)
    if not values.size or bool(xp.isnan(derived.column.values).all()):
        return values
    grid = Grid.of(derived.column)
    snapped = grid.snap(values)
    # Sources of 32 bits leave a larger error, which is still tiny beside the grid's step.
    of_float32 = (1e-6 * xp.nan_to_num(abs(values)).max()).clip(None, 1e-3 * grid.spacing)
    tolerance = xp.maximum(1e-9 * abs(values).clip(1e-3, None), of_float32)
    return xp.where(abs(snapped - values) <= tolerance, snapped, values)
