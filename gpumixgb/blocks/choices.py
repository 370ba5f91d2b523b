"""What is settled once for the whole table: the size of the blocks, and all that the engine would guess."""

import re
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gpumixgb.blocks.layout import Layout, Partitions
from gpumixgb.blocks.scheduler import Memory, task
from gpumixgb.blocks.survey import Survey, library_of
from gpumixgb.device import choose
from gpumixgb.engine.assess import cross_validated_rounds
from gpumixgb.engine.trial import choose_outcome_model, is_undecided
from gpumixgb.errors import InputError
from gpumixgb.methods.linear import INDICATORS_EACH, INDICATORS_IN_ALL
from gpumixgb.options import Options, is_auto
from gpumixgb.plan.clusters import detect
from gpumixgb.plan.ids import candidates
from gpumixgb.plan.setup import Setup
from gpumixgb.plan.size import MOST
from gpumixgb.process import restored_warnings
from gpumixgb.table.adapters import wrap
from gpumixgb.table.column import Kind
from gpumixgb.table.matrix import to_matrix

# Dask fills up to 70% of a worker's memory with results before it spills them. A GPU holds no results.
_HOST_SHARE, _GPU_SHARE = 0.25, 0.6
_LIBRARIES = 300_000_000  # Bytes that a worker holds before it has any data.
# Bytes that a block takes while it is imputed, beside the copies of its frame.
_FRAME_COPIES, _PER_CELL, _PER_ROW, _PER_FILL = 3, 16, 400, 16
# A row's further bytes in a mixed model: for each column, and for each level that gets an indicator.
_MIXED_PER_CELL, _PER_INDICATOR = 24, 32
_SAMPLE_CELLS, _FEWEST_SAMPLED, _MOST_SAMPLED = 2_000_000, 2000, 50_000
_OF_ALL_ROWS = re.compile(r"\b(center|scale|standardize|poly(?![^+]*\braw\s*=\s*True))\s*\(")


def rows_that_fit(survey: Survey, m: int, memory: Memory, has_clusters: bool) -> int:
    """Count the rows of the largest block that a worker can impute."""
    gaps = [1 - column.observed / survey.rows for column in survey.columns if column.observed < survey.rows]
    engine = _PER_ROW + _PER_CELL * (len(survey.columns) + len(gaps)) + _PER_FILL * m * sum(gaps)
    if has_clusters:
        levels = [len(column.levels) for column in survey.columns if column.levels is not None]
        indicators = min(sum(min(count, INDICATORS_EACH) for count in levels), INDICATORS_IN_ALL)
        engine += _MIXED_PER_CELL * len(survey.columns) + _PER_INDICATOR * indicators
    frames = _FRAME_COPIES * survey.size / survey.rows
    host = memory.host - _LIBRARIES
    if memory.gpu is None:
        return int(_HOST_SHARE * host / (frames + engine))
    if library_of(survey.empty).__name__ == "cudf":  # The workers keep finished blocks on the GPU too.
        return int(_HOST_SHARE * memory.gpu / (frames + engine))
    on_host = frames + _PER_FILL * m * sum(gaps)
    return int(min(_HOST_SHARE * host / on_host, _GPU_SHARE * memory.gpu / engine, MOST["rows"]))


def refuse_whole_table_terms(what: str, texts: Iterable[Any]) -> None:
    """Refuse an expression with a function whose value in a row depends on all the other rows."""
    for text in texts:
        if isinstance(text, str) and (found := _OF_ALL_ROWS.search(text)):
            raise InputError(
                f"{what} uses {found[1]}(), which would differ from block to block of a Dask frame. Write "
                "out the numbers, as in I((x - 50) / 10) or I(x**2)."
            )


def check_options(options: Options) -> None:
    """Refuse what cannot follow the rows into blocks."""
    where = {} if options.where is None else options.where
    if not isinstance(where, Mapping) or not all(isinstance(text, str) for text in where.values()):
        raise InputError(
            "A mask in `where` cannot follow the rows of a Dask frame. Give expressions, as "
            "{'car_age': 'has_car == 1'}."
        )
    for name in "where", "derived", "bounds", "delta":
        if isinstance(setting := getattr(options, name), Mapping):
            refuse_whole_table_terms(f"`{name}`", map(str, setting.values()))


@dataclass(frozen=True)
class Choices:
    """`options` leave nothing to a block. `passed` has the columns that are not used, each with the reason.

    `caught` has the warnings for the caller.
    """

    options: Options
    passed: Mapping[Hashable, str]
    caught: list[Warning]


