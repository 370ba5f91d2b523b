"""The reference methods impute as their R originals do, by the stored summaries of R's imputations."""

from importlib.util import find_spec

import pytest

from bench.reference import study
from bench.reference.cli import METHODS, ours, stored

# A shift is in R's between-imputation SDs. With 12 imputations, chance gives it an SD of 0.3.
M = 12


@pytest.mark.parametrize("method", METHODS)
def test_imputed_cells_have_the_originals_centre_spread_and_dependence(method, device):
    if device != "cpu" and method in ("cart", "rf") and not find_spec("cuml"):
        pytest.skip("cuML is not installed")
    rows = study.contrast(ours(method, M, device), stored().loc[method])
    # ranger leaves some large nodes unsplit, which weakens its links: see docs/reference-methods.md.
    usual, worst = (0.9, 2.0) if method == "rf" else (0.5, 1.4)
    assert rows["shift"].abs().mean() < usual
    assert rows["shift"].abs().max() < worst
    assert 0.65 < rows.sd_ratio.median() < 1.35


@pytest.mark.parametrize(("method", "other"), [("norm", "pmm"), ("norm", "amelia"), ("pmm", "cart")])
def test_the_summaries_tell_methods_apart(method, other):
    assert study.contrast(stored().loc[method], stored().loc[other])["shift"].abs().max() > 2
