"""Imputation that is compatible with an outcome model: Bartlett, Seaman, White and Carpenter (2015)."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from gpumixgb.device import CPU, Array, namespace, row_chunks
from gpumixgb.methods.base import Context, Method, Pilot, Sampler, Step
from gpumixgb.methods.column import Draw, ObservedColumn, Target
from gpumixgb.methods.marginal import MarginalFill
from gpumixgb.methods.model import Model
from gpumixgb.methods.out_of_bag import OutOfBag
from gpumixgb.methods.outcome import OutcomeModel, Parameters
from gpumixgb.methods.streams import Purpose, Streams, draw_below, draw_classes
from gpumixgb.models.softmax import softmax

# Cells and the outcome's parameters settle slowly but are cheap to draw, and trees are the reverse.
_SWEEPS_PER_FIT = 6
_CANDIDATES = 20
# Candidates come from this many donors around a row's prediction. Fewer would soon be used up.
_WINDOW = 200


@dataclass(frozen=True)
class Proposal:
    """A model of a completed column that does not see the outcome.

    For numbers it has held-out rows in ascending order of their `predictions`, and the donor that each
    one's value comes from. `labels` are the donors', on the model's scale.
    """

    model: Model
    labels: Any = None
    predictions: Any = None
    rows: Any = None
    donors: Any = None

    def candidates(
        self, column: ObservedColumn, values: Array, rows: Array, current: Array, generator: Any
    ) -> tuple[Array, Array]:
        """Give candidate donors by rows, and their log-weights before the outcome is seen.

        Classes are listed in full. Numbers are drawn, beside the current value, which makes the choice among
        them a valid Markov step however few they are.
        """
        xp, margins = namespace(values), self.model.predict(values, rows)
        if column.classes:
            donors = column.from_classes(
                xp.arange(column.classes)[:, None], generator.random(len(rows))
            ).donors
            return donors, margins if column.classes > 2 else xp.stack([xp.zeros_like(margins), margins])
        window = min(_WINDOW, len(self.predictions))
        low, high = (xp.searchsorted(self.predictions, margins, side=side) for side in ("left", "right"))
        start = xp.clip((low + high - window) // 2, 0, len(self.predictions) - window)
        start, stop = xp.minimum(start, low), xp.maximum(start + window, high)  # A tie is taken whole.
        found = start + draw_below(stop - start, generator.random((_CANDIDATES, len(rows))))
        donors = self.donors[found]
        if not column.feature.levels:
            aim = self.labels[donors] + (margins - self.predictions[found])
            donors = xp.searchsorted((self.labels[:-1] + self.labels[1:]) / 2, aim)
        allowed = self.rows[found] != rows
        donors[0], allowed[0] = current, True
        return donors, xp.where(allowed, 0.0, -xp.inf)


@dataclass(frozen=True)
class WeightedCandidates:
    """Chooses among each gap's candidates in proportion to the likelihood of its row's outcome."""

    proposal: Proposal
    current: Array
    log_likelihood: Callable[[Array, Array], Array | float]

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        xp, donors = namespace(values), self.current.astype("int64")
        # A batch has about eight float64 arrays of its size.
        for chunk in row_chunks(donors, len(donors), 8 * (column.classes or _CANDIDATES)):
            candidates, weights = self.proposal.candidates(
                column, values, rows[chunk], donors[chunk], generator
            )
            weights = weights + self.log_likelihood(rows[chunk], candidates)
            chosen = draw_classes(softmax(weights), generator.random(candidates.shape[1]))
            donors[chunk] = candidates[chosen, xp.arange(len(chosen))]
        return Draw(donors=donors)


@dataclass(frozen=True)
class ChosenDonors:
    donors: Array

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        return Draw(donors=self.donors)


class Compatible(Method):
    """Starts with one sweep of the default. Each iteration then fits the proposals, and sweeps six times."""

    def __init__(self, context: Context, outcome: OutcomeModel) -> None:
        super().__init__(context)
        self._outcome = outcome
        self._start = OutOfBag(replace(context, settings=replace(context.settings, maxit=1)))
        self._proposer = OutOfBag(replace(context, settings=replace(context.settings, maxit=1)))

    def prepare(self, pilot: Callable[[], Pilot]) -> None:
        self._start.prepare(pilot)
        chain = pilot()
        chain.sweep(self._start, 0)
        steps = [self._as_completed(step) for step in chain.steps(1) if self._is_predictor(step.target)]
        self.context.parallel(lambda turn: self._proposer.tune(steps[turn], thorough=True), len(steps))

    def for_chain(self, streams: Streams) -> "Compatible":
        method, xp = copy(self), self.context.device.xp
        method._streams, method._proposals = streams, {}
        method._columns = {name: xp.nan_to_num(column) for name, column in self._outcome.columns.items()}
        return method

    _streams: Streams
    _proposals: dict[int, Proposal]
    _columns: dict[Any, Array]
    _parameters: Parameters

    def sweeps(self, iteration: int) -> int:
        return _SWEEPS_PER_FIT + (iteration == 0)

    def _is_predictor(self, target: Target) -> bool:
        return target.index not in self._outcome.outcome and not target.is_constant

    def _as_completed(self, step: Step) -> Step:
        """Give the step that models the completed column without the outcome."""
        target, xp = step.target, namespace(step.values)
        donors = xp.concatenate([xp.arange(len(target.observed)), step.draws[target.index].donors])
        order = xp.argsort(donors, kind="stable")
        observed = xp.concatenate([target.observed, target.missing])[order]
        completed = replace(
            target, labels=target.labels[donors[order]], observed=observed, cells=donors[order]
        )
        excluded = target.excluded_predictors | set(self._outcome.outcome)
        return step._replace(target=completed, excluded_predictors=excluded)

    def _fit_proposal(self, step: Step) -> Proposal:
        xp, completed = namespace(step.values), self._as_completed(step)
        tuning, donors = self._proposer.tuning(completed), completed.target.cells
        # The pilot's scale holds for each donor, whichever rows now have its value.
        labels = tuning.labels[xp.searchsorted(tuning.target.cells, xp.arange(len(step.target.observed)))]
        tuning = replace(tuning, target=completed.target, labels=labels[donors])
        training, held_out = tuning.halves.draw(tuning.most_rows, step.generator)
        model = self._proposer.fit_model(completed, tuning, training)
        if step.target.classes:
            return Proposal(model)
        rows = completed.target.observed[held_out]
        predictions = model.predict(step.values, rows)
        order = xp.argsort(predictions, kind="stable")
        return Proposal(model, labels, predictions[order], rows[order], donors[held_out[order]])

    def fit(self, step: Step) -> Sampler:
        sweep, target, outcome = step.sweep - (step.iteration == 0), step.target, self._outcome
        if sweep < 0:
            return self._start.fit(step)
        for drawn in self.context.targets if step.turn == 0 else [self.context.targets[step.turn - 1]]:
            if drawn.index in outcome.names:
                column = self._columns[outcome.names[drawn.index]]
                column[drawn.missing] = column[drawn.observed[step.draws[drawn.index].donors]]
        if step.turn == 0:
            streams = replace(self._streams, device=CPU)
            rng = streams.generator(Purpose.PARAMETERS, step.iteration, sweep=sweep)
            self._parameters = outcome.posterior(self._columns, self._parameters if sweep else None, rng)
        if target.index in outcome.outcome:
            # The columns of one outcome take the same donors, and so the same random numbers.
            generator = self._streams.generator(Purpose.PARAMETERS, step.iteration, 1, sweep)
            rows = outcome.donors(self._columns, self._parameters, generator)
            return ChosenDonors(target.donors_at(rows[target.missing]))
        if target.is_constant:
            return MarginalFill("sample")
        if not sweep:
            self._proposals[target.index] = self._fit_proposal(step)

        def log_likelihood(rows: Array, candidates: Array) -> Array | float:
            if (name := outcome.names.get(target.index)) is None:
                return 0.0
            cells = self._columns[name][target.observed[candidates]]
            return outcome.log_likelihood(self._columns, rows, name, cells, self._parameters)

        return WeightedCandidates(
            self._proposals[target.index], step.draws[target.index].donors, log_likelihood
        )
