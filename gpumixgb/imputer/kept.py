"""What new rows are filled from: each column's donor values, and each chain's fitted steps."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from gpumixgb.device import Array
from gpumixgb.engine.chain import Job, Purpose
from gpumixgb.engine.record import Record
from gpumixgb.engine.run import boosting, learner_for, working
from gpumixgb.errors import InputError
from gpumixgb.methods.mixgb import Mixgb, Step
from gpumixgb.methods.sampler import Conditional, Sampler
from gpumixgb.methods.target import Known, Target, make_target
from gpumixgb.plan.derived import expression
from gpumixgb.plan.setup import Setup
from gpumixgb.table.column import Column
from gpumixgb.table.extend import as_objects
from gpumixgb.table.matrix import Feature

# More would make the model larger than the table, and matches no closer to speak of.
_MOST_DONORS = 20_000

_Fits = tuple[Sampler | None, Sampler]
"""One chain's `first`, where that differs, and its `then`: see `Steps`."""


@dataclass(frozen=True)
class Stock:
    """A column's distinct `values` in ascending order, and the `cells` that stand for them in the matrix.

    Only a column of levels, or one that is filled, has them all. Another has one, to show its type.
    """

    feature: Feature
    values: pa.Array
    cells: Array

    @cached_property
    def labels(self) -> pd.Index | None:
        if not self.feature.kind.has_levels:
            return None
        return pd.Index(as_objects(self.values), dtype=object, tupleize_cols=False)

    def column(self, values: Array) -> Column:
        """A column in the stock's terms: levels by their place in it, and numbers from its origin."""
        return Column(self.feature.name, self.feature.kind, values, self.labels, self.feature.origin)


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
    """A fitted model. `by` and `fillable` are places in `stocks`.

    `groups` has each group's steps in the order of drawing, under the places of its levels in their stocks.
    """

    names: list[Hashable]
    stocks: list[Stock]
    fillable: list[int]
    by: list[int]
    groups: dict[tuple[int, ...], list[Steps]]
    where: dict[Hashable, str]
    derived: dict[Hashable, str]
    passed: dict[Hashable, str]
    m: int
    seed: int
    settings: dict[str, Any]


class Keeper:
    """Turns a run into a model. Make it before training: it refuses what new rows could not be filled by."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._fillable = setup, list(setup.parts[0].rules)
        pairs = [_stock(setup, at, at in self._fillable) for at in range(len(setup.matrix.features))]
        self._stocks, self._slots = [stock for stock, _ in pairs], [slots for _, slots in pairs]
        for part in setup.parts:
            setup.check_donors(part, part.spare)
        for name, text in (setup.options.where or {}).items():
            expression("where", name, text, setup.table.names, self._read)

    def _read(self, name: Hashable) -> Column:
        for stock in self._stocks:
            if stock.feature.name == name:
                return stock.column(self._setup.device.xp.empty(0))
        raise InputError(
            f"An Imputer's `where` cannot use {name!r}, which is passed through "
            f"({self._setup.matrix.passed[name]}). Use `predictors` to keep a column from predicting."
        )

    def keep(self, records: Mapping[int, Record], settings: dict[str, Any]) -> Kept:
        """Fit every column once more on each chain's completed table, the complete columns too."""
        setup, groups = self._setup, {}
        by = [setup.matrix.index_of[position] for position in setup.by]
        for number, part in enumerate(setup.parts):
            rows = setup.device.xp.arange(setup.table.n_rows) if part.rows is None else part.rows
            group = tuple(int(self._slots[index][rows[0]]) for index in by)
            groups[group] = list(self._steps(number, rows, records.get(number)))
        return Kept(
            names=setup.table.names,
            stocks=self._stocks,
            fillable=self._fillable,
            by=by,
            groups=groups,
            where=dict(setup.options.where or {}),
            derived=dict(setup.options.derived or {}),
            passed=setup.passed,
            m=setup.m,
            seed=setup.seed,
            settings=settings,
        )

    def _steps(self, number: int, rows: Array, record: Record | None) -> Iterator[Steps]:
        """The steps of the part that has these rows."""
        setup, part = self._setup, self._setup.parts[number]
        if not part.wanted and not part.spare:
            return
        with working(setup, number, setup.m, open_ended=True) as (job, workers):
            spare = [
                make_target(part.matrix, at, part.rules[at], job.settings, job.terms) for at in part.spare
            ]
            targets = [*job.targets, *spare]
            learner = replace(learner_for(job, workers), precision="float64")
            method = replace(boosting(job, learner, targets, workers), most_donors=_MOST_DONORS)
            states = [record.state(chain).to(job.device) if record else None for chain in range(setup.m)]
            fits: dict[int, list[_Fits]] = {}

            def task(chain: int) -> None:
                fits[chain] = list(_fit_all(method, job, targets, job.start(chain, states[chain]), chain))

            workers.run(task, setup.m)
        for turn, target in enumerate(targets):
            own = [fits[chain][turn] for chain in range(setup.m)]
            yield Steps(
                index=target.index,
                known=Known(*(getattr(target, field.name) for field in fields(Known))),
                slots=self._slots[target.index][rows[target.observed]],
                first=[first for first, _ in own if first is not None],
                then=[then for _, then in own],
            )


def _stock(setup: Setup, index: int, fillable: bool) -> tuple[Stock, Array]:
    """A column's stock, and each row's place in it."""
    feature, xp, home = setup.matrix.features[index], setup.device.xp, setup.table.device
    values = setup.column(feature.position).values
    seen = xp.flatnonzero(~xp.isnan(values))
    if not fillable and not feature.kind.has_levels:
        seen = seen[:1]
    _, examples, places = xp.unique(values[seen], return_index=True, return_inverse=True)
    slots, rows = xp.zeros(len(values), dtype="int32"), seen[examples]
    slots[seen] = places
    try:
        with home.current():
            own = setup.table.arrow(feature.position, home.asarray(rows))
    except (pa.ArrowException, OverflowError):
        raise InputError(
            f"Column {feature.name!r} holds values that a model cannot store. Make them all text, or all "
            "numbers of at most 64 bits, or list the column in `exclude`."
        ) from None
    return Stock(feature, own, setup.matrix.values[:, index][rows]), slots


def _fit_all(
    method: Mixgb, job: Job, targets: Sequence[Target], values: Array, chain: int
) -> Iterator[_Fits]:
    iteration = job.settings.maxit
    counts = job.resamples(chain, iteration)
    for turn, target in enumerate(targets):
        job.check()
        generator = job.generator(Purpose.COLUMN, chain, iteration, turn)
        step = Step(target.barred, *counts, generator, job.booster_seed(chain, iteration, turn))
        first, then = None, _light(method.fit(values, target, step))
        if turn < len(job.targets) and (hidden := job.hidden(0, turn)) != target.barred:
            first = _light(method.fit(values, target, step._replace(hidden=hidden)))
        yield first, then


def _light(sampler: Sampler) -> Sampler:
    if not isinstance(sampler, Conditional):
        return sampler
    return replace(sampler, model=replace(sampler.model.light(), moments=None))
