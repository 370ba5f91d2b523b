"""The options `cluster` and `time`, checked against a table."""

import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pandas.api.types import is_hashable

from gpumixgb.device import Array, Device, namespace, to_host
from gpumixgb.errors import InputError, PassedThroughWarning
from gpumixgb.methods.clusters import Clusters
from gpumixgb.methods.grouping import Grouping
from gpumixgb.options import MethodKind, Options, is_auto, resolve
from gpumixgb.plan.ids import ClusterSample, Read, candidates, find_cluster
from gpumixgb.table.base import Table
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.matrix import Matrix, to_matrix

CLUSTER_ID = "the cluster id"


class Roles(NamedTuple):
    """The positions in the table of the cluster id and of the time, where it has them."""

    cluster: int | None = None
    time: int | None = None

    def names(self, table: Table) -> dict[str, Hashable]:
        return {role: None if place is None else table.names[place] for role, place in self._asdict().items()}


def detect(table: Table, options: Options) -> dict[str, Hashable]:
    """Settle `cluster` and `time` for a table, or for a sample of its whole clusters, and train nothing.

    The result has both options, each a column's name or None, to pass on for every block of the table.
    """
    device = table.device
    with device.current():
        categorical = table.positions(options.categorical, "categorical")
        matrix = to_matrix(table, device, table.positions(options.exclude, "exclude"), categorical)
        return find_roles(table, matrix, options, device).names(table)


def read_column(table: Table, device: Device, position: int) -> Column:
    with table.device.current():
        column = table.column(position)
    return replace(column, values=device.asarray(column.values))


def find_roles(table: Table, matrix: Matrix, options: Options, device: Device) -> Roles:
    """Check the columns that the options name, and look for those that they leave to "auto"."""
    read: Read = partial(read_column, table, device)
    for option, name in ("cluster", options.cluster), ("time", options.time):
        if not is_hashable(name):
            raise InputError(
                f"`{option}` takes one column's name. Put those values in one column of the table."
            )
    cluster, time = (
        None if name is None or is_auto(name) else table.position(name, option)
        for option, name in (("cluster", options.cluster), ("time", options.time))
    )
    if options.cluster is None or (obstacle := _obstacle(options)):
        if cluster is not None or time is not None:
            problem = (
                "`time` orders the rows of a cluster. Name `cluster`" if options.cluster is None else obstacle
            )
            raise InputError(f"{problem}, or leave out `{'time' if cluster is None else 'cluster'}`.")
        return Roles()
    allowed = set(range(len(table.names))) - table.positions(options.exclude, "exclude")
    if options.predictors is not None and not isinstance(options.predictors, Mapping):
        allowed &= table.positions(options.predictors, "predictors")
    imputed = _named_as_imputed(table, options)
    if cluster is None:
        ids = allowed - imputed.keys() - table.positions(options.by, "by") - {time}
        incomplete = [index for index, feature in enumerate(matrix.features) if feature.gaps]
        sample = find_cluster(table, matrix, read, ids, incomplete or range(len(matrix.features)))
        if sample is None and time is not None:
            raise InputError(
                "`time` orders the rows of a cluster, and no id was found. Name it in `cluster`."
            )
    elif cluster in table.positions(options.by, "by"):
        raise InputError(f"{table.names[cluster]!r} is in both `cluster` and `by`. Keep it in one.")
    elif cluster in imputed:
        raise InputError(
            f"{table.names[cluster]!r} is in both `cluster` and `{imputed[cluster]}`, but an id is not "
            "imputed. Keep it in one."
        )
    else:
        sample = ClusterSample.of(matrix, cluster, _checked(read(cluster), "cluster"))
        if sample.grouping.count < 2:
            raise InputError(f"`cluster` names {table.names[cluster]!r}, which has one value. Leave it out.")
    if sample is None:
        return Roles()
    if time == sample.position:
        raise InputError(f"{table.names[sample.position]!r} is both `cluster` and `time`. Keep it in one.")
    if time is not None:
        _checked(read(time), "time")
    return Roles(sample.position, sample.time(allowed) if is_auto(options.time) else time)


def _obstacle(options: Options) -> str | None:
    """Say what keeps these options from using clusters, if anything does."""
    settings = resolve(options)
    if settings.kind is not MethodKind.OUT_OF_BAG:
        return f"Method {options.method!r} takes rows for independent. Use the default method"
    if settings.pmm_type not in (2, None):
        return f"pmm_type={settings.pmm_type} takes rows for independent. Remove it"
    return None


def _named_as_imputed(table: Table, options: Options) -> dict[int, str]:
    """Find the columns that an option asks to have filled, each with that option."""
    named: dict[str, Any] = {"columns": options.columns}
    for option in "bounds", "delta", "derived", "predictors", "nrounds":
        if isinstance(getattr(options, option), Mapping):
            named[option] = list(getattr(options, option))
    return {
        position: option for option, names in named.items() for position in table.positions(names, option)
    }


def _checked(column: Column, option: str) -> Column:
    if column.kind is Kind.OPAQUE or not bool((column.values == column.values).any()):
        raise InputError(f"`{option}` names {column.name!r}, which is empty or nested. Name another column.")
    return column


def without_id(table: Table, matrix: Matrix, options: Options, position: int) -> tuple[Matrix, Options]:
    """Take the id out of the matrix, and out of `predictors`, so that it acts as no number or category."""
    name, kept = table.names[position], [each for each in matrix.features if each.position != position]
    values = matrix.values
    if len(kept) < len(matrix.features):
        values = values.T[
            namespace(values).asarray([matrix.index_of[each.position] for each in kept], "int64")
        ].T

    def others(names: Any) -> Any:
        return names and [
            table.names[place] for place in sorted(table.positions(names, "predictors") - {position})
        ]

    lists = options.predictors
    lists = (
        {column: others(names) for column, names in lists.items()}
        if isinstance(lists, Mapping)
        else others(lists)
    )
    return Matrix(values, kept, matrix.passed | {name: CLUSTER_ID}), replace(options, predictors=lists)


