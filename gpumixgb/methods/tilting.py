"""Exponential tilting: weights on a recipient's nearest donors, which mend the shape of its draws.

One prediction and one spread do not describe a skewed or lumpy column, and an analysis of its square or its
log is then biased. So each candidate gets the weight exp(θ'T), where T has the products of four statistics of
its value with the row's predictors. θ is such that the donors, were they drawn in the same way, would keep
their own sums of T: a conditional logit of each donor's value against its neighbours' candidates.
"""

from dataclasses import dataclass, replace

import numpy as np

from gpumixgb.device import Array, namespace, row_chunks, to_host
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.streams import draw_classes
from gpumixgb.models.ridge import solve_normal_equations
from gpumixgb.models.softmax import softmax

STATISTICS = 4
_CANDIDATES, _GRID = 8, 2048
# A term is cut off at this many standard deviations, so that no row's weights are an extrapolation.
_TERM_LIMIT = 4.0
_FIRST, _SECOND = np.triu_indices(STATISTICS)


@dataclass(frozen=True)
class ValueStatistics:
    """A value's normal score, the value itself, and their squares: a line for each, in standard deviations.

    `table` has them at evenly spaced labels, which begin at `low` and are `steps` to the unit.
    `largest_square` is the greatest of its last line.
    """

    table: Array
    low: float
    steps: float
    largest_square: float

    @classmethod
    def of(cls, labels: Array, scores: Array, cells: Array, outer_share: float) -> "ValueStatistics":
        """Tabulate them from the observed rows, which are in ascending order.

        Weights that were fitted to a few extremes would be noise, and would give those too great a chance.
        So the `outer_share` at each end count as one value, except in the last line, whose slopes are shrunk.
        """
        xp, outer = namespace(labels), int(outer_share * len(labels))
        low, high = to_host(labels[:: len(labels) - 1]).tolist()
        points = xp.linspace(low, high, _GRID, dtype="float32")
        donors = xp.searchsorted((labels[:-1] + labels[1:]) / 2, points)
        score, value = (_standard(xp.clip(each, each[outer], each[-1 - outer])) for each in (scores, cells))
        lines = score, _standard(score**2), value, _standard(_standard(cells) ** 2)
        table = xp.stack([line[donors] for line in lines]).astype("float32")
        return cls(table, low, (_GRID - 1) / (high - low), float(abs(table[-1]).max()))

    def at(self, labels: Array) -> Array:
        places = namespace(labels).clip(labels * self.steps + (0.5 - self.low * self.steps), 0, _GRID - 1)
        return self.table.take(places.astype("int64"), axis=1)


def _standard(line: Array) -> Array:
    """Standardise a line. One that barely varies is not magnified."""
    return (line - line.mean()) / (line.std() + 0.01)


@dataclass(frozen=True)
class Matches:
    """Rows of the matrix, each with its prediction and its donor's place in the order of the keys.

    A row's label is its centre, plus its spread times a donor's standardised residual.
    """

    rows: Array
    predictions: Array
    places: Array
    centres: Array
    spreads: Array | None


@dataclass(frozen=True)
class Tilt:
    """Chooses among the `residuals` of neighbouring donors, which are in the order of their keys.

    `coefficients` have a line for each statistic, and a column for each of [1, terms, prediction].
    """

    terms: LinearTerms
    statistics: ValueStatistics
    residuals: Array
    coefficients: Array | None = None

    def _candidates(self, matches: Matches, chunk: slice) -> Array:
        xp, last = namespace(matches.places), len(self.residuals) - _CANDIDATES
        first = xp.clip(matches.places[chunk] - _CANDIDATES // 2, 0, last)
        labels = self.residuals.take(first + xp.arange(_CANDIDATES)[:, None])
        if matches.spreads is not None:
            labels *= matches.spreads[chunk]
        labels += matches.centres[chunk]
        return labels

    def _design(self, values: Array, matches: Matches, chunk: slice) -> Array:
        design = self.terms.design(values, matches.rows[chunk], matches.predictions[None, chunk])
        return namespace(design).clip(design, -_TERM_LIMIT, _TERM_LIMIT, out=design)

    def _chunks(self, values: Array, matches: Matches) -> list[slice]:
        return row_chunks(values, len(matches.rows), 4 * STATISTICS * _CANDIDATES)

    def fit(self, values: Array, donors: Matches, labels: Array, weights: Array | None) -> "Tilt":
        """Fit θ to the donors and their own `labels`, by two Newton steps with the first one's Hessian.

        `weights` make the donors resemble the recipients, so the sums hold there even where θ'T is not true.
        """
        xp, size = namespace(values), self.terms.width + 2
        sums, pieces = xp.zeros((len(_FIRST) * size + STATISTICS, size)), []
        for chunk in self._chunks(values, donors):
            design, statistics = self._design(values, donors, chunk), self.statistics.at(labels[chunk])
            weighted = design if weights is None else design * weights[chunk]
            # As differences from the row's own value, whose mean is minus the gradient.
            differences = self.statistics.at(self._candidates(donors, chunk)) - statistics[:, None]
            mean = differences.mean(axis=1)
            covariance = (
                xp.einsum("akn,bkn->abn", differences, differences) / _CANDIDATES - mean[:, None] * mean
            )
            lines = covariance[_FIRST, _SECOND][:, None] * design
            sums[:-STATISTICS] += lines.reshape(-1, design.shape[1]) @ weighted.T
            sums[-STATISTICS:] += mean @ weighted.T
            pieces.append((design, differences, None if weights is None else weights[chunk]))
        on_host, blocks = to_host(sums), np.empty((STATISTICS, size, STATISTICS, size))
        upper = on_host[:-STATISTICS].reshape(-1, size, size)
        blocks[_FIRST, :, _SECOND] = blocks[_SECOND, :, _FIRST] = upper
        hessian = blocks.reshape(STATISTICS * size, -1)
        penalty = 1 + 1e-5 * np.diag(hessian)
        # By this prior, the terms change the log weight of the most extreme value by about 1.
        penalty[1 - size : -1] += size * self.statistics.largest_square**2
        theta = -solve_normal_equations(hessian, on_host[-STATISTICS:].ravel(), penalty)
        slopes, gradient = xp.asarray(theta.reshape(STATISTICS, size).astype("float32")), 0
        for design, differences, weight in pieces:
            chances = softmax(xp.einsum("akn,an->kn", differences, slopes @ design))
            mean = xp.einsum("akn,kn->an", differences, chances)
            gradient = gradient + (mean if weight is None else mean * weight) @ design.T
        theta -= solve_normal_equations(hessian, to_host(gradient).ravel() + penalty * theta, penalty)
        # A choice among so few candidates falls short of the tilt by one part in their number.
        theta *= _CANDIDATES / (_CANDIDATES - 1)
        return replace(self, coefficients=xp.asarray(theta.reshape(STATISTICS, size)))

    def draw(self, values: Array, recipients: Matches, uniforms: Array) -> Array:
        """Draw each recipient's label."""
        xp, chosen = namespace(values), []
        for chunk in self._chunks(values, recipients):
            slopes = (self.coefficients @ self._design(values, recipients, chunk)).astype("float32")
            labels = self._candidates(recipients, chunk)
            logs = xp.einsum("akn,an->kn", self.statistics.at(labels), slopes)
            choices = draw_classes(xp.exp(logs - logs.max(axis=0)), uniforms[chunk])
            chosen.append(labels[choices, xp.arange(len(choices))])
        return chosen[0] if len(chosen) == 1 else xp.concatenate(chosen)
