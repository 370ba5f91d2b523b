"""The methods as sets of defaults, and the checks on what a caller gives."""

import os
import secrets
from collections.abc import Collection, Hashable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from numbers import Integral
from typing import Any, Literal

from gpumixgb.errors import InputError

Names = Hashable | Iterable[Hashable] | None


@dataclass(frozen=True)
class OutcomeChoice:
    """The outcome model that a run has decided on, if any. It then takes the place of the option `analysis`.

    `named` is the caller's formula, and `sweeps` counts the sweeps in an iteration.
    """

    named: str | None
    formula: str | None = None
    family: str = "gaussian"
    sweeps: int = 1


@dataclass(kw_only=True, eq=False, repr=False)
class Options:
    """What a caller gave, unchecked. `impute` describes each."""

    m: int = 5
    maxit: int | None = None
    seed: int | None = None
    device: str = "auto"
    method: str = "mixgb-oob"
    analysis: str | Literal[False] | OutcomeChoice | None = None
    family: str = "gaussian"
    columns: Names = None
    exclude: Names = None
    categorical: Names = None
    predictors: Names | Mapping[Hashable, Names] = None
    where: Any = None
    bounds: Mapping[Hashable, tuple[float | None, float | None]] | None = None
    derived: Mapping[Hashable, str] | None = None
    by: Names = None
    delta: Mapping[Hashable, float] | None = None
    cluster: Hashable = "auto"
    time: Hashable = "auto"
    bootstrap: bool | None = None
    pmm_type: int | Literal["default"] | None = "default"
    pmm_k: int | None = None
    pmm_link: str | None = None
    initial: str | None = None
    nrounds: int | Literal["cv"] | Mapping[Hashable, int] | None = None
    xgb_params: Mapping[str, Any] | None = None
    progress: bool = False
    checkpoint: str | os.PathLike[str] | None = None
    client: Any = None


def snapshot(options: Options) -> Options:
    """Copy the options into lists and dicts, which can be read again and which the caller cannot change."""
    names = "columns", "exclude", "categorical", "predictors", "bounds", "derived", "by", "delta"
    copies = {name: _copied(getattr(options, name)) for name in (*names, "nrounds", "xgb_params")}
    where = dict(options.where) if isinstance(options.where, Mapping) else options.where
    return replace(options, where=deepcopy(where), **copies)


def analysis_as_given(options: Options) -> str | Literal[False] | None:
    """Give the option `analysis` as the caller set it."""
    return options.analysis.named if isinstance(options.analysis, OutcomeChoice) else options.analysis


def _copied(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _copied(item) for name, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | tuple):
        return list(value)
    return value


class MethodKind(Enum):
    """What a column is drawn from. methods/registry.py has the class for each."""

    OUT_OF_BAG = auto()
    BOOSTING = auto()
    MEAN = auto()
    SAMPLE = auto()
    REGRESSION = auto()
    TREE = auto()
    FOREST = auto()
    FOREST_MEAN = auto()
    JOINT_NORMAL = auto()


@dataclass(frozen=True)
class Settings:
    """How columns are drawn. The defaults are Algorithm 1's."""

    kind: MethodKind = MethodKind.BOOSTING
    takes: Collection[str] | None = None
    """The options that mean something for the method; None for all."""
    maxit: int = 1
    burn_in: int = 0
    """The first iterations, which are made more cheaply unless they end the run."""
    bootstrap: bool = True
    pmm_type: int | None = 2
    pmm_k: int = 5
    pmm_link: str | None = None
    """The scale on which two-valued columns are matched, or None if they are not."""
    initial: str = "normal"
    nrounds: int | None = 100
    """Boosting rounds, or a forest's trees. The default method takes it for a limit, and needs none."""
    xgb_params: Mapping[str, Any] = field(default_factory=lambda: {"max_depth": 3, "eta": 0.3})
    fine_params: Mapping[str, Any] = field(default_factory=dict)
    """What replaces some of those for a column that only trees can follow, with little noise."""
    random_categories: bool = False
    """Whether a category is drawn at random, rather than as the likeliest class."""

    @property
    def makes_values(self) -> bool:
        """Whether floats get new values, rather than those of observed rows."""
        donors_only = MethodKind.SAMPLE, MethodKind.TREE, MethodKind.FOREST
        return self.pmm_type is None and self.kind not in donors_only

    @property
    def can_iterate(self) -> bool:
        """Whether a chain's cells are all that its next iteration needs."""
        return self.kind is not MethodKind.FOREST_MEAN and (self.takes is None or "maxit" in self.takes)

    @property
    def boosts(self) -> bool:
        return self.kind in (MethodKind.OUT_OF_BAG, MethodKind.BOOSTING)


_PLAIN = Settings(takes=(), bootstrap=False, pmm_type=None, initial="sample", nrounds=None, xgb_params={})
_CHAINED = replace(_PLAIN, takes=("maxit", "initial"), maxit=5)
_FOREST = replace(_CHAINED, takes=("maxit", "initial", "nrounds"))

