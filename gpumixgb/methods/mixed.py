"""A linear mixed model for what a column's row-by-row model leaves unexplained.

It is fitted by maximum likelihood to the observed rows. So it stays right where people drop out because of
their earlier values, and its fixed part repairs what such dropout did to the row-by-row model.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.methods.clusters import Clusters
from gpumixgb.methods.covariance import Covariance, Exchangeable
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.serial import Serial
from gpumixgb.models.ridge import AMPLE_ROWS

# A term enters as itself, as its cluster mean, as its change to the earlier and to the later row, in the rows
# that have no such neighbour, and times the time. Forms from the last number on are its products with a
# function that peaks at one knot of the time.
_ITSELF, _MEAN, _EARLIER, _LATER, _FIRST, _LAST, _TREND, _KNOTS = range(8)
_MOST_VISITS, _QUANTILE_KNOTS = 12, 5
_MOST_TERMS, _CLUSTERS_PER_TERM = 120, 5
# A sample with so many rows shows any serial structure that matters. Without it, the fit is much quicker.
_DECISIVE_ROWS = 5000
_MOST_STEPS, _LEAST_GAIN, _CLEAR_GAIN = 15, 0.05, 16.0


class Sample(NamedTuple):
    """Whole clusters to fit to: their `rows` of the matrix, and for those the arrays that follow.

    `predictions` are the row-by-row model's, a row for each residual. As terms, they can be shrunk.
    """

    values: Array
    rows: Array
    clusters: Clusters
    known: Array
    residuals: Array
    predictions: Array


@dataclass(frozen=True)
class FixedTerms:
    """The fixed part's terms. Each is one of the `forms` of the one of [1, `terms`] that `sources` gives."""

    terms: LinearTerms
    knots: list[float]
    forms: list[int]
    sources: list[int]

    def only(self, selected: np.ndarray) -> "FixedTerms":
        forms, sources = (np.array(each)[selected].tolist() for each in (self.forms, self.sources))
        return replace(self, forms=forms, sources=sources)

    def _form(self, form: int, columns: Array, clusters: Clusters) -> Array:
        xp, grouping = namespace(columns), clusters.grouping
        if form == _ITSELF:
            return columns
        if form == _MEAN:
            return (grouping.sums(columns) / grouping.sizes).astype("float32").take(grouping.codes, axis=1)
        if form in (_EARLIER, _LATER):
            return columns.take(clusters.neighbours[form - _EARLIER], axis=1) - columns
        if form in (_FIRST, _LAST):
            return columns * (clusters.neighbours[form - _FIRST] == xp.arange(columns.shape[1]))
        if form == _TREND:
            return columns * clusters.times
        peak = np.eye(len(self.knots))[form - _KNOTS]
        return columns * xp.interp(clusters.times, xp.asarray(self.knots), xp.asarray(peak))

    def design(self, sample: Sample) -> Array:
        """Stack the terms, in ascending order of form, and the predictions. Unknown rows are zero."""
        xp, main = namespace(sample.rows), self.terms.design(sample.values, sample.rows)
        blocks = [
            self._form(form, main[xp.asarray(self.sources)[xp.asarray(self.forms) == form]], sample.clusters)
            for form in sorted(set(self.forms))
        ]
        return xp.concatenate([*blocks, sample.predictions], dtype="float64") * sample.known

    def predict(self, values: Array, clusters: Clusters, coefficients: np.ndarray) -> Array:
        """Multiply all rows' terms by coefficients, which have a column for each response."""
        xp, (forms, places) = namespace(values), np.unique(self.forms, return_inverse=True)
        # Each form is linear, so it can be applied to the sum of its terms.
        by_form = np.zeros((self.terms.width + 1, len(forms), coefficients.shape[1]), "float32")
        by_form[self.sources, places] = coefficients[: len(self.forms)]
        sums = self.terms.predict(
            values, xp.arange(len(values)), xp.asarray(by_form.reshape(len(by_form), -1))
        )
        sums = sums.reshape(len(forms), -1, len(values))
        return xp.asarray(
            sum(self._form(form, sums[place], clusters) for place, form in enumerate(forms.tolist()))
        )


