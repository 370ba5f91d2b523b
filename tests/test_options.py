"""Each option has its documented effect."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from tables import METHODS, assert_completes, drawn, linear, mixed, quick

import gpumixgb as gm

TABLE, TRUTH = linear(600)
X = TABLE["x"][TABLE["y"].isna()].to_numpy()


def paper(device, table=TABLE, **options):
    """The imputed y by the paper's method, with fewer rounds."""
    return drawn(quick(table, device, **{"method": "mixgb-boot", "nrounds": 15, **options}), table, "y")


def tree_parameters(booster):
    found = json.loads(booster.save_config())["learner"]["gradient_booster"]["tree_train_param"]
    return [round(float(found[name]), 3) for name in ("max_depth", "eta", "subsample")]


def assert_has_the_true_slope_and_noise(values):
    assert np.polyfit(X, values.mean(axis=0), 1)[0] == pytest.approx(2, abs=0.3)
    assert np.std(values - 2 * X) == pytest.approx(1, abs=0.25)
    assert np.isin(values, TABLE["y"]).all()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_recovers_slope_and_noise(device, method):
    assert_has_the_true_slope_and_noise(paper(device, method=method, m=3))


@pytest.mark.parametrize("method", METHODS[:2])
@pytest.mark.parametrize("pmm_type", [0, 1, 2, 3])
def test_every_matching_type_recovers_slope_and_noise(device, method, pmm_type):
    assert_has_the_true_slope_and_noise(paper(device, method=method, pmm_type=pmm_type, m=3))
    assert_completes(quick(mixed(), device, method=method, pmm_type=pmm_type)[0], mixed())


@pytest.mark.parametrize("method", METHODS[:2])
def test_no_matching_gives_predictions_that_vary_too_little(device, method):
    values = paper(device, method=method, pmm_type=None)
    assert np.std(values - 2 * X) < 0.6
    assert not np.isin(values, TABLE["y"]).any()


@pytest.mark.parametrize(("pmm_type", "models"), [(None, 3), (0, 1), (1, 4), (2, 3), (3, 6)])
def test_a_matching_type_fits_the_models_that_the_paper_lists(device, rounds, pmm_type, models):
    paper(device, m=3, nrounds=1, pmm_type=pmm_type)
    assert len(rounds) == models


@pytest.mark.parametrize(
    ("method", "count", "parameters", "resampled"),
    [
        ("mixgb-boot", 100, [3, 0.3, 1], True),
        ("mixgb-noboot", 100, [3, 0.3, 1], False),
        ("mixgb-subsample", 100, [3, 0.3, 0.7], False),
    ],
)
def test_the_papers_methods_have_the_papers_settings(device, rounds, method, count, parameters, resampled):
    gm.impute(TABLE, m=1, seed=1, device=device, method=method)
    booster, data, _ = rounds[0]
    assert (len(rounds), tree_parameters(booster)) == (count, parameters)
    assert data.num_row() / 400 == (pytest.approx(0.632, abs=0.08) if resampled else 1)


def test_the_default_stops_early_on_linear_data_and_follows_a_curve(device, rounds):
    gm.impute(TABLE, m=1, seed=1, device=device)
    assert max(number for _, _, number in rounds) < 30
    curved = TABLE.assign(y=TABLE["x"] ** 2 + 0.1 * (TABLE["y"] - 2 * TABLE["x"]))
    assert np.median(np.abs(drawn(gm.impute(curved, m=1, seed=1, device=device), curved, "y") - X**2)) < 0.25


def test_the_default_draws_categories_where_the_paper_takes_the_likeliest(device):
    rng = np.random.default_rng(0)
    table = TABLE.assign(flag=rng.random(600) < 0.2, y=rng.choice(list("abc"), 600, p=[0.7, 0.2, 0.1]))
    table = table.astype({"flag": "boolean"})
    table.loc[::3, "y"] = table.loc[1::3, "flag"] = None
    for method, shares in ("mixgb-oob", [0.2, 0.7]), ("mixgb-noboot", [0, 1]):
        imp = quick(table, device, method=method, m=4)
        found = drawn(imp, table, "flag").mean(), (drawn(imp, table, "y") == "a").mean()
        assert found == pytest.approx(shares, abs=0.09)


def test_more_donors_blur_the_match(device):
    table, truth = linear(600, noise=0.05)
    errors = [np.std(paper(device, table, pmm_k=k) - truth) for k in (1, 100, 10**6)]
    assert errors[0] < 0.3 < errors[1] < 1.5 < errors[2]


def test_the_link_changes_a_few_donors_of_a_two_level_column_and_no_others(device):
    table = TABLE.assign(flag=(TABLE["y"] > 0).astype("boolean").mask(TABLE["y"].isna()))
    table["z"] = np.random.default_rng(1).normal(size=600)  # Fewer predictions tie.
    options = {"method": "mixgb-boot", "pmm_type": 2, "pmm_k": 40, "nrounds": 15}
    for name, differs in ("flag", True), ("y", False):
        prob, logit = (
            quick(table[["x", "z", name]], device, pmm_link=link, **options) for link in ("prob", "logit")
        )
        assert (prob.donors(name) != logit.donors(name)).any() == differs
        assert np.corrcoef(drawn(logit, table, name)[0].astype(float), TRUTH)[0, 1] > 0.4


