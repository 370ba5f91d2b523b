"""Which class does the work of each kind of method. `options.METHODS` has the names and their settings."""

from collections.abc import Callable
from dataclasses import replace

from gpumixgb.methods.base import Context, Method
from gpumixgb.methods.compatible import Compatible
from gpumixgb.methods.joint import JointNormal
from gpumixgb.methods.marginal import Marginal
from gpumixgb.methods.mixgb import Mixgb
from gpumixgb.methods.out_of_bag import OutOfBag
from gpumixgb.methods.outcome import OutcomeModel
from gpumixgb.methods.regression import Regression
from gpumixgb.methods.small_groups import SmallGroups
from gpumixgb.methods.trees import TreeMethod
from gpumixgb.options import MethodKind

REGISTRY: dict[MethodKind, Callable[[Context], Method]] = {
    MethodKind.OUT_OF_BAG: OutOfBag,
    MethodKind.BOOSTING: Mixgb,
    MethodKind.REGRESSION: Regression,
    MethodKind.TREE: TreeMethod,
    MethodKind.FOREST: TreeMethod,
    MethodKind.FOREST_MEAN: TreeMethod,
    MethodKind.JOINT_NORMAL: JointNormal,
    MethodKind.MEAN: Marginal,
    MethodKind.SAMPLE: Marginal,
}


def make_method(context: Context, outcome: OutcomeModel | None) -> Method:
    if context.groups is not None:
        return SmallGroups(context)
    if context.clusters is not None:
        return OutOfBag(context)
    kind, settings = REGISTRY[context.settings.kind], context.settings
    if outcome is None:
        return kind(context)
    # Even one iteration has sweeps after the first, for which the default must be tuned.
    default = kind(replace(context, settings=replace(settings, maxit=max(settings.maxit, 2))))
    return Compatible(context, outcome, default)
