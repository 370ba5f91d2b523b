"""The fills that a chain starts from."""

from typing import Any

from gpumixgb.device import Array, namespace
from gpumixgb.methods.target import Draw, Target, draw_below


def initial_fill(how: str, values: Array, target: Target, generator: Any) -> Draw:
    """Start values for a target's gaps. A category takes its mode where `how` has no meaning for it."""
    xp, count = namespace(values), len(target.missing)
    if how in ("sample", "sequential"):
        return Draw(picks=draw_below(len(target.observed), generator.random(count)))
    if how == "median" and not target.feature.levels:
        return Draw(picks=xp.full(count, len(target.observed) // 2))
    if how == "mode" or target.feature.kind.has_levels:
        labels = target.labels
        sizes = xp.searchsorted(labels, labels, side="right") - xp.searchsorted(labels, labels)
        return Draw(picks=xp.zeros(count, dtype="int64") + xp.argmax(sizes))
    seen = values[:, target.index][target.observed].astype("float64")
    noise = generator.standard_normal(count) if how == "normal" else xp.zeros(count)
    return Draw(values=seen.mean() + seen.std() * noise)
