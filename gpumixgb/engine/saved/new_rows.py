"""Filling new rows from a fitted model, by the same sweep as any chain, with no fitting.

A row's draws depend on the seed, the chain and its own cells, and on how many equal rows come before it.
With clusters, they depend on the other rows of its cluster too.
"""

import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from gpumixgb.device import Array, Device, namespace, to_host
from gpumixgb.engine.chain import Chain, Job
from gpumixgb.engine.hashing import RowGenerator, distinct_keys, row_keys
from gpumixgb.engine.saved.clusters import NewClusters, NewIds, carry_known_values, with_carried
from gpumixgb.engine.saved.conform import Conformed
from gpumixgb.engine.saved.fitted import ColumnModels, DonorValues, FittedModel
from gpumixgb.errors import InputError, PassedThroughWarning
from gpumixgb.methods.base import Sampler, Step
from gpumixgb.methods.column import Target
from gpumixgb.methods.marginal import MarginalFill
from gpumixgb.methods.rules import Limits, Rule
from gpumixgb.methods.streams import Purpose, Streams
from gpumixgb.plan.derived import Definitions
from gpumixgb.plan.expressions import Columns
from gpumixgb.plan.finish import final_fills
from gpumixgb.plan.parts import describe, groups, in_order
from gpumixgb.plan.relations import Relations
from gpumixgb.plan.skips import candidate_rows
from gpumixgb.plan.study import with_grid
from gpumixgb.table.base import Table
from gpumixgb.table.completions import Filled
from gpumixgb.table.fill import Fill
from gpumixgb.table.grid import Grid, typed

# After random donors come a sequential start, and sweeps with every predictor. Draws that are weighted
# by an outcome model move by smaller steps.
_SWEEPS, _COMPATIBLE_SWEEPS = 4, 16


def fill_new_rows(model: FittedModel, table: Table, device: Device, m: int) -> Filled:
    """Complete a table by the first m chains. `model` lies on the device, which is current."""
    xp, new = device.xp, Conformed(model, table, device)
    features = [column.feature for column in model.columns]
    if empty := [f"{name!r} ({why})" for name, why in model.passed.items() if why == "no observed value"]:
        message = f"Passed through, neither filled nor used: {'; '.join(empty)}."
        warnings.warn(message, PassedThroughWarning, stacklevel=4)
    names = {each.name for fitted in model.clusters.values() for each in fitted.ids.values()}
    ids = {name: NewIds(table, new.position(name), device) for name in names}
    carried = carry_known_values(model.clusters.values(), new, ids, excluded=model.where)
    relations = _relations(model, new)
    to_fill = {
        index: new.gaps[index] & (features[index].name not in model.findings.hidden)
        for index in model.fillable
    }
    candidates = candidate_rows(relations, {features[index].name: mask for index, mask in to_fill.items()})
    unknown = {}
    for index in model.fillable:
        name = features[index].name
        to_fill[index] = candidates.get(name, to_fill[index])
        is_latent = name in model.findings.latent or name in model.findings.hidden
        # An unseen level is drawn like a gap, so that it can predict, but stays as it is.
        unknown[index] = xp.isnan(new.values[:, index]) & (to_fill[index] | ~new.gaps[index] | is_latent)
    constrained, indices = relations.constrained(), {feature.name: k for k, feature in enumerate(features)}
    fellows = frozenset(indices[name] for name in constrained)
    rules = {
        index: Rule(
            unknown[index],
            frozenset(),
            after=frozenset(
                indices[read] for read in relations.reads(features[index].name) if read in indices
            ),
            beside=fellows if index in fellows else frozenset(),
        )
        for index in unknown
    }
    pieces: dict[int, list[Fill]] = {}
    for group, rows in _groups(model, new, to_fill, ids.get(model.settings.get("cluster"))):
        models, fitted = model.groups.get(group, []), model.clusters.get(group)
        clusters = NewClusters(fitted, ids, new, rows) if fitted else None
        missing = {index: xp.flatnonzero(mask[rows]) for index, mask in unknown.items()}
        needed = {column.index: column for column in models if len(missing[column.index])}
        ordered = [needed[index] for index in in_order(list(needed), rules)]
        targets = [_target(model, column, missing[column.index], constrained) for column in ordered]
        job = Job(new.values[rows], targets, relations.subset(rows), "sample")
        for index, fill in _fills(model, ordered, job, clusters, device, m):
            drawn = rows[fill.missing]
            if len(gaps := xp.flatnonzero(to_fill[index][drawn])):
                pieces.setdefault(index, []).append(Fill.of(drawn[gaps], fill.cells[:, gaps]))

    def in_table(index: int, fill: Fill) -> tuple[int, Fill]:
        return new.positions[index], _with_values(fill, model.columns[index], table.n_rows)

    joined = {index: Fill.joined(parts) for index, parts in pieces.items()}
    fills = final_fills(table, relations, features, joined, m, new.position, in_table)
    for index, (rows, sources) in carried.items():
        fills[new.positions[index]] = with_carried(fills.get(new.positions[index]), rows, sources, m)
    levels = {
        position for position, feature in zip(new.positions, features, strict=True) if feature.kind.has_levels
    }
    with table.device.current():
        return Filled(table, fills, levels, m)


