"""A whole run: from a table and options to finished chains, and from those to completed columns."""

import warnings
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gpumixgb.device import choose, to_host
from gpumixgb.engine.assess import cross_validated_rounds, importances
from gpumixgb.engine.checkpoint import Checkpoint
from gpumixgb.engine.cluster import call_on, device_of, run_on
from gpumixgb.engine.completed import Completed
from gpumixgb.engine.progress import progress_bar
from gpumixgb.engine.record import ChainKey, ChainResults, State
from gpumixgb.engine.run import run, unfinished
from gpumixgb.engine.trace import Trace
from gpumixgb.engine.trial import choose_outcome_model, is_undecided
from gpumixgb.engine.unbatch import unbatch
from gpumixgb.errors import InputError
from gpumixgb.options import STUDY_OPTIONS, MethodKind, Options, analysis_as_given, check_int
from gpumixgb.plan.finish import final_fills
from gpumixgb.plan.setup import Setup
from gpumixgb.plan.study import PlainOptions
from gpumixgb.table.base import Table
from gpumixgb.table.completions import Filled
from gpumixgb.table.fill import Fill
from gpumixgb.table.grid import typed


@dataclass(frozen=True)
class Result:
    """Finished chains, a record for each part that has gaps, with what it takes to set them up again.

    `ran_on` names the device that they ran on, which a cluster's workers choose.
    """

    table: Table
    options: Options
    ran_on: str
    records: Mapping[int, ChainResults]

    @contextmanager
    def _again(self) -> Iterator[Setup]:
        device = choose(self.options.device, self.table.device, self.table.n_rows * len(self.table.names))
        with device.current():
            yield Setup(self.table, self.options, device)

    def states(self) -> dict[ChainKey, State]:
        return {
            (number, chain): record.state(chain)
            for number, record in self.records.items()
            for chain in range(len(record.moments))
        }

    def iterate(self, iterations: int, progress: bool) -> Completed:
        more = check_int("iterations", iterations, least=1)
        with self._again() as setup:
            if not setup.settings.can_iterate:
                raise InputError(
                    f"Method {self.options.method!r} has no iterations to add. Impute again instead."
                )
            # A run that ended within its burn-in did not make the iterations that a longer one would.
            states = self.states() if setup.settings.maxit > setup.settings.burn_in else {}
            setup.set_maxit(setup.settings.maxit + more)
            setup.options = replace(setup.options, progress=progress)
            return as_completed(setup, _finish(setup, states, setup.device.name, None))

    def importance(self, name: Hashable) -> pd.Series:
        with self._again() as batched:
            records = unbatch(batched, setup := batched.unbatched(), self.records)
            index = setup.matrix.index_of.get(self.table.position(name, "importance"))
            parts = {number: part for number, part in enumerate(setup.parts) if index in part.visit_sequence}
            if not setup.settings.boosts:
                raise InputError(f"Importance is for the mixgb methods, not for {self.options.method!r}.")
            if index is None or not parts:
                raise InputError(f"Nothing was drawn for column {name!r}, so it has no model. Name another.")
            rises = [importances(setup, number, records[number].state(0), index) for number in parts]
        mean = np.average(rises, axis=0, weights=[len(part.rules[index].missing) for part in parts.values()])
        allowed = sorted(set(range(len(mean))) - setup.parts[0].rules[index].excluded_predictors)
        names = pd.Index([setup.matrix.features[other].name for other in allowed], tupleize_cols=False)
        return pd.Series(mean[allowed], names, name="importance").sort_values(ascending=False, kind="stable")


def prepare(table: Table, options: Options) -> Setup:
    """Check everything, and train nothing. With a cluster, the setup stays where the table is."""
    if options.checkpoint is not None:
        with Checkpoint(options.checkpoint) as checkpoint:
            options = replace(options, seed=checkpoint.seed if options.seed is None else options.seed)
    device = (
        choose(options.device, table.device, table.n_rows * len(table.names))
        if options.client is None
        else table.device
    )
    with device.current():
        setup = Setup(table, options, device)
        if options.checkpoint is not None and not checkpoint.is_for(setup):
            with suppress(InputError):
                if checkpoint.is_for(plain := Setup(table, PlainOptions(**vars(options)), device)):
                    setup = plain
                    warnings.warn(
                        "This checkpoint is from release 0.1, and is finished by its rules: `where` is "
                        "judged before imputing, and totals do not constrain their parts. Use a new folder "
                        "to have today's.",
                        stacklevel=3,
                    )
    setup.warn()
    return setup


