"""Two-part models, for amounts with a spike at one value, such as an income that is often zero.

Whether a row has that value, and how much it has otherwise, may follow different columns. Matching on one
prediction cannot see both.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gpumixgb.device import Array, namespace, to_host
from gpumixgb.methods.base import Context, Sampler, Step
from gpumixgb.methods.column import Draw, ObservedColumn, Target, runs
from gpumixgb.methods.half_sample import HalfSampleFitter
from gpumixgb.methods.streams import draw_below

# A spike has this share of the observed rows, and so many times the rows of any other value.
_LEAST_SHARE, _LEAST_RATIO = 0.15, 4
# With fewer rows outside it, splitting the donors costs more than it mends.
_FEWEST_VALUES, _FEWEST_ROWS = 20, 600


@dataclass(frozen=True)
class TwoPart:
    """Draws whether a row is in the spike, which has the donors from `start` to `stop`, or an amount."""

    indicator: Sampler
    amount: Sampler
    start: int
    stop: int

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        xp = namespace(rows)
        as_classes = replace(column, classes=2, class_starts=xp.arange(3))
        in_spike = self.indicator.draw(as_classes, values, rows, generator).donors == 1
        spike = self.start + draw_below(self.stop - self.start, generator.random(len(rows)))
        # The amounts' donors are numbered as if the spike were not there.
        draw = self.amount.draw(column, values, rows, generator)
        amounts = draw.required_donors()
        amounts = amounts + (amounts >= self.start) * (self.stop - self.start)
        excess = None if draw.excess is None else draw.excess * ~in_spike
        return Draw(donors=xp.where(in_spike, spike, amounts), excess=excess)


class _Spike(NamedTuple):
    """A column's two parts as targets."""

    start: int
    stop: int
    indicator: Target
    amount: Target


def _find_spike(target: Target) -> _Spike | None:
    xp, rows = namespace(target.labels), len(target.labels)
    has_special_draws = target.limits and (target.limits.has_sparse_donors or target.limits.has_few_donors)
    if target.classes or target.feature.levels or has_special_draws or rows < _FEWEST_ROWS:
        return None
    starts = runs(target.labels)[0]
    if len(starts) <= _FEWEST_VALUES or len(starts) > (1 - _LEAST_SHARE) * rows + 2:
        return None
    second, first = to_host(xp.argsort(sizes := xp.diff(starts))[-2:]).tolist()
    start, stop = to_host(starts[first : first + 2]).tolist()
    size = stop - start
    if size < max(_LEAST_SHARE * rows, _LEAST_RATIO * int(sizes[second])) or rows - size < _FEWEST_ROWS:
        return None
    donors = xp.arange(rows, dtype="int32")
    others, labels = xp.concatenate([donors[:start], donors[stop:]]), (donors >= start) & (donors < stop)
    indicator = replace(target, labels=labels.astype("float32"), classes=2)
    amount = replace(target, labels=target.labels[others], observed=target.observed[others])
    return _Spike(start, stop, indicator, amount)


class TwoPartFitter:
    """Fits the default's step to each part of a column that has a spike, and to any other column whole."""

    def __init__(self, context: Context) -> None:
        is_plain = context.settings.pmm_type == 2 and not context.settings.pmm_link
        self._spikes = {target.index: _find_spike(target) for target in context.targets if is_plain}
        self._amounts, self._indicators = HalfSampleFitter(context), HalfSampleFitter(context)
        self.tuning = self._amounts.tuning

    def tune(self, step: Step, thorough: bool) -> None:
        if not (spike := self._spikes.get(step.target.index)):
            return self._amounts.tune(step, thorough)
        self._indicators.tune(_part(step, spike.indicator), thorough)
        # The gaps are set against all observed rows, as they too may lie in the spike.
        return self._amounts.tune(_part(step, spike.amount), thorough, step.target.observed)

    def fit(self, step: Step) -> Sampler:
        if not (spike := self._spikes.get(step.target.index)):
            return self._amounts.fit(step)
        amount = self._amounts.fit(_part(step, spike.amount))
        return TwoPart(self._indicators.fit(_part(step, spike.indicator)), amount, spike.start, spike.stop)


def _part(step: Step, part: Target) -> Step:
    return step._replace(target=replace(part, missing=step.target.missing))
