"""Filling new rows from a fitted model, by the same sweep as any chain, with no fitting.

A row's draws depend on the seed, the chain and its own cells, and on how many equal rows come before it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpumixgb.device import Array, Device, namespace, to_host
from gpumixgb.engine.chain import Chain, Job
from gpumixgb.engine.hashing import RowGenerator, distinct_keys, row_keys
from gpumixgb.engine.saved.conform import Conformed
from gpumixgb.engine.saved.fitted import ColumnModels, DonorValues, FittedModel
from gpumixgb.errors import InputError
from gpumixgb.methods.base import Sampler, Step
from gpumixgb.methods.column import Target
from gpumixgb.methods.marginal import MarginalFill
from gpumixgb.methods.streams import Purpose, Streams
from gpumixgb.plan.columns import condition
from gpumixgb.plan.derived import Derived, with_derived
from gpumixgb.plan.parts import describe, groups
from gpumixgb.table.base import Table
from gpumixgb.table.completions import Filled
from gpumixgb.table.fill import Fill

# After random donors come a sequential start, and three sweeps with every predictor.
_SWEEPS = 4


def fill_new_rows(model: FittedModel, table: Table, device: Device, m: int) -> Filled:
    """Complete a table by the first m chains. `model` lies on the device, which is current."""
    xp, new = device.xp, Conformed(model, table, device)
    features = [column.feature for column in model.columns]
    masks = {name: condition(name, text, model.names, new.read) for name, text in model.where.items()}
    derived = [
        Derived.of(name, text, model.names, new.read, features) for name, text in model.derived.items()
    ]
    to_fill = {index: new.gaps[index] & masks.get(features[index].name, True) for index in model.fillable}
    # An unseen level is drawn like a gap, so that it can predict, but stays as it is.
    unknown = {
        index: mask | (xp.isnan(new.values[:, index]) & ~new.gaps[index]) for index, mask in to_fill.items()
    }
    pieces: dict[int, list[Fill]] = {}
    for models, rows in _groups(model, new, to_fill):
        missing = {index: xp.flatnonzero(mask[rows]) for index, mask in unknown.items()}
        for index, fill in _fills(model, models, new.values[rows], missing, derived, device, m):
            drawn = rows[fill.missing]
            if len(gaps := xp.flatnonzero(to_fill[index][drawn])):
                pieces.setdefault(index, []).append(Fill.of(drawn[gaps], fill.cells[:, gaps]))
    fills = {
        new.positions[index]: _with_values(Fill.joined(parts), model.columns[index], table.n_rows)
        for index, parts in pieces.items()
    }
    computed = {}
    for column in derived:
        position = new.position(column.name)
        with table.device.current():
            values = table.column(position).values
        computed[position] = (
            column,
            xp.flatnonzero(xp.isnan(device.asarray(values)) & masks.get(column.name, True)),
        )
    levels = {
        position for position, feature in zip(new.positions, features, strict=True) if feature.kind.has_levels
    }
    with table.device.current():
        return with_derived(table, fills, levels, m, computed, new.position)


def _groups(
    model: FittedModel, new: Conformed, to_fill: dict[int, Array]
) -> Iterator[tuple[list[ColumnModels], Array]]:
    """Give the rows that have something to fill, group by group, with that group's models."""
    xp = namespace(new.values)
    incomplete = xp.zeros(len(new.values), dtype=bool)
    for mask in to_fill.values():
        incomplete |= mask
    rows = xp.flatnonzero(incomplete)
    if not len(rows):
        return
    if not model.by:
        yield model.groups[()], rows
        return
    columns = [replace(new.columns[index], values=new.columns[index].values[rows]) for index in model.by]
    for group in groups(columns):
        models = model.groups.get(tuple(int(column.values[group[0]]) for column in columns), [])
        for index in to_fill.keys() - {column.index for column in models}:
            if bool(to_fill[index][rows[group]].any()):
                raise InputError(
                    f"The model has no donor for {model.columns[index].feature.name!r} where "
                    f"{describe(columns, group)}. Fit it on rows of that group."
                )
        yield models, rows[group]


@dataclass(frozen=True)
class _RowStreams(Streams):
    """Streams in which each row has its own numbers. `keys` has each target's index, and its rows' keys."""

    keys: Sequence[tuple[int, Array]]

    def generator(self, purpose: Purpose, iteration: int = 0, turn: int = 0, sweep: int = 0) -> Any:
        index, keys = self.keys[turn]
        return RowGenerator(keys, (self.seed, Purpose.NEW_ROWS, self.chain, iteration, index))

    def library_seed(self, iteration: int, turn: int) -> int:
        return 0


@dataclass(frozen=True)
class _StoredSamplers:
    models: Sequence[ColumnModels]
    chain: int

    def fit(self, step: Step) -> Sampler:
        models = self.models[step.turn]
        return (models.first_samplers if step.iteration == 1 and models.first_samplers else models.samplers)[
            self.chain
        ]


def _fills(
    model: FittedModel,
    models: Sequence[ColumnModels],
    values: Array,
    missing: dict[int, Array],
    derived: Sequence[Derived],
    device: Device,
    m: int,
) -> Iterator[tuple[int, Fill]]:
    """Give, for each column that is drawn, a fill whose donors are places in its `DonorValues`."""
    xp, keys = device.xp, distinct_keys(row_keys(values))
    models = [column for column in models if len(missing[column.index])]
    targets = [
        Target(
            **vars(model.observed(column)),
            index=column.index,
            observed=column.places,
            missing=missing[column.index],
        )
        for column in models
    ]
    computed = [
        (column, xp.flatnonzero(xp.isnan(values[:, column.index]))) for column in derived if column.feature
    ]
    job, draws = Job(values, targets, computed, "sample"), []
    target_keys = [(target.index, keys[target.missing]) for target in targets]
    for number in range(m):
        streams, start = _RowStreams(device, model.seed, number, target_keys), MarginalFill("sample")
        generators = (streams.generator(Purpose.START, turn=turn) for turn in range(len(targets)))
        chain = Chain(
            job, streams, [start.draw(each, values, each.missing, next(generators)) for each in targets]
        )
        # A lone column's predictors never change, so only its last draw counts.
        for iteration in range(1 if len(targets) > 1 else _SWEEPS, _SWEEPS + 1):
            chain.sweep(_StoredSamplers(models, number), iteration)
        draws.append(chain.draws)
    for column, target in zip(models, targets, strict=True):
        drawn = [chain[target.index] for chain in draws]
        if drawn[0].donors is None:
            yield target.index, Fill(target.missing, values=xp.stack([draw.exact for draw in drawn]))
        else:
            yield target.index, Fill(target.missing, column.places[xp.stack([draw.donors for draw in drawn])])


def _with_values(fill: Fill, column: DonorValues, n_rows: int) -> Fill:
    """Give the fill its values as an Arrow array. Levels all come along, so that types follow no draw."""
    if fill.donors is None:
        fill = fill.from_extra(n_rows)
        return replace(fill, extra=fill.extra.cast(column.values.type, safe=False))
    extra, places = column.values, fill.donors
    if not column.feature.kind.has_levels:
        used, places = namespace(places).unique(places.ravel(), return_inverse=True)
        extra, places = extra.take(to_host(used)), places.reshape(fill.donors.shape)
    return Fill(fill.missing, n_rows + places.astype("int64"), extra=extra)
