"""Filling new rows from kept steps. A row's draws depend on the seed, the chain and its own cells alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from gpumixgb.device import Array, Device, namespace, to_host
from gpumixgb.engine.chain import Purpose
from gpumixgb.engine.keys import row_keys, uniforms
from gpumixgb.errors import InputError
from gpumixgb.imputer.conform import Conformed
from gpumixgb.imputer.kept import Kept, Steps, Stock
from gpumixgb.methods.target import Draw, draw_below
from gpumixgb.study.columns import condition
from gpumixgb.study.derived import Derived, with_derived
from gpumixgb.study.parts import describe, groups
from gpumixgb.table.base import Table
from gpumixgb.table.completions import Filled
from gpumixgb.table.fill import Fill

_SWEEPS = 3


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
        chains = _Chains(
            kept, steps, new.values[rows], {at: own[rows] for at, own in unknown.items()}, derived
        )
        for index, fill in chains.fills(m):
            own = xp.flatnonzero(wanted[index][rows[fill.missing]])
            cells = (None if array is None else array[:, own] for array in (fill.donors, fill.values))
            if len(own):
                pieces.setdefault(index, []).append(Fill(rows[fill.missing[own]], *cells))
    fills = {
        new.positions[index]: _from_stock(Fill.joined(own), kept.stocks[index], table.n_rows)
        for index, own in pieces.items()
    }
    computed = {}
    for own in derived:
        with table.device.current():
            values = table.column(new.position(own.name)).values
        gaps = xp.flatnonzero(xp.isnan(device.asarray(values)) & masks.get(own.name, True))
        computed[new.position(own.name)] = own, gaps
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
    columns = [replace(new.columns[index], values=new.columns[index].values[rows]) for index in kept.by]
    if len(rows) and not columns:
        yield kept.groups[0], rows
    elif len(rows):
        for number, own in groups(columns):
            steps = kept.groups.get(number, [])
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

        def random(step: Steps, rows: Array, sweep: int) -> Array:
            return uniforms(
                self._keys[rows], (self._kept.seed, Purpose.NEW_ROWS, chain, sweep, step.index), 3
            )

        def put(step: Steps, rows: Array, draw: Draw) -> Draw:
            cells = self._kept.stocks[step.index].cells
            values[rows, step.index] = draw.values if draw.picks is None else cells[step.slots[draw.picks]]
            for derived, own in self._derived:
                derived.update(values, own)
            return draw

        # A lone column's predictors never change, so only its last draw counts.
        sweeps = range(-1, _SWEEPS + 1) if len(self._turns) > 1 else [_SWEEPS]
        for sweep in sweeps:
            draws = []
            for step, rows in self._turns:
                drawn = random(step, rows, sweep + 1)
                if sweep < 0:
                    draw = Draw(picks=draw_below(len(step.slots), drawn[0]))
                else:
                    sampler = (step.first if step.first and not sweep else step.then)[chain]
                    draw = step.known.settle(sampler.draw(step.known, values, rows, drawn), drawn[2])
                draws.append(put(step, rows, draw))
        return draws


def _from_stock(fill: Fill, stock: Stock, n_rows: int) -> Fill:
    """The fill with its values as an Arrow array. Levels all come along, so that types follow no draw."""
    xp = namespace(fill.missing)
    if fill.donors is None:
        extra, slots = (
            pa.array(to_host(fill.values).ravel()),
            xp.arange(fill.values.size).reshape(fill.values.shape),
        )
        extra = extra.cast(stock.values.type, safe=False)
    elif stock.feature.kind.has_levels:
        extra, slots = stock.values, fill.donors
    else:
        used, slots = xp.unique(fill.donors.ravel(), return_inverse=True)
        extra, slots = stock.values.take(to_host(used)), slots.reshape(fill.donors.shape)
    return Fill(fill.missing, n_rows + slots.astype("int64"), extra=extra)
