"""What a saved model knows of its table's clusters, and how new rows are placed among them."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from gpumixgb.device import Array, Device, namespace, to_host
from gpumixgb.engine.hashing import RowGenerator
from gpumixgb.engine.saved.conform import Conformed
from gpumixgb.engine.saved.fitted import FittedClusters, FittedIds
from gpumixgb.methods.base import Sampler, Step
from gpumixgb.methods.clusters import Clusters
from gpumixgb.methods.constant import GroupSampler
from gpumixgb.methods.grouping import Grouping
from gpumixgb.methods.multilevel import MixedSampler
from gpumixgb.methods.spells import SpellSampler
from gpumixgb.methods.streams import Purpose
from gpumixgb.plan.clusters import TimeScale, read_column
from gpumixgb.plan.setup import Setup
from gpumixgb.table.base import Table
from gpumixgb.table.extend import as_objects, plain
from gpumixgb.table.fill import Fill


def _ids_at(table: Table, position: int, rows: Array, values: Array) -> pa.Array:
    """Fetch the ids of these rows, with a null wherever the column's encoded `values` have a gap."""
    with table.device.current():
        ids = plain(table.arrow(position, table.device.asarray(rows)))
    return ids.take(pa.array(np.arange(len(ids)), mask=np.isnan(to_host(values[rows]))))


def fit_clusters(setup: Setup, number: int, samplers: Mapping[int, Sampler]) -> FittedClusters:
    """Collect the ids and the scale of time that one part's samplers go by. Those are by column."""
    part, roles, table = setup.parts[number], setup.roles, setup.table
    assert part.clusters is not None and setup.clusters is not None and roles.cluster is not None
    grouped = {index: each.second_id for index, each in samplers.items() if isinstance(each, GroupSampler)}
    ids = {}
    for index in [None, *sorted({each for each in grouped.values() if each is not None})]:
        position = roles.cluster if index is None else setup.matrix.features[index].position
        rows, column = part.clusters.by_id(index).examples, read_column(table, setup.device, position)
        rows = rows if part.rows is None else part.rows[rows]
        ids[index] = FittedIds(column.name, _ids_at(table, position, rows, column.values))
    constant = {
        index: ids[second_id].name
        for index, second_id in grouped.items()
        if setup.clusters.by_id(second_id).chance_of_constancy(setup.matrix.values[:, index]) is not None
    }
    if roles.time is None or setup.clusters.times is None:
        return FittedClusters(ids, constant)
    column, xp = setup.column(roles.time), setup.device.xp
    scale = TimeScale.of(column, setup.clusters.grouping)
    if column.kind.has_levels:  # A model numbers only the levels that it saw.
        observed = xp.flatnonzero(~xp.isnan(column.values))
        examples = observed[xp.unique(column.values[observed], return_index=True)[1]]
        scale = TimeScale(setup.clusters.times[examples], pace=scale.pace)
    return FittedClusters(ids, constant, setup.matrix.index_of[roles.time], scale)


class NewIds:
    """The ids of new rows in one column."""

    def __init__(self, table: Table, position: int, device: Device) -> None:
        self._table, self._position = table, position
        self._values = read_column(table, device, position).values
        self.grouping = Grouping.of(self._values)

    def of_groups(self, rows: Array) -> tuple[Grouping, pa.Array]:
        """Group these rows, and fetch each group's id."""
        grouping = Grouping.of(self.grouping.codes[rows])
        return grouping, _ids_at(self._table, self._position, rows[grouping.examples], self._values)


class NewClusters:
    """Some new `rows`, whole clusters of them, beside the fitted clusters of the same part.

    `keys` has a hash of each row's id, so that like rows of different clusters draw apart in any batch.
    """

    def __init__(
        self, fitted: FittedClusters, ids: dict[Hashable, NewIds], new: Conformed, rows: Array
    ) -> None:
        xp = namespace(rows)
        self._groups: dict[int | None, tuple[Grouping, Array]] = {}
        for index, each in fitted.ids.items():
            grouping, values = ids[each.name].of_groups(rows)
            self._groups[index] = grouping, xp.asarray(each.places(values))
            if index is None:
                texts = np.array(
                    [str(value).removesuffix(".0") for value in as_objects(values)], dtype=object
                )
                self.keys = xp.asarray(pd.util.hash_array(texts))[grouping.codes]
        grouping = self._groups[None][0]
        scaled = None
        if fitted.time is not None and fitted.scale is not None:
            scaled = fitted.scale.apply(new.columns[fitted.time].values[rows], grouping)
        self._clusters = Clusters(grouping, scaled)

    def bind(
        self, original: Array, keys: Array, seed: int, sampler: Sampler, step: Step, chain: int
    ) -> Sampler:
        """Give a kept sampler these rows' clusters. `original` is their matrix with its gaps."""
        column, xp = original[:, step.target.index], namespace(keys)
        salt = seed, Purpose.NEW_CLUSTERS, chain, step.iteration, step.target.index
        if isinstance(sampler, MixedSampler):
            generator = RowGenerator(keys, salt)
            bound = sampler.bind(step.values, column, self._clusters, self._groups[None][1], generator)
            if sampler.persistence is None:
                return bound
            donors = _nearest_donors(step.target.cells, column)
            return SpellSampler(bound, sampler.persistence, self._clusters, donors, generator)
        if not isinstance(sampler, GroupSampler):
            return sampler
        grouping, places = self._groups[sampler.second_id]
        rows = grouping.known_rows(column)
        nearest = _nearest_donors(step.target.cells, column[rows])
        known = xp.where(rows >= 0, nearest, xp.where(places < 0, -1, sampler.known[places]))
        generator = RowGenerator(keys[grouping.examples][known < 0], salt)
        return replace(sampler, known=known, grouping=grouping, generator=generator)


def _nearest_donors(donor_cells: Array, cells: Array) -> Array:
    """Find a donor that has each cell, or the next one above it. A gap gets -1."""
    xp, order = namespace(cells), namespace(cells).argsort(donor_cells)
    return xp.where(
        xp.isnan(cells), -1, order[xp.searchsorted(donor_cells[order][:-1], xp.nan_to_num(cells))]
    )


def carry_known_values(
    fitted: Iterable[FittedClusters],
    new: Conformed,
    ids: dict[Hashable, NewIds],
    excluded: Collection[Hashable],
) -> dict[int, tuple[Array, Array]]:
    """Copy a constant column's value from a new row to the others of its group, before anything is drawn.

    Gives, by column of the matrix, the rows that took a value and the rows that gave it.
    """
    xp, carried = namespace(new.values), {}
    for index, name in {pair for each in fitted for pair in each.constant.items()}:
        column, grouping = new.columns[index], ids[name].grouping
        if column.name not in excluded and index not in carried:
            sources = grouping.known_rows(xp.where(new.gaps[index], xp.nan, 0))[grouping.codes]
            rows = xp.flatnonzero(new.gaps[index] & (sources >= 0))
            carried[index] = rows, (sources := sources[rows])
            values = column.values.copy()
            values[rows], new.values[rows, index] = values[sources], new.values[sources, index]
            new.columns[index], new.gaps[index][rows] = replace(column, values=values), False
    return {index: pair for index, pair in carried.items() if len(pair[0])}


def with_carried(fill: Fill | None, rows: Array, sources: Array, m: int) -> Fill:
    """Add, to a column's fill in the table's terms, rows that have these donors in every imputation."""
    carried = Fill(rows, namespace(rows).tile(sources.astype("int64"), (m, 1)))
    return carried if fill is None else replace(Fill.joined([fill, carried]), extra=fill.extra)