@dataclass(frozen=True)
class MixedModel:
    """A fit. `coefficients` has a row for each fixed term, and then for each of the predictions.

    `penalties` steady the terms. `inflation` makes up for the variance that fitting them takes away.
    """

    fixed: FixedTerms
    covariance: Covariance
    coefficients: Array
    penalties: Any = None
    inflation: tuple[float, float] = (1.0, 1.0)

    def predict(self, values: Array, clusters: Clusters, predictions: Array) -> Array:
        fixed = self.fixed.predict(values, clusters, coefficients := to_host(self.coefficients))
        return (
            fixed + namespace(fixed).asarray(coefficients[-len(predictions) :].T, fixed.dtype) @ predictions
        )

    def by_means(self, values: Array, clusters: Clusters) -> Array:
        """Compute, for each cluster, the part of the prediction that comes from its means."""
        is_mean, coefficients = np.array(self.fixed.forms) == _MEAN, to_host(self.coefficients)
        if not is_mean.any():
            return namespace(values).zeros((coefficients.shape[1], clusters.grouping.count), "float32")
        predictions = self.fixed.only(is_mean).predict(
            values, clusters, coefficients[: len(is_mean)][is_mean]
        )
        return predictions[:, clusters.grouping.examples]

    def refit(self, sample: Sample, weights: Array, is_rough: bool) -> "MixedModel":
        """Fit a like sample with weighted clusters, by one step. A rough fit keeps the covariance."""
        design = self.fixed.design(sample)
        model = self._regress(sample, design, weights)[0]
        if is_rough:
            return model._inflated()
        covariance = self.covariance.improved(*model._left(sample, design), weights)
        return replace(model, covariance=covariance)._regress(sample, design, weights)[0]._inflated()

    def _inflated(self) -> "MixedModel":
        parameters = np.array(self.covariance.parameters)
        parameters[:4] *= self.inflation[0]
        parameters[1] *= self.inflation[1]
        return replace(self, covariance=self.covariance.with_parameters(parameters), inflation=(1.0, 1.0))

    def _left(self, sample: Sample, design: Array) -> tuple[Clusters, Array, Array]:
        fitted = namespace(design).asarray(self.coefficients.T) @ design
        return sample.clusters, sample.known, sample.residuals - fitted

    def _regress(self, sample: Sample, design: Array, weights: Array) -> tuple["MixedModel", np.ndarray]:
        """Fit the coefficients by generalised least squares. Also gives each term's largest squared z."""
        columns, width = namespace(design).concatenate([design, sample.residuals]), len(design)
        gram = to_host(self.covariance.gram(sample.clusters, sample.known, columns, weights))
        steadied = np.diag(self.penalties + 1e-10 * abs(np.diag(gram)[:width]))
        inverse = np.linalg.inv(gram[:width, :width] + steadied)
        coefficients = inverse @ gram[:width, width:]
        return replace(self, coefficients=coefficients), (coefficients**2).max(axis=1) / np.diag(inverse)

    def _maximised(self, sample: Sample, design: Array) -> tuple["MixedModel", float]:
        """Climb the likelihood from this fit, and give the deviance too."""
        weights = namespace(design).ones(sample.clusters.grouping.count)
        model, least = self, np.inf
        for step in range(_MOST_STEPS):
            before = model.covariance
            if not step % 2:  # The coefficients move little, and cost most.
                model = model._regress(sample, design, weights)[0]
                left = model._left(sample, design)
                least = float(before.innovations(*left, weights).deviance())
            aim = np.array(before.improved(*left, weights).parameters)
            for share in 1, 0.3, 0.1:
                covariance = before.with_parameters(share * aim + (1 - share) * np.array(before.parameters))
                if (gain := least - float(covariance.innovations(*left, weights).deviance())) > 0:
                    model, least = replace(model, covariance=covariance), least - gain
                    break
            if not gain > _LEAST_GAIN * max(len(sample.rows) / _DECISIVE_ROWS, 1):
                break
        return model, least


