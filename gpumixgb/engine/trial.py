"""Deciding, once for all chains, whether to impute for an outcome model, and for which.

A short chain runs on a sample of the rows, in which some observed cells are hidden. Those cells then show
whether compatible draws are better than the default's.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.engine.chain import Chain
from gpumixgb.engine.run import PartRun, open_part
from gpumixgb.errors import ModelError
from gpumixgb.methods.compatible import Compatible
from gpumixgb.methods.outcome import OutcomeModel
from gpumixgb.methods.registry import make_method
from gpumixgb.models.fit import fit_model
from gpumixgb.options import MethodKind, OutcomeChoice
from gpumixgb.plan.outcome import is_completed, sample_rows, with_computed
from gpumixgb.plan.parts import Part
from gpumixgb.plan.products import MOST_LEFT, Sample, Selection, quoted, screen, strongest_product
from gpumixgb.plan.setup import Setup
from gpumixgb.plan.study import PlainOptions
from gpumixgb.plan.survival import Survival, find_survival
from gpumixgb.process import one_blas_thread

_TRIAL_ROWS, _HIDDEN_SHARE, _FEWEST_HIDDEN = 6000, 0.2, 30
_ITERATIONS, _TRIAL_SWEEPS, _DRAWS = 3, 3, 6
# Cells settle slowly where the outcome says much about them, which is where it has little noise.
_FEW_SWEEPS, _MANY_SWEEPS, _MUCH_NOISE = 2, 5, 0.4

# A chain's states are alike, which costs the compatible draws a little of their score.
_LOSS = 1.05
# The squared z statistic from which a predictor is taken to bear on censoring, or to change with time.
_CLEAR = 16.0
_OVERDISPERSED = 1.4


class Verdict(NamedTuple):
    """The ratio of the compatible draws' score to the default's, where less is better, and its error."""

    ratio: float
    error: float

    def is_below(self, ratio: float) -> bool:
        return self.ratio + 2 * self.error < ratio

    def is_above(self, ratio: float) -> bool:
        return self.ratio - 2 * self.error > ratio


def is_undecided(setup: Setup) -> bool:
    """Tell whether there is a named model to judge, or a search for one to make."""
    analysis = setup.options.analysis
    return isinstance(analysis, str) or (analysis is None and _may_search(setup))


def _may_search(setup: Setup) -> bool:
    settings = setup.settings
    is_default = settings.kind is MethodKind.OUT_OF_BAG and settings.pmm_type == 2 and settings.bootstrap
    is_whole = not setup.by and setup.clusters is None and setup.options.predictors is None
    return (
        is_default
        and is_whole
        and not isinstance(setup.options, PlainOptions)
        and bool(setup.parts[0].visit_sequence)
    )


def choose_outcome_model(setup: Setup) -> OutcomeChoice:
    """Judge the model that `analysis` names, and failing that look for one. There may be none."""
    named = setup.options.analysis if isinstance(setup.options.analysis, str) else None
    choice = None
    # A sample may not support a model, as when it has no event.
    with one_blas_thread(), suppress(ModelError):
        choice = _judge_named(setup, named) if named else None
        if choice is None and _may_search(setup):
            choice = _search(setup)
    return replace(choice or OutcomeChoice(None), named=named)


def _judge_named(setup: Setup, formula: str) -> OutcomeChoice | None:
    """Keep the user's model, unless hidden cells or its residuals speak against it."""
    choice = OutcomeChoice(formula, formula, setup.options.family, _MANY_SWEEPS)
    assert setup.outcome is not None
    if not any(part.visit_sequence for part in setup.parts):
        return choice
    with _trial(setup, setup.outcome.names) as trial:
        if trial is None:
            return choice
        trial.run(replace(setup.outcome, sweeps=_TRIAL_SWEEPS), range(_ITERATIONS))
        if trial.is_overdispersed():
            return None
        verdict = trial.verdict()
        is_kept = verdict.is_below(1.0) or (not verdict.is_above(_LOSS) and trial.model_fits())
        return trial.with_sweeps(choice) if is_kept else None


