"""Counts the trees that XGBoost grows in this process, by patching its `Booster`."""

import json
from typing import Any


def count_trees() -> list[int]:
    """Start counting. The list gains each boosting round's number of trees, from any thread."""
    from xgboost import Booster

    rounds: list[int] = []
    update, boost = Booster.update, Booster.boost

    def record(booster: Any) -> None:
        if not hasattr(booster, "trees_per_round"):
            model = json.loads(booster.save_config())["learner"]["gradient_booster"]["gbtree_model_param"]
            booster.trees_per_round = int(model["num_trees"]) // booster.num_boosted_rounds()
        rounds.append(booster.trees_per_round)

    def counted_update(booster: Any, dtrain: Any, iteration: int, fobj: Any = None) -> None:
        update(booster, dtrain, iteration, fobj)
        if fobj is None:  # With a custom objective, `update` calls `boost`.
            record(booster)

    def counted_boost(booster: Any, *args: Any, **kwargs: Any) -> None:
        boost(booster, *args, **kwargs)
        record(booster)

    Booster.update, Booster.boost = counted_update, counted_boost
    return rounds
