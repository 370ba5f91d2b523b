"""One chain's part in the rules that tie columns together: it draws within them, and keeps them true."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from gpumixgb.device import Array, namespace
from gpumixgb.methods.base import Sampler, Step
from gpumixgb.methods.column import Draw, Target, runs
from gpumixgb.methods.constant import GroupSampler
from gpumixgb.methods.grouping import Grouping
from gpumixgb.methods.rules import Limits
from gpumixgb.methods.streams import draw_classes
from gpumixgb.plan.derived import Derived
from gpumixgb.plan.equations import Source, solve
from gpumixgb.plan.expressions import evaluate
from gpumixgb.plan.relations import Relations

_TRIES, _MOST_FALLBACKS = 10, 64

Test = Callable[[Array, Array], Array]
"""Gives the chance to accept each of some exact values, at these places among a target's gaps."""


class RelatedColumns:
    """Writes a chain's draws into its matrix, `values`, and keeps the exact values that rules read.

    Every candidate row of a follow-up has a draw. Where its condition now fails, the matrix has a gap.
    """

    def __init__(
        self, relations: Relations, targets: Sequence[Target], values: Array, original: Array
    ) -> None:
        self._relations, self._targets, self._values, self._original = relations, targets, values, original
        self._xp = xp = namespace(values)
        self._named = {t.feature.name: t for t in targets if t.feature.name in relations.values}
        self._exact = {k: each.copy() if k in self._named else each for k, each in relations.values.items()}
        self._donors = {k: relations.of_donors(k, target.observed) for k, target in self._named.items()}
        self._draws: dict[Hashable, Draw] = {}
        # The columns that are constant within groups: the groups, and which rows' groups have no value.
        self._constant: dict[Hashable, tuple[Grouping, Array]] = {}
        # New rows begin from stored samplers, in the second iteration.
        self._first_sweep = int(relations.donor_values is not None), 0
        self._answers = relations.answers()
        gaps = [(each, xp.flatnonzero(xp.isnan(relations.values[each.name]))) for each in relations.derived]
        self._derived = [(derived, rows) for derived, rows in gaps if derived.feature and len(rows)]
        self._equations = relations.equations()
        names = relations.constrained()
        self._constrained = [target for name, target in self._named.items() if name in names]

    def write(self, draws: Sequence[tuple[Target, Draw]], is_start: bool = False) -> None:
        """Put draws in the matrix, and refresh the follow-ups and derived columns that depend on them."""
        xp, relations, changed = self._xp, self._relations, set()
        for target, draw in draws:
            self._values[:, target.index][target.missing] = target.cells_of(draw)
            if (name := target.feature.name) in self._named:
                self._draws[name] = draw
                self._show(target, True)
                changed.add(name)
        for name, condition in relations.conditions.items() if changed else ():
            if name in self._named and (name in changed or changed.intersection(condition.columns)):
                target = self._named[name]
                holds = evaluate(condition, self._exact, target.missing) == 1
                self._show(target, holds)
                if name not in relations.findings.latent:
                    cells = xp.where(holds, target.cells_of(self._draws[name]), xp.nan)
                    self._values[:, target.index][target.missing] = cells
                changed.add(name)
        for derived, rows in self._derived:
            if derived.feature and (is_start or changed.intersection(derived.variable.columns)):
                self._values[:, derived.index][rows] = derived.feature.cells(
                    derived.compute(self._exact, rows)
                )

    def _show(self, target: Target, shown: Array | bool) -> None:
        """Set a target's exact values as its result would have them."""
        name = target.feature.name
        if target.index in self._relations.masks:
            shown = self._relations.masks[target.index][target.missing] & shown
        exact = self._exact_of(target, self._draws[name])
        self._exact[name][target.missing] = (
            exact if shown is True else self._xp.where(shown, exact, self._xp.nan)
        )

    def _exact_of(self, target: Target, draw: Draw) -> Array:
        if draw.exact is not None:
            return draw.exact
        if draw.donors is None:
            return target.feature.centre + target.feature.scale * draw.required_values().astype("float64")
        return target.with_excess(self._donors[target.feature.name][draw.donors], draw)

    def draw(self, sampler: Sampler, step: Step, shifts: bool = True) -> Draw:
        """Draw a step's target within its limits, and in agreement with the answers to its follow-ups."""
        target, name = step.target, step.target.feature.name
        if not isinstance(sampler, GroupSampler) or (target.limits is None and name not in self._named):
            return self._draw_rows(sampler, step, shifts)
        assert sampler.grouping is not None
        self._constant[name] = sampler.grouping, sampler.known[sampler.grouping.codes] < 0
        has_answer = self._xp.zeros(len(target.missing), dtype=bool)
        for condition, answered in self._answers.values():
            if name in condition.columns:
                has_answer |= answered[target.missing]
        return sampler.keep_constant(target, self._draw_rows(sampler, step, shifts), has_answer)

    def _draw_rows(self, sampler: Sampler, step: Step, shifts: bool) -> Draw:
        target, generator, xp = step.target, step.generator, self._xp
        is_related, is_first_sweep = (
            target.feature.name in self._named,
            (step.iteration, step.sweep) == self._first_sweep,
        )
        limits = self._limits(target, self._undrawn(step, is_first_sweep)) if is_related else None
        if not shifts and target.limits and target.limits.is_shifted:
            limits = replace(limits or target.limits, delta=0.0, shifts={})

        anchor = self._relations.anchors.get(target.index) if is_first_sweep else None

        def attempt() -> Draw:
            draw = sampler.draw(target, step.values, target.missing, generator)
            if anchor and any(later.index == anchor.source for later in self._targets[step.turn + 1 :]):
                # Two columns that nearly repeat each other would never recover from a rough first fill.
                line = anchor.intercept + anchor.slope * self._original[:, anchor.source][target.missing]
                line = line + anchor.spread * generator.standard_normal(len(line))
                draw = Draw(values=xp.where(xp.isnan(line), target.cells_of(draw), line))
            return draw

        draw = attempt()
        if limits is not None and (limits.low_text or limits.high_text):
            for _ in range(_TRIES):  # Moving a draw to its bound would pile values up there.
                fits = limits.allows(self._exact_of(target, draw) + limits.delta)
                # New rows use up the same random numbers in any batch.
                if self._relations.donor_values is None and bool(fits.all()):
                    break
                draw = _mixed(fits, draw, attempt())
        draw = target.apply_limits(draw, generator, limits)
        if not is_related or not (test := self._answer_test(step, draw)):
            return draw
        places = xp.arange(len(target.missing))
        accepted = generator.random(len(places)) < test(self._exact_of(target, draw), places)
        fallback = self._fallback(step, test, ~accepted, draw, limits)
        for _ in range(_TRIES):
            if bool(accepted.all()):
                return draw
            draw = _mixed(accepted, draw, target.apply_limits(attempt(), generator, limits))
            accepted = accepted | (generator.random(len(places)) < test(self._exact_of(target, draw), places))
        return _mixed(accepted, draw, fallback)

    def _undrawn(self, step: Step, are_unknown: bool = True) -> Mapping[Hashable, Array]:
        """Give the exact values, with gaps again in the columns that this sweep has yet to draw."""
        later = (target.feature.name for target in self._targets[step.turn + 1 :] if are_unknown)
        return self._exact | {name: self._relations.values[name] for name in later if name in self._named}

    def _limits(self, target: Target, values: Mapping[Hashable, Array]) -> Limits | None:
        """Work out a target's limits in each of its rows. A bound that is unknown is open."""
        limits, xp = target.limits, self._xp
        if limits is None or not (expressions := self._relations.limits.get(target.feature.name)):
            return limits
        low, high, delta = limits.low, limits.high, limits.delta
        if expressions.low:
            low = xp.fmax(evaluate(expressions.low, values, target.missing), low)
        if expressions.high:
            high = xp.fmin(evaluate(expressions.high, values, target.missing), high)
        for condition, amount in expressions.shifts:
            delta = delta + amount * (evaluate(condition, values, target.missing) == 1)
        return replace(limits, low=low, high=high, delta=delta)

    def _answer_test(self, step: Step, first: Draw) -> Test | None:
        """Make the test of a gate's draws, if it has follow-ups whose answers imply their conditions.

        A row with an answer must meet the condition. By Bayes' rule, a row with none is then less likely to:
        such a draw is kept with chance 1 - r, where r is the share of answers among the rows that meet it.
        """
        target, name, xp = step.target, step.target.feature.name, self._xp
        values, tests = self._undrawn(step), []
        for text, (condition, answered) in self._answers.items():
            if name in condition.columns:
                cells = {column: values[column][target.missing] for column in condition.columns}
                if (share := self._relations.findings.answered_shares.get(text)) is None:
                    met = evaluate(condition, cells | {name: self._exact_of(target, first)}) == 1
                    counted = answered[target.missing]
                    if name in self._constant:
                        units = self._units(name, self._constant[name][0], answered)[target.missing]
                        met, counted = met & units, counted & units
                    share = counted.sum() / xp.maximum(met.sum(), 1)
                tests.append((condition, cells, answered[target.missing], share))

        def test(exact: Array, places: Array) -> Array:
            chance = xp.ones(())
            for condition, cells, answered, share in tests:
                holds = evaluate(condition, {k: cells[k][places] for k in cells} | {name: exact})
                unanswered = 1 - (holds == 1) * xp.minimum(xp.asarray(share), 1.0)
                chance = chance * xp.where(answered[places], (holds != 0) * 1.0, unanswered)
            return chance

        return test if tests else None

    def _units(self, gate: Hashable, grouping: Grouping, answered: Array) -> Array:
        """Mark one row of each group that lacks a constant gate: one with an answer, if it has any."""
        is_first = grouping.first_rows(answered)[grouping.codes] == self._xp.arange(len(answered))
        return is_first & (grouping.known_rows(self._relations.values[gate]) < 0)[grouping.codes]

    def _fallback(self, step: Step, test: Test, rejected: Array, draw: Draw, limits: Limits | None) -> Draw:
        """Draw random donors that pass the test, for rows whose model may never propose one."""
        target, xp = step.target, self._xp
        uniforms, places = step.generator.random(len(target.missing)), xp.flatnonzero(rejected)
        starts = runs(target.cells)[0]
        if len(starts) > _MOST_FALLBACKS:
            starts = xp.arange(_MOST_FALLBACKS + 1) * len(target.cells) // _MOST_FALLBACKS
        donors, weights = starts[:-1].copy(), xp.diff(starts)[:, None]
        donors[-1] = len(target.cells) - 1
        weights = weights * test(self._donors[target.feature.name][donors][:, None], places)
        chosen, is_found = xp.zeros(len(rejected), dtype="int64"), xp.zeros(len(rejected), dtype=bool)
        chosen[places], is_found[places] = (
            donors[draw_classes(weights, uniforms[places])],
            weights.any(axis=0),
        )
        found = target.apply_limits(Draw(donors=chosen), step.generator, limits)
        if draw.exact is not None and found.exact is None:
            found = target.from_exact(self._exact_of(target, found))
        return _mixed(is_found, found, draw)

    def constrain(self, target: Target) -> list[tuple[Target, Draw]]:
        """Once the sources of observed derived columns are all drawn, move them to agree with those."""
        if not self._constrained or target is not self._constrained[-1]:
            return []
        xp, targets = self._xp, {each.feature.name: each for each in self._constrained}
        values = self._exact | {name: self._exact[name].copy() for name in targets}
        free = {name: xp.isnan(self._relations.values[name]) for name in targets}
        bounds = {name: self._bounds(each) for name, each in targets.items()}
        constant = {name: each for name, each in self._constant.items() if name in targets}
        for name, (_, is_unknown) in constant.items():
            free[name] &= is_unknown

        def solved(derived: Derived, rows: Array, totals: Array) -> dict[Hashable, Array]:
            grids = self._relations.findings.grids
            sources = {
                name: Source(
                    free[name][rows], grids[name], targets[name].feature.scale, *bounds[name][:, rows]
                )
                for name in derived.variable.columns
                if name in targets
            }
            drawn = {name: values[name][rows] for name in derived.variable.columns}
            return solve(derived.variable, totals, drawn, sources)

        # What one equation determines is settled first, and what has moved for one moves for no other.
        for stage in ["lone"] * min(len(self._equations) - 1 + bool(constant), 3) + ["observed", "floor"]:
            for derived, rows in self._equations:
                names = [name for name in derived.variable.columns if name in targets]
                totals, unknowns = values[derived.name][rows], sum(free[name][rows] * 1 for name in names)
                is_due = ~xp.isnan(totals) & (unknowns == 1 if stage == "lone" else unknowns > 0)
                if stage == "floor":
                    floor = self._relations.findings.floors.get(derived.name, xp.nan)
                    is_due = xp.isnan(totals) & (derived.compute(values, rows) < -derived.column.origin)
                    totals = xp.full(len(rows), floor)
                rows, totals = rows[is_due], totals[is_due]
                if not len(rows) or not names:
                    continue
                # One row settles a constant source for its group, and the other sources make up for that.
                for name in (name for name in names if name in constant):
                    grouping, cells = constant[name][0], xp.full(len(self._values), xp.nan)
                    cells[rows] = xp.where(free[name][rows], solved(derived, rows, totals)[name], xp.nan)
                    first = grouping.known_rows(cells)[grouping.codes]
                    values[name] = xp.where(first < 0, values[name], cells[first])
                    free[name] &= first < 0
                for name, cells in solved(derived, rows, totals).items():
                    values[name][rows], free[name][rows] = cells, False
        return [(each, self._moved(each, values[name][each.missing])) for name, each in targets.items()]

    def _bounds(self, target: Target) -> Array:
        """Give a target's lower and upper bound in every row."""
        bounds = self._xp.full((2, len(self._values)), self._xp.inf)
        bounds[0] *= -1
        if limits := self._limits(target, self._exact):
            bounds[0][target.missing], bounds[1][target.missing] = limits.low, limits.high
        return bounds

    def _moved(self, target: Target, exact: Array) -> Draw:
        """Make a target's latest draw have these exact values, where they are known."""
        xp, name = self._xp, target.feature.name
        draw, donors = self._draws[name], self._donors[name]
        exact = xp.where(xp.isnan(exact), self._exact_of(target, draw), exact)
        if target.feature.kind.has_levels:
            return draw._replace(donors=xp.minimum(xp.searchsorted(donors, exact), len(donors) - 1))
        return target.from_exact(exact)._replace(error=draw.error)

    def answer_counts(self, constant: Mapping[Hashable, Grouping]) -> Iterator[tuple[str, int, int]]:
        """Count, for each condition, the rows that lack a gate and now meet it, and those with answers.

        A gate that is `constant` within groups counts once for each.
        """
        for text, (condition, answered) in self._answers.items():
            was_unknown = self._xp.isnan(evaluate(condition, self._relations.values))
            met = was_unknown & (evaluate(condition, self._exact) == 1)
            for gate in [name for name in condition.columns if name in constant][:1]:
                met &= self._units(gate, constant[gate], answered)
            yield text, int(met.sum()), int((met & answered).sum())


def _mixed(keeps_first: Array, first: Draw, second: Draw) -> Draw:
    """Take each row from one of two draws of the same sort."""
    xp = namespace(keeps_first)
    mixed = {
        field: xp.where(keeps_first, getattr(first, field), getattr(second, field))
        for field in ("donors", "values", "exact", "excess")
        if getattr(first, field) is not None and getattr(second, field) is not None
    }
    return Draw(error=first.error, **mixed)
