"""The default on skewed and long-tailed columns: the tilt, and new values in a tail that is mostly gaps."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from tables import drawn

import gpumixgb as gm
from gpumixgb.methods.column import Draw
from gpumixgb.methods.linear import LinearTerms
from gpumixgb.methods.selection import normal_scores
from gpumixgb.methods.tails import Tail
from gpumixgb.methods.tilting import Matches, Tilt, ValueStatistics


def costs(rows=6000, side=1, at_random=False, seed=0):
    """A long-tailed cost in cents, and the same with gaps where the bill that it drives is high."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=rows)
    cost = np.exp(0.5 * z + rng.normal(0, 0.6, rows)).round(2)
    bill = cost + rng.normal(size=rows)
    table = pd.DataFrame({"z": z, "cost": side * cost, "bill": bill})
    gaps = rng.random(rows) < (0.3 if at_random else expit(0.8 * bill - 2))
    return table, table.assign(cost=table.cost.mask(gaps))


def test_a_tilt_gives_draws_the_mean_and_spread_that_a_predictor_sets():
    rng, rows = np.random.default_rng(0), np.arange(20_000)
    group = rng.choice([-1.0, 1.0], len(rows))
    labels = (0.2 * group + (1 + 0.15 * group) * rng.normal(size=len(rows))).astype("float32")
    values, ascending, zeros = group[:, None].astype("float32"), np.sort(labels), np.zeros_like(labels)
    statistics = ValueStatistics.of(ascending, normal_scores(ascending), ascending, 0.001)
    matches = Matches(
        rows, zeros, rows, zeros, None
    )  # Every row has one prediction, so neighbours are random.
    tilt = Tilt(LinearTerms([0], [], False), statistics, labels).fit(values, matches, labels, None)
    draws = tilt.draw(values, matches, rng.random(len(rows)))
    for side in -1, 1:
        assert draws[group == side].mean() == pytest.approx(0.2 * side, abs=0.04)
        assert draws[group == side].std() == pytest.approx(1 + 0.15 * side, abs=0.04)


def test_a_count_keeps_its_covariances_on_its_own_scale(device):
    """Normal scores alone would weaken the slope on the count by two thirds."""
    rng = np.random.default_rng(1)
    z, rare = rng.normal(size=40_000), rng.random(40_000) < 0.5
    count = rng.poisson(np.exp(0.5 * z)) + rare * (rng.random(40_000) < 0.05) * rng.poisson(12, 40_000)
    table = pd.DataFrame(
        {"z": z, "rare": rare * 1.0, "count": np.where(rng.random(40_000) < 0.5, count, np.nan)}
    )
    gaps = table["count"].isna()
    fills = drawn(gm.impute(table, m=4, seed=1, device=device), table, "count").mean(axis=0)
    assert np.cov(fills, rare[gaps])[0, 1] == pytest.approx(np.cov(count, rare)[0, 1], rel=0.2)


@pytest.mark.parametrize("side", [1, -1])
def test_fills_pass_the_donors_in_a_long_tail_that_is_mostly_gaps(device, side):
    truth, table = costs(side=side)
    imp = gm.impute(table, m=20, seed=1, device=device)
    fills, true = side * drawn(imp, table, "cost"), side * truth.cost[table.cost.isna()].to_numpy()
    assert imp.donors("cost") is None and fills.max() > (side * table.cost).max() and fills.min() > 0
    assert np.array_equal(fills, fills.round(2))
    is_far = table.bill[table.cost.isna()].to_numpy() > 8  # Here 99% of the rows are gaps.
    assert (side * table.cost).max() < fills[:, is_far].mean() < 1.2 * true[is_far].mean()


def test_fills_are_observed_values_where_gaps_fall_anywhere():
    table = costs(at_random=True)[1]
    imp = gm.impute(table, m=2, seed=1, device="cpu")
    assert imp.donors("cost") is not None and np.isin(drawn(imp, table, "cost"), table.cost).all()


def test_a_tail_keeps_to_a_spike_a_type_a_ceiling_and_bounds():
    table = costs(12_000)[1]
    cents = (table.cost * 100 * (np.arange(len(table)) % 3 > 0)).round().astype("Int64")
    done = gm.impute(table.assign(cost=cents), m=1, seed=1, device="cpu", bounds={"cost": (0, 500)})[0].cost
    assert done.dtype == "Int64" and done[cents.isna()].max() == 500
    assert (done[cents.isna()] == 0).mean() == pytest.approx(1 / 3, abs=0.05)
    capped = table.assign(cost=table.cost.clip(upper=3))
    assert gm.impute(capped, m=1, seed=1, device="cpu")[0].cost.max() == 3