METHODS = {
    "mixgb-oob": Settings(
        MethodKind.OUT_OF_BAG,
        maxit=4,
        burn_in=3,
        initial="sequential",
        nrounds=None,
        xgb_params={"max_depth": 5, "eta": 0.3, "min_child_weight": 10},
        fine_params={"min_child_weight": 1},
        random_categories=True,
    ),
    "mixgb-boot": Settings(),
    "mixgb-noboot": Settings(bootstrap=False),
    "mixgb-subsample": Settings(bootstrap=False, xgb_params={"max_depth": 3, "eta": 0.3, "subsample": 0.7}),
    "pmm": replace(_CHAINED, kind=MethodKind.REGRESSION, takes=("maxit", "initial", "pmm_k"), pmm_type=1),
    "norm": replace(_CHAINED, kind=MethodKind.REGRESSION),
    "cart": replace(_CHAINED, kind=MethodKind.TREE),
    "rf": replace(_FOREST, kind=MethodKind.FOREST, nrounds=10),
    "missranger": replace(_FOREST, kind=MethodKind.FOREST_MEAN, maxit=10, initial="sequential", nrounds=100),
    "amelia": replace(_PLAIN, kind=MethodKind.JOINT_NORMAL, takes=("bootstrap",), bootstrap=True),
    "naive": replace(_PLAIN, kind=MethodKind.MEAN),
    "sample": replace(_PLAIN, kind=MethodKind.SAMPLE),
}
STUDY_OPTIONS = ("analysis", "predictors", "bounds", "derived", "by", "delta")
_ANALYSIS_MAXIT = 5
_OVERRIDES = ("maxit", "bootstrap", "pmm_k", "pmm_link", "initial", "nrounds", "xgb_params")
INITIAL_FILLS = ("mean", "mode", "median", "normal", "sample", "sequential")


def resolve(options: Options) -> Settings:
    """Combine the method's settings with the options, each of which overrides its setting unless None."""
    import numpy as np  # The command's help reads this module, and must not wait for NumPy.

    settings, pmm_type = METHODS[check_choice("method", options.method, METHODS)], options.pmm_type
    overrides = {name: getattr(options, name) for name in _OVERRIDES}
    changes = {name: value for name, value in overrides.items() if value is not None}
    sets_type = not (isinstance(pmm_type, str) and pmm_type == "default")
    _check_taken(options.method, [*changes, *(["pmm_type"] if sets_type else [])])
    _check_together(options, settings)
    if isinstance(options.nrounds, str | Mapping):  # These go column by column.
        del changes["nrounds"]
    for name in changes.keys() & {"maxit", "pmm_k", "nrounds"}:
        changes[name] = check_int(name, changes[name], least=1)
    for name, allowed in ("pmm_link", ("prob", "logit")), ("initial", INITIAL_FILLS):
        if name in changes:
            check_choice(name, changes[name], allowed)
    if options.bootstrap is not None:
        if not isinstance(options.bootstrap, bool | np.bool_):
            raise InputError(f"bootstrap must be True or False, not {options.bootstrap!r}.")
        changes["bootstrap"] = bool(options.bootstrap)
    if "xgb_params" in changes:
        from gpumixgb.xgb_params import checked

        params = checked(changes["xgb_params"])
        changes["xgb_params"] = {**settings.xgb_params, **params}
        changes["fine_params"] = {
            name: value for name, value in settings.fine_params.items() if name not in params
        }
    if "pmm_link" in changes:
        changes["random_categories"] = True
    if sets_type:
        changes |= _matching(options)
    if analysis_as_given(options):
        if settings.kind is not MethodKind.OUT_OF_BAG or changes.get("pmm_type", 2) != 2:
            raise InputError("`analysis` builds on the default method. Leave out `method` and `pmm_type`.")
        changes = {"maxit": _ANALYSIS_MAXIT} | changes
    return replace(settings, **changes)


def _matching(options: Options) -> dict[str, Any]:
    """Give the settings that follow from a `pmm_type` that the caller set."""
    if options.pmm_type is None:
        for name in "pmm_k", "pmm_link":
            if getattr(options, name) is not None:
                raise InputError(
                    f"`{name}` is for matching, which pmm_type=None turns off. Remove one of them."
                )
        return {"pmm_type": None, "random_categories": False}
    if not (_is_integer(options.pmm_type) and options.pmm_type in range(4)):
        raise InputError(f"pmm_type must be None, 0, 1, 2 or 3, not {options.pmm_type!r}.")
    return {
        "pmm_type": int(options.pmm_type),
        "pmm_link": options.pmm_link or "prob",
        "random_categories": True,
    }


def _check_together(options: Options, settings: Settings) -> None:
    analysis = analysis_as_given(options)
    if not (analysis is None or analysis is False or (isinstance(analysis, str) and analysis)):
        raise InputError(f"analysis must be a formula like 'y ~ x * g', False or None, not {analysis!r}.")
    if not analysis and options.family != "gaussian":
        raise InputError("`family` describes the model in `analysis`. Give that formula too.")
    for name in ("predictors", "derived"):
        if settings.kind is MethodKind.JOINT_NORMAL and getattr(options, name) is not None:
            raise InputError(f"Method {options.method!r} models all columns at once. Remove `{name}`.")
    if isinstance(options.nrounds, str):
        if options.nrounds != "cv":
            raise InputError(
                f"nrounds must be a whole number, a dict of them or 'cv', not {options.nrounds!r}."
            )
        if settings.kind is not MethodKind.BOOSTING:
            raise InputError(f"nrounds='cv' is for the paper's methods. Leave it out for {options.method!r}.")


def _check_taken(method: str, names: Collection[str]) -> None:
    takes = METHODS[method].takes
    for name in names:
        if takes is not None and name not in takes:
            taken = ", ".join(f"`{option}`" for option in takes) or "no settings"
            raise InputError(f"`{name}` means nothing for method {method!r}, which takes {taken}. Remove it.")


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def check_choice(name: str, value: Any, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
    return value


def check_int(name: str, value: Any, least: int) -> int:
    if not _is_integer(value) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def seed_or_new(seed: Any) -> int:
    return secrets.randbits(32) if seed is None else check_int("seed", seed, least=0)


def _is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
