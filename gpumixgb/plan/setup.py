"""Everything that is settled before training. Bad options and bad data are refused here."""

import warnings
from collections.abc import Collection, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from gpumixgb.device import Device
from gpumixgb.errors import InputError, PassedThroughWarning
from gpumixgb.methods.outcome import OutcomeModel
from gpumixgb.options import (
    Options,
    OutcomeChoice,
    Settings,
    analysis_as_given,
    check_int,
    resolve,
    seed_or_new,
    snapshot,
)
from gpumixgb.plan.batches import in_batches, may_batch
from gpumixgb.plan.clusters import Roles, find_roles, make_clusters, warnings_of, without_id
from gpumixgb.plan.columns import by_position
from gpumixgb.plan.doubts import doubts, never_together
from gpumixgb.plan.expressions import Columns
from gpumixgb.plan.outcome import check_model, outcome_model
from gpumixgb.plan.parts import Part, describe, groups
from gpumixgb.plan.size import check_size
from gpumixgb.plan.study import PlainOptions, Study
from gpumixgb.table.base import Table
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.matrix import DISTINCT_TEXT, to_matrix


class Setup:
    """Make it, and use it, with `device` current.

    Attributes
    ----------
    options
        The caller's, with the seed fixed.
    requested
        The settings that the caller's options give, before any choice of an outcome model.
    categorical, by
        Positions in the table.
    roles, clusters
        The columns that serve as cluster id and as time, and the clusters that they make, if any.
    """

    def __init__(self, table: Table, options: Options, device: Device) -> None:
        self.table, self.device, options = table, device, snapshot(options)
        self.m = check_int("m", options.m, least=1)
        self.seed = seed_or_new(options.seed)
        self.options, self.settings = replace(options, seed=self.seed), resolve(options)
        if not table.n_rows or not table.names:
            raise InputError(
                f"The table has {table.n_rows} rows and {len(table.names)} columns: nothing to impute."
            )
        self._excluded = table.positions(options.exclude, "exclude")
        self.categorical = table.positions(options.categorical, "categorical")
        self.by = sorted(table.positions(options.by, "by"))
        check_size(table.n_rows, len(table.names) - len(self._excluded), self.m, device)
        self.matrix = to_matrix(table, device, self._excluded - set(self.by), self.categorical | set(self.by))
        options = self._take_clusters(options)

        self._computed = by_position(table, "derived", options.derived)
        self._check_derived()
        self.columns = Columns(table.names, self.read, self.example)
        study = Study(table, self.matrix, self.columns, self._fillable(), options, self.settings, device)
        self._everything = everything = study.part
        if self.roles.cluster is not None:
            clusters = make_clusters(table, everything.matrix, self.roles, device)
            self._everything = everything = replace(everything, clusters=clusters)
        self.clusters = everything.clusters
        self.matrix, self.relations = everything.matrix, everything.relations
        self.derived, self.identities = self.relations.derived, study.identities
        self.parts = self._split(everything, may_batch(options, self.settings))
        for part in self.parts:
            self.check_donors(part, part.visit_sequence)
        self.outcome: OutcomeModel | None = None
        if not analysis_as_given(options):
            self.settings = self._settings_for(OutcomeChoice(None))
        self.requested = self.settings
        if isinstance(options.analysis, OutcomeChoice):
            self.set_outcome_model(options.analysis)
        elif options.analysis:
            self.outcome = self.outcome_model(OutcomeChoice(None, options.analysis, options.family))
            check_model(self.outcome, everything)

    def outcome_model(self, choice: OutcomeChoice) -> OutcomeModel:
        rows = min(len(part.matrix.values) for part in self.parts)
        return outcome_model(choice, self.table.names, self.read, self._everything, rows)

    def set_outcome_model(self, choice: OutcomeChoice) -> None:
        """Go on with this choice, which the options then carry to workers and to further iterations."""
        self.options = replace(self.options, analysis=choice)
        self.settings = self._settings_for(choice)
        self.outcome = self.outcome_model(choice) if choice.formula else None

    def _settings_for(self, choice: OutcomeChoice) -> Settings:
        named = choice.formula if choice.formula == choice.named else None
        settings, formula = resolve(replace(self.options, analysis=named, family="gaussian")), choice.formula
        # A lone column's predictors never change.
        is_lone = not formula and self.options.maxit is None and len(self._everything.visit_sequence) == 1
        return replace(settings, maxit=1) if is_lone else settings

    def _take_clusters(self, options: Options) -> Options:
        """Settle `cluster` and `time`, and give the options that the rest of the setup goes by."""
        self.roles, self._original_options = Roles(), options
        if not isinstance(options, PlainOptions):
            self.roles = find_roles(self.table, self.matrix, options, self.device)
        if self.roles.cluster is None:
            return options
        self._excluded.add(self.roles.cluster)
        if options.analysis:  # Its model takes rows for independent.
            self.options = options = replace(self.options, analysis=None, family="gaussian")
            self.settings = resolve(options)
        self.matrix, options = without_id(self.table, self.matrix, options, self.roles.cluster)
        return options

    @property
    def passed(self) -> dict[Hashable, str]:
        """The columns that are neither filled nor used, each with the reason."""
        return self.matrix.passed

    @cached_property
    def never_together(self) -> list[tuple[Hashable, Hashable]]:
        """The pairs of columns that no row observes both of."""
        return never_together(self._everything)

    def read(self, name: Hashable) -> Column:
        return self.column(self.table.position(name, "columns"))

    def column(self, position: int) -> Column:
        """Read a column onto the device."""
        with self.table.device.current():
            column = self.table.column(position, position in self.categorical or position in self.by)
        return replace(column, values=self.device.asarray(column.values))

    def example(self, name: Hashable) -> pa.Array:
        """Fetch a value of a column, observed if any is, in the column's own type."""
        position, home = self.table.position(name, "columns"), self.table.device
        row = int(self.device.xp.argmin(self.device.xp.isnan(self.column(position).values)))
        with home.current():
            return self.table.arrow(position, home.xp.asarray([row]))

    def check_donors(self, part: Part, indices: Sequence[int]) -> None:
        """Refuse columns of the matrix that nothing in this part could fill."""
        for index in indices:
            feature, limits = part.matrix.features[index], part.rules[index].limits
            if feature.gaps == len(part.matrix.values):
                raise InputError(
                    f"Column {feature.name!r} has no observed value{self._place(part)}. "
                    "Merge that group with another, or keep its gaps by `where`."
                )
            if limits and not limits.grid and not bool(limits.allows(limits.exact).any()):
                raise InputError(
                    f"Column {feature.name!r} has no observed value within its `bounds`{self._place(part)}. "
                    "Widen them."
                )

    def _place(self, part: Part) -> str:
        if not self.by or part.rows is None:
            return ""
        return f" where {describe([self.column(position) for position in self.by], part.rows)}"

    @property
    def most_iterations(self) -> int:
        """The iterations that a run may reach. With no `maxit`, the default goes on while chains disagree."""
        goes_on = self.options.maxit is None and 0 < self.settings.burn_in < self.settings.maxit
        return self.settings.maxit * (3 if goes_on else 1)

    def set_maxit(self, maxit: int) -> None:
        """Go on as if `maxit` had been this."""
        self.options, self.settings = replace(self.options, maxit=maxit), replace(self.settings, maxit=maxit)

    def set_rounds(self, rounds: Mapping[int, int]) -> None:
        """Go on as if `nrounds` had given these, which are by column of the matrix."""
        named = {self.matrix.features[index].name: count for index, count in rounds.items()}
        self.options = replace(self.options, nrounds=named)
        for number, part in enumerate(self.parts):
            rules = {index: replace(rule, rounds=rounds.get(index)) for index, rule in part.rules.items()}
            self.parts[number] = replace(part, rules=rules)

    def warn(self) -> None:
        """Name the columns that cannot be used, and what the others cannot answer."""
        if unusable := self._unusable() - self._computed.keys():
            names = [self.table.names[position] for position in sorted(unusable)]
            listed = "; ".join(f"{name!r} ({self.matrix.passed[name]})" for name in names)
            message = f"Passed through, neither filled nor used: {listed}."
            warnings.warn(message, PassedThroughWarning, stacklevel=4)
        with self.device.current():
            for warning in warnings_of(self.table, self.roles, self._original_options, self.device):
                warnings.warn(warning, stacklevel=4)
            for warning in doubts(self._everything, self.column, self.never_together):
                warnings.warn(warning, stacklevel=4)

    def _unusable(self) -> set[int]:
        return set(range(len(self.table.names))) - self._excluded - self.matrix.index_of.keys()

    def _fillable(self) -> Collection[int]:
        names, positions = self.table.names, set(self.matrix.index_of)
        if self.options.columns is not None:
            positions = self.table.positions(self.options.columns, "columns")
            if both := self._excluded & positions:
                raise InputError(f"{names[min(both)]!r} is in both `columns` and `exclude`. Keep it in one.")
            if refused := self._unusable() & (positions - self._computed.keys()):
                reason = self.matrix.passed[names[min(refused)]]
                raise InputError(
                    f"Column {names[min(refused)]!r} cannot be filled: {reason}. Remove it from `columns`"
                    + (", or list it in `categorical`." if reason == DISTINCT_TEXT else ".")
                )
        return sorted(self.matrix.index_of[k] for k in positions - self._computed.keys() - set(self.by))

    def _check_derived(self) -> None:
        for option, positions in (
            ("exclude", self._excluded),
            ("categorical", self.categorical),
            ("by", self.by),
        ):
            if both := self._computed.keys() & set(positions):
                raise InputError(
                    f"{self.table.names[min(both)]!r} is in both `derived` and `{option}`. Keep it in one."
                )

    def unbatched(self) -> "Setup":
        """Give a setup in which each group is a part by itself."""
        if all(part.groups is None for part in self.parts):
            return self
        setup = copy(self)
        setup.parts = self._split(self._everything, batches=False)
        return setup

    def _split(self, everything: Part, batches: bool) -> list[Part]:
        columns = [self.column(position) for position in self.by]
        for column in columns:
            if column.kind is Kind.OPAQUE:
                raise InputError(
                    f"Column {column.name!r} is nested, so it makes no groups. Drop it from `by`."
                )
        if columns and batches:
            return in_batches(everything, groups(columns), [self.matrix.index_of[each] for each in self.by])
        return [everything.subset(rows) for rows in groups(columns)] if columns else [everything]
