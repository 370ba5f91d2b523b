"""Donors from a recipient's leaves (Doove, van Buuren and Dusseldorp, 2014), or a forest's predictions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpumixgb.device import Array, namespace, tally
from gpumixgb.methods.base import Context, Method, Sampler, Step
from gpumixgb.methods.column import Draw, ObservedColumn, Target
from gpumixgb.methods.forest import Forests
from gpumixgb.methods.marginal import MarginalFill
from gpumixgb.methods.matching import nearest
from gpumixgb.methods.streams import draw_classes
from gpumixgb.options import MethodKind
from gpumixgb.table.matrix import gather

# mice's least leaf and complexity parameter, and rpart's depth limit.
_LEAF, _COMPLEXITY, _DEPTH = 5, 1e-4, 30


def _block(values: Array, rows: Array, predictors: list[int]) -> Array:
    """Gather rows by predictors. Categories predict through their codes, and a gap counts as typical."""
    return namespace(values).nan_to_num(gather(values, rows, predictors)).T


def _impurity(target: Target) -> float:
    """Measure a tree's root: by the variance of a number, or by the Gini index of classes."""
    if target.class_starts is None:
        return float(target.labels.var())
    shares = namespace(target.labels).diff(target.class_starts) / len(target.labels)
    return 1 - float(shares @ shares)


@dataclass(frozen=True)
class LeafDonors:
    """Draws one of all the donors in a recipient's leaves. `donor_block` has the donors' predictors."""

    library: Forests
    forest: Any
    predictors: list[int]
    donor_block: Array

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        xp = namespace(values)
        leaves = self.library.leaves(self.forest, self.donor_block, _block(values, rows, self.predictors))
        trees = leaves[0].shape[1]
        donor_leaves, recipient_leaves = (numbers * trees + xp.arange(trees) for numbers in leaves)
        order = xp.argsort(donor_leaves.ravel(), kind="stable")
        keys = donor_leaves.ravel()[order]
        sizes = tally(keys, int(xp.maximum(keys[-1], recipient_leaves.max())) + 1)[recipient_leaves]
        tree = draw_classes(sizes.T.astype("float64"), generator.random(len(rows)))
        chosen = recipient_leaves[xp.arange(len(rows)), tree]
        return Draw(donors=order[nearest(keys, chosen, 1, generator.random(len(rows)))] // trees)


@dataclass(frozen=True)
class ForestMean:
    """Fills with a forest's prediction, and reports its out-of-bag error."""

    forest: Any
    predictors: list[int]
    as_values: bool

    def draw(self, column: ObservedColumn, values: Array, rows: Array, generator: Any) -> Draw:
        predicted = self.forest.predict(_block(values, rows, self.predictors))
        if column.classes:
            draw = column.from_classes(predicted.astype("int64"), generator.random(len(rows)))
        else:
            draw = column.from_labels(predicted, self.as_values, generator)
        return draw._replace(error=1 - float(self.forest.oob_score_))


class TreeMethod(Method):
    """The methods "cart", "rf" and "missranger"."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._library = Forests(context.device, context.threads)

    def fit(self, step: Step) -> Sampler:
        target, predictors = step.target, step.predictors
        if not predictors or target.is_constant:
            return MarginalFill("sample")
        block = _block(step.values, target.observed, predictors)
        forest = self._library.fit(block, target, step.seed, **self._parameters(target))
        if self.settings.kind is MethodKind.FOREST_MEAN:
            return ForestMean(forest, predictors, target.takes_values(self.settings))
        return LeafDonors(self._library, forest, predictors, block)

    def improved(self, draws: Mapping[int, Draw], before: Mapping[int, Draw]) -> bool:
        """Stop "missranger" once its error no longer falls (Stekhoven and Bühlmann, 2012)."""
        now, then = (sum(draw.error for draw in each.values()) for each in (draws, before))
        return self.settings.kind is not MethodKind.FOREST_MEAN or now < then

    def _parameters(self, target: Target) -> dict[str, Any]:
        if self.settings.kind is MethodKind.TREE:
            sizes = {"min_samples_leaf": _LEAF, "min_samples_split": 3 * _LEAF, "max_depth": _DEPTH}
            cost = _COMPLEXITY * _impurity(target)
            # Pruning takes time by the square of the leaves, so the weakest splits are never made.
            pruning = {"ccp_alpha": cost, "min_impurity_decrease": cost / 4}
            return {"n_estimators": 1, "bootstrap": False, "max_features": 1.0, **sizes, **pruning}
        return {
            "n_estimators": target.rounds or self.settings.nrounds,
            "max_features": "sqrt",
            "min_samples_split": 2 if target.classes else _LEAF,
            "oob_score": self.settings.kind is MethodKind.FOREST_MEAN,
        }
