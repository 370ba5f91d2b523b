"""Two questions that held-out rows answer: how many rounds to boost, and which predictors matter."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np

from gpumixgb.device import Array, namespace
from gpumixgb.engine.record import State
from gpumixgb.engine.run import open_part
from gpumixgb.methods.base import Step
from gpumixgb.methods.boosting import EarlyStopping
from gpumixgb.methods.mixgb import Mixgb
from gpumixgb.methods.pilot import tune
from gpumixgb.methods.streams import Purpose, Streams
from gpumixgb.models.softmax import class_probabilities
from gpumixgb.plan.setup import Setup
from gpumixgb.table.matrix import gather

_FOLDS, _MOST_ROUNDS, _PATIENCE, _LEAST_GAIN = 5, 1000, 4, 1e-4
_VALIDATION_ROWS = 10_000


def cross_validated_rounds(setup: Setup, for_new_rows: bool) -> dict[int, int]:
    """Find, for each incomplete column of the matrix, the mean over five folds of the best number of rounds.

    `for_new_rows` takes in the complete columns too. Of several groups with gaps in it, the largest decides.
    """
    by_size = sorted(enumerate(setup.parts), key=lambda pair: -len(pair[1].matrix.values))
    needs = [(number, part.visit_sequence) for number, part in by_size]
    if for_new_rows:
        needs += [(number, part.complete_columns) for number, part in by_size]
    rounds: dict[int, int] = {}
    for number, indices in needs:
        if undecided := [index for index in indices if index not in rounds]:
            rounds |= _rounds_in(setup, number, undecided)
    return rounds


def _rounds_in(setup: Setup, number: int, indices: list[int]) -> dict[int, int]:
    rounds = dict.fromkeys(indices, 1)
    complete = [index for index in indices if index in setup.parts[number].complete_columns]
    with open_part(setup, number, len(indices), complete) as work:
        method = Mixgb(work.context)
        steps = {step.target.index: step for step in work.chain(0).steps(1)}

        def task(turn: int) -> None:
            step = steps[indices[turn]]
            if len(step.target.observed) >= _FOLDS and not step.target.is_constant:
                rounds[indices[turn]] = max(round(fmean(_best_by_fold(method, step, work.streams, turn))), 1)

        work.context.parallel(task, len(indices))
    return rounds


def _best_by_fold(method: Mixgb, step: Step, streams: Streams, turn: int) -> Iterator[int]:
    xp, seed = namespace(step.values), streams.library_seed(0, turn)
    folds = xp.argsort(streams.generator(Purpose.ASSESS, 0, turn).random(len(step.target.observed))) % _FOLDS
    for fold in range(_FOLDS):
        training, validation = (
            method.rows(step, xp.flatnonzero(rows)) for rows in (folds != fold, folds == fold)
        )
        stopping = EarlyStopping(validation, _PATIENCE, _LEAST_GAIN)
        yield method.trainer.train(training, step.target.classes, _MOST_ROUNDS, seed, stopping)[1]


def importances(setup: Setup, number: int, state: State, index: int) -> np.ndarray:
    """Measure, for each column of a part's matrix, the rise in column `index`'s loss when it is shuffled.

    This is Breiman's (2001) measure, on held-out rows. The unit is the loss of a model with no predictor.
    """
    rises = np.zeros(len(setup.matrix.features))
    with open_part(setup, number, 1) as work:
        xp, turn = setup.device.xp, setup.parts[number].visit_sequence.index(index)
        step = work.chain(0, state.to(setup.device)).step(1, 0, turn)
        tuning, target = tune(work.context, step, thorough=True), step.target
        validation = tuning.split.held_out[:_VALIDATION_ROWS]
        if len(validation) < 2 or (model := tuning.model) is None:
            return rises
        block = gather(step.values, target.observed[validation], range(len(rises))).T
        labels, rows = tuning.labels[validation], xp.arange(len(validation))
        shuffle = xp.argsort(step.generator.random(len(rows)))
        least = _loss(model.predict(block, rows), labels, target.classes)
        for column in step.predictors:
            unshuffled = block[:, column].copy()
            block[:, column] = unshuffled[shuffle]
            rises[column] = _loss(model.predict(block, rows), labels, target.classes) - least
            block[:, column] = unshuffled
    if target.class_starts is None:
        return rises / float(tuning.labels.var())
    shares = xp.diff(target.class_starts) / len(target.labels)
    return rises / -float((shares * xp.log(shares)).sum())


def _loss(margins: Array, labels: Array, classes: int) -> float:
    xp = namespace(margins)
    if not classes:
        return float(((margins - labels) ** 2).mean())
    return -float(
        xp.log(class_probabilities(margins)[labels.astype("int64"), xp.arange(len(labels))] + 1e-30).mean()
    )