def warnings_of(table: Table, roles: Roles, options: Options, device: Device) -> Iterator[Warning]:
    """Say what the use of clusters leaves undone."""
    if roles.cluster is None:
        return
    column = read_column(table, device, roles.cluster)
    if gaps := int(device.xp.isnan(column.values).sum()):
        yield PassedThroughWarning(
            f"Column {column.name!r} is the cluster id, so its {gaps:,} gap(s) stay, and each such row is "
            "a cluster of its own. To impute it as any other column, set cluster=None."
        )
    if options.analysis:
        yield UserWarning(
            f"Rows are imputed within the clusters of {column.name!r}, and `analysis` is set aside, as its "
            "model takes rows for independent. Leave it out, or set cluster=None to impute for that model."
        )


def make_clusters(table: Table, matrix: Matrix, roles: Roles, device: Device) -> Clusters:
    """Group the rows by the id, and by any second ids that the matrix holds."""
    assert roles.cluster is not None
    grouping, times = Grouping.of(read_column(table, device, roles.cluster).values), None
    if roles.time is not None:
        column = read_column(table, device, roles.time)
        times = TimeScale.of(column, grouping).apply(column.values, grouping)
    second_ids = {}
    for position in candidates(table, matrix, matrix.index_of.keys() - {roles.time}):
        index, column = matrix.index_of[position], read_column(table, device, position)
        # Rows with no id are drawn as typical groups, which would be wrong for an amount that is mostly 0.
        if not matrix.features[index].gaps or ClusterSample.of(matrix, position, column).looks_like_id():
            second_ids[index] = Grouping.of(column.values)
    return Clusters(
        grouping, times, second_ids, None if roles.time is None else matrix.index_of.get(roles.time)
    )


class TimeScale(NamedTuple):
    """How a column becomes times. One with levels first takes each level's number from `labels`.

    `pace` is the mean gain in time from one row of a cluster to the next, as the table has them.
    """

    labels: Array | None
    centre: float = 0.0
    scale: float = 1.0
    pace: float = 0.0

    @classmethod
    def of(cls, column: Column, grouping: Grouping) -> "TimeScale":
        xp = namespace(column.values)
        labels = xp.asarray(_level_times(column, grouping)) if column.kind.has_levels else None
        times = cls(labels)._scaled(column.values)
        scale, (places, middles) = float(xp.nanstd(times)) or 1.0, _from_middle(times, grouping)
        pace = xp.nansum(places * (times - middles)) / (xp.nansum(places**2 + 0 * times) + 1e-9)
        return cls(labels, float(xp.nanmean(times)), scale, float(pace) / scale)

    def _scaled(self, values: Array) -> Array:
        xp = namespace(values)
        if self.labels is not None:
            values = xp.where(xp.isnan(values), xp.nan, self.labels[xp.nan_to_num(values).astype("int64")])
        return (values - self.centre) / self.scale

    def apply(self, values: Array, grouping: Grouping) -> Array:
        """Give each row's time. One with a gap there gets the time that its place in its cluster suggests."""
        xp, times = namespace(values), self._scaled(values)
        if not bool((gaps := xp.isnan(times)).any()):
            return times
        places, middles = _from_middle(times, grouping)
        return xp.where(gaps, xp.nan_to_num(middles) + self.pace * places, times)


def _from_middle(times: Array, grouping: Grouping) -> tuple[Array, Array]:
    """Count each row's place from the middle of its cluster's rows with a time, and give their mean time."""
    xp, places = namespace(times), Clusters(grouping).places
    middles = grouping.means(places + 0 * times)
    middles = xp.where(xp.isnan(middles), (grouping.sizes - 1) / 2, middles)
    return places - middles[grouping.codes], grouping.means(times)[grouping.codes]


def _level_times(column: Column, grouping: Grouping) -> np.ndarray:
    """Order labels such as "Week 2" by number, with "Baseline" first, and others as their rows come."""
    xp, labels = namespace(column.values), [str(label) for label in column.levels]
    if column.kind in (Kind.ORDERED, Kind.BOOLEAN):
        return np.arange(len(labels), dtype=float)
    if all(re.match(r"\d{4}-\d\d", label) for label in labels):
        return np.argsort(np.argsort(labels)).astype(float)
    parts = [re.fullmatch(r"(\D*?)((?:(?<!\w)-)?\d+(?:\.\d+)?)(\D*)", label) for label in labels]
    numbers, units = (
        [float(part[2]) for part in parts if part],
        {(part[1], part[3]) for part in parts if part},
    )
    unnumbered = [label for label, part in zip(labels, parts, strict=True) if not part]
    if (
        len(units) == 1
        and len(unnumbered) < 2
        and all(re.match("(?i)base|pre|screen", each) for each in unnumbered)
    ):
        return np.array([float(part[2]) if part else min(min(numbers) - 1, 0) for part in parts])
    if column.kind is Kind.CATEGORY and labels != sorted(labels):
        return np.arange(len(labels), dtype=float)
    codes = xp.where(xp.isnan(column.values), len(labels), column.values).astype("int64")
    levels = Grouping(codes, len(labels) + 1)
    places = to_host(levels.sums(Clusters(grouping).places) / xp.maximum(levels.sizes, 1))[:-1]
    return np.argsort(np.argsort(places, kind="stable")).astype(float)