def settle(
    partitions: Partitions, options: Options, layout: Layout, count_with_clusters: int
) -> tuple[Choices, Layout]:
    """Check the options and make the choices on samples, which stay with the workers.

    Clusters need more memory, so a table that has them gets `count_with_clusters` blocks.
    """
    scheduler, empty = partitions.scheduler, wrap(partitions.empty)
    size = min(max(_SAMPLE_CELLS // len(empty.names), _FEWEST_SAMPLED), _MOST_SAMPLED)
    rows, by, others = partitions.sample(layout, size), sorted(empty.positions(options.by, "by")), []
    if options.cluster is not None and layout.rows > size:
        # Random rows show large clusters, and the first rows show clusters that lie together. Any others show
        # only in a sample of all the rows of some ids.
        if is_auto(options.cluster):
            (rows,), (ids,) = scheduler.keep([rows], partial(_possible_ids, options=options))
        else:
            ids = [empty.position(options.cluster, "cluster")]
        others = [partitions.sample(replace(layout, unit=[position]), size) for position in ids]
        others.append(partitions.head(size))
    settled = task(_settle, partitions.survey, options, layout, count_with_clusters, by, rows, *others)
    return scheduler.compute([settled])[0]


def _possible_ids(sample: Any, options: Options) -> list[int]:
    table = wrap(sample)
    excluded = table.positions(options.exclude, "exclude")
    with table.device.current():
        matrix = to_matrix(table, table.device, excluded, table.positions(options.categorical, "categorical"))
        found = candidates(table, matrix, set(range(len(table.names))) - excluded)
    # A sample of rows may hold no id twice, so text that looks distinct is tried too.
    distinct = [table.position(name, "cluster") for name in matrix.passed if table.names.count(name) == 1]
    return [*found, *(each for each in distinct if table.column(each).kind is Kind.TEXT)][:8]


def _roles(options: Options, rows: Any, others: Sequence[Any]) -> tuple[dict[str, Any], Any]:
    """Find the cluster and the time in the first sample that shows them, and the sample to go on with."""
    for sample in others:
        try:
            roles = detect(wrap(sample), options)
        except InputError:  # It may have too few clusters. What is wrong with the options is raised below.
            continue
        if roles["cluster"] is not None:
            is_typical = (
                sample is not others[-1] and sample[roles["cluster"]].nunique() >= _FEWEST_SAMPLED // 10
            )
            return roles, sample if is_typical else rows
    return detect(wrap(rows), options), rows


def _settle(
    survey: Survey,
    options: Options,
    layout: Layout,
    count_with_clusters: int,
    by: list[int],
    rows: Any,
    *others: Any,
) -> tuple[Choices, Layout]:
    roles, sample = _roles(options, rows, others)
    options, table, device = replace(options, **roles), wrap(sample), choose(options.device)
    unit = by
    if roles["cluster"] is not None:
        unit = [table.position(roles["cluster"], "cluster")]
        layout = replace(layout, count=count_with_clusters)
    named = [table.names[position] for position in table.positions(options.categorical, "categorical")]
    # A sample has too few rows of a small group to check it, so the blocks do that.
    trial = replace(options, by=None, categorical=[*named, *(table.names[position] for position in by)])
    with (
        restored_warnings(),
        warnings.catch_warnings(record=True, action="always") as caught,
        device.current(),
    ):
        setup = Setup(table, options if table.n_rows == survey.rows else trial, device)
        if isinstance(options.nrounds, str):
            setup.set_rounds(cross_validated_rounds(setup, for_new_rows=False))
        if not by and is_undecided(setup):
            options = replace(options, analysis=choose_outcome_model(setup))
        setup.warn()
    passed = {
        name: reason
        for name, reason in setup.passed.items()
        # A column that is observed too seldom to show in the sample is still imputed.
        if reason == "excluded" or not _is_unsampled(survey, sample, table.position(name, "columns"))
    }
    texts = [feature.name for feature in setup.matrix.features if feature.kind is Kind.TEXT]
    fixed = replace(
        options,
        nrounds=setup.options.nrounds,
        exclude=[name for name in passed if name not in roles.values()],
        categorical=[*named, *(name for name in texts if name not in roles.values())],
    )
    messages = [each.message for each in caught if isinstance(each.message, Warning)]
    if table.n_rows < survey.rows:
        note = f"This comes from a sample of {table.n_rows:,} of the {survey.rows:,} rows."
        messages = [type(message)(f"{message} {note}") for message in messages]
    return Choices(fixed, passed, messages), layout.with_units(unit, rows)


def _is_unsampled(survey: Survey, sample: Any, position: int) -> bool:
    return bool(survey.columns[position].observed) and not int(sample.iloc[:, position].count())