def _search(setup: Setup) -> OutcomeChoice | None:
    part, features = setup.parts[0], setup.matrix.features
    written = [str(name) for name in setup.table.names]
    computed = {column.index for column in setup.derived}
    # A formula must be able to tell each name from all others.
    odd = {name for name in written if "`" in name}
    odd |= set() if len({*written}) == len(written) else {name for name in written if written.count(name) > 1}
    usable = [
        index
        for index, feature in enumerate(features)
        if is_completed(part, index) and index not in computed and str(feature.name) not in odd
    ]
    if (selection := screen(part.matrix.values, features, usable)) and (
        choice := _judge_products(setup, selection, usable)
    ):
        return choice
    survival = find_survival(part.matrix.values, features, usable)
    return survival and _judge_survival(setup, survival)


def _judge_products(setup: Setup, selection: Selection, usable: Collection[int]) -> OutcomeChoice | None:
    """Select the terms again as the chain completes the sample, and ask hidden cells for a gain."""
    features = setup.matrix.features
    selection = Sample.of(setup.matrix.values, features, usable, _TRIAL_ROWS).select(selection.outcome)
    with _trial(setup, [selection.outcome, *selection.main]) as trial:
        if trial is None:
            return None
        for iteration in range(_ITERATIONS):
            choice = OutcomeChoice(None, selection.formula(features), sweeps=_MANY_SWEEPS)
            trial.run(setup.outcome_model(replace(choice, sweeps=_TRIAL_SWEEPS)), [iteration])
            sample = Sample.of(trial.chain.values, features, usable, _TRIAL_ROWS)
            selection = sample.select(selection.outcome)
            left = sample.share_left(selection)
            if left > MOST_LEFT ** ((iteration + 1) / _ITERATIONS):
                return None
        verdict = trial.verdict()
        return replace(choice, formula=selection.formula(features)) if verdict.ratio < 1 else None


def _judge_survival(setup: Setup, survival: Survival) -> OutcomeChoice | None:
    """Keep a Cox model unless hidden cells speak against it. Its gain is too small for them to show."""
    features = setup.matrix.features
    column, cells = setup.read(features[survival.event].name), setup.matrix.values[:, survival.event]
    value = float(column.values[cells.argmax() if survival.is_higher else cells.argmin()])
    event = quoted(features[survival.event])
    if column.kind.has_levels:
        event = f"{event} == {column.levels[int(value)]!r}"
    elif value != 1 or float(column.values.min()) != 0:
        event = f"{event} == {value!r}"
    choice = OutcomeChoice(None, survival.formula(features, event), sweeps=_FEW_SWEEPS)
    with _trial(setup, {*survival.predictors, *sum(survival.products, ())}) as trial:
        if trial is None:
            return None
        trial.run(setup.outcome_model(choice), range(_ITERATIONS))
        is_cox = (
            trial.censoring_is_random(not survival.is_named(features)) and trial.hazards_are_proportional()
        )
        return choice if is_cox and not trial.verdict().is_above(_LOSS) else None


