"""Fitting a model that is to be kept: every column once more, on each chain's completed table."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from gpumixgb.device import Array
from gpumixgb.engine.chain import Chain, Job
from gpumixgb.engine.record import ChainResults
from gpumixgb.engine.run import open_part
from gpumixgb.engine.saved.clusters import fit_clusters
from gpumixgb.engine.saved.fitted import ColumnModels, DonorValues, FittedModel
from gpumixgb.engine.unbatch import unbatch
from gpumixgb.errors import InputError
from gpumixgb.methods.base import Fitter, Sampler
from gpumixgb.methods.constant import GroupSampler
from gpumixgb.methods.registry import make_method
from gpumixgb.options import MethodKind, Options, resolve
from gpumixgb.plan.dependence import twins
from gpumixgb.plan.expressions import Columns
from gpumixgb.plan.setup import Setup
from gpumixgb.table.base import Table
from gpumixgb.table.column import Column, Kind

_OF_ALL_ROWS = re.compile(r"\b(center|scale|standardize)\s*\(")
_NOT_KEPT = {
    **dict.fromkeys(
        [MethodKind.TREE, MethodKind.FOREST, MethodKind.FOREST_MEAN],
        "its forests can be stored only as pickles, which run code when they are loaded",
    ),
    MethodKind.JOINT_NORMAL: "it draws the whole table at once, and has no model of a column",
}


def check_options(options: Options, table: Table) -> None:
    """Refuse what could not apply to new rows."""
    if reason := _NOT_KEPT.get(resolve(options).kind):
        raise InputError(f"An Imputer cannot keep method {options.method!r}: {reason}. Use `impute` for it.")
    where = {} if options.where is None else options.where
    if not isinstance(where, Mapping) or not all(isinstance(text, str) for text in where.values()):
        raise InputError(
            "A mask in `where` cannot apply to new rows. Give expressions, as {'car_age': 'has_car == 1'}."
        )
    for option, texts in (
        ("where", where),
        ("derived", options.derived),
        ("bounds", options.bounds),
        ("delta", options.delta),
    ):
        for text in texts.values() if isinstance(texts, Mapping) else ():
            if found := _OF_ALL_ROWS.search(str(text)):
                raise InputError(
                    f"`{option}` uses {found[1]}(), which would follow each batch of new rows. "
                    "Write out the numbers, as in (x - 50) / 10."
                )
    if len(set(table.names)) < len(table.names):
        name = next(name for name in table.names if table.names.count(name) > 1)
        raise InputError(
            f"Several columns are named {name!r}, and new rows are matched by name. Rename them."
        )


@dataclass(frozen=True)
class _FittingJob(Job):
    """A job whose sequential start also does without a column's later `twins`, complete though they are.

    New rows may lack both, and a few sweeps would never part them from each other's random first fill.
    """

    twins: Mapping[int, set[int]] = field(default_factory=dict)

    def excluded_predictors(self, turn: int, is_first_sweep: bool) -> frozenset[int]:
        excluded = super().excluded_predictors(turn, is_first_sweep)
        if not is_first_sweep or self.initial != "sequential":
            return excluded
        twins = self.twins.get(self.targets[turn].index, set())
        return excluded | twins.intersection(target.index for target in self.targets[turn:])


class _CompletedChain(Chain):
    """A finished chain, to whose table samplers are fitted while it stays as it is."""

    def first_samplers(self, method: Fitter) -> dict[int, Sampler]:
        """Fit the samplers of a sequential start, by turn, where they lack a predictor that others have."""
        steps = (
            step for step in self.steps(0) if step.excluded_predictors != step.target.excluded_predictors
        )
        return {step.turn: method.fit(step) for step in steps}

    def sweep(
        self,
        method: Fitter,
        iteration: int,
        sweep: int = 0,
        advance: Callable[[], None] | None = None,
        shifts: bool = True,
    ) -> None:
        self.first_samplers(method)


class ModelFitter:
    """Turns a run into a model. Make it before training: it refuses what new rows could not be filled by."""

    def __init__(self, setup: Setup) -> None:
        self._batched, setup = setup, setup.unbatched()
        self._setup, self._fillable = setup, list(setup.parts[0].rules)
        pairs = [
            _donor_values(setup, index, index in self._fillable)
            for index in range(len(setup.matrix.features))
        ]
        self._columns, self._places = [column for column, _ in pairs], [places for _, places in pairs]
        if setup.roles.time is not None and setup.roles.time not in setup.matrix.index_of:
            name = setup.table.names[setup.roles.time]
            raise InputError(
                f"An Imputer's `time` cannot be {name!r}, which is passed through ({setup.passed[name]}). "
                "Give it as numbers or dates, and use `predictors` to keep it from predicting."
            )
        for part in setup.parts:
            setup.check_donors(part, part.complete_columns)
        self._answers: dict[str, list[tuple[int, int]]] = {}
        fitted = Columns(setup.table.names, self._read, setup.example)
        for name in setup.relations.values:
            if name not in setup.relations.conditions or name in (setup.options.derived or {}):
                self._read(name)
        for name, text in {**(setup.options.where or {}), **setup.relations.findings.implied}.items():
            fitted.compile("where", name, text)

    def _read(self, name: Hashable) -> Column:
        for column in self._columns:
            if column.feature.name == name:
                return column.column(self._setup.device.xp.empty(0))
        raise InputError(
            f"An Imputer's expressions cannot use {name!r}, which is passed through "
            f"({self._setup.matrix.passed[name]}). Use `predictors` to keep a column from predicting."
        )

    def fit(self, results: Mapping[int, ChainResults], settings: dict[str, Any]) -> FittedModel:
        """Fit every column, the complete ones too, on the chains of each part."""
        setup, groups, clusters = self._setup, {}, {}
        results = unbatch(self._batched, setup, results)
        by = [setup.matrix.index_of[position] for position in setup.by]
        for number, part in enumerate(setup.parts):
            rows = setup.device.xp.arange(setup.table.n_rows) if part.rows is None else part.rows
            group = tuple(int(self._places[index][rows[0]]) for index in by)
            groups[group] = list(self._fit_part(number, rows, results.get(number)))
            if part.clusters is not None:
                samplers = {column.index: column.samplers[0] for column in groups[group]}
                clusters[group] = fit_clusters(setup, number, samplers)
        totals = {
            text: [sum(each) for each in zip(*counts, strict=True)] for text, counts in self._answers.items()
        }
        shares = {text: answered / (met + 1) for text, (met, answered) in totals.items()}
        return FittedModel(
            names=setup.table.names,
            columns=self._columns,
            fillable=self._fillable,
            by=by,
            groups=groups,
            where={
                name: text for name, text in (setup.options.where or {}).items() if name not in setup.passed
            },
            derived=dict(setup.options.derived or {}) | setup.identities,
            passed=setup.passed,
            m=setup.m,
            seed=setup.seed,
            settings=settings,
            clusters=clusters,
            never_together=setup.never_together,
            findings=replace(setup.relations.findings, answered_shares=shares),
        )

    def _fit_part(self, number: int, rows: Array, results: ChainResults | None) -> Iterator[ColumnModels]:
        setup, part = self._setup, self._setup.parts[number]
        if not part.visit_sequence and not part.complete_columns:
            return
        iteration = max(setup.settings.maxit, setup.settings.burn_in)
        states = [results.state(chain).to(setup.device) if results else None for chain in range(setup.m)]
        first: dict[int, dict[int, Sampler]] = {}
        samplers: dict[int, list[Sampler]] = {}
        with open_part(setup, number, setup.m, part.complete_columns, for_new_rows=True) as work:
            context = replace(work.context, settings=replace(setup.settings, maxit=iteration + 1))

            job = _FittingJob(**vars(work.job), twins=twins(part.matrix))

            def completed(chain: int = 0) -> _CompletedChain:
                return _CompletedChain(job, *work.start(chain, states[chain]))

            def task(number: int) -> None:
                chain = completed(number)
                fitter = method.for_chain(chain.streams)
                first[number] = chain.first_samplers(fitter)
                samplers[number] = [fitter.fit(step) for step in chain.steps(iteration)]
                if not number and part.relations.conditions:
                    constant = {
                        target.feature.name: part.clusters.by_id(sampler.second_id)
                        for target, sampler in zip(job.targets, samplers[0], strict=True)
                        if part.clusters and isinstance(sampler, GroupSampler)
                    }
                    for text, met, answered in chain.related.answer_counts(constant):
                        self._answers.setdefault(text, []).append((met, answered))

            method = make_method(context, setup.outcome)
            with setup.device.worker():
                method.prepare(completed)
            context.parallel(task, setup.m)
        for turn, target in enumerate(context.targets):
            yield ColumnModels(
                index=target.index,
                labels=target.labels,
                classes=target.classes,
                class_starts=target.class_starts,
                limits=target.limits,
                places=self._places[target.index][rows[target.observed]],
                first_samplers=[first[chain][turn] for chain in range(setup.m) if turn in first[chain]],
                samplers=[samplers[chain][turn] for chain in range(setup.m)],
            )


def _donor_values(setup: Setup, index: int, fillable: bool) -> tuple[DonorValues, Array]:
    """Collect a column's distinct values, and each row's place among them."""
    feature, xp, home = setup.matrix.features[index], setup.device.xp, setup.table.device
    values = setup.column(feature.position).values
    observed = xp.flatnonzero(~xp.isnan(values))
    if not fillable and not feature.kind.has_levels:
        observed = observed[:1]
    _, examples, inverse = xp.unique(values[observed], return_index=True, return_inverse=True)
    places, rows = xp.zeros(len(values), dtype="int32"), observed[examples]
    places[observed] = inverse
    try:
        with home.current():
            distinct = setup.table.arrow(feature.position, home.asarray(rows))
    except (pa.ArrowException, OverflowError):
        raise InputError(
            f"Column {feature.name!r} holds values that a model cannot store. Make them all text, or all "
            "numbers of at most 64 bits, or list the column in `exclude`."
        ) from None
    if not len(rows):  # An empty derived column has the type of its expression.
        time_type = next(derived.time_type for derived in setup.derived if derived.index == index)
        distinct = pa.array([], time_type or (pa.int64() if feature.kind is Kind.INTEGER else pa.float64()))
    return DonorValues(feature, distinct, setup.matrix.values[:, index][rows]), places
