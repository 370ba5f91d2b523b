"""The methods as sets of defaults, and the checks on what a caller gives."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from numbers import Integral
from typing import Any

from gpumixgb.errors import InputError


class Default(Enum):
    """Stands for the method's own choice, where None is a value of its own."""

    DEFAULT = "the method's"

    def __repr__(self) -> str:
        return "<the method's>"


class Basis(Enum):
    """What a column is drawn from."""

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

    basis: Basis = Basis.BOOSTING
    takes: Collection[str] | None = None
    """The options that mean something for the method; None for all."""
    maxit: int = 1
    bootstrap: bool = True
    bootstrap_size: float = 1.0
    """Draws for each row of the table."""
    pmm_type: int | None = 2
    pmm_k: int = 5
    pmm_link: str = "prob"
    initial: str = "normal"
    nrounds: int | None = 100
    """With `out_of_bag`, the most rounds; None leaves that to the stopping rule. A forest's trees."""
    xgb_params: Mapping[str, Any] = field(default_factory=lambda: {"max_depth": 3, "eta": 0.3})
    match_categories: bool = False
    out_of_bag: bool = False
    """The changes that make up the default method: see docs/methods.md."""

    @property
    def makes_values(self) -> bool:
        """Whether floats get new values, rather than those of observed rows."""
        return self.pmm_type is None and self.basis not in (Basis.SAMPLE, Basis.TREE, Basis.FOREST)

    @property
    def shares_start(self) -> bool:
        """Whether all chains begin from the same fill, as in the paper."""
        return self.basis is Basis.BOOSTING and not self.out_of_bag


_PLAIN = Settings(takes=(), bootstrap=False, pmm_type=None, initial="sample", nrounds=None, xgb_params={})
_CHAINED = replace(_PLAIN, takes=("maxit", "initial"), maxit=5)
_FOREST = replace(_CHAINED, takes=("maxit", "initial", "nrounds"))

METHODS = {
    "mixgb-oob": Settings(
        maxit=4,
        # This leaves 45% of the rows out. With 37% as donors, intervals are wider than they need be.
        bootstrap_size=0.8,
        initial="sequential",
        nrounds=None,
        xgb_params={"max_depth": 5, "eta": 0.3, "min_child_weight": 10},
        match_categories=True,
        out_of_bag=True,
    ),
    "mixgb-boot": Settings(),
    "mixgb-noboot": Settings(bootstrap=False),
    "mixgb-subsample": Settings(bootstrap=False, xgb_params={"max_depth": 3, "eta": 0.3, "subsample": 0.7}),
    "pmm": replace(_CHAINED, basis=Basis.REGRESSION, takes=("maxit", "initial", "pmm_k"), pmm_type=1),
    "norm": replace(_CHAINED, basis=Basis.REGRESSION),
    "cart": replace(_CHAINED, basis=Basis.TREE),
    "rf": replace(_FOREST, basis=Basis.FOREST, nrounds=10),
    "missranger": replace(_FOREST, basis=Basis.FOREST_MEAN, maxit=10, initial="sequential", nrounds=100),
    "amelia": replace(_PLAIN, basis=Basis.JOINT_NORMAL, takes=("bootstrap",), bootstrap=True),
    "naive": replace(_PLAIN, basis=Basis.MEAN),
    "sample": replace(_PLAIN, basis=Basis.SAMPLE),
}
_ANALYSIS_MAXIT = 5
INITIAL_FILLS = ("mean", "mode", "median", "normal", "sample", "sequential")


def resolve(method: str, pmm_type: int | Default | None, analysed: bool, **given: Any) -> Settings:
    """The method's settings, overridden by each option that is not None. `analysed` is for `analysis=`."""
    import numpy as np  # The command's help reads this module, and must not wait for NumPy.

    settings = METHODS[choice("method", method, METHODS)]
    changes = {name: value for name, value in given.items() if value is not None}
    _check_taken(method, [*changes, *([] if pmm_type is Default.DEFAULT else ["pmm_type"])])
    for name in changes.keys() & {"maxit", "pmm_k", "nrounds"}:
        changes[name] = whole(name, changes[name], least=1)
    for name, allowed in ("pmm_link", ("prob", "logit")), ("initial", INITIAL_FILLS):
        if name in changes:
            choice(name, changes[name], allowed)
    if not isinstance(changes.get("bootstrap", True), bool | np.bool_):
        raise InputError(f"bootstrap must be True or False, not {changes['bootstrap']!r}.")
    if "xgb_params" in changes:
        from gpumixgb.methods.parameters import checked

        changes["xgb_params"] = {**settings.xgb_params, **checked(changes["xgb_params"])}
    if "pmm_link" in changes:
        changes["match_categories"] = True
    if pmm_type is not Default.DEFAULT:
        if pmm_type is not None and not (_is_integer(pmm_type) and 0 <= pmm_type <= 3):
            raise InputError(f"pmm_type must be None, 0, 1, 2 or 3, not {pmm_type!r}.")
        changes |= {"pmm_type": pmm_type, "match_categories": pmm_type is not None}
    if analysed:
        if not settings.out_of_bag or changes.get("pmm_type", 2) != 2:
            raise InputError("`analysis` builds on the default method. Leave out `method` and `pmm_type`.")
        changes.setdefault("maxit", _ANALYSIS_MAXIT)
    return replace(settings, **changes)


def _check_taken(method: str, names: Collection[str]) -> None:
    takes = METHODS[method].takes
    for name in names:
        if takes is not None and name not in takes:
            own = ", ".join(f"`{option}`" for option in takes) or "no settings"
            raise InputError(f"`{name}` means nothing for method {method!r}, which takes {own}. Remove it.")


def choice(name: str, value: Any, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}.")
    return value


def whole(name: str, value: Any, least: int) -> int:
    if not _is_integer(value) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def _is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