def choose_mixed_model(sample: Sample, terms: LinearTerms, family: type[Covariance] | None) -> MixedModel:
    """Choose the fixed terms, and the family of covariances unless it is given, and fit them."""
    xp, clusters = namespace(sample.rows), sample.clusters
    rows, groups = int(sample.known.sum()), int((clusters.grouping.sums(sample.known) > 0).sum())
    fixed, standing, is_between = _candidate_terms(sample, terms, rows, groups)
    design = fixed.design(sample)
    variance = float((sample.residuals**2).sum()) / len(sample.residuals) / max(rows, 1) + 1e-9
    # A coefficient of one residual SD for an SD of its term is large, and the more so among many terms.
    penalties = (to_host((design**2).sum(axis=1)) / max(rows, 1) + 1e-6) / variance
    penalties *= max(AMPLE_ROWS * len(design) / max(rows, 1), 1) ** 2
    model = MixedModel(fixed, Exchangeable((variance / 2, variance / 2)), np.zeros(0), penalties)
    model, deviance = model._maximised(sample, design)

    def screened(model: MixedModel, selected: np.ndarray) -> tuple[MixedModel, np.ndarray]:
        """Drop the tested terms that show no effect. `selected` numbers the model's terms among all."""
        strength = model._regress(sample, design[xp.asarray(selected)], weights)[1]
        stays = strength > least_strength[selected]
        fewer = model.fixed.only(stays[: len(model.fixed.forms)])
        return replace(model, fixed=fewer, penalties=model.penalties[stays]), selected[stays]

    least_strength = np.where(standing, -1, np.where(np.isin(fixed.forms, (_ITSELF, _MEAN)), 2, 9))
    least_strength = np.append(least_strength, np.full(len(sample.predictions), -1))
    weights = xp.ones(clusters.grouping.count)
    model, selected = screened(model, np.arange(len(design)))
    if len(selected) < len(design):
        model, deviance = model._maximised(sample, design[xp.asarray(selected)])

    if clusters.times is not None and family is not Exchangeable and (lag := _typical_lag(clusters)):
        noise, level = model.covariance.parameters
        start = Serial((0.6 * noise, 0.8 * level + 0.01 * noise, 0.05 * noise, 0.6 * noise, 0.0, 0.6), lag)
        serial, serial_deviance = replace(model, covariance=start)._maximised(
            sample, design[xp.asarray(selected)]
        )
        is_long = len(clusters.series.clusters) > clusters.grouping.count
        # Where the rows are too few to tell, the wider family carries that doubt into the imputations.
        if family or deviance - serial_deviance > _CLEAR_GAIN or (rows < _DECISIVE_ROWS and not is_long):
            model, selected = screened(serial, selected)

    between = min(int(is_between[selected[selected < len(is_between)]].sum()), groups // 2)
    inflation = (
        max(rows, 1) / max(rows - len(selected), rows / 2, 1),
        max(groups, 1) / max(groups - between, 1),
    )
    return replace(model, inflation=inflation)._regress(sample, design[xp.asarray(selected)], weights)[0]


def _typical_lag(clusters: Clusters) -> float:
    lags = clusters.series.lags
    lags = namespace(lags).sort(lags[lags > 0])
    return float(lags[len(lags) // 2]) if len(lags) else 0.0


def _knots(times: Array, rows: int) -> list[float]:
    """Take the times of the visits where they are few, and else some quantiles."""
    xp = namespace(times)
    knots = xp.unique(times)
    if len(knots) > min(_MOST_VISITS, rows // AMPLE_ROWS):
        count = min(_QUANTILE_KNOTS, max(rows // (2 * AMPLE_ROWS), 2))
        knots = xp.unique(xp.sort(times)[xp.arange(count) * (len(times) - 1) // (count - 1)])
    return to_host(knots).tolist()


def _candidate_terms(
    sample: Sample, terms: LinearTerms, rows: int, groups: int
) -> tuple[FixedTerms, np.ndarray, np.ndarray]:
    """List the terms that the rows can support. Marks the untested ones, and those of whole clusters."""
    xp, grouping, times = namespace(sample.rows), sample.clusters.grouping, sample.clusters.times
    main = terms.design(sample.values, sample.rows)
    means = grouping.sums(main) / grouping.sizes
    spreads = [main.var(axis=1), (main - means[:, grouping.codes]).var(axis=1), means.var(axis=1)]
    total, within, between = to_host(xp.stack([spread.astype("float64") for spread in spreads]))
    varying = np.flatnonzero(within > 1e-6 * total + 1e-12)
    constant = np.setdiff1d(np.flatnonzero(total > 1e-9), varying)
    # A term that follows the time alone, as the visit's number does, has nothing more to say in another form.
    measured = varying[between[varying] > 1e-3 * total[varying]]
    room = min(rows // AMPLE_ROWS, _MOST_TERMS)
    chosen = dict.fromkeys([(_ITSELF, 0)], True)

    def add(forms: range | list[int], sources: Any, stands: bool) -> bool:
        pairs = [(form, int(source)) for form in forms for source in sources]
        if fits := len(chosen) + len(pairs) <= (room if stands else min(rows // 4, 2 * _MOST_TERMS)):
            chosen.update(dict.fromkeys(pairs, stands))
        return fits

    knots = [] if times is None or not rows else _knots(times[sample.known], rows)
    peaks = range(_KNOTS + 1, _KNOTS + len(knots))
    chosen |= {(form, 0): True for form in peaks}
    if not add([_ITSELF], [*varying, *constant], True):
        add([_ITSELF], [*varying, *constant][: max(rows // 4 - len(chosen), 0)], False)
    # The course over time may differ by arm and by baseline, which is what a trial asks.
    if knots and not add(peaks, constant, True):
        _ = add([_TREND], constant, True) or add([_TREND], constant, False)
    if len(constant) + len(measured) < groups / _CLUSTERS_PER_TERM:
        _ = add([_MEAN], measured, True) or add([_MEAN], measured, False)
    if knots:
        add([_EARLIER, _LATER, _FIRST, _LAST], measured, False)
    pairs = sorted(chosen)
    fixed = FixedTerms(terms, knots, [form for form, _ in pairs], [source for _, source in pairs])
    is_between = [form == _MEAN or (form == _ITSELF and source not in varying) for form, source in pairs]
    return fixed, np.array([chosen[pair] for pair in pairs]), np.array(is_between)
