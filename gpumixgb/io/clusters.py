"""The clusters of a file in the long form, which keeps no record of those that the imputation used."""

from typing import Any

import pyarrow as pa

from gpumixgb.device import choose
from gpumixgb.engine.completed import Completed
from gpumixgb.engine.trace import Trace
from gpumixgb.imputations import Imputations
from gpumixgb.options import Options, is_auto
from gpumixgb.plan.clusters import detect
from gpumixgb.table.adapters import wrap
from gpumixgb.table.completions import Stacked


def with_clusters(long: pa.Table, device: str = "auto", cluster: Any = "auto") -> Imputations:
    """Read the long form. With "auto", look for an id in its first table, as `impute` does in its input."""
    table = wrap(long)
    stacked = Stacked(table)
    if is_auto(cluster):
        cluster = detect(wrap(stacked.one(0)), Options())["cluster"]
    elif cluster is not None:
        stacked.table.position(cluster, "cluster")
    settings = {"cluster": cluster}
    return Imputations(
        Completed(stacked, choose(device, table.device), Trace.empty(stacked.m), settings=settings)
    )