def test_the_bootstrap_is_what_makes_predictions_differ_between_imputations(device):
    assert np.ptp(paper(device, pmm_type=None, bootstrap=False), axis=0).max() == 0
    assert np.ptp(paper(device, pmm_type=None, method="mixgb-noboot", bootstrap=True), axis=0).mean() > 0.05


@pytest.mark.parametrize(
    ("initial", "centre", "spread"),
    [("mode", 0, 0), ("median", 1, 0), ("mean", 4, 0), ("sample", 4, 5), ("normal", 3, 3.3)],
)
def test_the_first_column_is_predicted_from_the_others_initial_fills(device, initial, centre, spread):
    # y copies v and goes first, so where both are missing it shows v's fill.
    v = np.tile([0, 0, 0, 0, 1, 1, 4, 10, 12, 12.0], 60)
    table = pd.DataFrame({"y": v, "v": v})
    table.loc[:199] = np.nan
    values = paper(device, table, m=1, method="mixgb-noboot", initial=initial, pmm_type=None)
    assert values.mean() == pytest.approx(centre, abs=1.2 if spread else 0.3)
    assert values.std() == pytest.approx(spread, abs=1.2 if spread else 0.01)


def test_nrounds_and_xgb_params_reach_xgboost(device, rounds):
    values = paper(device, m=1, nrounds=1, pmm_type=None, xgb_params={"max_depth": 1, "learning_rate": 0.5})
    assert len(np.unique(values)) == 2
    assert [tree_parameters(booster) for booster, _, _ in rounds] == [[1, 0.5, 1]]


def test_columns_are_visited_by_increasing_missingness_maxit_times(device, rounds):
    table = np.random.default_rng(0).normal(size=(40, 3))
    table[:9, 0] = table[10:12, 1] = table[20:25, 2] = np.nan
    quick(table, device, method="mixgb-noboot", m=1, maxit=3, nrounds=1)
    assert [data.num_row() for _, data, _ in rounds] == [38, 35, 31] * 3


def test_categories_are_split_natively_as_one_feature(device, rounds):
    codes = np.arange(600) % 20
    table = pd.DataFrame({"g": codes, "y": (codes % 2 * 1.0 + TABLE["y"] * 0)})
    options = {"nrounds": 1, "pmm_type": None, "xgb_params": {"max_depth": 1, "eta": 1}}
    assert np.abs(paper(device, table, categorical="g", **options) - codes[::3] % 2).max() < 0.05
    assert rounds[0][1].feature_types == ["c", "q"]
    assert np.abs(paper(device, table, **options) - codes[::3] % 2).mean() > 0.3


def test_categorical_makes_classes_of_numbers(device):
    table = TABLE.assign(y=np.digitize(TABLE["y"], [-1, 1]) * 2.5 + TABLE["y"] * 0)
    assert set(paper(device, table, categorical=["y"], pmm_type=None).ravel()) == {0, 2.5, 5}


@pytest.mark.parametrize("method", METHODS[:2])
def test_columns_that_are_not_chosen_keep_their_gaps_and_still_predict(device, method):
    table = TABLE.assign(x=TABLE["x"].mask(np.arange(600) % 15 == 1))
    imp = quick(table, device, method=method, columns=["y"], nrounds=15)
    pd.testing.assert_series_equal(imp[0]["x"], table["x"])
    assert np.corrcoef(drawn(imp, table, "y")[0], X)[0, 1] > 0.7


@pytest.mark.filterwarnings("error::gpumixgb.PassedThroughWarning")
def test_an_excluded_column_is_as_if_absent_and_later_options_follow_names(device):
    table = mixed()
    table.insert(0, "leak", table["y"].fillna(np.inf).mask(table["flag"].isna()))
    imp = quick(table, device, exclude="leak", categorical="count")
    pd.testing.assert_series_equal(imp[0]["leak"], table["leak"])
    pd.testing.assert_frame_equal(imp[0].iloc[:, 1:], quick(mixed(), device, categorical="count")[0])


def test_a_tuple_or_a_number_can_name_a_column():
    table = mixed().iloc[:, :3].set_axis(pd.Index(["x", ("a", 1), 0], tupleize_cols=False), axis=1)
    assert list(quick(table, columns=("a", 1)).filled) == [("a", 1)]
    assert list(quick(table, columns=0).filled) == [0]


def test_an_unseeded_run_differs_from_the_next_and_its_seed_repeats_it(device):
    first, second = (quick(TABLE, device, seed=None) for _ in range(2))
    assert not first[0].equals(second[0])
    assert first.long().equals(quick(TABLE, device, seed=first.seed).long())


def test_a_larger_m_adds_imputations_and_keeps_the_first(device):
    assert quick(mixed(), device, m=1)[0].equals(quick(mixed(), device, m=3)[0])


def test_mixgb_boot_learns_from_the_rows_as_they_were_when_the_iteration_began(device):
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    table = pd.DataFrame({"z": x, "first": x, "second": x}).mask(rng.random((3000, 3)) < [0, 0.5, 0.6])
    table.loc[:299, "first"] = 9.0 * np.sign(x[:300])
    blocks, build = [], xgboost.QuantileDMatrix.__init__

    def record(matrix, data, *rest, **options):
        blocks.append(data[:, 1].tolist())
        build(matrix, data, *rest, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(xgboost.QuantileDMatrix, "__init__", record)
        quick(table, device, m=1, method="mixgb-boot", initial="mode")
    commonest = np.unique(blocks[-1], return_counts=True)[1].max()
    assert commonest / len(blocks[-1]) > 0.4