@dataclass
class _Trial:
    """A chain on a sample. It does not see some cells of these `rows`, which the matrix `truth` has."""

    work: PartRun
    chain: Chain
    rows: Array
    truth: Array
    method: Compatible = None  # type: ignore[assignment]

    def run(self, model: OutcomeModel, iterations: Collection[int]) -> None:
        if self.method is None:
            method = make_method(self.work.context, model)
            assert isinstance(method, Compatible)
            method.prepare(lambda: self.work.chain(0))
            self.method = method.for_chain(self.chain.streams)
        self.method.outcome = model
        for iteration in iterations:
            for sweep in range(self.method.sweeps(iteration)):
                self.chain.sweep(self.method, iteration, sweep, shifts=False)

    def with_sweeps(self, choice: OutcomeChoice) -> OutcomeChoice:
        """Give the choice as many sweeps as its cells need to settle."""
        model, noise = self.method.outcome, self.method.parameters and self.method.parameters.noise
        if noise:
            outcome = model.design.outcome(model.read(self.chain.values, slice(None)))[0]
            if noise.sigma**2 < _MUCH_NOISE * float(outcome.var()):
                return choice
        return replace(choice, sweeps=_FEW_SWEEPS)

    def model_fits(self) -> bool:
        """Tell whether the residuals pass as plain noise, of which no product of columns explains a part."""
        values, model, drawn = self.chain.values, self.method.outcome, self.method.parameters
        if drawn is None or (drawn.noise and not drawn.noise.is_plain):
            return False
        xp, features = namespace(values), self.work.context.matrix.features
        # At the estimate, the model's own terms explain nothing.
        drawn = model.posterior(values, drawn, None)
        columns = model.read(values, slice(None))
        residuals = xp.nan_to_num(model.residuals(columns, xp.arange(len(values)), drawn)).astype("float32")
        predictors = {column.index for column in (*model.columns, *model.others)} - {*model.outcome_indices}
        sample = Sample.of(values, features, predictors, len(values))
        # A term's product with its own size shows a curve that bends both ways.
        named = sample.terms[xp.asarray(np.flatnonzero(np.isin(sample.columns, [*model.names])))]
        terms = xp.concatenate([sample.terms, xp.abs(named) - xp.abs(named).mean(axis=1, keepdims=True)])
        return strongest_product(terms, xp.nan_to_num(model.design.matrix(columns).T), residuals) is None

    def is_overdispersed(self) -> bool:
        """Tell whether counts vary clearly more than a Poisson model allows."""
        values, model = self.chain.values, self.method.outcome
        if model.design.family != "poisson":
            return False
        columns, drawn = (
            model.read(values, slice(None)),
            model.posterior(values, self.method.parameters, None),
        )
        residuals = model.residuals(columns, namespace(values).arange(len(values)), drawn)
        return float((residuals**2).mean()) > _OVERDISPERSED * float(model.design.outcome(columns)[0].mean())

    def censoring_is_random(self, completely: bool) -> bool:
        """Tell whether the hazard of censoring is free of the incomplete columns, or `completely` of all.

        It is not where the supposed time is just one more number that goes with the others.
        """
        values, model, features = self.chain.values, self.method.outcome, self.work.context.matrix.features
        time, event = model.design.outcome(model.read(values, slice(None)))
        predictors = {column.index for column in (*model.columns, *model.others)} - {*model.outcome_indices}
        sample = Sample.of(values, features, predictors, len(values))
        fit = fit_model("cox", sample.terms.T.astype("float64"), (time, 1 - event), ridge=1.0)
        return bool((fit.coef**2 <= _CLEAR * np.diag(fit.covariance))[sample.incomplete | completely].all())

    def hazards_are_proportional(self) -> bool:
        """Tell whether a Cox model also fits the first half of the follow-up, in each of its predictors."""
        values, model = self.chain.values, self.method.outcome
        xp, drawn = namespace(values), model.posterior(values, self.method.parameters, None)
        columns = model.read(values, slice(None))
        time, event = model.design.outcome(columns)
        middle = xp.median(time[event > 0])
        exposure = drawn.exposure(xp.minimum(time, middle), xp.arange(len(time)))
        residuals = event * (time <= middle) - xp.exp(model.linear_predictor(columns, drawn)) * exposure
        terms = Sample.of(
            values, self.work.context.matrix.features, {*model.names} - {*model.outcome_indices}, len(values)
        ).terms
        return bool(((terms @ residuals) ** 2 <= _CLEAR * (terms**2 @ residuals**2)).all())

    def verdict(self) -> Verdict:
        """Score both methods by the residuals that they give the hidden rows, and by their sizes."""
        xp, method, model = namespace(self.rows), self.method, self.method.outcome
        drawn, burn_in = model.posterior(self.chain.values, method.parameters, None), method.settings.burn_in
        if len(self.rows) < _FEWEST_HIDDEN:
            return Verdict(1.0, np.inf)

        def residuals(values: Array) -> Array:
            return xp.nan_to_num(model.residuals(model.read(values, self.rows), self.rows, drawn))

        other = self.work.chain(1)
        default = method.default.for_chain(other.streams)
        for iteration in range(burn_in - 1):
            other.sweep(default, iteration, shifts=False)
        scores = []
        for chain, fitter in (self.chain, method), (other, default):
            states = [residuals(self.truth)]
            for sweep in range(_DRAWS):
                chain.sweep(fitter, burn_in - 1, _MANY_SWEEPS + sweep, shifts=False)
                states.append(residuals(chain.values))
            scores.append(_crps(xp.stack(states)) + _crps(xp.abs(xp.stack(states))))
        compatible, by_default = to_host(xp.stack(scores)) + 1e-30
        ratio = compatible.mean() / by_default.mean()
        error = (compatible - ratio * by_default).std() / by_default.mean() / len(self.rows) ** 0.5
        return Verdict(float(ratio), float(error))


