"""Agreement with R's mice 3.19. GPUMIXGB_REFERENCE names a folder whose `oracle/` holds mice's results."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpumixgb as gm

FOLDER = os.environ.get("GPUMIXGB_REFERENCE", "")
pytestmark = [
    pytest.mark.skipif(not FOLDER, reason="GPUMIXGB_REFERENCE is not set"),
    pytest.mark.parametrize(
        ("study", "model"),
        [
            ("nhanes2", "linear"),
            ("nhanes2", "logistic"),
            ("nwts", "linear"),
            ("nwts", "logistic"),
            ("nwts", "cox"),
        ],
    ),
]


def reference(study):
    return json.loads(Path(FOLDER, "oracle", f"{study}.json").read_text())


def from_arrays(expected, dfcom):
    fits = expected["per_imputation"]
    return gm.pool(estimates=fits["coef"], covariances=fits["vcov"], dfcom=dfcom)


def assert_table(fit, expected, tolerance):
    table = pd.DataFrame(expected["pooled"]).rename(columns=lambda name: name.replace(".", "_"))
    ours = fit.table.drop(columns="mc_error").rename(columns={"lambda_": "lambda"})
    np.testing.assert_allclose(ours, table[ours.columns], rtol=tolerance)


def assert_d1(fit, results, model, variant, tolerance):
    if d1 := results.get(f"D1_{model}"):
        kept = ["(Intercept)", *d1["reduced"].partition("~ ")[2].split(" + ")]
        theirs = results[model]["per_imputation"]["terms"]
        test = fit.test(
            [t for t, name in zip(fit.terms, theirs, strict=True) if name.removesuffix("yes") not in kept]
        )
        expected = [d1[variant][name] for name in ("F", "df1", "df2", "p.value", "riv")]
        np.testing.assert_allclose(list(vars(test).values()), expected, rtol=tolerance)


def test_pooling_equals_mice(study, model):
    results = reference(study)
    fit = from_arrays(results[model], results[model]["pooled"][0]["dfcom"])
    assert_table(fit, results[model], 1e-8)
    assert_d1(fit, results, model, "default", 1e-8)
    assert_d1(from_arrays(results[model], None), results, model, "dfcom_infinite", 1e-8)


def test_our_fits_equal_mice(study, model, device):
    results, long = reference(study), pd.read_csv(next(Path(FOLDER, "oracle").glob(f"{study}_long.csv*")))
    family = "binomial" if model == "logistic" else "gaussian"
    fit = gm.Imputations.from_long(long, device=device).pool(results[model]["formula"], family=family)
    assert fit.dfcom == results[model]["pooled"][0]["dfcom"]
    assert_table(fit, results[model], 1e-5)
    assert_d1(fit, results, model, "default", 1e-5)
    for name in ["r2", "adjusted"] if model == "linear" else []:
        ours, theirs = fit.r_squared(adjusted=name == "adjusted"), results["r_squared"][name]
        # mice squares a negative lower limit of the correlation, where ours stops at zero.
        crosses = 2 * np.arctanh(theirs["est"] ** 0.5) < np.arctanh(theirs["hi95"] ** 0.5)
        expected = [theirs["est"], 0 if crosses else theirs["lo95"], theirs["hi95"], theirs["fmi"]]
        np.testing.assert_allclose(list(vars(ours).values()), expected, rtol=1e-8)
