"""Two questions that held-out rows answer: how many rounds to boost, and which predictors matter."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

import numpy as np

from gpumixgb.device import Array, namespace
from gpumixgb.engine.chain import Job, Purpose
from gpumixgb.engine.record import State
from gpumixgb.engine.run import learner_for, working
from gpumixgb.methods.boosting import Rows, Trainer, gather
from gpumixgb.methods.learner import Sample
from gpumixgb.methods.target import Target, make_target
from gpumixgb.models.softmax import softmax
from gpumixgb.plan.setup import Setup

_FOLDS, _MOST_ROUNDS = 5, 1000
_MOST_JUDGES = 10_000


def cross_validated_rounds(setup: Setup, open_ended: bool) -> dict[int, int]:
    """For each incomplete column of the matrix, the mean over five folds of the best number of rounds.

    `open_ended` takes in the complete columns too. Of several groups with gaps in it, the largest decides.
    """
    by_size = sorted(enumerate(setup.parts), key=lambda pair: -len(pair[1].matrix.values))
    needs = [(number, part.wanted) for number, part in by_size]
    if open_ended:
        needs += [(number, part.spare) for number, part in by_size]
    rounds: dict[int, int] = {}
    for number, indices in needs:
        if undecided := [index for index in indices if index not in rounds]:
            rounds |= _rounds_in(setup, number, undecided)
    return rounds


def _rounds_in(setup: Setup, number: int, indices: list[int]) -> dict[int, int]:
    rounds, rules = dict.fromkeys(indices, 1), setup.parts[number].rules
    with working(setup, number, len(indices)) as (job, workers):
        trainer, values = learner_for(job, workers).trainer, job.start(0)

        def task(turn: int) -> None:
            index = indices[turn]
            target = make_target(job.matrix, index, rules[index], job.settings, job.terms)
            if len(target.observed) >= _FOLDS and not target.is_constant():
                rounds[index] = max(round(fmean(_best_by_fold(job, trainer, values, target, turn))), 1)

        workers.run(task, len(indices))
    return rounds


def _best_by_fold(job: Job, trainer: Trainer, values: Array, target: Target, turn: int) -> Iterator[int]:
    def rows(chosen: Array) -> Rows:
        return Rows(gather(values, target.observed[chosen], target.barred), target.labels[chosen])

    generator, seed = job.generator(Purpose.ASSESS, 0, 0, turn), job.booster_seed(0, 0, turn)
    folds = job.device.xp.argsort(generator.random(len(target.observed))) % _FOLDS
    for fold in range(_FOLDS):
        data, held_out = trainer.quantise(rows(folds != fold)), trainer.hold_out(rows(folds == fold))
        _, best = trainer.train(data, held_out, target.classes, _MOST_ROUNDS, seed, has_margin=False)
        yield best


def importances(setup: Setup, number: int, state: State, index: int) -> np.ndarray:
    """For each column of a part's matrix, the rise in column `index`'s held-out loss when it is shuffled.

    The unit is the loss of a model with no predictor. This is Breiman's (2001) measure.
    """
    rises = np.zeros(len(setup.matrix.features))
    with working(setup, number, 1) as (job, workers):
        job = replace(job, settings=replace(job.settings, bootstrap=True))
        target = next(target for target in job.targets if target.index == index)
        values, xp = job.start(0, state.to(job.device)), job.device.xp
        sample = Sample.of(target.observed, target.labels, job.resamples(0, state.done)[0])
        if len(sample.out) < 2 or target.is_constant():
            return rises
        model = learner_for(job, workers).fit(
            values, sample, target, target.barred, job.booster_seed(0, 0, 0)
        )
        out = sample.out[:: len(sample.out) // _MOST_JUDGES + 1]
        block, labels, rows = values[target.observed[out]], target.labels[out], xp.arange(len(out))
        shuffle = xp.argsort(job.generator(Purpose.ASSESS, 0).random(len(out)))
        least = _loss(target, model.margin(block, rows), labels)
        for column in set(range(len(rises))) - target.barred:
            kept = block[:, column].copy()
            block[:, column] = kept[shuffle]
            rises[column] = _loss(target, model.margin(block, rows), labels) - least
            block[:, column] = kept
    if target.starts is None:
        return rises / float(target.labels.var())
    shares = xp.diff(target.starts) / len(target.labels)
    return rises / -float((shares * xp.log(shares)).sum())


def _loss(target: Target, margin: Array, labels: Array) -> float:
    xp = namespace(margin)
    if not target.classes:
        return float(((margin - labels) ** 2).mean())
    chances = softmax(margin.T if target.classes > 2 else xp.stack([xp.zeros_like(margin), margin]))
    return -float(xp.log(chances[labels.astype("int64"), xp.arange(len(labels))] + 1e-30).mean())
