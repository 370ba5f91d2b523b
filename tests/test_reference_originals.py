"""The reference methods impute as their R originals do, by the stored summaries of R's imputations."""

from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

import gpumixgb as gm
from bench.reference import study
from bench.reference.cli import METHODS, ours, stored

# A shift is in R's between-imputation SDs. Chance gives it an SD of 0.3 with 12 imputations, and of 0.17 with
# 48, which the methods get that are quick and held to the closest limits.
IMPUTATIONS = {"pmm": 48, "norm": 48, "sample": 48}


@pytest.mark.parametrize("method", METHODS)
def test_imputed_cells_have_the_originals_centre_spread_and_dependence(method, device):
    if device != "cpu" and method in ("cart", "rf") and not find_spec("cuml"):
        pytest.skip("cuML is not installed")
    rows = study.contrast(ours(method, IMPUTATIONS.get(method, 12), device), stored().loc[method])
    # ranger leaves some large nodes unsplit, which weakens its links: see docs/reference-methods.md.
    usual, worst = (0.9, 2.0) if method == "rf" else (0.5, 1.4)
    assert rows["shift"].abs().mean() < usual
    assert rows["shift"].abs().max() < worst
    assert 0.65 < rows.sd_ratio.median() < 1.35


@pytest.mark.parametrize(("method", "other"), [("norm", "pmm"), ("norm", "amelia"), ("pmm", "cart")])
def test_the_summaries_tell_methods_apart(method, other):
    assert study.contrast(stored().loc[method], stored().loc[other])["shift"].abs().max() > 2


def test_cart_prunes_the_splits_that_explain_under_a_ten_thousandth():
    # The step in z explains 2.5e-5 of the variance at the smaller size, and 2.5e-3 at the larger.
    x, z = np.random.default_rng(0).integers(2, size=(2, 2000))
    for size, expected in (0.005, 0.5), (0.05, 1):
        y = pd.Series(x + size * z)
        table = pd.DataFrame({"x": x, "z": z, "y": y.mask(y.index < 500)})
        done = gm.impute(table, method="cart", m=1, seed=1, device="cpu")[0]
        assert np.isclose(done.y, y)[:500].mean() == pytest.approx(expected, abs=0.08)
