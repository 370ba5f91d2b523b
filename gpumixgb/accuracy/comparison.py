"""`compare`: which method fills this table's gaps best."""

import time
import warnings
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import fields
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from gpumixgb.accuracy.amputation import MECHANISMS, ampute, checked_rate
from gpumixgb.accuracy.plan import Plan
from gpumixgb.accuracy.scores import score
from gpumixgb.api import impute
from gpumixgb.engine.progress import progress_bar
from gpumixgb.errors import InputError, PassedThroughWarning
from gpumixgb.options import METHODS, Options, Settings, check_choice, check_int, resolve, seed_or_new
from gpumixgb.table.adapters import wrap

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
    gaps. The result is a pandas frame with a row for each run: its setting, the measures of `score`,
    and the `seconds` that `impute` took. Of the per-column measures it has the mean statistic and the
    median p-value. `plot_comparison` draws it.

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
        exclude = [source.names[at] for at in source.positions(exclude, "exclude")]
        categorical = [source.names[at] for at in source.positions(categorical, "categorical")]
        if columns is not None or causes:
            columns = [source.names[at] for at in Plan(source, columns, exclude, categorical, causes).targets]
    del source
    roles: dict[str, Any] = {"exclude": exclude, "categorical": categorical}
    settings, runs = list(product(mechanisms, rates, range(1, repeats + 1))), []
    with progress_bar(len(settings) * len(contestants), progress) as advance, warnings.catch_warnings():
        for mechanism, rate, repeat in settings:
            key = MECHANISMS.index(mechanism), round(rate * 1e9), repeat
            own_seed = int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0])
            own_causes = causes if mechanism == "mar" else None
            holes = ampute(table, rate, mechanism, columns, own_seed, causes=own_causes, **roles)
            for label, given in contestants.items():
                start = time.perf_counter()
                imputations = impute(holes, **{"seed": own_seed, "device": device, **roles, **given})
                seconds = time.perf_counter() - start
                warnings.simplefilter("ignore", PassedThroughWarning)  # Once is enough.
                scores = score(
                    table,
                    holes,
                    imputations,
                    permutations=permutations,
                    projections=projections,
                    seed=own_seed,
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


def _listed(option: str, given: Any) -> list[Any]:
    """The distinct values of an option that takes one or several."""
    values = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not values:
        raise InputError(f"`{option}` is empty. Give at least one.")
    return [value for at, value in enumerate(values) if value not in values[:at]]


def _contestants(methods: Any, options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each label's options of `impute`."""
    if "method" in options:
        raise InputError("`compare` takes `methods`, not `method`.")
    labels = _listed("methods", methods)
    if not isinstance(methods, Mapping):
        methods = {check_choice("method", name, METHODS): {} for name in labels}
    for label, given in methods.items():
        if not isinstance(given, Mapping):
            raise InputError(f"`methods` must give {label!r} options, as {{'method': 'pmm'}}, not {given!r}.")
    contestants = {}
    for label in labels:
        method = methods[label].get("method", label if label in METHODS else Options.method)
        takes = METHODS[check_choice("method", method, METHODS)].takes
        unused = set() if takes is None else _SETTINGS - set(takes)
        shared = {name: value for name, value in options.items() if name not in unused}
        contestants[label] = _checked({"method": method, **shared, **methods[label]})
    if idle := options.keys() - {name for given in contestants.values() for name in given}:
        raise InputError(f"`{min(idle)}` means nothing for any of these methods. Remove it.")
    return contestants


def _checked(given: dict[str, Any]) -> dict[str, Any]:
    """One method's options, refused now rather than after the methods before it have run."""
    for name in given:
        check_choice("An option of `impute`", name, _OPTIONS)
    resolve(Options(**given))
    return given
