"""A whole run: from a table and options to finished chains, and from those to completed columns."""

from collections.abc import Hashable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gpumixgb.device import Device, choose, to_host
from gpumixgb.engine.assess import cross_validated_rounds, importances
from gpumixgb.engine.checkpoint import Checkpoint
from gpumixgb.engine.cluster import device_of, run_on
from gpumixgb.engine.progress import progress_bar
from gpumixgb.engine.record import Record, State
from gpumixgb.engine.run import Key, run, unfinished
from gpumixgb.engine.trace import Trace
from gpumixgb.errors import InputError
from gpumixgb.imputations import Imputations
from gpumixgb.options import STUDY_OPTIONS, Basis, Options, whole
from gpumixgb.study.derived import with_derived
from gpumixgb.study.setup import Setup
from gpumixgb.table.base import Table
from gpumixgb.table.fill import Fill


@dataclass(frozen=True)
class Result:
    """Finished chains, a record for each part that has gaps, with what it takes to set them up again."""

    table: Table
    options: Options
    device: Device
    records: Mapping[int, Record]

    def iterate(self, iterations: int, progress: bool) -> Imputations:
        more = whole("iterations", iterations, least=1)
        with self.device.current():
            setup = Setup(self.table, self.options, self.device)
            if not setup.settings.can_go_on:
                raise InputError(
                    f"Method {self.options.method!r} has no iterations to add. Impute again instead."
                )
            setup.settings = replace(setup.settings, maxit=setup.settings.maxit + more)
            setup.options = replace(setup.options, maxit=setup.settings.maxit, progress=progress)
            states = {
                (number, chain): record.state(chain)
                for number, record in self.records.items()
                for chain in range(setup.m)
            }
            return as_imputations(setup, _finish(setup, states, self.device.name, None))

    def importance(self, name: Hashable) -> pd.Series:
        with self.device.current():
            setup = Setup(self.table, self.options, self.device)
            index = setup.matrix.index_of.get(self.table.position(name, "importance"))
            parts = {at: part for at, part in enumerate(setup.parts) if index in part.wanted}
            if setup.settings.basis is not Basis.BOOSTING:
                raise InputError(f"Importance is for the mixgb methods, not for {self.options.method!r}.")
            if index is None or not parts:
                raise InputError(f"Nothing was drawn for column {name!r}, so it has no model. Name another.")
            rises = [importances(setup, at, self.records[at].state(0), index) for at in parts]
        mean = np.average(rises, axis=0, weights=[len(part.rules[index].missing) for part in parts.values()])
        allowed = sorted(set(range(len(mean))) - setup.parts[0].rules[index].barred)
        names = pd.Index([setup.matrix.features[at].name for at in allowed], tupleize_cols=False)
        return pd.Series(mean[allowed], names, name="importance").sort_values(ascending=False, kind="stable")


def complete(table: Table, options: Options) -> tuple[Setup, Result, str]:
    """Run all chains. The name is that of the device they ran on, which a cluster's workers choose."""
    checkpoint = None if options.checkpoint is None else Checkpoint(options.checkpoint)
    if checkpoint and options.seed is None:
        options = replace(options, seed=checkpoint.seed)
    device = choose(options.device, table.device) if options.client is None else table.device
    with device.current():
        setup = Setup(table, options, device)
        setup.warn()
        name = device.name if options.client is None else device_of(options.client, options.device)
        if isinstance(options.nrounds, str):
            setup = Setup(table, replace(setup.options, nrounds=cross_validated_rounds(setup)), device)
        return (
            setup,
            _finish(setup, checkpoint.resume(setup, name) if checkpoint else {}, name, checkpoint),
            name,
        )


def _finish(setup: Setup, states: dict[Key, State], device: str, checkpoint: Checkpoint | None) -> Result:
    def keep(key: Key, state: State) -> None:
        states[key] = state
        if checkpoint and (setup.settings.can_go_on or state.done == setup.settings.maxit):
            checkpoint.save(key, state)

    chains, options, home = range(setup.m), setup.options, setup.table.device
    steps = sum(unfinished(setup, states, chains).values())
    with progress_bar(steps, options.progress and steps > 0) as advance:
        if options.client is None:
            run(setup, states, chains, advance, keep)
        else:
            run_on(options.client, device, setup, states, advance, keep)
    records = {}
    with home.current():
        for number, part in enumerate(setup.parts):
            if missing := [part.rules[index].missing for index in part.wanted]:
                records[number] = Record.of(missing, [states.pop((number, chain)) for chain in chains], home)
    return Result(
        setup.table, deepcopy(replace(options, client=None, checkpoint=None)), setup.device, records
    )


def as_imputations(setup: Setup, result: Result, ran_on: str | None = None) -> Imputations:
    home = setup.table.device
    position = partial(setup.table.position, option="derived")
    derived = {position(own.name): (own, setup.gaps(position(own.name))) for own in setup.derived}
    with home.current():
        fills, trace = _merged(setup, result.records)
        filled = with_derived(setup.table, fills, setup.categorical, setup.m, derived, position)
    computed = [own.name for own in setup.derived]
    passed = {name: reason for name, reason in setup.matrix.passed.items() if name not in computed}
    imputations = Imputations(filled, setup.device, trace, setup.seed, passed, shown_settings(setup), result)
    imputations.device = ran_on or imputations.device
    return imputations


def shown_settings(setup: Setup) -> dict[str, Any]:
    options = setup.options
    shown = {name: getattr(options, name) for name in ("method", *STUDY_OPTIONS)} | vars(setup.settings)
    del shown["takes"], shown["basis"]
    return deepcopy(shown | ({"nrounds": options.nrounds} if isinstance(options.nrounds, Mapping) else {}))


def _merged(setup: Setup, records: Mapping[int, Record]) -> tuple[dict[int, Fill], Trace]:
    """All parts' fills, by position in the table, and their moments."""
    pieces: dict[int, list[tuple[Fill, np.ndarray]]] = {}
    for number, record in records.items():
        part, moments = setup.parts[number], to_host(record.moments)
        for turn, (index, fill) in enumerate(zip(part.wanted, record.fills, strict=True)):
            own = fill if part.rows is None else fill.within(setup.table.device.asarray(part.rows))
            pieces.setdefault(index, []).append((own, moments[:, :, turn]))
    if not pieces:
        return {}, Trace.empty(setup.m)
    features, fills, pooled = setup.matrix.features, {}, []
    for index, own_pieces in pieces.items():
        own_fills, each = zip(*own_pieces, strict=True)
        fills[features[index].position] = Fill.joined(own_fills)
        sizes, (means, variances) = [len(fill.missing) for fill in own_fills], np.moveaxis(each, -1, 0)
        mean = np.average(means, axis=0, weights=sizes)
        pooled.append(
            np.stack([mean, np.average(variances + (means - mean) ** 2, axis=0, weights=sizes)], -1)
        )
    # A chain that stops by itself has one state to show, and none to judge convergence by.
    shown = slice(-1, None) if setup.settings.basis is Basis.FOREST_MEAN else slice(None)
    trace = Trace.of([features[index] for index in pieces], np.stack(pooled, axis=2)[:, shown])
    return fills, trace
