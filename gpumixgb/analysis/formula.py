"""Fit a formula to each completed table, on the device that holds them, and pool the fits."""

import warnings
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from gpumixgb.analysis.model import FormulaModel
from gpumixgb.analysis.result import Pooled
from gpumixgb.analysis.rows import Rows
from gpumixgb.analysis.rules import require_several
from gpumixgb.device import Array, namespace
from gpumixgb.engine.completed import Completed
from gpumixgb.errors import InputError, ModelError
from gpumixgb.models.design import Design
from gpumixgb.models.expression import Scope
from gpumixgb.models.fit import Fit, fit_model
from gpumixgb.models.formula import Symbols, parse_expression

_TITLES = {"gaussian": "Linear", "binomial": "Logistic"}
_LARGE = 1 << 28  # Bytes from which it is worth asking the device what it has left.


def pool_formula(
    completed: Completed,
    formula: str,
    *,
    family: str = "gaussian",
    weights: Any = None,
    cluster: Any = None,
    strata: Any = None,
    subset: Any = None,
    robust: bool | None = None,
) -> Pooled:
    """Do the work of `Imputations.pool`, with the device current."""
    m = completed.completions.m
    require_several(m)
    robust = needs_sandwich(robust, weights is not None, cluster is not None or strata is not None)
    rows, read = Rows(completed, subset, weights, cluster, strata), cache(completed.read)
    design = Design(
        formula, list(completed.completions.names), read, family, rows=rows.mask, spare=rows.columns
    )
    names = (*design.outcome_columns, *design.predictor_columns)
    refuse_unidentified(completed, (*names, *rows.subset_columns))
    _require_memory(completed, design, rows)
    coding = {name: replace(read(name), values=np.empty(0)) for name in names}
    model = FormulaModel(completed, design, rows, coding, robust)

    fits: list[Fit] = []
    events: list[int] = []
    for table in model.tables(read):
        try:
            design.check(table.values)
            outcome = design.outcome(table.values)
            fits.append(
                fit_model(
                    design.family,
                    design.compact_matrix(table.values),
                    outcome,
                    weights=table.weights,
                    offset=design.offset(table.values),
                    sampling=table.sampling,
                    strata=design.strata(table.values),
                    start=fits[0].coef if fits else None,
                    terms=design.terms,
                    levels=design.levels,
                )
            )
        except ModelError as error:
            if not fits:
                raise
            raise ModelError(f"In imputation {len(fits) + 1} of {m}: {error}") from error
        events += [int(outcome[-1].sum())] if design.event else []
    imputed_by, pick = completed.settings.get("cluster"), rows.picker(0)
    is_clustered = imputed_by is not None and imputed_by in completed.completions.names
    splits = is_clustered and _splits(pick(read(imputed_by).values), pick(rows.cluster))
    return pool_fits(model, formula, fits, events, cluster, splits)


