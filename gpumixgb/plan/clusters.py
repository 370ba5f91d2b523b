"""The options `cluster` and `time`, checked against a table."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from gpumixgb.device import Device
from gpumixgb.errors import InputError
from gpumixgb.options import MethodKind, Options, is_auto, resolve
from gpumixgb.plan.ids import ClusterSample, Read, find_cluster
from gpumixgb.table.base import Table
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.matrix import Matrix, to_matrix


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
    if options.analysis is not None:
        return "The model in `analysis` takes rows for independent. Remove it"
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
