"""What new rows are filled from: each column's donor values, and each chain's fitted steps."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import pyarrow as pa

from gpumixgb.device import Array
from gpumixgb.engine.chain import Job, Purpose
from gpumixgb.engine.record import Record
from gpumixgb.engine.run import boosting, learner_for, working
from gpumixgb.errors import InputError
from gpumixgb.methods.mixgb import Mixgb, Step
from gpumixgb.methods.sampler import Conditional, Sampler
from gpumixgb.methods.target import Known, Target, make_target
from gpumixgb.study.setup import Setup
from gpumixgb.table.matrix import Feature

# More would make the model larger than the table, and matches no closer to speak of.
_MOST_DONORS = 20_000


@dataclass(frozen=True)
class Stock:
    """A column's distinct `values` in ascending order, and the `cells` that stand for them in the matrix.

    Only a column of levels, or one that is filled, has them all. Another has one, to show its type.
    """

    feature: Feature
    values: pa.Array
    cells: Array


@dataclass(frozen=True)
class Steps:
    """How a column is drawn, by chain. `slots` has each pick's place in the column's stock.

    `first` is for a sequential start, and sees no column that comes after it. `then` sees all.
    """

    index: int
    known: Known
    slots: Array
    first: list[Sampler]
    then: list[Sampler]


@dataclass(frozen=True)
class Kept:
    """`groups` has each group's steps in the order of drawing; `by` and `fillable` are places in `stocks`."""

    names: list[Hashable]
    stocks: list[Stock]
    fillable: list[int]
    by: list[int]
    groups: dict[int, list[Steps]]
    where: dict[Hashable, str]
    derived: dict[Hashable, str]
    passed: dict[Hashable, str]
    m: int
    seed: int
    settings: dict[str, Any]


def keep(setup: Setup, records: Mapping[int, Record], settings: dict[str, Any]) -> Kept:
    """Fit every column once more on each chain's completed table, the complete columns too."""
    matrix, options, fillable = setup.matrix, setup.options, list(setup.parts[0].rules)
    stocks, slots = zip(
        *(_stock(setup, index, index in fillable) for index in range(len(matrix.features))), strict=True
    )
    groups: dict[int, list[Steps]] = {}
    for number, part in enumerate(setup.parts):
        groups[part.group] = []
        for target, first, then in _samplers(setup, number, records.get(number)):
            rows = target.observed if part.rows is None else part.rows[target.observed]
            known = Known(*(getattr(target, field.name) for field in fields(Known)))
            groups[part.group].append(Steps(target.index, known, slots[target.index][rows], first, then))
    by = [matrix.index_of[position] for position in setup.by]
    given = dict(options.where or {}), dict(options.derived or {})
    passed = {name: reason for name, reason in matrix.passed.items() if name not in given[1]}
    return Kept(
        setup.table.names, list(stocks), fillable, by, groups, *given, passed, setup.m, setup.seed, settings
    )


def _stock(setup: Setup, index: int, fillable: bool) -> tuple[Stock, Array]:
    """A column's stock, and each row's place in it."""
    feature, xp, home = setup.matrix.features[index], setup.device.xp, setup.table.device
    values = setup.column(feature.position).values
    seen = xp.flatnonzero(~xp.isnan(values))[: None if fillable or feature.kind.has_levels else 1]
    _, examples, places = xp.unique(values[seen], return_index=True, return_inverse=True)
    slots, rows = xp.zeros(len(values), dtype="int32"), seen[examples]
    slots[seen] = places
    try:
        with home.current():
            own = setup.table.arrow(feature.position, home.asarray(rows))
    except (pa.ArrowException, OverflowError):
        raise InputError(
            f"Column {feature.name!r} holds values that a model cannot store. Make them all text or all "
            "numbers, or list the column in `exclude`."
        ) from None
    return Stock(feature, own, setup.matrix.values[:, index][rows]), slots


def _samplers(
    setup: Setup, number: int, record: Record | None
) -> Iterator[tuple[Target, list[Sampler], list[Sampler]]]:
    part, m = setup.parts[number], setup.m
    with working(setup, number, m, open_ended=True) as (job, workers):
        complete = [
            make_target(part.matrix, index, rule, job.settings, job.terms)
            for index, rule in part.rules.items()
            if not len(rule.missing) and part.matrix.features[index].gaps < len(part.matrix.values)
        ]
        targets = [*job.targets, *complete]
        learner = replace(learner_for(job, workers), precision="float64")
        method = replace(boosting(job, learner, targets, workers), most_donors=_MOST_DONORS)
        states = [record.state(chain).to(job.device) if record else None for chain in range(m)]
        fitted: dict[int, list[list[Sampler]]] = {}

        def task(chain: int) -> None:
            fitted[chain] = list(_fit_all(method, job, targets, job.start(chain, states[chain]), chain))

        workers.run(task, m)
    for turn, target in enumerate(targets):
        own = [fitted[chain][turn] for chain in range(m)]
        yield target, [first for _, *rest in own for first in rest], [then for then, *_ in own]


def _fit_all(
    method: Mixgb, job: Job, targets: list[Target], values: Array, chain: int
) -> Iterator[list[Sampler]]:
    """For each target, its step given all others and, if that differs, the one for a sequential start."""
    iteration = job.settings.maxit
    counts = job.resamples(chain, iteration)
    for turn, target in enumerate(targets):
        views = [target.barred]
        if turn < len(job.targets) and job.hidden(0, turn) != target.barred:
            views.append(job.hidden(0, turn))
        generator, seed = (
            job.generator(Purpose.COLUMN, chain, iteration, turn),
            job.booster_seed(chain, iteration, turn),
        )
        job.check()
        yield [_light(method.fit(values, target, Step(hidden, *counts, generator, seed))) for hidden in views]


def _light(sampler: Sampler) -> Sampler:
    if not isinstance(sampler, Conditional):
        return sampler
    return replace(sampler, model=replace(sampler.model.light(), moments=None))
