"""Donors from a recipient's leaves (Doove, van Buuren and Dusseldorp, 2014), or a forest's predictions."""

from dataclasses import dataclass
from typing import Any

from gpumixgb.device import Array, namespace
from gpumixgb.methods.forest import Forests
from gpumixgb.methods.initial import initial_fill
from gpumixgb.methods.matching import nearest
from gpumixgb.methods.mixgb import Step
from gpumixgb.methods.sampler import draw_classes
from gpumixgb.methods.target import Draw, Target
from gpumixgb.options import Basis, Settings

_LEAF = 5


@dataclass(frozen=True)
class Trees:
    """Categories predict through their codes, and gaps that stay count as a typical value."""

    settings: Settings
    forests: Forests

    def draw(self, values: Array, target: Target, step: Step) -> Draw:
        xp = namespace(values)
        visible = sorted(set(range(values.shape[1])) - set(step.hidden))
        if not visible or target.is_constant():
            return initial_fill("sample", values, target, step.generator)
        known, wanting = (
            xp.nan_to_num(values.take(rows, axis=0).take(xp.asarray(visible), axis=1))
            for rows in (target.observed, target.missing)
        )
        forest = self.forests.fit(known, target, step.seed, **self._parameters(target))
        if self.settings.basis is not Basis.FOREST_MEAN:
            given, wanted = self.forests.leaves(forest, known, wanting)
            return Draw(picks=_leaf_donors(given, wanted, step.generator))
        predicted = forest.predict(wanting)
        if target.classes:
            draw = Draw(picks=target.of_class(predicted.astype("int64"), step.generator.random(len(wanting))))
        else:
            draw = target.closest(predicted, self.settings, step.generator)
        return draw._replace(error=1 - float(forest.oob_score_))

    def _parameters(self, target: Target) -> dict[str, Any]:
        if self.settings.basis is Basis.TREE:
            sizes = {"min_samples_leaf": _LEAF, "min_samples_split": 3 * _LEAF}
            return {"n_estimators": 1, "bootstrap": False, "max_features": 1.0, **sizes}
        return {
            "n_estimators": target.rounds or self.settings.nrounds,
            "max_features": "sqrt",
            "min_samples_split": 2 if target.classes else _LEAF,
            "oob_score": self.settings.basis is Basis.FOREST_MEAN,
        }


def _leaf_donors(given: Array, wanted: Array, generator: Any) -> Array:
    """One of all the donors in each recipient's leaves. Both arrays hold leaf numbers, rows by trees."""
    xp, (count, trees) = namespace(given), wanted.shape
    given, wanted = (leaves * trees + xp.arange(trees) for leaves in (given, wanted))
    order = xp.argsort(given.ravel(), kind="stable")
    keys = given.ravel()[order]
    sizes = xp.searchsorted(keys, wanted, side="right") - xp.searchsorted(keys, wanted)
    tree = draw_classes(sizes.T.astype("float64"), generator.random(count))
    return order[nearest(keys, wanted[xp.arange(count), tree], 1, generator.random(count))] // trees