def complete(setup: Setup, for_new_rows: bool = False) -> Result:
    """Run all chains, with the setup's device current. `for_new_rows` is for a model that is kept."""
    options, client = setup.options, setup.options.client
    with nullcontext() if options.checkpoint is None else Checkpoint(options.checkpoint) as checkpoint:
        device = setup.device.name if client is None else device_of(client, options.device)
        if options.nrounds == "cv":
            choose_rounds = partial(cross_validated_rounds, for_new_rows=for_new_rows)
            setup.set_rounds(
                choose_rounds(setup) if client is None else call_on(client, device, setup, choose_rounds)
            )
        if is_undecided(setup):
            decide = choose_outcome_model
            setup.set_outcome_model(
                decide(setup) if client is None else call_on(client, device, setup, decide)
            )
        states = checkpoint.resume(setup, device) if checkpoint else {}
        # The default goes on while its chains disagree. A checkpoint's chains may be further on already.
        stride, most = setup.settings.maxit, setup.most_iterations
        made = max((state.iterations for state in states.values()), default=stride)
        maxit = max(made, min(-(-made // stride) * stride, most))
        while True:
            if maxit > stride:
                setup.set_maxit(maxit)
            result = _finish(setup, states, device, checkpoint)
            if maxit >= most or not _trace(setup, result.records).disagreeing():
                return result
            states, maxit = result.states(), maxit + stride


def _finish(
    setup: Setup, states: dict[ChainKey, State], device: str, checkpoint: Checkpoint | None
) -> Result:
    def save(key: ChainKey, state: State) -> None:
        states[key] = state
        if checkpoint and (setup.settings.can_iterate or state.iterations == setup.settings.maxit):
            checkpoint.save(key, state)

    chains, options, home = range(setup.m), setup.options, setup.table.device
    steps = sum(unfinished(setup, states, chains).values())
    with progress_bar(steps, options.progress and steps > 0) as advance:
        if options.client is None:
            run(setup, states, chains, advance, save)
        else:
            run_on(options.client, device, setup, states, advance, save)
    records = {}
    with home.current():
        for number, part in enumerate(setup.parts):
            if missing := [part.rules[index].missing for index in part.visit_sequence]:
                records[number] = ChainResults.of(
                    missing, [states.pop((number, chain)) for chain in chains], home
                )
    return Result(setup.table, replace(options, client=None, checkpoint=None), device, records)


def as_completed(setup: Setup, result: Result) -> Completed:
    """Make the completed tables of finished chains, with the setup's device current."""
    table, features = setup.table, setup.matrix.features

    def in_table(index: int, fill: Fill) -> tuple[int, Fill]:
        feature = features[index]
        if fill.donors is None and not feature.floating:
            time_type = setup.columns.time_type(feature)
            fill = fill.from_extra(table.n_rows, partial(typed, feature, time_type))
        return feature.position, fill

    with table.device.current():
        drawn, trace = _fills(setup, result.records), _trace(setup, result.records)
    drawn = {index: fill.to(setup.device) for index, fill in drawn.items()}
    position = partial(table.position, option="derived")
    fills = final_fills(table, setup.relations, features, drawn, setup.m, position, in_table)
    with table.device.current():
        filled = Filled(table, fills, setup.categorical, setup.m)
    settings = shown_settings(setup)
    return Completed(
        filled, setup.device, trace, setup.seed, setup.passed, settings, result, setup.never_together
    )


def shown_settings(setup: Setup) -> dict[str, Any]:
    options = setup.options
    shown = {name: getattr(options, name) for name in ("method", *STUDY_OPTIONS)} | vars(setup.settings)
    shown |= setup.roles.names(setup.table)
    del shown["takes"], shown["kind"], shown["burn_in"], shown["random_categories"], shown["fine_params"]
    shown["analysis"] = analysis_as_given(options)
    shown["outcome_model"] = setup.outcome and setup.outcome.formula
    if isinstance(options.nrounds, Mapping):
        shown["nrounds"] = options.nrounds
    if setup.identities:
        shown["identities"] = setup.identities
    return deepcopy(shown)


def _fills(setup: Setup, records: Mapping[int, ChainResults]) -> dict[int, Fill]:
    """Join all parts' fills, by column of the matrix."""
    pieces: dict[int, list[Fill]] = {}
    for number, record in records.items():
        part = setup.parts[number]
        for index, fill in zip(part.visit_sequence, record.fills, strict=True):
            piece = fill if part.rows is None else fill.within(setup.table.device.asarray(part.rows))
            pieces.setdefault(index, []).append(piece)
    return {index: Fill.joined(fills) for index, fills in pieces.items()}


def _trace(setup: Setup, records: Mapping[int, ChainResults]) -> Trace:
    """Pool all parts' moments."""
    moments: dict[int, list[np.ndarray]] = {}
    sizes: dict[int, list[int]] = {}
    for number, record in records.items():
        on_host = to_host(record.moments)
        for turn, index in enumerate(setup.parts[number].visit_sequence):
            moments.setdefault(index, []).append(on_host[:, :, turn])
            sizes.setdefault(index, []).append(len(record.fills[turn].missing))
    if not moments:
        return Trace.empty(setup.m)
    columns = [_pooled(np.array(moments[index]), sizes[index]) for index in moments]
    # A chain that stops by itself has one state to show, and none to judge convergence by.
    shown = slice(-1, None) if setup.settings.kind is MethodKind.FOREST_MEAN else slice(None)
    features, gaps = [setup.matrix.features[index] for index in moments], list(map(sum, sizes.values()))
    return Trace.of(features, np.stack(columns, axis=2)[:, shown], gaps, setup.table.n_rows)


def _pooled(moments: np.ndarray, sizes: list[int]) -> np.ndarray:
    """Pool groups' means and variances. The groups lie along the first axis, and those two along the last."""
    means, variances = moments[..., 0], moments[..., 1]
    mean = np.average(means, axis=0, weights=sizes)
    variance = np.average(variances + (means - mean) ** 2, axis=0, weights=sizes)
    return np.stack([mean, variance], axis=-1)
