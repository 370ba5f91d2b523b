"""One column's model: boosted trees, which the default method grows from a linear start."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from gpumixgb.device import Array, namespace, row_chunks
from gpumixgb.methods.boosting import Rows, Trainer, gather
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.target import Target
from gpumixgb.models.ridge import Moments, best_ridge
from gpumixgb.models.softmax import fit_softmax
from gpumixgb.options import Settings

# Fewer out-of-bag rows than the first number cannot judge a model. More than the second add only time.
_FEWEST_JUDGES, _MOST_JUDGES = 8, 25_000
_FEWEST_DONORS = 20
_ROUNDS_UNJUDGED, _MOST_ROUNDS = 5, 100


class Sample(NamedTuple):
    """Rows of the matrix and their labels. `bag` and `out` are positions among them."""

    rows: Array
    labels: Array
    bag: Array
    out: Array
    weights: Array | None

    @classmethod
    def of(cls, rows: Array, labels: Array, counts: Array | None) -> "Sample":
        """`counts` has a weight for each row of the matrix. If none of these has any, all count once."""
        xp = namespace(rows)
        if counts is not None:
            own = counts[rows]
            if len(bag := xp.flatnonzero(own)):
                return cls(rows, labels, bag, xp.flatnonzero(own == 0), own[bag])
        return cls(rows, labels, xp.arange(len(rows)), xp.arange(0), None)

    @property
    def donors(self) -> Array:
        """The out-of-bag positions, unless they are few. Rows that trained a model lie too close to it."""
        return self.out if len(self.out) >= _FEWEST_DONORS else namespace(self.rows).arange(len(self.rows))


@dataclass(frozen=True)
class LinearFit:
    """A function of the linear terms, held within `limits`."""

    terms: LinearTerms
    coefficients: Array
    limits: tuple[float, float] | None = None

    def __call__(self, block: Array) -> Array:
        margin = self.terms.predict(block, self.coefficients)
        return margin if self.limits is None else namespace(block).clip(margin, *self.limits)


@dataclass(frozen=True)
class Model:
    """The sum of a linear start and the first `rounds` of a booster. `moments` describes the main terms."""

    start: LinearFit | None
    booster: Any = None
    rounds: int = 0
    moments: Moments | None = None

    def margin(self, values: Array, rows: Array) -> Array:
        """Predictions for rows of the matrix, on the link scale: a column for each class past two."""
        chunks = row_chunks(values, len(rows), values.shape[1])
        parts = [self._margin(values.take(rows[chunk], axis=0)) for chunk in chunks]
        return parts[0] if len(parts) == 1 else namespace(values).concatenate(parts)

    def light(self) -> "Model":
        """The model without the booster's training caches, for keeping."""
        return replace(self, booster=self.booster[: self.rounds] if self.rounds else None)

    def _margin(self, block: Array) -> Array:
        margin = 0 if self.start is None else self.start(block)
        if self.rounds:
            margin = margin + self.booster.inplace_predict(
                block, iteration_range=(0, self.rounds), predict_type="margin", validate_features=False
            )
        return margin


@dataclass(frozen=True)
class Learner:
    """Fits models under one set of settings. `terms` are the matrix's main terms, with no products."""

    settings: Settings
    trainer: Trainer
    terms: LinearTerms
    precision: str = "float32"
    """Of the linear coefficients."""

    def fit(
        self,
        values: Array,
        sample: Sample,
        target: Target,
        hidden: Collection[int],
        seed: int,
        frozen: Mapping[int, Array] | None = None,
    ) -> Model:
        """Model the sample's labels on all columns but the hidden ones. `frozen` is as in `gather`."""
        bag = Rows(
            gather(values, sample.rows[sample.bag], hidden, frozen), sample.labels[sample.bag], sample.weights
        )
        judges = start = moments = None
        if self.settings.out_of_bag:
            if len(sample.out) >= _FEWEST_JUDGES:
                out = sample.out[:: len(sample.out) // _MOST_JUDGES + 1]
                judges = Rows(gather(values, sample.rows[out], hidden), sample.labels[out])
            start, moments = _linear_start(bag, judges, target, hidden, self.precision)
            bag = bag._replace(margin=start(bag.block))
            judges = judges and judges._replace(margin=start(judges.block))
        data, held_out = self.trainer.quantise(bag), judges and self.trainer.hold_out(judges)
        del bag, judges
        rounds = (
            target.rounds or self.settings.nrounds or (_ROUNDS_UNJUDGED if held_out is None else _MOST_ROUNDS)
        )
        booster, rounds = self.trainer.train(data, held_out, target.classes, rounds, seed, start is not None)
        return Model(start, booster, rounds, moments)


def _linear_start(
    bag: Rows, judges: Rows | None, target: Target, hidden: Collection[int], precision: str
) -> tuple[LinearFit, Moments]:
    xp, terms, classes = namespace(bag.block), target.terms, target.classes
    allowed, gram = terms.allowed(hidden), terms.gram(bag.block, bag.labels, classes, bag.weights)
    held_out = None if judges is None else partial(terms.gram, judges.block, judges.labels, classes)
    ridge = best_ridge(gram, held_out, terms.width, allowed)
    start, limits = ridge.coefficients[:, 0], None
    if classes:
        weights = xp.ones_like(bag.labels) if bag.weights is None else bag.weights
        start = fit_softmax(terms.expand(bag.block), bag.labels, weights, gram[0, -classes:], ridge)
        start = start[:, 1] - start[:, 0] if classes == 2 else start
    else:
        limits = float(target.labels[0] - 1), float(target.labels[-1] + 1)
    fit = LinearFit(terms, xp.asarray(start.astype(precision)), limits)
    return fit, Moments.of(gram, allowed[allowed < terms.main])
