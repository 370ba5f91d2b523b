"""A study's options, and what the table itself shows, as one rule for each column that is drawn."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gpumixgb.device import Array, Device
from gpumixgb.errors import InputError
from gpumixgb.methods.rules import Limits, Rule
from gpumixgb.options import MethodKind, Options, Settings, check_int
from gpumixgb.plan.blank_levels import blank_levels
from gpumixgb.plan.columns import by_position, excluded_predictors, make_limits, read_where
from gpumixgb.plan.dependence import Dependence, find_dependence
from gpumixgb.plan.derived import Definitions, with_empty_columns
from gpumixgb.plan.expressions import Columns, evaluate
from gpumixgb.plan.parts import Part
from gpumixgb.plan.relations import Findings, Relations
from gpumixgb.plan.skips import candidate_rows, classify, leaks
from gpumixgb.plan.tails import open_tails
from gpumixgb.process import one_blas_thread
from gpumixgb.table.base import Table
from gpumixgb.table.column import Kind
from gpumixgb.table.grid import Grid, type_range
from gpumixgb.table.matrix import Feature, Matrix

_WITHOUT_PREDICTORS = MethodKind.MEAN, MethodKind.SAMPLE, MethodKind.JOINT_NORMAL


class PlainOptions(Options):
    """Options that are read as release 0.1 read them, so that a checkpoint of its runs can be finished.

    `where` is judged on the table as it came, and nothing is inferred from the table.
    """


class Study:
    """Works out the rules for the `fillable` columns of a matrix.

    Attributes
    ----------
    part
        The whole table. Its matrix has gained the derived columns that were empty.
    identities
        The expressions of the columns that were found to be linear functions of others.
    """

    def __init__(
        self,
        table: Table,
        matrix: Matrix,
        columns: Columns,
        fillable: Collection[int],
        options: Options,
        settings: Settings,
        device: Device,
    ) -> None:
        self._table, self._matrix, self._columns, self._xp = table, matrix, columns, device.xp
        self._options, self._settings, self._fillable = options, settings, list(fillable)
        where, masks = read_where(table, options.where, device)
        self._is_plain = isinstance(options, PlainOptions)
        for name in list(where) if self._is_plain else ():
            if (position := table.position(name, "where")) in matrix.index_of:
                condition = columns.compile("where", name, where.pop(name)).condition()
                masks[position] = (
                    evaluate(condition, {k: columns.read(k).values for k in condition.columns}) == 1
                )
        positions = {table.names[k]: k for k in by_position(table, "derived", options.derived)}
        derived = dict(zip(positions, (options.derived or {}).values(), strict=True))
        self._found = self._dependence(derived, [*(table.position(name, "where") for name in where), *masks])
        self.identities = {matrix.features[k].name: text for k, text in self._found.identities.items()}
        self._fillable = [index for index in fillable if index not in self._found.identities]
        derived |= self.identities
        # A total that `columns` leaves out constrains its sources, and keeps its own gaps.
        kept = [matrix.features[index] for index in self._found.identities if index not in fillable]
        self._kept_totals = [feature.name for feature in kept]
        masks |= {feature.position: self._xp.zeros(table.n_rows, dtype=bool) for feature in kept}
        self._masks = {matrix.index_of[k]: mask for k, mask in masks.items() if k in matrix.index_of}
        self._misled = self._leaks(derived)
        self._implied = self._implied_conditions(where)
        where |= self._implied
        definitions = Definitions(columns, derived, where, matrix.features)
        if not self._is_plain:
            self._matrix = with_empty_columns(matrix, definitions.derived, positions, columns)
        if self._matrix is not matrix:
            matrix, definitions = self._matrix, Definitions(columns, derived, where, self._matrix.features)
            self._masks = {matrix.index_of[k]: mask for k, mask in masks.items() if k in matrix.index_of}
        self._limits = self._make_limits()
        named = {matrix.features[index].name: limits for index, limits in self._limits.items()}
        self._relations = Relations.of(columns, definitions, where, named)
        self._indices = {
            feature.name: index
            for index, feature in enumerate(matrix.features)
            if feature.name in self._relations.values
        }
        self._relations = replace(self._relations, findings=self._findings())
        self.part = self._part()

    def _by_index(self, option: str, settings: Any) -> dict[int, Any]:
        by_column, index_of = by_position(self._table, option, settings), self._matrix.index_of
        for position in by_column:
            if index_of.get(position) not in self._fillable:
                name = self._table.names[position]
                raise InputError(f"`{option}` names {name!r}, which is not imputed. Remove it from there.")
        return {index_of[position]: value for position, value in by_column.items()}

    def _dependence(self, derived: Collection[Hashable], in_where: Collection[int]) -> Dependence:
        """Look for what the default method would otherwise miss. Other methods stay as published."""
        options, index_of = self._options, self._matrix.index_of
        if self._settings.kind is not MethodKind.OUT_OF_BAG or self._settings.pmm_type is None:
            return Dependence()
        if self._is_plain:
            return Dependence()
        ruled = set(in_where)
        for option in "bounds", "delta", "nrounds":
            if isinstance(settings := getattr(options, option), Mapping):
                ruled |= by_position(self._table, option, settings).keys()
        unruled = {index for position, index in index_of.items() if position not in ruled}
        unruled = unruled if options.predictors is None else set()
        found = find_dependence(self._matrix, self._columns, self._fillable, unruled, derived)
        # A follow-up's gaps say little of its tail, as most are rows that it does not apply to.
        others = {index_of.get(position) for position in in_where} | found.sparse | found.few
        counts = Counter(self._table.names)  # Limits are kept by name.
        others |= {index for index, feature in enumerate(self._matrix.features) if counts[feature.name] > 1}
        tails = open_tails(self._matrix, [index for index in self._fillable if index not in others])
        found.open_tails = {index: sides for index, sides in tails.items() if self._type_range(index)}
        return found

    def _type_range(self, index: int) -> tuple[float, float] | None:
        return type_range(self._columns.example(self._matrix.features[index].name).type)

    def _make_limits(self) -> dict[int, Limits]:
        bounds, deltas = (self._by_index(name, getattr(self._options, name)) for name in ("bounds", "delta"))
        found, limits = self._found, {}
        beyond_donors = found.sparse | found.few | found.open_tails.keys()
        for index in sorted({*bounds, *deltas, *(beyond_donors | found.orders.keys()) & {*self._fillable}}):
            column = self._columns.read(self._matrix.features[index].name)
            each = make_limits(self._columns, column, bounds.get(index, (None, None)), deltas.get(index, 0.0))
            low, high = found.orders.get(index, (None, None))
            limits[index] = each = replace(
                each,
                low_text=each.low_text or low,
                high_text=each.high_text or high,
                has_sparse_donors=index in found.sparse,
                has_few_donors=index in found.few,
                open_tails=found.open_tails.get(index, ()),
            )
            # The default lets a shift take a count or a date past the values that were observed.
            may_pass = each.is_shifted and not column.floating and not self._is_plain
            may_pass = may_pass and self._settings.kind is MethodKind.OUT_OF_BAG
            if may_pass or each.low_text or each.high_text or index in beyond_donors:
                grid = Grid.of(column)
                if each.open_tails and (ends := self._type_range(index)):
                    grid = grid.within(*(end - column.origin for end in ends))
                limits[index] = with_grid(each, grid, column.floating, self._settings.makes_values)
        return limits

    def _gaps(self, index: int) -> Array:
        return self._xp.isnan(self._matrix.values[:, index])

    def _fillable_gaps(self) -> dict[Hashable, Array]:
        """Mark the gaps that may be filled, in the columns that a rule reads or governs."""
        return {
            name: self._gaps(index) & self._masks.get(index, True)
            for name, index in self._indices.items()
            if index in self._fillable
        }

    def _findings(self) -> Findings:
        if self._is_plain:
            return Findings()
        relations, gaps = self._relations, self._fillable_gaps()
        skipped, latent = classify(relations, gaps | candidate_rows(relations, gaps))
        latent = [name for name in latent if name not in self._implied]
        equations = [derived for derived in relations.derived if derived.holds(relations.values)]
        sources = {name for derived in equations for name in derived.variable.columns if name in gaps}
        grids = {
            name: Grid.of(self._columns.read(name))
            for name, index in self._indices.items()
            if name in sources and _has_order(self._matrix.features[index])
        }
        floors = {each.name: low for each in equations if (low := each.floor(relations.values)) is not None}
        return Findings(skipped, latent, [], self._implied, [each.name for each in equations], grids, floors)

    def _leaks(self, derived: Collection[Hashable]) -> dict[int, set[int]]:
        """Find what the gaps that stay, by `columns` or a mask, would mislead."""
        if self._is_plain or self._settings.kind in _WITHOUT_PREDICTORS:
            return {}
        fillable = set(self._fillable)
        kept = {
            index: self._gaps(index) & ~self._masks[index] if index in fillable else self._gaps(index)
            for index, feature in enumerate(self._matrix.features)
            if feature.gaps
            and feature.name not in derived
            and (index in self._masks or index not in fillable)
        }
        with one_blas_thread():
            return leaks(self._matrix, kept, fillable)

    def _implied_conditions(self, where: Collection[Hashable]) -> dict[Hashable, str]:
        """Find the gates of the misleading columns that have no expression, so that answers still count."""
        matrix, xp, implied = self._matrix, self._xp, {}
        gaps = {
            index: xp.flatnonzero(self._gaps(index))
            for index, others in self._misled.items()
            if others and matrix.features[index].name not in where
        }
        for blank in (
            blank_levels(matrix, gaps, lambda position: self._columns.read(self._table.names[position]))
            if gaps
            else ()
        ):
            name, text = matrix.features[blank.column].name, blank.condition(is_blank=False)
            is_gate = blank.gate in self._misled[blank.column] and blank.gate not in self._misled
            if not is_gate or matrix.features[blank.gate].name in where:
                continue
            with suppress(InputError):  # Some labels, such as intervals, cannot be written in an expression.
                condition = self._columns.compile("where", name, text)
                holds = evaluate(condition, {k: self._columns.read(k).values for k in condition.columns}) == 1
                if not bool((self._gaps(blank.column) & self._masks.get(blank.column, False) & ~holds).any()):
                    implied[self._columns.read(name).name] = text
        return implied

    def _rows(self, leaking: Collection[int]) -> dict[int, tuple[Array, Array | None]]:
        """Give each column's rows to draw, and those of them that the result needs if it needs fewer."""
        xp, relations, features, rows = self._xp, self._relations, self._matrix.features, {}
        candidates = candidate_rows(relations, self._fillable_gaps())
        for index in sorted({*self._fillable, *leaking}):
            required = xp.zeros(0, dtype="int32")
            name = features[index].name
            if features[index].gaps and index in self._fillable:
                needed = (
                    candidates[name]
                    if name in candidates
                    else self._gaps(index) & self._masks.get(index, True)
                )
                required = xp.flatnonzero(needed).astype("int32")
            if index in leaking or name in relations.findings.latent:
                drawn = self._gaps(index)
                if name in relations.conditions and name not in relations.findings.latent:
                    drawn &= evaluate(relations.conditions[name], relations.values) != 0
                rows[index] = xp.flatnonzero(drawn).astype("int32"), required
            else:
                rows[index] = required, None
        return rows

    def _part(self) -> Part:
        relations, features, options = self._relations, self._matrix.features, self._options
        misled = self._misled
        leaking = {index for index, others in misled.items() if any(features[k].gaps for k in others)}
        hidden = sorted(leaking.difference(self._fillable))
        masks = {k: mask for k, mask in self._masks.items() if k in leaking or k not in self._fillable}
        masks |= {index: self._xp.zeros(len(self._matrix.values), dtype=bool) for index in hidden}
        constrained = frozenset(self._indices[name] for name in relations.constrained())
        rounds = self._by_index("nrounds", options.nrounds if isinstance(options.nrounds, Mapping) else None)
        excluded, rules = self._excluded_predictors(hidden), {}
        for index, (missing, required) in self._rows(leaking).items():
            name, limits = features[index].name, self._limits.get(index)
            if index in constrained and not features[index].kind.has_levels:
                limits = limits or Limits(relations.values[name])
                grid = relations.findings.grids[name]
                limits = with_grid(limits, grid, features[index].floating, self._settings.makes_values)
            # What is computed from a column, or asked only after it, would give its own draws back to it.
            echoes = relations.descendants(name) - {
                latent for latent in relations.findings.latent if name in relations.conditions[latent].columns
            }
            dependent = {self._indices[echo] for echo in echoes if echo in self._indices}
            dependent |= {kept for kept, others in misled.items() if index in others and kept not in leaking}
            rules[index] = Rule(
                missing,
                frozenset({index, *excluded.get(index, ()), *dependent}),
                limits,
                check_int("nrounds", rounds[index], least=1) if index in rounds else None,
                required,
                frozenset(self._indices[read] for read in relations.reads(name) if read in self._indices),
                constrained if index in constrained else frozenset(),
            )
        anchors = {
            index: anchor
            for index, anchor in self._found.anchors.items()
            if index in rules and anchor.source not in rules[index].excluded_predictors
        }
        names = [features[index].name for index in hidden]
        findings = replace(relations.findings, hidden=[*names, *self._kept_totals])
        return Part(
            self._matrix, rules, None, replace(relations, masks=masks, findings=findings, anchors=anchors)
        )

    def _excluded_predictors(self, hidden: Collection[int]) -> dict[int, set[int]]:
        table, matrix, predictors = self._table, self._matrix, self._options.predictors
        if isinstance(predictors, Mapping):
            named = self._by_index("predictors", predictors)
            return {index: excluded_predictors(table, matrix, names) for index, names in named.items()}
        return dict.fromkeys([*self._fillable, *hidden], excluded_predictors(table, matrix, predictors))


def _has_order(feature: Feature) -> bool:
    return not feature.levels or feature.kind is Kind.BOOLEAN


def with_grid(limits: Limits, grid: Grid, is_floating: bool, makes_values: bool) -> Limits:
    """Let a column take new values on its grid, unless the method gives it any value already."""
    return limits if is_floating and makes_values else replace(limits, grid=grid)
