"""Figure 1: imputed values vary too little without matching."""

import numpy as np
import pandas as pd

import gpumixgb as gm

ROWS, SLOPE = 1000, 5
OBSERVED, MASKED = "observed", "masked true"
IMPUTERS = {
    "no matching": {"method": "mixgb-boot", "pmm_type": None},
    "type 1 matching": {"method": "mixgb-boot", "pmm_type": 1},
    "type 2 matching": {"method": "mixgb-boot", "pmm_type": 2},
    "default method": {},
}


def panels(seed: int, device: str) -> dict[str, pd.DataFrame]:
    """The observed rows, the rows whose x was removed, and those rows in one imputation by each imputer."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=ROWS)
    table = pd.DataFrame({"x": x, "y": SLOPE * x + rng.normal(size=ROWS)})
    gone = rng.permutation(ROWS) < ROWS // 2
    holes = table.assign(x=table.x.mask(gone))
    imputed = {
        name: gm.impute(holes, m=1, seed=seed, device=device, **options)[0][gone]
        for name, options in IMPUTERS.items()
    }
    return {OBSERVED: table[~gone], MASKED: table[gone], **imputed}


def spreads(panels: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """The SD of x, and of x about its true mean given y. In the population they are 1 and 0.196."""
    rows = {
        name: (rows.x.std(), (rows.x - SLOPE / (SLOPE**2 + 1) * rows.y).std())
        for name, rows in panels.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index", columns=["sd", "sd_given_y"]).rename_axis("values")
