"""The samplers of compatible imputation: for a predictor of the outcome, and for the outcome itself."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpumixgb.device import Array, namespace, row_chunks, special
from gpumixgb.methods.column import Draw, ObservedColumn, Target
from gpumixgb.methods.matching import nearest
from gpumixgb.methods.model import LinearFit, Model
from gpumixgb.methods.outcome import Columns, OutcomeModel, Parameters
from gpumixgb.methods.samplers import sort_keys, thinned
from gpumixgb.methods.streams import draw_classes
from gpumixgb.models.categorical import LEVELLED

# Residuals come from at least so many rows around a prediction, and from this share of all.
_WINDOW, _WINDOW_SHARE = 200, 0.02
# Noise of this size spreads equal predictions over all the rows that share them.
_JITTER = 1e-3
_GRID, _DONORS = 1 << 15, 5


@dataclass(frozen=True)
class Proposal:
    """A model of a completed column that does not see the outcome.

    Attributes
    ----------
    residuals, edges
        For numbers: held-out rows' residuals, in units of their spread, in ascending order of their
        predictions. `edges` has evenly spaced ones of those predictions.
    grid, low, high
        The donor nearest to each of evenly spaced labels from `low` to `high`.
    """

    model: Model
    residuals: Any = None
    edges: Any = None
    log_spread: LinearFit | None = None
    grid: Any = None
    low: float = 0.0
    high: float = 0.0

    def with_residuals(self, values: Array, rows: Array, labels: Array, generator: Any) -> "Proposal":
        """Take the residuals of held-out rows."""
        predictions = self.model.predict(values, rows)
        keys = predictions + (_JITTER * generator.random(len(rows))).astype("float32")
        order, keys = sort_keys(keys, False)
        residuals = (labels - predictions) / self._spreads(values, rows)
        return replace(self, residuals=residuals[order], edges=keys[:: len(keys) // 512 + 1].copy())

    def with_donors(self, labels: Array, low: float, high: float) -> "Proposal":
        """Take the donors' ascending labels, which lie from `low` to `high`."""
        xp = namespace(labels)
        points = xp.linspace(low, high, min(_GRID, 16 * len(labels))).astype("float32")
        grid = xp.searchsorted((labels[:-1] + labels[1:]) / 2, points).astype("int32")
        return replace(self, grid=grid, low=low, high=high)

    def _spreads(self, values: Array, rows: Array) -> Array | float:
        return 1.0 if self.log_spread is None else namespace(rows).exp(self.log_spread.predict(values, rows))

    def donors(self, values: Array, rows: Array, uniforms: Array) -> Array:
        """Draw a candidate for each line of uniforms but one: a prediction plus a like row's residual."""
        xp, count, margins = namespace(rows), len(self.residuals), self.model.predict(values, rows)
        window = min(max(_WINDOW, int(_WINDOW_SHARE * count)), count)
        place = xp.searchsorted(self.edges, margins + _JITTER * uniforms[0]) * count // len(self.edges)
        start = xp.clip(place - window // 2, 0, count - window)
        found = start + (uniforms[1:] * np.float32(window * (1 - 1e-6))).astype("int64")
        steps = (last := len(self.grid) - 1) / (self.high - self.low)
        points = self.residuals.take(found) * (self._spreads(values, rows) * steps)
        points += (margins - self.low) * steps + 0.5
        return self.grid.take(xp.clip(points, 0, last).astype("int64"))


@dataclass(frozen=True)
class PredictorDraw:
    """Chooses among each gap's candidates in proportion to the likelihood of its row's outcome.

    Classes are listed in full. Of numbers, so many `candidates` are drawn. The present value stands beside
    them, which makes the choice a valid Markov step however few they are. `present` has its donors, where
    those are known.
    """

    index: int
    proposal: Proposal
    outcome: OutcomeModel
    parameters: Parameters
    candidates: int
    present: Array | None = None

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        xp, count = namespace(values), 0 if column.classes else self.candidates
        uniforms, donors = xp.empty((count + 2, len(rows)), "float32"), xp.empty(len(rows), "int64")
        for line in range(count + 2):  # New rows take their random numbers a line at a time.
            uniforms[line] = generator.random(len(rows))
        is_worthwhile = count * len(rows) > len(column.cells)
        exact = self.outcome.read_cells(self.index, column.cells) if is_worthwhile else None
        for chunk in row_chunks(values, len(rows), 8 * (column.classes or count)):
            candidates, prior = self._candidates(column, values, rows, chunk, uniforms[1:, chunk])
            tried = (
                self.outcome.read_cells(self.index, column.cells[candidates])
                if exact is None
                else exact.take(candidates)
            )
            chosen = self._choose(values, rows[chunk], tried, prior, uniforms[0, chunk])
            if column.classes:
                donors[chunk] = column.from_classes(chosen, uniforms[1, chunk]).donors
            else:
                donors[chunk] = candidates[chosen, xp.arange(len(chosen))]
        return Draw(donors=donors)

    def _candidates(
        self, column: ObservedColumn, values: Array, rows: Array, chunk: slice, uniforms: Array
    ) -> tuple[Array, Array | None]:
        """List donors along a first axis, and any log-weights that they have before the outcome is seen."""
        xp, rows = namespace(values), rows[chunk]
        if column.class_starts is not None:
            margins = self.proposal.model.predict(values, rows)
            prior = margins if column.classes > 2 else xp.stack([xp.zeros_like(margins), margins])
            return column.class_starts[:-1, None], prior
        present = (
            donors_of(column, values[:, self.index][rows]) if self.present is None else self.present[chunk]
        )
        return xp.concatenate([present[None], self.proposal.donors(values, rows, uniforms)]), None

    def _choose(
        self, values: Array, rows: Array, tried: Array, prior: Array | None, uniforms: Array
    ) -> Array:
        xp, columns = (
            namespace(values),
            self.outcome.with_values(self.outcome.read(values, rows), self.index, tried),
        )
        weights = xp.fmax(self.outcome.log_likelihood(columns, rows, self.parameters), -1e30)
        weights = (weights - weights.max(axis=0)).astype("float32")
        if prior is not None:
            weights = weights + prior
            weights -= weights.max(axis=0)
        return draw_classes(xp.broadcast_to(xp.exp(weights), (len(tried), len(rows))), uniforms)


def donors_of(column: ObservedColumn, cells: Array) -> Array:
    """Find a donor for each cell of a column of numbers or classes: an equal one, or else the next above."""
    xp = namespace(cells)
    return xp.minimum(xp.searchsorted(column.cells, cells), len(column.cells) - 1)


@dataclass(frozen=True)
class OutcomeDraw:
    """Draws the outcome from its model, and takes the donor nearest to that. `donors` have ascending `keys`.

    A count, a time or an event is matched on the linear predictor instead. A time then comes from a row with
    the same event, and an event from a row in the same of the `bands` of time.
    """

    name: Hashable
    outcome: OutcomeModel
    parameters: Parameters
    bands: Array | None = None
    donors: Any = None
    keys: Any = None

    @classmethod
    def fit(
        cls, target: Target, values: Array, outcome: OutcomeModel, drawn: Parameters, for_new_rows: bool
    ) -> "OutcomeDraw":
        xp, design = namespace(values), outcome.design
        donors = thinned(xp.arange(len(target.observed)), for_new_rows)
        sampler = cls(outcome.names[target.index], outcome, drawn)
        columns = outcome.read(values, rows := target.observed[donors])
        if len(design.times) == 1 and sampler.name not in design.times[0].columns:
            times = xp.sort(design.outcome(columns)[0])
            sampler = replace(sampler, bands=xp.unique(times[:: int(len(times) ** 0.5) * _DONORS])[1:-1])
        keys = sampler._matching_keys(columns, rows) if sampler._matches else design.outcome(columns)[0]
        order, keys = sort_keys(keys)
        return replace(sampler, donors=donors[order], keys=keys)

    @property
    def _matches(self) -> bool:
        return self.outcome.design.family in ("poisson", "cox")

    def _matching_keys(self, columns: Columns, rows: Array) -> Array:
        xp, design, drawn = namespace(rows), self.outcome.design, self.parameters
        eta, parts = self.outcome.linear_predictor(columns, drawn), design.outcome(columns)
        group: Array | int = 0
        if len(parts) == 3 and drawn.hazard is not None:  # An event's chance follows its interval's hazard.
            eta = eta + xp.log(xp.maximum(drawn.hazard[rows], 1e-30))
        elif len(parts) == 2:
            group = parts[1] if self.bands is None else xp.searchsorted(self.bands, parts[0])
            if (strata := design.strata(columns)) is not None:
                group = group + strata * (2 if self.bands is None else len(self.bands) + 1)
        return xp.clip(xp.nan_to_num(eta), -100, 100) + 500.0 * group

    @np.errstate(all="ignore")
    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        xp, model, drawn = namespace(values), self.outcome, self.parameters
        columns, uniforms = model.read(values, rows), generator.random(len(rows))
        if self._matches:
            keys = self._matching_keys(columns, rows)
        elif model.design.family in LEVELLED:
            keys = draw_classes(model.probabilities(columns, drawn), uniforms)
        elif drawn.noise is None:
            keys = uniforms < special(uniforms).expit(model.linear_predictor(columns, drawn))
        else:
            residuals = drawn.noise.residuals(uniforms, model.log_spreads(columns, drawn.noise))
            keys = xp.nan_to_num(model.linear_predictor(columns, drawn) + residuals)
        found = nearest(self.keys, keys, _DONORS if self._matches else 1, generator.random(len(rows)))
        return Draw(donors=self.donors[found])
