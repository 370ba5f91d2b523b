"""Bad options and bad data get one clear error, before any training."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tables import mixed, quick

import gpumixgb as gm

TABLE = mixed(30)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"m": 0}, "m must be a whole number of at least 1, not 0"),
        ({"m": 2.5}, "m must be a whole number"),
        ({"m": True}, "m must be a whole number"),
        ({"maxit": 0}, "maxit must be a whole number"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"device": "gpu"}, "'cuda:N', not 'gpu'"),
        ({"method": "mixgb"}, "'mixgb-oob'.*not 'mixgb'"),
        ({"bootstrap": "no"}, "bootstrap must be True or False"),
        ({"pmm_type": "auto"}, "None, 0, 1, 2 or 3, not 'auto'"),
        ({"pmm_type": 4}, "None, 0, 1, 2 or 3, not 4"),
        ({"pmm_k": 0}, "pmm_k must be a whole number"),
        ({"pmm_link": "probit"}, "'logit', not 'probit'"),
        ({"initial": "zero"}, "'median'.*not 'zero'"),
        ({"nrounds": 0}, "nrounds must be a whole number"),
        ({"xgb_params": [("eta", 1)]}, "must be a dict"),
        ({"xgb_params": {"max_dpeth": 3}}, "max_dpeth.*Remove"),
        ({"xgb_params": {"subsample": 2}}, "subsample"),
        ({"xgb_params": {"max_bin": 1}}, "max_bin"),
        ({"xgb_params": {"nthread": "many"}}, "nthread"),
        ({"xgb_params": {"max_depth": -1}}, "max_depth"),
        ({"xgb_params": {"device": "cuda"}}, "use the `device` option"),
        ({"xgb_params": {"objective": "reg:gamma"}}, "'objective'.*Remove"),
        ({"xgb_params": {"tree_method": "exact"}}, "must be 'hist'"),
        ({"columns": ["Y"]}, "`columns` names 'Y'.*Choose from 'x', 'y'"),
        ({"exclude": 0}, "`exclude` names 0.*Choose from"),
        ({"categorical": "z"}, "`categorical` names 'z'.*Choose from"),
        ({"columns": "y", "exclude": ["y"]}, "'y' is in both.*Keep it in one"),
    ],
    ids=str,
)
def test_a_bad_option_is_named_with_what_is_allowed(rounds, options, message):
    with pytest.raises(gm.InputError, match=message):
        quick(TABLE, **options)
    assert not rounds


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"x": [1, None]}, {}, "pandas or Polars DataFrame.*not dict"),
        (TABLE["y"], {}, "not Series"),
        (np.zeros(3), {}, "2 dimensions.*Reshape"),
        (np.array([["a"]]), {}, "pass a data frame"),
        (TABLE[:0], {}, "0 rows"),
        (TABLE[[]], {}, "0 columns"),
        (TABLE.assign(v=[1.5, "n/a", None] * 10), {}, "'v' mixes numbers.*'n/a'.*`categorical` or `exclude`"),
        (TABLE.assign(v=pd.Series([10**400, 1, None] * 10, dtype=object)), {}, "'v' has 10 value.*`exclude`"),
        (TABLE.assign(v=np.nan), {"columns": "v"}, "'v' cannot be filled: no observed value.*Remove"),
        (TABLE.assign(v=list(map(str, range(30)))), {"columns": "v"}, "'v' cannot be filled.*`categorical`"),
        (TABLE[["x", "y", "y"]], {"columns": "y"}, "'y', which 2 columns share. Rename"),
    ],
)
def test_bad_data_is_named_with_the_remedy(rounds, table, options, message):
    with pytest.raises(gm.InputError, match=message):
        quick(table, **options)
    assert not rounds


def test_the_remedies_for_a_mixed_column_work():
    table = TABLE.assign(v=[1.5, "n/a", None] * 10)
    assert set(quick(table, categorical="v")[0]["v"]) == {1.5, "n/a"}
    pd.testing.assert_series_equal(quick(table, exclude="v")[0]["v"], table["v"])


WITHOUT_A_GPU = """
import numpy, gpumixgb as gm
table = numpy.eye(1000)
print(gm.impute(table).device, gm.impute(table).device)
try:
    gm.impute(table, device="cuda")
except gm.DeviceError as error:
    print(error)
"""


def test_without_a_gpu_auto_says_once_why_it_takes_the_cpu_and_cuda_raises():
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_A_GPU],
        cwd=Path(gm.__file__).parents[1],
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=True,
    )
    devices, error = done.stdout.split("\n", 1)
    assert devices == "cpu cpu"
    assert "Cannot run on cuda" in error
    assert "gpumixgb doctor" in error
    assert done.stderr.count("runs on the CPU: C") == 1
