"""`compare`: which method fills this table's gaps best."""

import time
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import fields
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from gpumixgb.accuracy.amputation import MECHANISMS, ampute, checked_rate
from gpumixgb.accuracy.roles import Roles
from gpumixgb.accuracy.scores import score
from gpumixgb.api import impute
from gpumixgb.engine.progress import progress_bar
from gpumixgb.errors import InputError
from gpumixgb.options import METHODS, Options, Settings, check_choice, check_int, resolve, seed_or_new
from gpumixgb.table.adapters import wrap
from gpumixgb.table.matrix import why_unusable

_OPTIONS = [field.name for field in fields(Options)]
_SETTINGS = set(_OPTIONS) & {field.name for field in fields(Settings)}


def compare(
    table: Any,
    methods: str | Iterable[str] | Mapping[str, Mapping[str, Any]] = ("mixgb-oob", "pmm", "norm", "naive"),
    rates: float | Iterable[float] = 0.1,
    mechanisms: str | Iterable[str] = ("mcar", "mar"),
    repeats: int = 10,
    *,
    columns: Any = None,
    exclude: Any = None,
    categorical: Any = None,
    causes: Mapping[Hashable, Hashable] | None = None,
    permutations: int = 999,
    projections: int = 1000,
    seed: int | None = None,
    device: str = "auto",
    progress: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Blank cells, fill them by each method and score the result, for each mechanism, rate and repeat.

    This is the study of Thurow, Dumpert, Ramosaj and Pauly (2022). Within a repeat, all methods get the same
    gaps.

    Parameters
    ----------
    table
        Any table that `impute` takes. Gaps that it has already are filled too, but not scored.
    methods
        Names of methods; or labels, each with options of `impute`, as {"quick": {"maxit": 1}, "usual": {}}.
    rates, mechanisms, columns, causes
        As in `ampute`. `causes` shapes the "mar" runs; the causes get no gaps in the other runs either.
    repeats
        The number of sets of gaps for each mechanism and rate.
    exclude, categorical, device, progress
        As in `impute`.
    permutations, projections
        As in `score`.
    seed
        The same seed gives the same scores, whatever else is compared. It is kept in `.attrs["seed"]`.
    **options
        Further options of `impute`, such as `m`. A setting such as `maxit` goes to the methods that take it.

    Returns
    -------
    pandas.DataFrame
        A row for each run: its setting, the measures of `score`, and the `seconds` that `impute` took. Of the
        per-column measures it has the mean statistic and the median p-value. `plot_comparison` draws it.

    Examples
    --------
    >>> import gpumixgb as gm
    >>> runs = gm.compare(gm.example_table(200), ["sample", "naive"], 0.1, "mcar", repeats=2, seed=1)
    >>> runs.groupby("method").ks_imputed.mean().idxmin()
    'sample'
    """
    contestants = _contestants(methods, options)
    rates = [checked_rate(rate) for rate in _listed("rates", rates)]
    if 0 in rates:
        raise InputError("A rate of 0 blanks no cell, so there is nothing to score. Remove it from `rates`.")
    mechanisms = [check_choice("mechanism", name, MECHANISMS) for name in _listed("mechanisms", mechanisms)]
    repeats = check_int("repeats", repeats, least=1)
    permutations, projections = (
        check_int("permutations", permutations, 0),
        check_int("projections", projections, 0),
    )
    seed = seed_or_new(seed)
    if causes and "mar" not in mechanisms:
        raise InputError("`causes` describes gaps that are missing at random. Add 'mar' to `mechanisms`.")
    source = wrap(table)
    with source.device.current():
        exclude = [source.names[position] for position in source.positions(exclude, "exclude")]
        categorical = [source.names[position] for position in source.positions(categorical, "categorical")]
        if columns is not None or causes:
            columns = [
                source.names[position]
                for position in Roles(source, columns, exclude, categorical, causes).targets
            ]
        unusable = [
            name
            for position, name in enumerate(source.names)
            if name not in exclude and why_unusable(source.column(position, name in categorical))
        ]
    del source
    roles: dict[str, Any] = {"exclude": exclude, "categorical": categorical}
    warned: list[Hashable] = []  # Columns that `impute` has passed through: excluded, they warn only once.
    settings, runs = list(product(mechanisms, rates, range(1, repeats + 1))), []
    with progress_bar(len(settings) * len(contestants), progress) as advance:
        for mechanism, rate, repeat in settings:
            key = MECHANISMS.index(mechanism), round(rate * 1e9), repeat
            run_seed = int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0])
            run_causes = causes if mechanism == "mar" else None
            holes = ampute(table, rate, mechanism, columns, run_seed, causes=run_causes, **roles)
            for label, arguments in contestants.items():
                start = time.perf_counter()
                shared = {"seed": run_seed, "device": device, **roles, "exclude": exclude + warned}
                imputations = impute(holes, **shared | arguments)
                seconds = time.perf_counter() - start
                warned = [name for name in unusable if name in imputations.passed_through]
                scores = score(
                    table,
                    holes,
                    imputations,
                    permutations=permutations,
                    projections=projections,
                    seed=run_seed,
                    device=device,
                    **roles,
                )
                runs.append(
                    {"method": label, "mechanism": mechanism, "rate": rate, "repeat": repeat}
                    | scores.overall
                    | scores.columns[["ks", "ks_imputed"]].mean().to_dict()
                    | scores.columns[["ks_pvalue", "ks_imputed_pvalue"]].median().to_dict()
                    | {"seconds": seconds, "device": imputations.device}
                )
                advance()
    result = pd.DataFrame(runs)
    result.attrs["seed"] = seed
    return result


def _listed(option: str, chosen: Any) -> list[Any]:
    """List the distinct values of an option that takes one or several."""
    values = [chosen] if isinstance(chosen, str) or not isinstance(chosen, Iterable) else list(chosen)
    if not values:
        raise InputError(f"`{option}` is empty. Give at least one.")
    return [value for index, value in enumerate(values) if value not in values[:index]]


def _contestants(methods: Any, options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Collect each label's options of `impute`."""
    if "method" in options:
        raise InputError("`compare` takes `methods`, not `method`.")
    labels = _listed("methods", methods)
    if not isinstance(methods, Mapping):
        methods = {check_choice("method", name, METHODS): {} for name in labels}
    for label, arguments in methods.items():
        if not isinstance(arguments, Mapping):
            raise InputError(
                f"`methods` must give {label!r} options, as {{'method': 'pmm'}}, not {arguments!r}."
            )
    contestants = {}
    for label in labels:
        method = methods[label].get("method", label if label in METHODS else Options.method)
        takes = METHODS[check_choice("method", method, METHODS)].takes
        unused = set() if takes is None else _SETTINGS - set(takes)
        shared = {name: value for name, value in options.items() if name not in unused}
        contestants[label] = _checked({"method": method, **shared, **methods[label]})
    if idle := options.keys() - {name for arguments in contestants.values() for name in arguments}:
        raise InputError(f"`{min(idle)}` means nothing for any of these methods. Remove it.")
    return contestants


def _checked(arguments: dict[str, Any]) -> dict[str, Any]:
    """Check one method's options now, rather than after the methods before it have run."""
    for name in arguments:
        check_choice("An option of `impute`", name, _OPTIONS)
    resolve(Options(**arguments))
    return arguments
