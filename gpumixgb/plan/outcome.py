"""An outcome model's formula, checked against the table."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.errors import InputError
from gpumixgb.methods.outcome import OutcomeModel
from gpumixgb.methods.units import ModelColumn
from gpumixgb.models.design import Design
from gpumixgb.models.expression import Variable
from gpumixgb.options import OutcomeChoice
from gpumixgb.plan.parts import Part
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.matrix import Matrix, gather

_LEVELS_OF_OTHERS, _ROWS_PER_OTHER, _MOST_OTHERS = 16, 10, 64
_SAMPLE_ROWS = 10_000


def outcome_model(
    choice: OutcomeChoice,
    names: Sequence[Hashable],
    read: Callable[[Hashable], Column],
    everything: Part,
    rows: int,
) -> OutcomeModel:
    """Compile a formula for the matrix. `read` gives a column of the table, and a fit has so many `rows`."""
    assert choice.formula is not None
    matrix, derived = (
        everything.matrix,
        {column.name: column.variable for column in everything.relations.derived},
    )
    values = with_computed(everything)
    index_of = {feature.name: index for index, feature in enumerate(matrix.features)}

    @cache
    def usable(name: Hashable) -> ModelColumn:
        if name not in index_of:
            raise InputError(
                f"`analysis` uses {name!r}, which is passed through ({matrix.passed[name]}). "
                "Take it out of the formula, or let the imputation use it."
            )
        index, column = index_of[name], read(name)
        feature, cells = matrix.features[index], values[:, index]
        if name in derived and not column.kind.has_levels:  # Its gaps may get values that it never has.
            sample = feature.centre + feature.scale * cells.astype("float64")
            return ModelColumn(
                index, name, column.kind, sample, None, column.origin, feature.centre, feature.scale
            )
        return ModelColumn.of(index, feature, column, cells)

    design = Design(
        choice.formula, names, lambda name: usable(name).column(), choice.family, spare=matrix.passed
    )
    followed = _followed(design.predictor_columns, derived, lambda name: usable(name).column())
    sources = (source for name in followed for source in derived[name].columns)
    columns = [
        usable(name) for name in dict.fromkeys((*design.outcome_columns, *design.predictor_columns, *sources))
    ]
    behind = {*design.outcome_columns}
    behind |= {source for name in behind & derived.keys() for source in derived[name].columns}
    behind |= {name for name, variable in derived.items() if behind.intersection(variable.columns)}
    outcome = sorted(index_of[name] for name in behind & index_of.keys())
    skipped = {*outcome, *(column.index for column in columns), *map(index_of.get, derived)}
    others = _other_columns(matrix, skipped, outcome, names, min(rows // _ROWS_PER_OTHER, _MOST_OTHERS))
    return OutcomeModel(choice.formula, choice.family, columns, others, followed, outcome, choice.sweeps)


def _followed(
    names: Collection[Hashable], derived: Mapping[Hashable, Variable], read: Callable[[Hashable], Column]
) -> dict[Hashable, str]:
    """Give the expressions of the derived columns among or behind these, each after those that it reads.

    One of dates or levels is left out, and the default method draws its sources.
    """
    needed = {each for name in names if name in derived for each in (name, *derived[name].columns)}
    return {
        name: variable.text
        for name, variable in sorted(derived.items(), key=lambda pair: len(pair[1].columns))
        if name in needed
        and all(read(each).kind in (Kind.NUMBER, Kind.INTEGER) for each in (name, *variable.columns))
    }


def check_model(model: OutcomeModel, everything: Part) -> None:
    """Refuse, before any training, a model that cannot be fitted or whose outcome cannot be drawn."""
    design, matrix, xp = model.design, everything.matrix, namespace(everything.matrix.values)
    derived = {column.name for column in everything.relations.derived}
    with_gaps = [column.name for column in model.columns if matrix.features[column.index].gaps]
    for index, name in model.names.items():
        if name not in derived and not is_completed(everything, index):
            raise InputError(
                f"`analysis` uses {name!r}, which would keep gaps. Add it to `columns`, not to `where`."
            )
    intervals = [name for time in design.times for name in time.columns] if len(design.times) == 2 else []
    if fixed := [name for name in with_gaps if name in (*design.strata_columns, *intervals)]:
        raise InputError(
            f"{fixed[0]!r} has gaps, but the strata and the start and stop times of `analysis` must be "
            "complete. Fill it first, or write a stratum as an ordinary term."
        )
    incomplete = [name for name in design.outcome_columns if name in with_gaps]
    if incomplete and (
        len(design.outcome_columns) > len(design.times) + 1 or {*incomplete} & {*design.predictor_columns}
    ):
        raise InputError(
            f"The outcome of `analysis` is computed from several columns, or also predicts, and "
            f"{incomplete[0]!r} has gaps. Add the outcome to the table as a column of its own."
        )
    filled = with_computed(everything).copy(order="F")
    for index in model.names:
        gaps = xp.isnan(column := filled[:, index])
        seen = column[~gaps] if not bool(gaps.all()) else xp.zeros(1)
        filled[:, index] = xp.where(gaps, seen[xp.arange(len(column)) % len(seen)], column)
    design.check(model.read(filled, slice(None)))
    model.posterior(filled, None, np.random.default_rng(0), 5 * _SAMPLE_ROWS)


def with_computed(part: Part) -> Array:
    """Give the matrix with the derived cells that its observed ones determine. It may be the part's own."""
    xp, relations = namespace(part.matrix.values), part.relations
    values = part.matrix.values.copy(order="F") if relations.derived else part.matrix.values
    for derived in relations.derived:
        if derived.feature:
            rows = xp.flatnonzero(xp.isnan(values[:, derived.index]))
            values[:, derived.index][rows] = derived.feature.cells(derived.compute(relations.values, rows))
    return values


