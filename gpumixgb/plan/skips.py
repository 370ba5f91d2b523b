"""Gaps that are meant to stay, and how a chain keeps them from giving away the answer to their own gate.

A follow-up is a column with an expression in `where`, and its gates are the columns that the expression
reads. Left as they are, the gaps of a follow-up would teach a gate's model that a gap means "no".
"""

from collections.abc import Collection, Hashable, Mapping

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.plan.expressions import evaluate
from gpumixgb.plan.relations import Relations
from gpumixgb.table.matrix import Matrix, gather

# Rows that fail a condition may answer this often, beside those that meet it, and still count as slips.
_SLIPS = 0.1
_SAMPLE_ROWS = 10_000
# A gap pattern leaks if it goes with a column's values, and with its gaps, by these z statistics.
_PREDICTS, _COINCIDES = 3.5, 2.0


def candidate_rows(relations: Relations, gaps: Mapping[Hashable, Array]) -> dict[Hashable, Array]:
    """Mark each follow-up's gaps where its condition holds, or may once its gates' `gaps` are filled."""
    candidates: dict[Hashable, Array] = {}
    for name, condition in relations.conditions.items():
        if name in gaps:
            holds = evaluate(condition, relations.values)
            may_change: Array | bool = False
            for gate in condition.columns:
                may_change = may_change | candidates.get(gate, gaps.get(gate, False))
            candidates[name] = gaps[name] & ((holds == 1) | ((holds != 0) & may_change))
    return candidates


def classify(relations: Relations, gaps: Mapping[Hashable, Array]) -> tuple[list[Hashable], list[Hashable]]:
    """List the follow-ups that are skipped where their conditions fail, and those to draw in all rows.

    A follow-up that a chain blanks is barred from predicting its gates. That loses nothing if its answers
    say no more of a gate than that the condition holds. Otherwise it is drawn everywhere, and may predict.
    """
    skipped, latent = [], []
    for name, condition in relations.conditions.items():
        holds, xp = evaluate(condition, relations.values), namespace(relations.values[name])
        answered = ~xp.isnan(relations.values[name])
        met, failed = (int((answered & (holds == k)).sum()) / max(int((holds == k).sum()), 1) for k in (1, 0))
        if is_skipped := met > 0 and failed <= _SLIPS * met:
            skipped.append(name)
        for gate in condition.columns if name in gaps else ():
            if gate in gaps and bool((gaps[gate] & answered if is_skipped else gaps[gate]).any()):
                seen = relations.values[gate][answered & (holds == 1) & ~xp.isnan(relations.values[gate])]
                if not is_skipped or bool((seen != seen[:1]).any()):
                    latent.append(name)
                    break
    return skipped, latent


def leaks(matrix: Matrix, kept: Mapping[int, Array], filled: Collection[int]) -> dict[int, set[int]]:
    """Find, for the columns whose `kept` gaps stay, the `filled` columns that those gaps would mislead.

    Gaps mislead if they predict a column's observed values, and are commoner or rarer beside its own gaps.
    For a complete column only the first can be tested, and matters to new rows.
    """
    if not kept or not filled:
        return {}
    xp, everything = namespace(matrix.values), range(len(matrix.features))
    rows = xp.arange(0, len(matrix.values), len(matrix.values) // _SAMPLE_ROWS + 1)
    terms = LinearTerms.of(matrix.features, has_gaps=True).without(set(everything) - set(filled))
    patterns = xp.stack([mask[rows] for mask in kept.values()]).astype("float32")
    observed = (~xp.isnan(gather(matrix.values, rows, terms.columns))).astype("float32")
    values = terms.design(matrix.values, rows)[1:]
    # The size of a value shows a gate such as "between 18 and 65", which has no slope.
    predicts = np.maximum(*(_z_statistics(patterns, each, observed) for each in (values, abs(values))))
    coincides = _z_statistics(patterns, observed, xp.ones_like(observed))
    is_complete = np.array([not matrix.features[index].gaps for index in terms.columns], dtype=bool)
    misled, columns = (
        (predicts > _PREDICTS) & ((coincides > _COINCIDES) | is_complete),
        np.array(terms.columns),
    )
    return {index: set(columns[row].tolist()) - {index} for index, row in zip(kept, misled, strict=True)}


def _z_statistics(patterns: Array, values: Array, used: Array) -> np.ndarray:
    """Test each row of 0s and 1s for correlation with each row of values, where those are `used`."""
    count = used.sum(axis=1) + 1e-9
    centred = (values - ((values * used).sum(axis=1) / count)[:, None]) * used
    share = patterns @ used.T / count
    variance = share * (1 - share) * (centred**2).sum(axis=1)
    return to_host(abs(patterns @ centred.T) / (abs(variance) + 1e-3) ** 0.5)
