"""`ampute`: gaps whose true values are known."""

from collections.abc import Hashable, Iterator, Mapping
from numbers import Real
from typing import Any

from gpumixgb.accuracy.roles import Roles
from gpumixgb.device import Array, namespace
from gpumixgb.errors import InputError
from gpumixgb.options import check_choice, seed_or_new
from gpumixgb.table.adapters import wrap
from gpumixgb.table.column import Column, Kind

MECHANISMS = ("mcar", "mar", "mnar")
# Keeps these draws apart from those of an imputation that is given the same seed.
_STREAM = 1 << 30
_CORRELATED_ROWS = 20_000


def ampute(
    table: Any,
    rate: float = 0.1,
    mechanism: str = "mcar",
    columns: Any = None,
    seed: int | None = None,
    *,
    exclude: Any = None,
    categorical: Any = None,
    causes: Mapping[Hashable, Hashable] | None = None,
) -> Any:
    """Blank some of a table's cells, so that imputations can be scored against the truth.

    NumPy's integers and booleans have no mark for a gap: in a pandas frame they become nullable, and an
    array becomes float64.

    Parameters
    ----------
    table
        Any table that `impute` takes. Gaps that it has already stay.
    rate
        The share of each column's observed cells to blank, to the nearest cell. One cell always remains.
    mechanism
        "mcar" picks cells at random. "mnar" weights each by the rank of its own value. "mar" weights it by
        the rank of an observed value in its row: that of the most correlated column that gets no gaps or,
        when all columns get gaps, of one cell that each row keeps. Categories rank in their levels' order.
    columns
        The columns that get gaps. By default, all that `impute` can fill, less the `causes` and any
        cluster id and its time.
    seed
        The same seed on the same kind of device gives the same gaps.
    exclude
        Columns that neither get nor cause gaps.
    categorical
        As in `impute`.
    causes
        For "mar", the mechanism of Thurow, Dumpert, Ramosaj and Pauly (2022): with {"salary": "age"}, the
        salary is missing more often as age rises, and the other columns are missing completely at random.

    Returns
    -------
    table
        A copy with the new gaps, of the same kind and on the same device.

    Examples
    --------
    >>> import gpumixgb as gm
    >>> int(gm.ampute(gm.example_table(200), rate=0.1, columns="age", seed=1).age.isna().sum())
    20
    """
    rate = checked_rate(rate)
    check_choice("mechanism", mechanism, MECHANISMS)
    seed = seed_or_new(seed)
    if causes and mechanism != "mar":
        raise InputError("`causes` describes gaps that are missing at random. Give mechanism='mar' too.")
    source = wrap(table)
    with source.device.current():
        roles = Roles(source, columns, exclude, categorical, causes)
        generator, cause_of = source.device.generator((seed, _STREAM)), roles.cause_of
        weights: Iterator[Array | float]
        if mechanism == "mnar":
            weights = (_ranks(roles.column(position)) for position in roles.targets)
        elif mechanism == "mcar" or cause_of:
            weights = (
                _ranks(roles.column(cause_of[position])) if position in cause_of else 1.0
                for position in roles.targets
            )
        elif roles.other_columns:
            weights = (_ranks(roles.column(position)) for position in _most_correlated(roles))
        else:
            weights = _kept_cell_ranks(roles, generator)
        pairs = zip(roles.targets, weights, strict=True)
        return source.blank(
            {position: _pick(roles.column(position), rate, weight, generator) for position, weight in pairs}
        )


def checked_rate(rate: Any) -> float:
    """Refuse a rate that is not a share below 1."""
    if not isinstance(rate, Real) or isinstance(rate, bool) or not 0 <= float(rate) < 1:
        raise InputError(f"A rate must be at least 0 and below 1, as 0.1 for 10%, not {rate!r}.")
    return float(rate)


def _pick(column: Column, rate: float, weights: Array | float, generator: Any) -> Array:
    """Mark observed cells, sampled without replacement: the first to arrive in a weighted race."""
    xp = namespace(column.values)
    known = ~xp.isnan(column.values)
    seen = int(xp.count_nonzero(known))
    count = max(min(round(rate * seen), seen - 1), 0)
    running = known & (weights > 0)
    if int(xp.count_nonzero(running)) < count:
        raise InputError(
            f"Column {column.name!r} cannot lose {rate:.0%} of its cells at random while each row "
            "keeps one as the cause. Lower the rate, or leave a column out of `columns`."
        )
    times = generator.standard_exponential(len(known)) / xp.where(running, weights, 1.0)
    arrivals = xp.where(running, times, xp.inf)
    return arrivals < xp.partition(arrivals, count)[count]


def _ranks(column: Column) -> Array:
    if column.kind is Kind.OPAQUE:
        raise InputError(
            f"Column {column.name!r} is nested or of an unsupported type, so gaps cannot depend on it. "
            "Use another column, or mechanism='mcar'."
        )
    return _mid_ranks(column.values)


def _mid_ranks(values: Array) -> Array:
    """Rank values between 0 and 1, with ties shared. A gap ranks in the middle."""
    xp = namespace(values)
    rows = xp.flatnonzero(~xp.isnan(values))
    rows = rows[xp.argsort(values[rows])]
    rising, ranks = values[rows], xp.full(len(values), 0.5)
    below, through = (xp.searchsorted(rising, rising, side=side) for side in ("left", "right"))
    ranks[rows] = (below + through) / (2 * len(rows))
    return ranks


def _most_correlated(roles: Roles) -> list[int]:
    """Find, for each target, the column without new gaps whose ranks follow its own most closely."""
    xp, step = roles.table.device.xp, roles.table.n_rows // _CORRELATED_ROWS + 1
    targets, others = (
        xp.stack([_mid_ranks(roles.column(position).values[::step]) - 0.5 for position in group])
        for group in (roles.targets, roles.other_columns)
    )
    lengths = xp.linalg.norm(others, axis=1)
    strength = xp.where(lengths > 0, xp.abs(targets @ others.T) / xp.maximum(lengths, 1e-300), -1)
    return [roles.other_columns[index] for index in strength.argmax(axis=1).tolist()]


def _kept_cell_ranks(roles: Roles, generator: Any) -> Iterator[Array]:
    """Weight each target's cells by the rank of one cell that their row keeps."""
    table, targets = roles.table, roles.targets
    if len(targets) < 2:
        raise InputError(
            f"Gaps that are missing at random depend on a second column, and {table.names[targets[0]]!r} "
            "is the only usable one. Use mechanism='mcar' or 'mnar'."
        )
    xp = table.device.xp
    cause, ranks = generator.integers(0, len(targets), size=table.n_rows), xp.empty(table.n_rows)
    for turn, position in enumerate(targets):
        ranks = xp.where(cause == turn, _ranks(roles.column(position)), ranks)
    return (xp.where(cause == turn, 0.0, ranks) for turn in range(len(targets)))
