"""Filling new rows from kept steps. A row's draws depend on the seed, the chain and its own cells alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpumixgb.device import Array, Device, namespace, to_host
from gpumixgb.engine.chain import Purpose
from gpumixgb.engine.keys import row_keys, uniforms
from gpumixgb.errors import InputError
from gpumixgb.imputer.conform import Conformed
from gpumixgb.imputer.kept import Kept, Steps, Stock
from gpumixgb.methods.target import Draw, draw_below
from gpumixgb.plan.columns import condition
from gpumixgb.plan.derived import Derived, with_derived
from gpumixgb.plan.parts import describe, groups
from gpumixgb.table.base import Table
from gpumixgb.table.completions import Filled
from gpumixgb.table.fill import Fill

# Random donors, a sequential start, and three passes with every predictor.
_SWEEPS = 5


def apply(kept: Kept, table: Table, device: Device, m: int) -> Filled:
    """The first m chains' completions of a table. `kept` lies on the device, which is current."""
    xp, new = device.xp, Conformed(kept, table, device)
    features = [stock.feature for stock in kept.stocks]
    masks = {name: condition(name, text, kept.names, new.read) for name, text in kept.where.items()}
    derived = [Derived.of(name, text, kept.names, new.read, features) for name, text in kept.derived.items()]
    wanted = {index: new.gaps[index] & masks.get(features[index].name, True) for index in kept.fillable}
    # An unseen level is drawn like a gap, so that it can predict, but stays as it is.
    unknown = {
        index: own | (xp.isnan(new.values[:, index]) & ~new.gaps[index]) for index, own in wanted.items()
    }
    pieces: dict[int, list[Fill]] = {}
    for steps, rows in _groups(kept, new, wanted):
        own_unknown = {index: mask[rows] for index, mask in unknown.items()}
        for index, fill in _Chains(kept, steps, new.values[rows], own_unknown, derived).fills(m):
            drawn = rows[fill.missing]
            if len(gaps := xp.flatnonzero(wanted[index][drawn])):
                pieces.setdefault(index, []).append(Fill.of(drawn[gaps], fill.cells[:, gaps]))
    fills = {
        new.positions[index]: _from_stock(Fill.joined(own), kept.stocks[index], table.n_rows)
        for index, own in pieces.items()
    }
    computed = {}
    for own in derived:
        position = new.position(own.name)
        with table.device.current():
            values = table.column(position).values
        computed[position] = own, xp.flatnonzero(xp.isnan(device.asarray(values)) & masks.get(own.name, True))
    levels = {position for position, own in zip(new.positions, features, strict=True) if own.kind.has_levels}
    with table.device.current():
        return with_derived(table, fills, levels, m, computed, new.position)


def _groups(kept: Kept, new: Conformed, wanted: dict[int, Array]) -> Iterator[tuple[list[Steps], Array]]:
    """The rows that have something to fill, group by group, with that group's steps."""
    xp = namespace(new.values)
    needy = xp.zeros(len(new.values), dtype=bool)
    for mask in wanted.values():
        needy |= mask
    rows = xp.flatnonzero(needy)
    if not len(rows):
        return
    if not kept.by:
        yield kept.groups[()], rows
        return
    columns = [replace(new.columns[index], values=new.columns[index].values[rows]) for index in kept.by]
    for own in groups(columns):
        steps = kept.groups.get(tuple(int(column.values[own[0]]) for column in columns), [])
        for index in wanted.keys() - {step.index for step in steps}:
            if bool(wanted[index][rows[own]].any()):
                raise InputError(
                    f"The model has no donor for {kept.stocks[index].feature.name!r} where "
                    f"{describe(columns, own)}. Fit it on rows of that group."
                )
        yield steps, rows[own]


class _Chains:
    """Algorithm 1's loop with no fitting, on a block of the matrix."""

    def __init__(
        self,
        kept: Kept,
        steps: Sequence[Steps],
        values: Array,
        unknown: dict[int, Array],
        derived: Sequence[Derived],
    ) -> None:
        xp = namespace(values)
        self._kept, self._values, self._keys = kept, values, row_keys(values)
        self._turns = [(step, rows) for step in steps if len(rows := xp.flatnonzero(unknown[step.index]))]
        self._derived = [
            (own, xp.flatnonzero(xp.isnan(values[:, own.index]))) for own in derived if own.feature
        ]
        for own, rows in self._derived:
            own.update(values, rows)

    def fills(self, m: int) -> Iterator[tuple[int, Fill]]:
        """For each column that is drawn, a fill whose donors are places in its stock."""
        xp, chains = namespace(self._values), [self._run(chain) for chain in range(m)]
        for (step, rows), draws in zip(self._turns, zip(*chains, strict=True), strict=True):
            if draws[0].picks is None:
                yield step.index, Fill(rows, values=xp.stack([draw.exact for draw in draws]))
            else:
                yield step.index, Fill(rows, donors=step.slots[xp.stack([draw.picks for draw in draws])])

    def _run(self, chain: int) -> list[Draw]:
        values = self._values.copy()
        # A lone column's predictors never change, so only its last draw counts.
        for sweep in range(_SWEEPS) if len(self._turns) > 1 else [_SWEEPS - 1]:
            draws = []
            for step, rows in self._turns:
                draws.append(self._draw(values, step, rows, chain, sweep))
                self._put(values, step, rows, draws[-1])
        return draws

    def _draw(self, values: Array, step: Steps, rows: Array, chain: int, sweep: int) -> Draw:
        salt = self._kept.seed, Purpose.NEW_ROWS, chain, sweep, step.index
        random = uniforms(self._keys[rows], salt, 3)
        if sweep == 0:
            return Draw(picks=draw_below(len(step.slots), random[0]))
        samplers = step.first if sweep == 1 and step.first else step.then
        return step.known.settle(samplers[chain].draw(step.known, values, rows, random), random[2])

    def _put(self, values: Array, step: Steps, rows: Array, draw: Draw) -> None:
        cells = self._kept.stocks[step.index].cells
        values[rows, step.index] = draw.values if draw.picks is None else cells[step.slots[draw.picks]]
        for derived, gaps in self._derived:
            derived.update(values, gaps)


def _from_stock(fill: Fill, stock: Stock, n_rows: int) -> Fill:
    """The fill with its values as an Arrow array. Levels all come along, so that types follow no draw."""
    if fill.donors is None:
        fill = fill.from_extra(n_rows)
        return replace(fill, extra=fill.extra.cast(stock.values.type, safe=False))
    extra, slots = stock.values, fill.donors
    if not stock.feature.kind.has_levels:
        used, slots = namespace(slots).unique(slots.ravel(), return_inverse=True)
        extra, slots = extra.take(to_host(used)), slots.reshape(fill.donors.shape)
    return Fill(fill.missing, n_rows + slots.astype("int64"), extra=extra)
