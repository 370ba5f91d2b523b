"""Small groups of `by` in batches, each of which goes through the chains as one part."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from gpumixgb.device import Array, namespace, tally, to_host
from gpumixgb.methods.column import MOST_CLASSES
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.small_groups import GroupLimits
from gpumixgb.options import METHODS, Options, Settings
from gpumixgb.plan.parts import Part
from gpumixgb.plan.study import PlainOptions

# Trees can help a larger group, and fewer groups are soon done one by one.
_MOST_ROWS, _FEWEST_GROUPS = 256, 20
# More terms need screening, which only a group by itself gets.
_MOST_TERMS = 128
_LEAST_LENGTH, _MOST_CELLS = 16, 1 << 22


def may_batch(options: Options, settings: Settings) -> bool:
    """Tell whether the options ask for the default method, with none that a batch would ignore."""
    default = METHODS["mixgb-oob"]
    params = {name: value for name, value in settings.xgb_params.items() if name != "nthread"}
    plain = replace(settings, maxit=default.maxit, pmm_k=default.pmm_k, xgb_params=params)
    return (
        plain == default
        and options.nrounds is None
        and not options.analysis
        and not isinstance(options, PlainOptions)
    )


def in_batches(table: Part, groups: Sequence[Array], by: Collection[int]) -> list[Part]:
    """Make a part for each large group, and then one for each batch of small groups of like size.

    `groups` has each group's rows of the whole `table`, and `by` the columns of the matrix that make them.
    """
    xp, sizes = namespace(groups[0]), np.array([len(rows) for rows in groups])
    width = LinearTerms.of(table.matrix.features, False).without(by).width + 1
    is_small = sizes <= _MOST_ROWS
    if is_small.sum() < _FEWEST_GROUPS or width > _MOST_TERMS or not _suits_batches(table, by):
        return [table.subset(rows) for rows in groups]
    numbers = xp.empty(len(table.matrix.values), dtype="int64")
    numbers[xp.concatenate(list(groups))] = xp.asarray(np.repeat(np.arange(len(sizes)), sizes))
    is_small &= _have_donors(table, numbers, len(sizes))
    parts = [table.subset(groups[number]) for number in np.flatnonzero(~is_small).tolist()]
    lengths = np.maximum(2 ** np.ceil(np.log2(sizes)).astype(int), _LEAST_LENGTH)
    lines = max(
        width, *(feature.levels for index, feature in enumerate(table.matrix.features) if index not in by)
    )
    for length in np.unique(lengths[is_small]).tolist():
        members = np.flatnonzero(is_small & (lengths == length))
        for batch in np.array_split(members, -(-len(members) * lines * max(length, width) // _MOST_CELLS)):
            parts.append(_batch(table, numbers, batch, by))
    return parts


def _suits_batches(table: Part, by: Collection[int]) -> bool:
    """Tell whether the table needs nothing that only a group by itself gets."""
    xp, features = namespace(table.matrix.values), table.matrix.features
    if table.clusters is not None:
        return False
    if any(feature.levels > MOST_CLASSES for index, feature in enumerate(features) if index not in by):
        return False
    gates = {name for condition, _ in table.relations.answers().values() for name in condition.columns}
    for index in table.visit_sequence:
        limits, column = table.rules[index].limits, table.matrix.values[:, index]
        if limits and (limits.has_few_donors or limits.has_sparse_donors):
            return False
        # A gate that contradicts its follow-up is drawn from the whole part, so must have no choice.
        if features[index].name in gates and len(xp.unique(column[~xp.isnan(column)])) > 2:
            return False
    return True


def _have_donors(table: Part, numbers: Array, count: int) -> np.ndarray:
    """Tell, for each group, whether it has a donor for every column that it needs one for."""
    xp, suffices = namespace(numbers), np.ones(count, dtype=bool)
    for index in table.visit_sequence:
        rule, is_donor = table.rules[index], ~xp.isnan(table.matrix.values[:, index])
        if rule.limits and not rule.limits.grid:
            is_donor &= rule.limits.allows(rule.limits.exact)
        suffices &= to_host(
            (tally(numbers[is_donor], count) > 0) | (tally(numbers[rule.missing], count) == 0)
        )
    return suffices


def _batch(table: Part, numbers: Array, members: np.ndarray, by: Collection[int]) -> Part:
    """Make the part that has the groups with these ascending numbers."""
    xp = namespace(numbers)
    places = xp.minimum(xp.searchsorted(chosen := xp.asarray(members), numbers), len(members) - 1)
    rows = xp.flatnonzero(chosen[places] == numbers)
    part, groups = table.subset(rows), places[rows]
    rules = {
        index: replace(
            rule,
            excluded_predictors=rule.excluded_predictors.union(by),
            limits=rule.limits and GroupLimits(**vars(rule.limits), groups=groups),
        )
        for index, rule in part.rules.items()
    }
    return replace(part, rules=rules, groups=groups)
