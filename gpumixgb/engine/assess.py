"""Two questions that held-out rows answer: how many rounds to boost, and which predictors matter."""

from collections.abc import Hashable
from dataclasses import replace
from statistics import fmean

import numpy as np

from gpumixgb.device import Array, namespace
from gpumixgb.engine.chain import Purpose
from gpumixgb.engine.record import State
from gpumixgb.engine.run import learner_for, working
from gpumixgb.methods.boosting import Rows, gather
from gpumixgb.methods.learner import Sample
from gpumixgb.methods.target import Target
from gpumixgb.models.softmax import softmax
from gpumixgb.study.setup import Setup

_FOLDS, _MOST_ROUNDS = 5, 1000
_MOST_JUDGES = 10_000


def cross_validated_rounds(setup: Setup) -> dict[Hashable, int]:
    """For each incomplete column, the mean over five folds of the best number of rounds.

    Of several groups, the largest decides.
    """
    number = max(range(len(setup.parts)), key=lambda at: len(setup.parts[at].matrix.values))
    rounds = [0] * len(setup.parts[number].wanted)
    if not rounds:
        return {}
    with working(setup, number, len(rounds)) as (job, workers):
        trainer, values, xp = learner_for(job, workers).trainer, job.start(0), job.device.xp

        def best(turn: int, fold: Array) -> int:
            target = job.targets[turn]
            bag, judges = (
                Rows(gather(values, target.observed[own], target.barred), target.labels[own])
                for own in (xp.flatnonzero(~fold), xp.flatnonzero(fold))
            )
            data, held_out = trainer.quantise(bag), trainer.hold_out(judges)
            return trainer.train(
                data, held_out, target.classes, _MOST_ROUNDS, job.booster_seed(0, 0, turn), False
            )[1]

        def task(turn: int) -> None:
            target = job.targets[turn]
            if len(target.observed) >= _FOLDS and not target.is_constant():
                folds = (
                    xp.argsort(job.generator(Purpose.ASSESS, 0, 0, turn).random(len(target.observed)))
                    % _FOLDS
                )
                rounds[turn] = round(fmean(best(turn, folds == fold) for fold in range(_FOLDS)))

        workers.run(task, len(rounds))
    return {target.feature.name: max(count, 1) for target, count in zip(job.targets, rounds, strict=True)}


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
