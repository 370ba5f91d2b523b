"""Imputation that is compatible with an outcome model: Bartlett, Seaman, White and Carpenter (2015).

A predictor of the outcome is drawn from a model that does not see the outcome, weighted by the outcome's
likelihood. The columns outside the formula are left to the default method.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from gpumixgb.device import CPU, Array, namespace, to_host
from gpumixgb.errors import ModelError
from gpumixgb.methods.base import Context, Method, Pilot, Sampler, Step
from gpumixgb.methods.column import Draw, ObservedColumn, Target
from gpumixgb.methods.compatible_draws import OutcomeDraw, PredictorDraw, Proposal, donors_of
from gpumixgb.methods.half_sample import HalfSampleFitter
from gpumixgb.methods.noise import Noise
from gpumixgb.methods.outcome import OutcomeModel, Parameters
from gpumixgb.methods.samplers import MOST_KEPT_DONORS
from gpumixgb.methods.streams import Purpose, Streams

# An outcome that needs more sweeps also needs more candidates: so many more than its sweeps.
_EXTRA_CANDIDATES, _CANDIDATES_FOR_NEW_ROWS = 4, 10
# In the first iterations, cells that have not settled would pass for heavy tails, and then be slow to move.
_PLAIN_ITERATIONS = 2
# Past so many rows, the outcome model is fitted to a share of them, which grows as the chain's end nears.
_SAMPLE_ROWS, _BURN_IN_SHARE, _EARLY_SHARE = 20_000, 1 / 16, 1 / 4


@dataclass(frozen=True)
class _Unchanged:
    present: Draw

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        return self.present


@dataclass(frozen=True)
class _Scale:
    """The donors' labels on the scale that a column's proposals use, and the least and greatest of them."""

    labels: Array
    low: float
    high: float


class Compatible(Method):
    """Starts with a sweep of the default. Each iteration then fits the proposals once, for several sweeps.

    Cells and the outcome's parameters settle slowly but are cheap to draw, and trees are the reverse.
    """

    def __init__(self, context: Context, outcome: OutcomeModel, default: Method) -> None:
        super().__init__(context)
        self.outcome = outcome.for_saving() if context.for_new_rows else outcome
        self.default, self._proposer = default, HalfSampleFitter(context)
        self._scales: dict[int, _Scale] = {}
        self._proposals: dict[tuple[int, int], Proposal] = {}
        self._streams, self.parameters = Streams(CPU, 0, 0), None

    parameters: Parameters | None

    def prepare(self, pilot: Callable[[], Pilot]) -> None:
        self.default.prepare(pilot)
        chain = pilot()
        default = self.default.for_chain(chain.streams)
        # The proposals are tuned to the completed table, so that table needs the default's trees.
        for iteration in [0] * (len(self.context.targets) > 1) + [max(self.settings.burn_in - 1, 1)]:
            chain.sweep(default, iteration, shifts=False)
        steps = [step for step in chain.steps(1) if self.is_predictor(step.target)]
        self.context.parallel(lambda turn: self._tune(steps[turn]), len(steps))

    def for_chain(self, streams: Streams) -> "Compatible":
        method = copy(self)
        method._streams, method._proposals = replace(streams, device=CPU), {}
        method.default = self.default.for_chain(streams)
        return method

    def sweeps(self, iteration: int) -> int:
        return self.outcome.sweeps + (iteration == 0)

    def is_predictor(self, target: Target) -> bool:
        """Tell whether a column is drawn by weighting. One with too many levels to list is not."""
        listable = target.classes or not target.feature.levels
        in_formula = target.index in self.outcome.names and target.index not in self.outcome.outcome_indices
        return bool(in_formula and listable and not target.is_constant)

    def is_outcome(self, target: Target) -> bool:
        """Tell whether a column is drawn from the outcome model."""
        design, name = self.outcome.design, self.outcome.names.get(target.index)
        is_plain = len(design.outcome_columns) == len(design.times) + 1
        return is_plain and name in design.outcome_columns and name not in design.predictor_columns

    def fit(self, step: Step) -> Sampler:
        target, for_new_rows = step.target, self.context.for_new_rows
        sweep = step.sweep - (step.iteration == 0)
        if sweep < 0:
            return self._by_default(step) if len(self.context.targets) == 1 else self.default.fit(step)
        if step.turn == 0 or self._is_stale(step):
            self._draw_parameters(step, sweep)
        if self.parameters is None or (for_new_rows and self.parameters.is_of_rows):
            return self._by_default(step)
        if self.is_outcome(target):
            return OutcomeDraw.fit(target, step.values, self.outcome, self.parameters, for_new_rows)
        if not self.is_predictor(target):
            is_due = for_new_rows or sweep == self.outcome.sweeps - 1
            return self._by_default(step) if is_due else _Unchanged(step.draws[target.index])
        if (
            not sweep and not for_new_rows and target.limits and target.limits.is_shifted
        ):  # `delta` must not be added twice.
            return self._by_default(step)
        if (step.iteration, target.index) not in self._proposals:
            self._proposals.pop((step.iteration - 1, target.index), None)
            self._proposals[step.iteration, target.index] = self._fit_proposal(step)
        parts = target.index, self._proposals[step.iteration, target.index], self.outcome, self.parameters
        if for_new_rows:
            return PredictorDraw(*parts, _CANDIDATES_FOR_NEW_ROWS)
        return PredictorDraw(*parts, self.outcome.sweeps + _EXTRA_CANDIDATES, _present_donors(step))

    def _by_default(self, step: Step) -> Sampler:
        return self.default.fit(step._replace(iteration=max(step.iteration, 1)))

    def _is_stale(self, step: Step) -> bool:
        """Tell whether the parameters have a hazard for each row, whose time may just have been drawn."""
        before = self.context.targets[step.turn - 1]
        return self.parameters is None or (self.parameters.is_of_rows and self.is_outcome(before))

    def _draw_parameters(self, step: Step, sweep: int) -> None:
        rng = self._streams.generator(Purpose.PARAMETERS, step.iteration, step.turn, sweep)
        burns_in = step.iteration < min(self.settings.burn_in, self.settings.maxit - 1)
        # An iteration takes over nothing but the cells, so that a run resumes with the same result.
        last = self.parameters if sweep else None
        is_plain = burns_in and step.iteration < _PLAIN_ITERATIONS
        is_early = sweep < self.outcome.sweeps // 2 and not self.context.for_new_rows
        share = _BURN_IN_SHARE if burns_in else _EARLY_SHARE if is_early else 1.0
        rows = max(_SAMPLE_ROWS, int(share * len(step.values)))
        try:
            drawn = self.outcome.posterior(step.values, last, rng, rows, is_plain)
        except ModelError:  # A group may have no event, or one outcome in all its rows.
            self.parameters = None
            return
        self.parameters = self._with_first_noise(step, drawn) if burns_in and not step.iteration else drawn

    def _with_first_noise(self, step: Step, drawn: Parameters) -> Parameters:
        """Take the noise from complete rows, if it is far less. A rough start inflates it for many sweeps."""
        if drawn.noise is None:
            return drawn
        xp, model = namespace(step.values), self.outcome
        drawn_columns = [index for index in model.names if index not in self.context.computed] or [
            *model.names
        ]
        gaps = self.context.matrix.values[:_SAMPLE_ROWS, xp.asarray(drawn_columns)]
        rows = xp.flatnonzero(~xp.isnan(gaps).any(axis=1))
        if len(rows) < 2 * len(drawn.beta):
            return drawn
        columns = model.read(step.values, rows)
        sigma = float((model.design.outcome(columns)[0] - model.linear_predictor(columns, drawn)).std())
        return replace(drawn, noise=Noise(sigma)) if 0 < sigma < 0.7 * drawn.noise.sigma else drawn

    def _without_outcome(self, step: Step, target: Target) -> Step:
        excluded = step.target.excluded_predictors | set(self.outcome.outcome_indices)
        return step._replace(target=target, excluded_predictors=excluded)

    def _tune(self, step: Step) -> None:
        """Make the choices for a column's proposals, with its filled rows taken as observed."""
        target, xp = step.target, namespace(step.values)
        donors = xp.concatenate([xp.arange(len(target.observed)), _present_donors(step)])
        order = xp.argsort(donors, kind="stable")
        rows, donors = xp.concatenate([target.observed, target.missing])[order], donors[order]
        completed = replace(target, labels=target.labels[donors], cells=target.cells[donors], observed=rows)
        self._proposer.tune(step := self._without_outcome(step, completed), thorough=True)
        labels = self._proposer.tuning(step).labels[xp.searchsorted(donors, xp.arange(len(target.observed)))]
        self._scales[target.index] = _Scale(labels, *to_host(labels[:: len(labels) - 1]).tolist())

    def _fit_proposal(self, step: Step) -> Proposal:
        target, xp = step.target, namespace(step.values)
        if target.index not in self._scales:
            self._tune(step)
        scale, rows = self._scales[target.index], xp.concatenate([target.observed, target.missing])
        labels = xp.concatenate([scale.labels, scale.labels[_present_donors(step)]])
        step = self._without_outcome(step, replace(target, observed=rows))
        tuning = replace(self._proposer.tuning(step), target=step.target, labels=labels)
        training, held_out = tuning.halves.draw(tuning.most_rows, step.generator)
        proposal = Proposal(self._proposer.fit_model(step, tuning, training))
        if target.classes:
            return proposal
        held_out = held_out[: MOST_KEPT_DONORS if self.context.for_new_rows else None]
        proposal = replace(proposal, log_spread=tuning.log_spread).with_donors(**vars(scale))
        return proposal.with_residuals(step.values, rows[held_out], labels[held_out], step.generator)


def _present_donors(step: Step) -> Array:
    """Give a donor for each filled cell of the step's column. A new value takes a near one."""
    target, draw = step.target, step.draws[step.target.index]
    if draw.values is None:
        return draw.required_donors()
    return donors_of(target, step.values[:, target.index][target.missing])