def _crps(values: Array) -> Array:
    """Score a chain's states, which follow the true values along the first axis, by the CRPS.

    Their spread is taken from states that lie far apart, since neighbours are alike.
    """
    xp, half = namespace(values), _DRAWS // 2
    first, second = (xp.asarray(places + 1) for places in np.triu_indices(_DRAWS, half))
    return (
        xp.abs(values[1:] - values[0]).mean(axis=0) - xp.abs(values[first] - values[second]).mean(axis=0) / 2
    )


@contextmanager
def _trial(setup: Setup, columns: Collection[int]) -> Iterator[_Trial | None]:
    """Start a chain on a sample of the largest part, or give None if that has nothing or no way to fill."""
    largest = max(setup.parts, key=lambda part: len(part.matrix.values))
    whole = largest.subset(sample_rows(largest.matrix.values, _TRIAL_ROWS))
    truth = with_computed(whole)
    part, rows = _hide(whole, truth, list(columns))
    gaps = [part.matrix.features[index].gaps for index in part.visit_sequence]
    if not gaps or max(gaps) == len(part.matrix.values):
        yield None
        return
    trial = copy(setup)
    trial.parts, trial.settings = [part], replace(setup.settings, maxit=setup.settings.burn_in + 1)
    with open_part(trial, 0, 1) as work, setup.device.worker():
        yield _Trial(work, work.chain(0), rows, truth)


def _hide(part: Part, truth: Array, columns: list[int]) -> tuple[Part, Array]:
    """Give some rows that have all these columns the gaps of other rows, and list them."""
    xp, values, rng = (
        namespace(part.matrix.values),
        part.matrix.values.copy(order="F"),
        np.random.default_rng(0),
    )
    rules, exact = dict(part.rules), {name: column.copy() for name, column in part.relations.values.items()}
    gaps = xp.isnan(truth[:, xp.asarray(columns)])
    complete, incomplete = xp.flatnonzero(~gaps.any(axis=1)), xp.flatnonzero(gaps.any(axis=1))
    # Half are spared, so that complete rows remain to learn from.
    count = min(len(complete) // 2, int(_HIDDEN_SHARE * len(values))) * bool(len(incomplete))
    rows = xp.sort(complete[xp.asarray(rng.permutation(len(complete))[:count])])
    patterns = gaps[incomplete[xp.asarray(rng.integers(max(len(incomplete), 1), size=count))]]
    for place, index in enumerate(columns):
        if index in rules:
            hidden = rows[patterns[:, place]]
            derived = (each.index for each in part.relations.derived if index in each.sources)
            for column in index, *(each for each in derived if each is not None):
                values[:, column][hidden] = np.nan
                if (name := part.matrix.features[column].name) in exact:
                    exact[name][hidden] = np.nan
            missing = xp.sort(xp.concatenate([rules[index].missing, hidden.astype("int32")]))
            rules[index] = replace(rules[index], missing=missing)
    counts = xp.isnan(values).sum(axis=0).tolist()
    features = [replace(each, gaps=count) for each, count in zip(part.matrix.features, counts, strict=True)]
    matrix, relations = (
        replace(part.matrix, values=values, features=features),
        replace(part.relations, values=exact),
    )
    return replace(part, matrix=matrix, rules=rules, relations=relations), rows
