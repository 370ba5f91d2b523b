"""Agreement with R on made-up tables. reference/pooling.R wrote both the tables and R's results."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import gpumixgb as gm

FOLDER = Path(__file__).parent / "reference"
R = {name: np.array(numbers) for name, numbers in json.loads((FOLDER / "pooling.json").read_text()).items()}
SURVEY = {"weights": "w", "cluster": "psu", "strata": "stratum"}
MODELS = {
    "linear": ("y ~ x * g", "gaussian", {}),
    "logistic": ("sick ~ x * g", "binomial", {}),
    "poisson": ("visits ~ x + g + offset(log(time))", "poisson", {}),
    "ordinal": ("grade ~ x + g", "ordinal", {}),
    "multinomial": ("grade ~ x + g", "multinomial", {}),
    "cox": ("Surv(time, dead) ~ x + g", "cox", {}),
    "cox_strata": ("Surv(time, dead) ~ x + g + strata(site)", "cox", {}),
    "cox_entry": ("Surv(start, stop, dead) ~ x + g + strata(site)", "cox", {}),
    "cox_entry_only": ("Surv(start, stop, dead) ~ x + g", "cox", {}),
    "inverse_variances": ("y ~ x + g", "gaussian", {"weights": "w", "robust": False}),
    "weights": ("sick ~ x + g", "binomial", {"weights": "w"}),
    "survey_linear": ("y ~ x + g", "gaussian", SURVEY),
    "survey_logistic": ("sick ~ x + g", "binomial", SURVEY),
    "survey_poisson": ("visits ~ x + g", "poisson", SURVEY),
    "survey_cox": ("Surv(start, stop, dead) ~ x + g + strata(site)", "cox", SURVEY),
    "survey_ordinal": ("grade ~ x + g", "ordinal", SURVEY),
    "survey_domain": ("y ~ x", "gaussian", SURVEY | {"subset": "psu != 2 and time > 1"}),
    "survey_no_clusters": ("y ~ x", "gaussian", {"weights": "w", "strata": "stratum"}),
    "survey_no_strata": ("y ~ x", "gaussian", {"weights": "w", "cluster": "clinic"}),
    "robust": ("y ~ x * g", "gaussian", {"robust": True}),
    "clusters": ("sick ~ x * g", "binomial", {"cluster": "clinic"}),
}
INTERVAL = ["estimate", "std_error", "conf_low", "conf_high"]
GRID = pd.DataFrame({"x": [-1, 0.5] * 3, "g": list("aabbcc")})


@pytest.fixture(scope="module")
def fit(device):
    imp = gm.Imputations.from_long(pd.read_csv(FOLDER / "pooling.csv"), device=device)
    return lambda name: imp.pool(*MODELS[name][:2], **MODELS[name][2])


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_pooled_models_equal_r(name, fit):
    whole = ["estimate", "std_error", "df", "p_value", "conf_low", "conf_high", "fmi"]
    assert_close(fit(name).table[whole if R[name].shape[1] == 7 else INTERVAL], R[name])


def test_d1_and_r_squared_equal_mice(fit):
    test = fit("linear").test(["g", "x:g"])
    assert_close([test.statistic, test.df1, test.df2, test.p_value, test.riv], R["d1"])
    assert_close(list(vars(fit("linear").r_squared()).values()), R["r_squared"])


def test_predictions_and_contrasts_equal_emmeans(fit):
    assert_close(fit("linear").predict(GRID), R["predict_linear"])
    expected = expit(R["predict_logit"])
    expected[:, 1] = R["predict_logit"][:, 1] * expected[:, 0] * (1 - expected[:, 0])
    assert_close(fit("logistic").predict(GRID), expected)
    assert_close(fit("cox").contrast({"g[T.b]": 1, "g[T.c]": -1}), R["contrast"])


@pytest.mark.parametrize("name", ["ordinal", "multinomial"])
def test_probabilities_of_levels_equal_r(name, fit):
    assert_close(fit(name).predict(GRID)[INTERVAL[:2]], R[f"predict_{name}"])


@pytest.mark.parametrize("kind", ["", "_strata", "_entry"])
def test_survival_equals_survfit(kind, fit):
    rows = {"x": [-1, 0.5, 0], "g": list("abc"), "site": [3, 1, 2], "time": [2, 4.5, 7]}
    ours = fit(f"cox{kind}").predict(rows | {"start": [0, 1, 2.5], "stop": [3, 4.5, 8]})
    log_hazard, error, low, high = R[f"hazard{kind}"].T
    survival, low, high = np.exp(-np.exp([log_hazard, high, low]))
    assert_close(ours, np.c_[survival, error * survival * np.exp(log_hazard), low, high])


@pytest.mark.parametrize("name", ["logistic", "poisson", "ordinal", "multinomial", "survey"])
def test_margins_equal_r(name, fit):
    pooled = fit("survey_logistic" if name == "survey" else name)
    assert_close(pd.concat([pooled.margins("x"), pooled.margins("g")]), R[f"margins_{name}"])
