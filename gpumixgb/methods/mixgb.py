"""One column step of Algorithm 1: fit, predict, and find each recipient a donor."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpumixgb.device import Array, namespace, special, to_host
from gpumixgb.methods.balance import bands
from gpumixgb.methods.learner import Learner, Model, Sample
from gpumixgb.methods.matching import match, nearest
from gpumixgb.methods.target import Draw, Target, draw_below
from gpumixgb.models.softmax import softmax

# The prior standard deviation of the parabola's departures from the identity.
_BEND = 0.3


class Step(NamedTuple):
    """What a column's draw depends on, beside the matrix.

    `counts` has each row's weight in the bootstrap, and `donor_counts` that in type 3's second bootstrap.
    """

    hidden: Collection[int]
    counts: Array | None
    donor_counts: Array | None
    generator: Any
    seed: int


class WholeFit(NamedTuple):
    """A model of all observed rows as first filled, and its predictions for them. All chains share it."""

    model: Model
    margin: Array


@dataclass(frozen=True)
class Mixgb:
    """Draws columns. `whole` has the fits that matching types 0 and 1 use, by column."""

    learner: Learner
    whole: dict[int, WholeFit]

    def fit_whole(self, values: Array, target: Target, seed: int) -> None:
        if target.classes == 1 or (self.learner.settings.pmm_type == 1 and not self._matches(target)):
            return
        sample = Sample.of(target.observed, target.labels, None)
        model = self.learner.fit(values, sample, target, [target.index], seed).light()
        self.whole[target.index] = WholeFit(model, model.margin(values, target.observed))

    def draw(self, values: Array, target: Target, step: Step) -> Draw:
        settings, xp = self.learner.settings, namespace(values)
        uniforms = step.generator.random(len(target.missing))
        sample = Sample.of(target.observed, target.labels, None if settings.pmm_type == 0 else step.counts)
        alike = bool(sample.labels[sample.bag[0]] == sample.labels[sample.bag[-1]])
        if alike or len(step.hidden) == values.shape[1]:  # There is nothing to learn, or to learn it from.
            return _unconditional(sample, uniforms)

        if settings.pmm_type == 0:
            model = self.whole[target.index].model
        else:
            model = self.learner.fit(values, sample, target, step.hidden, step.seed)
        wanted = model.margin(values, target.missing)
        if self._matches(target):
            return Draw(picks=self._match(values, target, step, model, sample, wanted, uniforms))
        if target.classes == 2:
            return Draw(picks=target.of_class((wanted > 0).astype("int64"), uniforms))
        if target.classes and settings.match_categories:
            classes = draw_classes(softmax(wanted.T), step.generator.random(len(wanted)))
            return Draw(picks=target.of_class(classes, uniforms))
        if target.classes:
            return Draw(picks=target.of_class(xp.argmax(wanted, axis=1), uniforms))
        if target.takes_values(settings):
            return Draw(values=wanted)
        return Draw(picks=nearest(target.labels, wanted, 1, uniforms))

    def _matches(self, target: Target) -> bool:
        settings = self.learner.settings
        if target.classes:
            return target.classes == 2 and settings.match_categories
        return settings.pmm_type is not None

    def _match(
        self,
        values: Array,
        target: Target,
        step: Step,
        model: Model,
        sample: Sample,
        wanted: Array,
        uniforms: Array,
    ) -> Array:
        """Predictive mean matching, with the donors' predictions of the paper's Table 1."""
        settings, xp = self.learner.settings, namespace(values)
        if settings.pmm_type == 3:
            sample = Sample.of(target.observed, target.labels, step.donor_counts)
            model = self.learner.fit(values, sample, target, step.hidden, step.seed + 1)
        refined = settings.out_of_bag and not target.classes
        pool = xp.arange(len(target.observed))
        if settings.pmm_type in (0, 1):
            given = self.whole[target.index].margin
        else:
            if refined:
                pool = sample.donors
            elif settings.out_of_bag and settings.bootstrap:
                # Out-of-bag donors would weaken a two-level column's slopes. A resample of all rows
                # does not, and still carries the uncertainty of its share.
                pool = draw_below(len(pool), step.generator.random(len(pool)))
            given = model.margin(values, target.observed[pool])
        given, wanted = given.astype("float64"), wanted.astype("float64")
        if target.classes and settings.pmm_link == "prob":
            given, wanted = special(given).expit(given), special(given).expit(wanted)

        keys = given, wanted
        if refined and (
            banded := bands(values, target, self.learner.terms, model.moments, target.observed[pool])
        ):
            reach = float(xp.abs(given).max()) + 1
            keys = given + 5 * reach * banded[0], xp.clip(wanted, -reach, reach) + 5 * reach * banded[1]
        found = match(*keys, settings.pmm_k, uniforms)
        if not refined or target.feature.levels:
            return pool[found]
        labels = target.labels[pool]
        return pool[nearest(labels, _shifted(labels, given, wanted, found), 1, uniforms)]


def _shifted(labels: Array, given: Array, wanted: Array, found: Array) -> Array:
    """Each found donor's label, moved by the gap between its prediction and its recipient's.

    Where donors are sparse, the nearest ones all lie to one side, and their own values would be biased.
    The gap is measured on a parabola fitted to the donors' labels, and shrunk toward the identity.
    """
    xp = namespace(labels)
    rows = xp.stack([xp.ones_like(given), given, given**2, labels - given])
    sums = to_host(rows @ rows.T)
    prior = np.diag([0.0, 1.0, 1.0]) * (sums[3, 3] / sums[0, 0] / _BEND**2 + 1e-6)
    _, slope, bend = np.linalg.solve(sums[:3, :3] + prior, sums[:3, 3]).tolist()
    matched = given[found]
    return labels[found] + (wanted - matched) * xp.maximum(1 + slope + bend * (wanted + matched), 0)


def draw_classes(chances: Array, uniforms: Array) -> Array:
    """A position along the first axis, in proportion to the chances there."""
    running = namespace(chances).cumsum(chances, axis=0)
    return (running[:-1] <= uniforms * running[-1]).sum(axis=0)


def _unconditional(sample: Sample, uniforms: Array) -> Draw:
    """Random rows of the resample."""
    if sample.weights is None:
        return Draw(picks=draw_below(len(sample.bag), uniforms))
    xp = namespace(uniforms)
    running = xp.cumsum(sample.weights, dtype="float64")
    return Draw(picks=sample.bag[xp.searchsorted(running[:-1], uniforms * running[-1], side="right")])
