"""`score`: its statistics against SciPy's, its p-values under the null, and what it refuses."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist
from tables import mixed, quick

import gpumixgb as gm
from gpumixgb.accuracy.permutations import paired_test, shuffles_reaching
from gpumixgb.accuracy.projections import projected_distances, random_directions
from gpumixgb.device import choose, to_host

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def ks(first, second):
    return stats.ks_2samp(first, second, method="asymp").statistic


def refilled(table, cells, draws):
    """The table with its first rows blanked, and with each of the draws in them."""
    holes, *completed = (np.concatenate([own, table[cells:]]) for own in [np.nan * table[:cells], *draws])
    return holes, completed


@given(st.integers(2, 30), st.integers(1, 3), st.sampled_from([0, 1, 9]), st.integers(0, 99))
def test_one_column_has_scipys_statistics_with_or_without_ties(device, cells, m, digits, seed):
    rng = np.random.default_rng(seed)
    table, draws = rng.normal(size=(40, 1)).round(digits), rng.normal(size=(m, cells, 1)).round(digits)
    holes, completed = refilled(table, cells, draws)
    scores = gm.score(table, holes, completed, permutations=3, projections=2, device=device)
    true, columns = table[:, 0], [done[:, 0] for done in completed]
    whole = np.mean([ks(true, done) for done in columns])
    assert [scores.ks[0], scores.max_ks, scores.mean_ks] == pytest.approx([whole] * 3)
    assert scores.ks_imputed[0] == pytest.approx(np.mean([ks(true[:cells], own[:, 0]) for own in draws]))
    energy = np.mean([stats.energy_distance(true, done) for done in columns])
    assert scores.energy == pytest.approx(energy / np.sqrt(true.std()))


@given(st.integers(2, 40), st.integers(1, 9), st.sampled_from([0, 9]), st.integers(0, 99))
def test_projections_have_scipys_statistic_with_or_without_ties(device, rows, width, digits, seed):
    chosen, pair = choose(device), np.random.default_rng(seed).random((2, rows, width)).round(digits)
    directions = random_directions(5, width, chosen.generator([seed]))
    found, _ = projected_distances(*map(chosen.asarray, pair), directions, rows)
    expected = [ks(*(pair * direction).sum(axis=-1)) for direction in to_host(directions)]
    assert to_host(found) == pytest.approx(expected)


def test_joint_distances_follow_their_definitions(device):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 3)) * [1, 1e3, 1e-3] + 5
    holes = gm.ampute(table, 0.3, seed=1)
    done = np.where(np.isnan(holes), table.max(axis=0), table)
    scores = gm.score(table, holes, done, permutations=0, projections=5000, device=device)
    a, b = table / table.std(axis=0), done / table.std(axis=0)
    energy = np.sqrt(2 * cdist(a, b).mean() - cdist(a, a).mean() - cdist(b, b).mean())
    assert scores.energy == pytest.approx(energy, rel=0.02)
    assert scores.correlation == pytest.approx(np.linalg.norm(np.corrcoef(a.T) - np.corrcoef(b.T)))
    assert scores.ks_pvalue.isna().all()


def test_projections_see_a_broken_relation_that_no_column_shows(device):
    table = np.random.default_rng(0).normal(size=(400, 1)) * [1, 1]
    holes, done = table.copy(), table.copy()
    holes[:200, 0], done[:200, 0] = np.nan, table[199::-1, 0]
    scores = gm.score(table, holes, done, permutations=9, device=device)
    assert (scores.ks[0], scores.ks_pvalue[0], scores.ks_imputed_pvalue[0]) == (0, 1, 1)
    assert scores.max_ks > 0.2


def test_p_values_are_scipys_exact_ones(device):
    def counts(values):
        return (values[..., None] <= np.arange(5)).sum(axis=-2)

    table = np.array([0, 0, 1, 1, 2, 3, 1.0])[:, None]
    holes, (done,) = refilled(table, 6, [np.array([2, 3, 3, 0, 4, 4.0])[:, None]])
    scores = gm.score(table, holes, done, permutations=20_000, projections=0, device=device)
    for found, rows, kind in (scores.ks_pvalue, 7, "independent"), (scores.ks_imputed_pvalue, 6, "samples"):
        exact = stats.permutation_test(
            (table[:rows, 0], done[:rows, 0]),
            lambda a, b, axis: np.abs(counts(a) - counts(b)).max(axis=-1),
            permutation_type=kind,
            alternative="greater",
        )
        assert found[0] == pytest.approx(exact.pvalue, abs=0.015)


@pytest.mark.parametrize(("ordered", "digits"), [(True, 9), (True, 1), (True, 0), (False, 0), (False, 1)])
def test_walks_drawn_by_halving_reach_as_far_as_shuffled_rows(device, ordered, digits):
    chosen, rng = choose(device), np.random.default_rng(0)
    pooled = np.sort(rng.normal(size=600).round(digits))
    steps = rng.permuted(np.tile([1, -1], (4000, 300)), axis=1)
    moves = np.add.reduceat(steps, np.unique(pooled, return_index=True)[1], axis=1)
    distances = np.abs(moves.cumsum(axis=1)).max(axis=1) if ordered else np.abs(moves).sum(axis=1) / 2
    first, second = chosen.asarray(pooled.reshape(2, 300))
    for goal in [0, *np.quantile(distances, [0.1, 0.5, 0.95]), 301]:
        found = shuffles_reaching(first, second, goal / 300, ordered, 4000, chosen.generator([0]))
        expected = np.mean(distances >= goal)
        assert found / 4000 == pytest.approx(expected, abs=4 * np.sqrt(expected * (1 - expected) / 2000))


@pytest.mark.parametrize(
    ("m", "ordered", "digits"), [(1, True, 9), (5, True, 9), (5, True, 0), (5, False, 0)]
)
def test_p_values_are_calibrated_when_imputations_have_the_true_distribution(device, m, ordered, digits):
    chosen, rng = choose(device), np.random.default_rng(0)
    generator, found = chosen.generator([0]), []
    for _ in range(400):
        values = chosen.asarray((3 * rng.normal(size=150) + rng.normal(size=(m + 1, 150))).round(digits))
        found.append(paired_test(values[0], values[1:], ordered, 39, generator)[1])
    # One imputation's statistic takes few values, so its p-values lie above the uniform ones.
    for level, least in (0.05, 0.01), (0.5, 0.4 if m > 1 else 0.25):
        assert least <= np.mean(np.array(found) <= level) <= level + 3 * np.sqrt(level * (1 - level) / 400)


def test_the_mean_has_the_lower_error_and_the_wrong_distribution(device):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1000, 1))
    holes, completed = refilled(table, 300, [np.zeros((300, 1)), rng.normal(size=(300, 1))])
    mean, draw = (gm.score(table, holes, done, projections=0, device=device) for done in completed)
    assert [mean.nrmse, draw.nrmse] == pytest.approx([1, 2**0.5], abs=0.1)
    assert mean.ks_pvalue[0] == mean.ks_imputed_pvalue[0] == 0.001
    assert draw.ks_imputed_pvalue[0] > 0.01


def test_errors_by_hand_with_other_levels_and_gaps_in_the_truth(device):
    days = pd.to_datetime([0, 2, 4, 6, None], unit="D")
    table = pd.DataFrame({"day": days, "<g>": ["b", "c", "d", "d", None], "code": [1, 2, 3, 4, 4]})
    holes = table.mask(np.array([[1, 1, 0], [1, 1, 0], [0, 1, 1], [0, 0, 0], [0, 0, 0]], dtype=bool))
    done = pd.DataFrame(
        {"day": days[[2, 1, 2, 3, 3]], "<g>": ["a", "d", "d", "d", "a"], "code": [1, 2, 3, 4, 4]}
    )
    scores = gm.score(table, holes, done, categorical="code", device=device)
    assert scores.columns["cells"].tolist() == [2, 3, 1]
    assert [scores.nrmse, scores.pfc] == pytest.approx([8**0.5, 0.5])
    assert scores.ks_imputed.tolist() == pytest.approx([0.5, 2 / 3, 0])
    assert scores.ks.tolist() == pytest.approx([0.25, 0.5, 0])
    assert "pfc 0.5" in repr(scores)
    assert "&lt;g&gt;" in scores._repr_html_()


def test_every_kind_of_table_gets_the_same_scores(device):
    table = mixed().assign(id=[f"row {row}" for row in range(120)])
    found = []
    for own in table, pa.Table.from_pandas(table), pl.from_pandas(table):
        holes = gm.ampute(own, 0.2, "mar", seed=1)
        found.append(gm.score(own, holes, quick(holes, exclude="id"), permutations=19, device=device))
    assert np.isfinite(list(found[0].overall.values())).all()
    assert found[0].ks.index.tolist() == ["x", "y", "count", "flag", "group"]
    for scores in found[1:]:
        assert scores.overall == found[0].overall
        pd.testing.assert_frame_equal(scores.columns, found[0].columns)


def test_a_constant_column_scores_without_a_warning(device):
    table = np.full((30, 2), 0.1)
    scores = gm.score(table, gm.ampute(table, seed=1), table, device=device)
    assert (scores.max_ks, scores.energy, scores.correlation, scores.ks_pvalue[0]) == (0, 0, 0, 1)


def test_memory_does_not_grow_with_permutations_or_projections():
    table = np.random.default_rng(0).normal(size=(10_000, 1))
    holes, done = refilled(table, 5000, [table[5000:]])
    tracemalloc.start()
    gm.score(table, holes, done, permutations=2000, projections=2000, device="cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table, holes: (table, table, table), "nothing to score"),
        (lambda table, holes: (table, holes, holes), "'x' still has 2 gap"),
        (lambda table, holes: (table, holes, []), "no completed table"),
        (lambda table, holes: (table, holes, table[1:]), "19 rows"),
        (lambda table, holes: (table, holes, table[::-1]), "'x' of a completed table differs"),
        (lambda table, holes: (table, holes[["y", "x"]], table), "'y' where the true one has 'x'"),
        (lambda table, holes: (table, holes, table.astype(str)), "'x' is of kind number"),
        (lambda table, holes: (table, holes, holes.fillna(np.inf)), "'x' has infinite"),
    ],
)
def test_bad_input_names_the_column_and_the_remedy(change, message):
    table = pd.DataFrame({"x": np.arange(20.0), "y": np.arange(20.0)})
    with pytest.raises(gm.InputError, match=message):
        gm.score(*change(table, gm.ampute(table, seed=1)), device="cpu")