def pool_fits(
    model: FormulaModel, formula: str, fits: Sequence[Fit], events: Sequence[int], cluster: Any, splits: bool
) -> Pooled:
    """Pool the fits of the tables that differ. `splits` tells that they split the imputation's clusters."""
    design, fits = model.design, list(fits) * (model.completed.completions.m // len(fits))
    cautions = list(_cautions(model, cluster, splits))
    for caution in cautions:
        warnings.warn(caution, stacklevel=4)
    return Pooled(
        design.coefficients,
        np.array([fit.coef for fit in fits]),
        np.array([fit.covariance for fit in fits]),
        min(fit.dfcom for fit in fits),
        title=f"{_TITLES.get(design.family, design.family.title())} model {formula}",
        groups=design.groups,
        r_squared=[(*fit.r_squared, fit.rows) for fit in fits if fit.r_squared],
        notes=[*_notes(model, events, [fit.rows for fit in fits]), *cautions],
        ratios=design.family != "gaussian" or design.logged,
        model=model,
    )


def needs_sandwich(robust: Any, weighted: bool, grouped: bool) -> bool:
    """Resolve the option `robust`."""
    if not isinstance(robust, bool | np.bool_ | None):
        raise InputError(f"robust must be True, False or None, not {robust!r}.")
    if grouped and robust is not None and not robust:
        raise InputError("Model-based errors ignore cluster= and strata=. Leave those out, or robust=False.")
    return weighted or grouped if robust is None else bool(robust)


def _with_sources(completed: Completed, names: tuple[Hashable, ...]) -> set[Hashable]:
    """Add to these columns those that `assign` computed them from."""
    found = set(names)
    for name, text in reversed(completed.settings.get("assigned", {}).items()):
        if name in found:
            symbols = Symbols(text, completed.completions.names)
            found.update(Scope(symbols, completed.read).compile(parse_expression(symbols.source)).columns)
    return found


def refuse_unidentified(completed: Completed, names: tuple[Hashable, ...]) -> None:
    """Refuse a model that has two columns which no row observes together."""
    used = _with_sources(completed, names) if completed.never_together else set()
    for first, second in completed.never_together:
        if first in used and second in used:
            raise ModelError(
                f"No row has both {first!r} and {second!r} observed, so the data say nothing of how they are "
                "related, and this model depends on that. Leave one of them out."
            )


def _require_memory(completed: Completed, design: Design, rows: Rows) -> None:
    n = completed.completions.n_rows if rows.mask is None else int(rows.mask.sum(axis=1).max())
    needed = 8 * n * design.dense_width * (6 if design.family == "cox" else 2)
    if needed > _LARGE and needed > completed.device.free_memory():
        raise ModelError(
            f"{len(design.terms):,} terms on {n:,} rows need about {needed / 1e9:.1f} GB, which is more than "
            f"is free. Use fewer terms{', or put a large category in strata()' * (design.family == 'cox')}."
        )


def _notes(model: FormulaModel, events: Sequence[int], sizes: Sequence[int]) -> Iterator[str]:
    """Say what was modelled, and how the errors were found."""

    def counted(counts: Sequence[int]) -> str:
        return f"{min(counts):,}" + f" to {max(counts):,}" * (min(counts) < max(counts))

    design, rows = model.design, model.rows
    if design.event:
        yield f"Event: {design.event}, in {counted(events)} of {counted(sizes)} rows."
    if design.family == "ordinal":
        yield f"Levels: {' < '.join(map(str, design.levels))}. A positive slope favours the higher ones."
    if design.family == "multinomial":
        yield f"Each level is compared with {design.levels[0]!r}."
    if model.robust:
        parts = {"weights": rows.weights, "clusters": rows.cluster, "strata": rows.strata}
        used = ", ".join(name for name, array in parts.items() if array is not None)
        yield f"Sandwich errors{f' ({used})' * bool(used)}."


def _cautions(model: FormulaModel, cluster: Any, splits: bool) -> Iterator[str]:
    """Name each way in which the model disagrees with how the data were imputed."""
    completed, design = model.completed, model.design
    if splits and (imputed_by := completed.settings["cluster"]) not in design.predictor_columns:
        yield (
            f"The rows are clustered by {imputed_by!r}, which this model ignores, so its intervals may "
            f"be too narrow. Give cluster={imputed_by!r}."
        )
    alone = [f.variable.columns[0] for f in design.factors if f.codes and f.text in design.groups]
    if isinstance(cluster, str) and cluster in alone:
        yield f"With cluster={cluster!r}, the errors of that column's own levels are too small to use."
    sources, filled = _with_sources(completed, tuple(model.coding)), completed.completions.counts()
    names = [name for name in completed.completions.names if name in sources]
    # The columns that gave the imputation its structure were used, though not as predictors.
    structure = [completed.settings.get(setting) for setting in ("cluster", "time", "by")]
    structure += [name for each in structure if isinstance(each, list) for name in each]
    unused = [name for name in names if name in completed.passed_through and name not in structure]
    if unused and (with_fills := [name for name in names if name in filled]):
        yield (
            f"{with_fills[0]!r} was imputed without {unused[0]!r} ({completed.passed_through[unused[0]]}), "
            f"which weakens any relation between them. Impute again with {unused[0]!r} as a predictor."
        )


def _splits(groups: Array, clusters: Array | None) -> bool:
    """Tell whether some group has rows in several clusters. Without `clusters`, each row is one."""
    xp = namespace(groups)
    order = xp.argsort(groups, kind="stable")
    ranked, units = groups[order], order if clusters is None else clusters[order]
    return bool(((ranked[1:] == ranked[:-1]) & (units[1:] != units[:-1])).any())
