"""One column step of Algorithm 1: fit, predict, and find each recipient a donor."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpumixgb.device import Array, namespace
from gpumixgb.methods.balance import bands
from gpumixgb.methods.learner import Learner, Model, Sample
from gpumixgb.methods.sampler import Conditional, Donors, Sampler, Shift, Unconditional, Use, on_scale
from gpumixgb.methods.target import Draw, Target, draw_below


class Step(NamedTuple):
    """What a column's draw depends on, beside the matrix.

    `counts` has each row's weight in the bootstrap, and `donor_counts` that in type 3's second bootstrap.
    Models learn from the columns in `frozen`, by index, in place of the matrix's current ones.
    """

    hidden: Collection[int]
    counts: Array | None
    donor_counts: Array | None
    generator: Any
    seed: int
    frozen: Mapping[int, Array] | None = None


class WholeFit(NamedTuple):
    """A model of all observed rows as first filled, and its predictions for them. All chains share it."""

    model: Model
    margin: Array


@dataclass(frozen=True)
class Mixgb:
    """Draws columns. `whole` has the fits that matching types 0 and 1 use, by column."""

    learner: Learner
    whole: dict[int, WholeFit]
    most_donors: int | None = None

    def fit_whole(self, values: Array, target: Target, seed: int) -> None:
        if target.classes == 1 or (
            self.learner.settings.pmm_type == 1 and self._use(target) is not Use.MATCH
        ):
            return
        sample = Sample.of(target.observed, target.labels, None)
        model = self.learner.fit(values, sample, target, target.barred, seed).light()
        self.whole[target.index] = WholeFit(model, model.margin(values, target.observed))

    def draw(self, values: Array, target: Target, step: Step) -> Draw:
        uniforms = step.generator.random((2 if target.classes > 2 else 1, len(target.missing)))
        return self.fit(values, target, step).draw(target, values, target.missing, uniforms)

    def fit(self, values: Array, target: Target, step: Step) -> Sampler:
        settings, xp = self.learner.settings, namespace(values)
        sample = Sample.of(target.observed, target.labels, None if settings.pmm_type == 0 else step.counts)
        alike = bool(sample.labels[sample.bag[0]] == sample.labels[sample.bag[-1]])
        if alike or len(step.hidden) == values.shape[1]:  # There is nothing to learn, or to learn it from.
            weights = xp.ones(len(sample.bag)) if sample.weights is None else sample.weights
            return Unconditional(
                self._thinned(sample.bag), xp.cumsum(self._thinned(weights), dtype="float64")
            )
        if settings.pmm_type == 0:
            model = self.whole[target.index].model
        else:
            model = self.learner.fit(values, sample, target, step.hidden, step.seed, step.frozen)
        use = self._use(target)
        donors = self._donors(values, target, step, model, sample) if use is Use.MATCH else None
        return Conditional(model, use, donors)

    def _use(self, target: Target) -> Use:
        settings = self.learner.settings
        if target.classes and not settings.match_categories:
            return Use.LIKELIEST_CLASS
        if target.classes:
            return Use.MATCH if target.classes == 2 else Use.RANDOM_CLASS
        if settings.pmm_type is not None:
            return Use.MATCH
        return Use.VALUE if target.takes_values(settings) else Use.NEAREST_VALUE

    def _thinned(self, array: Array) -> Array:
        step = -(-len(array) // (self.most_donors or len(array)))
        return array[step // 2 :: step]

    def _donors(self, values: Array, target: Target, step: Step, model: Model, sample: Sample) -> Donors:
        """The donors, with their predictions as in the paper's Table 1."""
        settings, xp = self.learner.settings, namespace(values)
        if settings.pmm_type == 3:
            sample = Sample.of(target.observed, target.labels, step.donor_counts)
            model = self.learner.fit(values, sample, target, step.hidden, step.seed + 1, step.frozen)
        refined, shared = settings.out_of_bag and not target.classes, settings.pmm_type in (0, 1)
        pool = sample.donors if refined and not shared else xp.arange(len(target.observed))
        if target.classes and settings.out_of_bag and settings.bootstrap and not shared:
            # Out-of-bag donors would weaken a two-level column's slopes. A resample of all rows
            # does not, and still carries the uncertainty of its share.
            pool = draw_below(len(pool), step.generator.random(len(pool)))
        pool, as_chances = self._thinned(pool), bool(target.classes) and settings.pmm_link == "prob"
        rows = target.observed[pool]
        margin = self.whole[target.index].margin[pool] if shared else model.margin(values, rows)
        keys = given = on_scale(margin, as_chances)
        banded = shift = None
        if refined:
            banded, keys = bands(values, target, self.learner, model.moments, rows, given)
        if refined and not target.feature.levels:
            shift = Shift.fit(target.labels[pool], given)
        order = xp.argsort(keys, kind="stable").astype("int32")
        return Donors(pool.astype("int32"), order, keys[order], settings.pmm_k, as_chances, banded, shift)