def _relations(model: FittedModel, new: Conformed) -> Relations:
    """Compile the model's rules for these rows."""
    columns, features = Columns(model.names, new.read, new.example), [each.feature for each in model.columns]
    limits = {
        features[column.index].name: column.limits
        for models in model.groups.values()
        for column in models
        if column.limits
    }
    where = model.where | model.findings.implied
    relations = Relations.of(columns, Definitions(columns, model.derived, where, features), where, limits)
    donors = {
        each.feature.name: each.exact for each in model.columns if each.feature.name in relations.values
    }
    hidden = [index for index, feature in enumerate(features) if feature.name in model.findings.hidden]
    masks = dict.fromkeys(hidden, namespace(new.values).zeros(len(new.values), dtype=bool))
    grids = model.findings.grids | {  # A model numbers only the levels that it saw.
        each.feature.name: Grid.of(each.column(each.exact))
        for each in model.columns
        if each.feature.kind.has_levels and each.feature.name in model.findings.grids
    }
    return replace(relations, masks=masks, findings=replace(model.findings, grids=grids), donor_values=donors)


def _target(model: FittedModel, models: ColumnModels, missing: Array, constrained: set[Hashable]) -> Target:
    """Make a column's target. One that an equation constrains takes new values, whatever the fit did."""
    observed, column = model.observed(models), model.columns[models.index]
    if column.feature.name in constrained and not column.feature.kind.has_levels:
        limits = observed.limits or Limits(column.exact[models.places])
        grid, makes_values = model.findings.grids[column.feature.name], model.settings["pmm_type"] is None
        observed = replace(observed, limits=with_grid(limits, grid, column.feature.floating, makes_values))
    return Target(**vars(observed), index=models.index, observed=models.places, missing=missing)


def _groups(
    model: FittedModel, new: Conformed, to_fill: dict[int, Array], ids: NewIds | None
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Give, group by group, the rows that have something to fill and the others of their clusters."""
    xp = namespace(new.values)
    incomplete = xp.zeros(len(new.values), dtype=bool)
    for mask in to_fill.values():
        incomplete |= mask
    if ids is not None:
        incomplete = (ids.grouping.sums(incomplete) > 0)[ids.grouping.codes]
    rows = xp.flatnonzero(incomplete)
    if not len(rows):
        return
    if not model.by:
        yield (), rows
        return
    columns = [replace(new.columns[index], values=new.columns[index].values[rows]) for index in model.by]
    for group in groups(columns):
        key = tuple(int(column.values[group[0]]) for column in columns)
        for index in to_fill.keys() - {column.index for column in model.groups.get(key, [])}:
            if bool(to_fill[index][rows[group]].any()):
                raise InputError(
                    f"The model has no donor for {model.columns[index].feature.name!r} where "
                    f"{describe(columns, group)}. Fit it on rows of that group."
                )
        yield key, rows[group]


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
    bind: Callable[[Sampler, Step, int], Sampler] | None

    def fit(self, step: Step) -> Sampler:
        models = self.models[step.turn]
        samplers = models.first_samplers if step.iteration == 1 and models.first_samplers else models.samplers
        return self.bind(samplers[self.chain], step, self.chain) if self.bind else samplers[self.chain]


def _fills(
    model: FittedModel,
    models: Sequence[ColumnModels],
    job: Job,
    clusters: NewClusters | None,
    device: Device,
    m: int,
) -> Iterator[tuple[int, Fill]]:
    """Give, for each column that is drawn, a fill whose donors are places in its `DonorValues`."""
    xp, values, targets, draws = device.xp, job.values, job.targets, []
    keys = distinct_keys(row_keys(values) if clusters is None else row_keys(values) + clusters.keys)
    bind = partial(clusters.bind, values, keys, model.seed) if clusters else None
    target_keys = [(target.index, keys[target.missing]) for target in targets]
    is_compatible = bool(model.settings.get("outcome_model"))
    last = _COMPATIBLE_SWEEPS if is_compatible else _SWEEPS
    for number in range(m):
        streams, start = _RowStreams(device, model.seed, number, target_keys), MarginalFill("sample")
        generators = (streams.generator(Purpose.START, turn=turn) for turn in range(len(targets)))
        chain = Chain(
            job, streams, [start.draw(each, values, each.missing, next(generators)) for each in targets]
        )
        # A lone column's predictors never change, so only its last draw counts.
        for iteration in range(1 if len(targets) > 1 or is_compatible else last, last + 1):
            shifts = iteration == last or not is_compatible
            chain.sweep(_StoredSamplers(models, number, bind), iteration, shifts=shifts)
        draws.append(chain.draws)
    for column, target in zip(models, targets, strict=True):
        drawn = [chain[target.index] for chain in draws]
        if drawn[0].exact is not None:
            yield target.index, Fill(target.missing, values=xp.stack([draw.exact for draw in drawn]))
        else:
            yield target.index, Fill(target.missing, column.places[xp.stack([draw.donors for draw in drawn])])


def _with_values(fill: Fill, column: DonorValues, n_rows: int) -> Fill:
    """Give the fill its values as an Arrow array. Levels all come along, so that types follow no draw."""
    if fill.donors is None:
        fill = fill.from_extra(n_rows, partial(typed, column.feature, column.time_type))
        with suppress(pa.ArrowInvalid):  # A value that the fitted type cannot hold keeps a wider one.
            fill = replace(fill, extra=fill.extra.cast(column.values.type))
        return fill
    extra, places = column.values, fill.donors
    if not column.feature.kind.has_levels:
        used, places = namespace(places).unique(places.ravel(), return_inverse=True)
        extra, places = extra.take(to_host(used)), places.reshape(fill.donors.shape)
    return Fill(fill.missing, n_rows + places.astype("int64"), extra=extra)
