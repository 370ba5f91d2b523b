"""On a GPU a column's step costs launches and waits for the host, whatever the rows. Both have a budget."""

import numpy as np
import pandas as pd
import pytest

import gpumixgb as gm


@pytest.mark.parametrize(("classes", "launches"), [(0, 75), (5, 189)])
def test_the_defaults_column_step_keeps_to_its_budget(counting, classes, launches):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30_000, 23))
    y = x[:, 0] + x[:, 1] * x[:, 2] + np.sin(2 * x[:, 3]) + rng.normal(size=len(x))
    y = pd.Series(pd.Categorical(pd.qcut(y, classes, labels=False)) if classes else y)
    table, counts = pd.DataFrame(x).add_prefix("x").assign(y=y.mask(rng.random(len(x)) < 0.3)), {}
    for maxit in 2, 5:
        with counting() as counts[maxit]:
            gm.impute(table, device="cuda", m=1, maxit=maxit, seed=1)
    step = {kind: (getattr(counts[5], kind) - getattr(counts[2], kind)) / 3 for kind in counts[5].KINDS}
    assert step["waits"] <= 3, counts[5].report("waits")
    assert step["launches"] <= launches, counts[5].report("launches")
    assert step["bytes_to_host"] + step["bytes_to_device"] < 100_000