def is_completed(part: Part, index: int) -> bool:
    """Tell whether a column of the matrix ends with no gap."""
    feature, rule = part.matrix.features[index], part.rules.get(index)
    return feature.gaps == (len(rule.shown) if rule else 0) and feature.name not in part.relations.conditions


def _other_columns(
    matrix: Matrix,
    skipped: Collection[int | None],
    outcome: list[int],
    taken: Collection[Hashable],
    most: int,
) -> list[ModelColumn]:
    """Name the matrix's columns outside the formula. Of many, keep those that go most with the outcome."""
    xp, values = namespace(matrix.values), matrix.values
    indices = [index for index in range(len(matrix.features)) if index not in skipped]
    if len(indices) > most:
        block = xp.nan_to_num(gather(values, sample_rows(values, _SAMPLE_ROWS), [*indices, *outcome]))
        block -= block.mean(axis=1, keepdims=True)
        block /= xp.sqrt((block**2).sum(axis=1, keepdims=True)) + 1e-30
        strength = to_host(xp.abs(block[: len(indices)] @ block[len(indices) :].T).max(axis=1))
        indices = sorted(indices[place] for place in np.argsort(-strength, kind="stable")[:most])
    stem, others = "other" + "_" * max(len(str(name)) for name in taken), []
    for index in indices:
        column = ModelColumn(index, f"{stem}{index}", Kind.NUMBER, xp.arange(2.0))
        if (levels := min(matrix.features[index].levels, _LEVELS_OF_OTHERS)) > 2:
            codes, labels = xp.arange(float(levels)), pa.array(range(levels))
            column = replace(
                column, kind=Kind.CATEGORY, sample=codes, labels=labels, edges=codes[1:] - 0.5, listed=codes
            )
        others.append(column)
    return others


def sample_rows(values: Array, most: int) -> Array:
    """Pick ascending rows by steps of the golden ratio, which fall in with no period that rows may have."""
    xp = namespace(values)
    if len(values) <= most:
        return xp.arange(len(values))
    return xp.unique((xp.arange(most) * 0.6180339887498949 % 1 * len(values)).astype("int64"))