def test_a_tilt_does_not_favour_the_extremes_of_a_column_that_nothing_predicts():
    ratios = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(4000, 15)))
        table["y"] = np.where(rng.random(4000) < 0.3, np.nan, np.exp(1.5 * rng.normal(size=4000)))
        ratios.append(
            drawn(gm.impute(table, m=4, seed=seed, device="cpu"), table, "y").mean() / table.y.mean()
        )
    assert np.mean(ratios) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    "convert",
    [
        lambda cost: (cost * 17).round().astype("Int8"),
        lambda cost: (cost * 9000).astype("float16"),
        lambda cost: cost.map(lambda value: Decimal(f"{value:.2f}"), na_action="ignore"),
    ],
    ids=["Int8", "float16", "Decimal"],
)
def test_a_tail_stays_within_the_columns_type(convert):
    table = costs()[1]
    table["cost"] = convert(table.cost)
    for done in gm.impute(table, m=3, seed=1, device="cpu"):
        assert done.cost.dtype == table.cost.dtype and np.isfinite(done.cost.astype(float)).all()
        assert len(set(map(type, done.cost))) == 1


@pytest.mark.parametrize(
    "convert",
    [lambda cost: cost.mask(cost > 5.5, 999.0), lambda cost: 2 ** np.log2(cost).round()],
    ids=["codes", "titres"],
)
def test_codes_and_steps_are_not_extended(convert):
    table = costs()[1]
    assert gm.impute(table.assign(cost=convert(table.cost)), m=1, seed=1).donors("cost") is not None


def test_a_long_tail_under_a_repeated_name_is_filled():
    table = costs()[1].set_axis(["a", "a", "bill"], axis=1)
    assert gm.impute(table, m=1, seed=1, device="cpu")[0].notna().all(axis=None)


def test_a_tail_is_found_beside_a_column_with_the_same_gaps():
    table = costs()[1]
    table["again"] = table.cost * np.exp(np.random.default_rng(1).normal(0, 0.5, len(table)))
    assert drawn(gm.impute(table, m=5, seed=1, device="cpu"), table, "cost").max() > table.cost.max()


def test_a_tail_is_drawn_again_at_a_bound_that_is_an_expression():
    table = costs()[1]
    bounds = {"cost": (0, "bill + 1")}
    fills = drawn(gm.impute(table, m=5, seed=1, device="cpu", bounds=bounds), table, "cost")
    limit = table.bill[table.cost.isna()].to_numpy() + 1
    assert (fills > limit - 0.01)[:, limit > 6].mean() < 0.02


def test_a_saved_model_tilts_and_extends_a_row_alike_in_any_batch(tmp_path):
    table, new = costs()[1], costs(seed=1)[1]
    imputer = gm.Imputer(m=1, seed=1, device="cpu").fit(table)
    imputer.save(tmp_path / "model")
    done, top = imputer.transform(new), new.bill.nlargest(20).index
    assert done.cost.max() > table.cost.max()
    assert gm.load(tmp_path / "model").transform(new.loc[top]).equals(done.loc[top])


def test_a_resumed_run_has_the_same_tail(tmp_path):
    table = costs(2000)[1].assign(z=lambda table: table.z.mask(table.index % 5 == 0))
    first = gm.impute(table, m=2, seed=1, device="cpu", checkpoint=tmp_path)
    (tmp_path / "part0-chain1.npz").unlink()
    assert gm.impute(table, m=2, seed=1, device="cpu", checkpoint=tmp_path).long().equals(first.long())


@given(st.integers(0, 1000), st.sampled_from([-1, 1]))
def test_a_tail_rises_from_its_donor_within_its_reach(seed, side):
    rng = np.random.default_rng(seed)
    cells = np.sort(rng.standard_t(2, 200).round(1)).astype("float32")
    labels, aims = normal_scores(cells), side * np.sort(rng.uniform(-5, 9, 50))
    tail = Tail.fit(side, np.sort(rng.permutation(200)[:80]), labels, cells, rng)
    draw = tail.extend(Draw(donors=np.full(50, 100)), aims)
    moved = side * aims > side * labels[tail.donor]
    assert (draw.donors == np.where(moved, tail.donor, 100)).all() and not draw.excess[~moved].any()
    assert (np.diff(side * draw.excess) >= 0).all() and abs(draw.excess).max() <= 3.001 * np.ptp(cells)
