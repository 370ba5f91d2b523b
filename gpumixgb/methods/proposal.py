"""Candidates for a column's gaps, from a model that does not see the outcome."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from gpumixgb.device import Array, namespace
from gpumixgb.methods.learner import Learner, Model, Sample
from gpumixgb.methods.target import Target, draw_below

CANDIDATES = 20
# Candidates come from this many donors around a row's prediction. Fewer would soon be used up.
_WINDOW = 200


@dataclass(frozen=True)
class Proposal:
    """A model of the column as now completed. Numbers have donors, in ascending order of `given`.

    Each donor has its prediction `given`, its row of the matrix, and the pick that its value comes from.
    """

    target: Target
    model: Model
    given: Array = None
    rows: Array = None
    picks: Array = None

    @classmethod
    def fit(
        cls,
        learner: Learner,
        values: Array,
        target: Target,
        picks: Array,
        hidden: Collection[int],
        counts: Array | None,
        seed: int,
    ) -> "Proposal":
        """`picks` are the gaps' present donors, so that an imputed row stands for its own observed one."""
        xp = namespace(values)
        picks = xp.concatenate([xp.arange(len(target.observed)), picks])
        sample = Sample.of(xp.concatenate([target.observed, target.missing]), target.labels[picks], counts)
        # Its products were chosen with the outcome in view, and would slow every sweep.
        model = learner.fit(values, sample, replace(target, terms=learner.terms), hidden, seed).light()
        if target.classes:
            return cls(target, model)
        donors = sample.donors
        given = model.margin(values, sample.rows[donors])
        order = xp.argsort(given, kind="stable")
        return cls(target, model, given[order], sample.rows[donors[order]], picks[donors[order]])

    @property
    def width(self) -> int:
        return self.target.classes or CANDIDATES

    def candidates(self, values: Array, rows: Array, current: Array, generator: Any) -> tuple[Array, Array]:
        """Picks, `width` by rows, and their log-weights before the outcome is seen.

        Classes are listed in full. Numbers are drawn, beside the current value, which makes the choice among
        them a valid Markov step however few they are.
        """
        xp, target = namespace(values), self.target
        wanted = self.model.margin(values, rows)
        if target.classes:
            picks = target.of_class(xp.arange(target.classes)[:, None], generator.random(len(rows)))
            return picks, wanted.T if target.classes > 2 else xp.stack([xp.zeros_like(wanted), wanted])

        window = min(_WINDOW, len(self.given))
        low, high = (xp.searchsorted(self.given, wanted, side=side) for side in ("left", "right"))
        start = xp.clip((low + high - window) // 2, 0, len(self.given) - window)
        start, stop = xp.minimum(start, low), xp.maximum(start + window, high)  # A tie is taken whole.
        found = start + draw_below(stop - start, generator.random((CANDIDATES, len(rows))))
        picks = self.picks[found]
        if not target.feature.levels:
            aim = target.labels[picks] + (wanted - self.given[found])
            picks = xp.searchsorted((target.labels[:-1] + target.labels[1:]) / 2, aim)
        allowed = self.rows[found] != rows
        picks[0], allowed[0] = current, True
        return picks, xp.where(allowed, 0.0, -xp.inf)
