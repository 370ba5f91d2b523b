"""The reference methods on awkward inputs."""

import sys
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from tables import assert_completes, drawn, linear, mixed
from threadpoolctl import threadpool_limits

import gpumixgb as gm
from gpumixgb.device import Device
from gpumixgb.methods.forest import Forests

ONCE, TREES = {"maxit": 1}, ("cart", "rf", "missranger")
QUICK = {
    "naive": {},
    "sample": {},
    "norm": ONCE,
    "pmm": ONCE,
    "cart": ONCE,
    "rf": ONCE | {"nrounds": 3},
    "missranger": ONCE | {"nrounds": 4},
    "amelia": {},
}

pytestmark = pytest.mark.filterwarnings("error:Some inputs do not have OOB", "error::RuntimeWarning")


@pytest.fixture(params=QUICK)
def method(request, device):
    if device != "cpu" and request.param in TREES and not find_spec("cuml"):
        pytest.skip("cuML is not installed")
    return request.param


@pytest.fixture
def run(method, device):
    defaults = {"m": 1, "seed": 1, "method": method, "device": device, **QUICK[method]}
    return lambda table, **options: gm.impute(table, **defaults | options)


def beside_x(column):
    return pd.DataFrame({"x": np.linspace(-1, 1, len(column)), "v": column})


@pytest.mark.parametrize("single", [True, False], ids=["one gap", "many gaps"])
def test_every_type_is_kept_and_all_but_floats_take_observed_values(run, single):
    table = mixed().dropna().reset_index(drop=True)
    table["rank"] = pd.qcut(table["x"], 3)
    table["day"] = pd.Timestamp("2020", tz="Europe/Paris") + pd.to_timedelta(table["count"].astype(int), "s")
    rng = np.random.default_rng(0)
    table = table.mask(np.eye(*table.shape, dtype=bool) if single else rng.random(table.shape) < 0.2)
    done = run(table)[0]
    assert_completes(done, table)
    for name in table.columns.drop(["x", "y"]):
        assert done[name].isin(table[name].dropna()).all()


@pytest.mark.parametrize("name", ["y", "count", "flag", "group"])
def test_a_table_of_one_column_is_filled(run, name):
    table = mixed(30)[[name]]
    assert_completes(run(table)[0], table)


def test_two_observed_values_are_enough(run):
    table = beside_x(pd.Series([7, None, None, 9, None, None], dtype="Int64"))
    assert set(drawn(run(table, m=4), table, "v").ravel()) <= {7, 9}


def test_constant_columns_are_filled_with_their_values(run):
    whole = beside_x([2.5] * 30).assign(flag=True, text="a", lone=0.1).astype({"flag": "boolean"})
    table = whole.mask(np.eye(30, 5, dtype=bool))
    table.loc[1:, "lone"] = np.nan
    pd.testing.assert_frame_equal(run(table)[0].drop(columns="x"), whole.drop(columns="x"), check_exact=True)


def test_a_level_seen_once_stays_rare(run):
    table = beside_x(["x"] * 300 + [None] * 60 + ["y"] * 300 + ["z"])
    values = drawn(run(table, m=3), table, "v")
    assert set(values.ravel()) <= {"x", "y", "z"}
    assert (values == "z").mean() < 0.1


def test_integer_labels_are_not_confused_with_codes(run, method):
    truth = np.repeat([5, 70, 900], 100)
    table = beside_x(pd.Series(pd.Categorical(truth, [900, 1, 70, 5])).where(np.arange(300) % 5 == 0))
    values = drawn(run(table), table, "v")
    assert set(values.ravel()) <= {5, 70, 900}
    assert (values == truth[table["v"].isna()]).mean() > (0.2 if method in ("naive", "sample") else 0.5)


@pytest.mark.parametrize(("levels", "ordered"), [(5, True), (40, False), (100, False)])
def test_many_levels_are_kept(run, method, levels, ordered):
    codes = np.arange(600) * levels // 600
    names = [f"level {code}" for code in np.random.default_rng(0).permutation(levels)]
    table = beside_x(
        pd.Series(pd.Categorical.from_codes(codes, names, ordered)).mask(np.arange(600) % 5 == 0)
    )
    done = run(table)[0]
    assert_completes(done, table)
    if method not in ("naive", "sample", "amelia"):
        assert np.median(np.abs(done["v"].cat.codes - codes)[::5]) <= levels / 8


def test_an_offset_or_a_unit_changes_nothing(run):
    table = linear(90)[0]
    plain, moved = run(table)[0], run(table * 1e-3 + 1e6)[0]
    assert ((moved - 1e6) * 1e3 - plain)["y"][::3].abs().median() < 0.1


def test_copies_of_a_column_do_no_harm(run):
    table = linear(90)[0]
    table = table.assign(x2=table["x"], y2=table["y"])
    assert run(table)[0].abs().max(axis=None) < 12


def test_a_table_wider_than_long_gets_values_of_the_right_size(run):
    rng = np.random.default_rng(0)
    table = np.where(rng.random((20, 30)) < 0.1, np.nan, rng.normal(size=(20, 30)))
    assert run(table)[0][np.isnan(table)].std() < 2


def test_columns_that_are_not_chosen_keep_their_gaps(run):
    table = mixed()
    done = run(table, columns="y")[0]
    assert np.isfinite(done["y"]).all()
    pd.testing.assert_frame_equal(done.drop(columns="y"), table.drop(columns="y"))


def test_an_id_like_category_is_filled_and_used(run):
    table = linear(2000)[0].assign(id=pd.Categorical(np.arange(2000) // 2))
    table.loc[::9, "id"] = None
    assert run(table)[0].notna().all(axis=None)


def test_the_seed_alone_decides_the_values(run, method):
    def long(threads, seed=1):
        with threadpool_limits(threads, user_api="openmp"):
            return run(mixed(60), m=2, seed=seed).long()

    one = long(1)
    pd.testing.assert_frame_equal(one, long(4), check_exact=True)
    assert method == "naive" or not one.equals(long(1, seed=2))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("naive", {"maxit": 2}, "`maxit` means nothing for method 'naive', which takes no settings"),
        ("sample", {"initial": "mean"}, "`initial` means nothing"),
        ("norm", {"pmm_k": 3}, "`pmm_k`.*takes `maxit`, `initial`"),
        ("pmm", {"pmm_type": None}, "`pmm_type` means nothing"),
        ("cart", {"nrounds": 3}, "`nrounds` means nothing"),
        ("rf", {"xgb_params": {"eta": 1}}, "`xgb_params` means nothing"),
        ("missranger", {"bootstrap": False}, "`bootstrap` means nothing"),
        ("amelia", {"pmm_link": "prob"}, "`pmm_link` means nothing"),
        ("pmm", {"analysis": "y ~ x"}, "builds on the default method"),
    ],
)
def test_an_option_that_means_nothing_is_refused(name, options, message):
    with pytest.raises(gm.InputError, match=message):
        gm.impute(mixed(30), method=name, device="cpu", **options)


def test_a_gpu_without_cuml_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuml.ensemble", None)
    with pytest.raises(gm.DeviceError, match=r"need cuML.*`cuda13`.*device='cpu'"):
        Forests(Device(0), 1)
