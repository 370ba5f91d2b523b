"""The migration of a saved model from format 1 to format 2. The binary members stay as they are."""

import io
from typing import Any

import numpy as np

from gpumixgb.engine.saved.schema import Packed

# The records that only change their names: each one's new name, and the keys that are new.
_RENAMED = {
    "Kept": ("model", {"stocks": "columns", "passed": "passed_through"}),
    "Stock": ("column", {}),
    "Feature": ("feature", {}),
    "Kind": ("kind", {}),
    "Use": ("output", {}),
    "Limits": ("limits", {}),
    "Known": ("column models", {"starts": "class_starts"}),
    "Steps": ("column models", {"slots": "places", "first": "first_samplers", "then": "samplers"}),
    "Conditional": ("prediction", {"use": "output"}),
    "Unconditional": ("random donor", {"pool": "donors", "running": "cumulative_weights"}),
    "Donors": ("matching", {"pool": "donors", "as_chances": "as_probability", "bands": "strata"}),
    "Bands": ("strata", {"reach": "limit"}),
    "Shift": ("shift", {"given": "predictions", "bend": "curvature"}),
    "Model": ("sum", {}),
    "LinearFit": ("linear fit", {}),
    "LinearTerms": ("linear terms", {"owners": "columns"}),
}


def migrate(tree: Any, members: dict[str, bytes]) -> Packed:
    """Rewrite format 1's pair of options and model."""
    options, model = tree
    columns = list(range(len(model["fields"]["stocks"])))

    def rewrite(node: Any) -> Any:
        if isinstance(node, list):
            return [rewrite(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "type" not in node:
            return {key: rewrite(item) for key, item in node.items()}
        name, keys = _RENAMED[node["type"]]
        record: dict[str, Any] = {"record": name} | {
            keys.get(key, key): rewrite(item) for key, item in node["fields"].items()
        }
        match node["type"]:
            case "Steps":
                record |= record.pop("known")
                del record["feature"]
            case "Conditional" if matching := record.pop("donors"):
                return matching | {"model": record["model"]}
            case "Bands":
                record["score"] = record["score"]["parts"][0]
            case "Shift":
                record["intercept"] = 0.0
            case "Model":
                trees = {
                    "record": "trees",
                    "booster": record["booster"],
                    "rounds": record["rounds"],
                    "columns": columns,
                }
                parts = record["start"], record["rounds"] and trees
                return {"record": "sum", "parts": [part for part in parts if part]}
            case "LinearTerms":
                codes = np.load(io.BytesIO(members[record["codes"]["member"]]), allow_pickle=False)
                record["codes"] = codes.astype(int).tolist()
        return record

    return Packed(options, rewrite(model), members)
