"""Checkpoint folders that release 0.1.0 left unfinished. Every later release resumes them.

In each, the first chain had finished, the second was one iteration short, and the third had not begun.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpumixgb as gm

STORED = Path(__file__).parent / "stored" / "checkpoints1"
OPTIONS = json.loads((STORED / "options.json").read_text())


def resume(name, folder, **changes):
    shutil.copytree(STORED / name, folder, dirs_exist_ok=True)
    table = pd.read_parquet(STORED / "table.parquet")
    return table, gm.impute(table, checkpoint=folder, device="cpu", **OPTIONS[name] | changes)


@pytest.mark.parametrize("name", OPTIONS)
def test_a_finished_chain_keeps_its_stored_cells(name, tmp_path):
    _, imp = resume(name, tmp_path)
    stored = pd.read_parquet(STORED / f"{name}.parquet")
    for column in "y", "flag", "group":
        pd.testing.assert_series_equal(imp[0][column], stored[column])
    assert all(done.y.notna().all() for done in imp)


@pytest.mark.parametrize("name", ["default", "analysis", "values"])
def test_an_unfinished_chain_goes_on_from_its_stored_iterations(name, tmp_path):
    table, imp = resume(name, tmp_path)
    moments = np.load(STORED / name / "part0-chain1.npz")["arr_0"]
    turn = list(imp.trace.column.unique()).index("y")
    means = imp.trace.query("chain == 2 and column == 'y'")["mean"].to_numpy()
    assert len(means) > len(moments)
    # The stored means are in standard units, so they match the trace up to a linear map.
    slope, intercept = np.polyfit(moments[:, turn, 0], means[: len(moments)], 1)
    np.testing.assert_allclose(intercept + slope * moments[:, turn, 0], means[: len(moments)], atol=1e-9)
    assert slope == pytest.approx(table.y.std(), rel=0.05)


@pytest.mark.parametrize("change", [{"pmm_k": 3}, {"bounds": {"y": (0, None)}}, {"m": 4}], ids=str)
def test_other_options_are_still_refused(tmp_path, change):
    with pytest.raises(gm.InputError, match="other options"):
        resume("default", tmp_path, **change)
