"""`ampute`: gaps whose true values are known."""

from collections.abc import Hashable, Iterator, Mapping
from numbers import Real
from typing import Any

from gpumixgb.accuracy.plan import Plan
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
    """A copy of the table with new gaps. It is made where the table lies, and is of the same kind.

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
        The columns that get gaps. By default, all that `impute` can fill, less the `causes`.
    seed
        The same seed on the same kind of device gives the same gaps.
    exclude
        Columns that neither get nor cause gaps.
    categorical
        As in `impute`.
    causes
        For "mar", the mechanism of Thurow, Dumpert, Ramosaj and Pauly (2022): with {"salary": "age"}, the
        salary is missing more often as age rises, and the other columns are missing completely at random.
    """
    rate = checked_rate(rate)
    check_choice("mechanism", mechanism, MECHANISMS)
    seed = seed_or_new(seed)
    if causes and mechanism != "mar":
        raise InputError("`causes` describes gaps that are missing at random. Give mechanism='mar' too.")
    source = wrap(table)
    with source.device.current():
        plan = Plan(source, columns, exclude, categorical, causes)
        generator, cause_of = source.device.generator((seed, _STREAM)), plan.cause_of
        weights: Iterator[Array]
        if mechanism == "mnar":
            weights = (_ranks(plan.column(at)) for at in plan.targets)
        elif mechanism == "mcar" or cause_of:
            weights = (_ranks(plan.column(cause_of[at])) if at in cause_of else 1.0 for at in plan.targets)
        elif plan.spare:
            weights = (_ranks(plan.column(at)) for at in _most_correlated(plan))
        else:
            weights = _kept_cell_ranks(plan, generator)
        pairs = zip(plan.targets, weights, strict=True)
        return source.blank({at: _pick(plan.column(at), rate, weight, generator) for at, weight in pairs})


def checked_rate(rate: Any) -> float:
    if not isinstance(rate, Real) or isinstance(rate, bool) or not 0 <= float(rate) < 1:
        raise InputError(f"A rate must be at least 0 and below 1, as 0.1 for 10%, not {rate!r}.")
    return float(rate)


def _pick(column: Column, rate: float, weights: Array, generator: Any) -> Array:
    """A mask of observed cells, sampled without replacement: the first to arrive in a weighted race."""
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
    """Ranks between 0 and 1, shared by ties. A gap ranks in the middle."""
    xp = namespace(values)
    rows = xp.flatnonzero(~xp.isnan(values))
    rows = rows[xp.argsort(values[rows])]
    rising, ranks = values[rows], xp.full(len(values), 0.5)
    below, through = (xp.searchsorted(rising, rising, side=side) for side in ("left", "right"))
    ranks[rows] = (below + through) / (2 * len(rows))
    return ranks


def _most_correlated(plan: Plan) -> list[int]:
    """For each target, the spare column whose ranks follow its own most closely."""
    xp, step = plan.table.device.xp, plan.table.n_rows // _CORRELATED_ROWS + 1
    own, others = (
        xp.stack([_mid_ranks(plan.column(at).values[::step]) - 0.5 for at in group])
        for group in (plan.targets, plan.spare)
    )
    lengths = xp.linalg.norm(others, axis=1)
    strength = xp.where(lengths > 0, xp.abs(own @ others.T) / xp.maximum(lengths, 1e-300), -1)
    return [plan.spare[index] for index in strength.argmax(axis=1).tolist()]


def _kept_cell_ranks(plan: Plan, generator: Any) -> Iterator[Array]:
    """Each target's weights when every row keeps one cell, whose rank weights the row's others."""
    table, targets = plan.table, plan.targets
    if len(targets) < 2:
        raise InputError(
            f"Gaps that are missing at random depend on a second column, and {table.names[targets[0]]!r} "
            "is the only usable one. Use mechanism='mcar' or 'mnar'."
        )
    xp = table.device.xp
    kept, ranks = generator.integers(0, len(targets), size=table.n_rows), xp.empty(table.n_rows)
    for turn, position in enumerate(targets):
        ranks = xp.where(kept == turn, _ranks(plan.column(position)), ranks)
    return (xp.where(kept == turn, 0.0, ranks) for turn in range(len(targets)))
