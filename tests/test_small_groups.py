"""Many small groups of `by` are imputed in batches, each still by its own model and from its own donors."""

import numpy as np
import pandas as pd
import pytest

import gpumixgb as gm
from gpumixgb.plan import batches

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def sites(sizes, seed=0):
    """Slopes change sign from site to site, no two sites share a y or a count, and kinds differ too."""
    rng = np.random.default_rng(seed)
    site = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    x, z, noise = rng.normal(size=(3, len(site)))
    signal = np.where(site % 2, x, -x)
    full = pd.DataFrame({"site": site, "x": x, "z": z, "y": 20 * site + 2 * signal + 0.5 * noise})
    full["count"] = pd.array(rng.integers(0, 8, len(site)) * len(sizes) + site, "Int64")
    full["kind"] = pd.Categorical(np.digitize(signal + 0.2 * z, [-0.5, 0.5]) + site % 3)
    gaps = (rng.random((3, len(site))) < 0.25) & full.site.duplicated().to_numpy()
    return full, full.assign(**{name: full[name].mask(gap) for name, gap in zip(NAMES, gaps, strict=True)})


NAMES = "y", "count", "kind"


def assert_own_donors(table, done, names=NAMES):
    for name in names:
        observed = table.dropna(subset=name)
        assert set(zip(done.site, done[name], strict=True)) <= set(
            zip(observed.site, observed[name], strict=True)
        )


def test_each_group_has_its_own_model_and_donors(device):
    full, table = sites([1, 2, 3, 4, 7, 400, *range(40, 100, 2)])
    for done in gm.impute(table, by="site", m=2, seed=1, device=device):
        assert_own_donors(table, done)
        assert (done.y - full.y)[table.y.isna()].std() < 1  # One slope for all would give 2.9.
        assert (done.kind != full.kind)[table.kind.isna()].mean() < 0.25


def test_curves_and_products_are_kept_whatever_their_signs(device):
    site, (x, z, noise) = np.arange(2400) % 24, np.random.default_rng(1).normal(size=(3, 2400))
    y = pd.Series(np.where(site % 2, 1, -1) * (x * z + 2 * abs(x)) + 0.3 * noise)
    table = pd.DataFrame({"site": site, "x": x, "z": z, "y": y.mask(y.index < 600)})
    done = gm.impute(table, by="site", m=1, seed=1, device=device)[0]
    assert (done.y - y)[:600].std() < 0.8  # Straight lines would give 2.2.


def test_workers_make_the_same_batches():
    distributed = pytest.importorskip("distributed")
    table, options = sites([12, 30] * 12)[1], {"by": "site", "m": 2, "seed": 1, "device": "cpu"}
    with distributed.Client(n_workers=2, processes=False, dashboard_address=None) as client:
        remote = gm.impute(table, client=client, **options)
    pd.testing.assert_frame_equal(remote.long(), gm.impute(table, **options).long())


def test_launches_do_not_grow_with_the_groups(counting):
    launches = []
    for count in 25, 100:
        with counting() as counts:
            gm.impute(sites([20] * count)[1], by="site", m=1, maxit=1, seed=1, device="cuda")
        launches.append(counts.launches)
    assert launches[1] < 1.1 * launches[0]


def test_intervals_cover_each_groups_mean_and_share():
    rng, count, size, m = np.random.default_rng(3), 400, 60, 10
    x, noise = rng.normal(size=(2, size * count))
    full = pd.DataFrame({"site": np.arange(len(x)) % count, "x": x, "y": x + noise})
    full["flag"] = (x + rng.logistic(size=len(x)) > 0).astype(float)
    gaps = rng.random((2, len(x))) < 1 / (1 + np.exp(0.6 - 0.7 * x))
    table = full.assign(y=full.y.mask(gaps[0]), flag=full.flag.mask(gaps[1]))
    imp = gm.impute(table, by="site", m=m, seed=1, device="cpu")
    for name, truth in ("y", 0), ("flag", 0.5):
        cells = np.array([done[name].to_numpy().reshape(size, count) for done in imp])
        variance = cells.var(axis=1, ddof=1).mean(axis=0) / size + (1 + 1 / m) * cells.mean(axis=1).var(
            axis=0, ddof=1
        )
        assert 0.91 < np.mean(abs(cells.mean(axis=(0, 1)) - truth) < 2.03 * variance**0.5) < 0.98


@pytest.mark.parametrize("delta", [None, {"count": 40}])
def test_limits_move_a_donor_within_its_group(device, delta):
    _, table = sites([60] * 24)
    imp = gm.impute(table, by="site", bounds={"count": (50, 150)}, delta=delta, m=1, seed=1, device=device)
    filled = imp[0]["count"][table["count"].isna()]
    assert filled.between(50, 150).all()
    assert filled.mean() > 108 if delta else filled.mean() < 105
    assert_own_donors(table, imp[0], ["y", "kind"] if delta else NAMES)  # A shifted count is a new value.


def test_where_derived_delta_and_predictors_apply(device):
    full, table = sites([50] * 24)
    options = {"where": {"kind": "z > 0"}, "derived": {"twice": "2 * y"}, "predictors": {"y": ["z"]}}
    table["twice"] = 2 * table.y
    done = gm.impute(table, by="site", delta={"y": 3}, m=1, seed=1, device=device, **options)[0]
    errors = (done.y - full.y)[table.y.isna()]
    assert errors.mean() == pytest.approx(3, abs=0.5) and errors.std() > 2.4
    assert done.kind.isna().equals(table.kind.isna() & (table.z <= 0))
    np.testing.assert_allclose(done.twice, 2 * done.y)


def test_a_group_with_no_donor_is_named():
    _, table = sites([10] * 30)
    with pytest.raises(gm.InputError, match="'y' has no observed value where site=17"):
        gm.impute(table.assign(y=table.y.mask(table.site == 17)), by="site")


def test_a_group_may_keep_a_column_that_it_never_observes(device):
    _, table = sites([10] * 30)
    table.loc[table.site == 29, list(NAMES)] = None
    done = gm.impute(
        table, by="site", where=dict.fromkeys(NAMES, table.site != 29), m=1, seed=1, device=device
    )[0]
    assert done.y.isna().equals(table.site == 29)
    assert_own_donors(table, done[done.site != 29])


def test_iterating_and_resuming_equal_one_run(tmp_path):
    table, options = sites([12, 30] * 12)[1], {"by": "site", "m": 2, "seed": 1, "device": "cpu"}
    whole = gm.impute(table, maxit=5, checkpoint=tmp_path, **options)
    files = sorted(tmp_path.glob("*.npz"))
    assert len(files) == 4
    files[0].unlink()
    for other in (
        gm.impute(table, maxit=5, checkpoint=tmp_path, **options),
        gm.impute(table, maxit=4, **options).iterate(1),
    ):
        pd.testing.assert_frame_equal(other.long(), whole.long())


def test_a_checkpoint_with_a_file_for_each_group_keeps_its_cells(tmp_path, monkeypatch):
    table = sites([12] * 20)[1][["site", "x", "y"]]
    options = {"by": "site", "m": 1, "seed": 1, "device": "cpu", "checkpoint": tmp_path}
    with monkeypatch.context() as patch:
        patch.setattr(batches, "_FEWEST_GROUPS", 1000)
        stored = gm.impute(table, **options)[0]
    min(tmp_path.glob("*.npz")).unlink()
    with pytest.warns(UserWarning, match="release 0.1"):
        pd.testing.assert_frame_equal(gm.impute(table, **options)[0], stored)


def test_an_imputer_and_importance_go_group_by_group(device):
    full, table = (each[["site", "x", "z", "y"]] for each in sites([60] * 20))
    options = {"by": "site", "m": 1, "seed": 1, "device": device}
    imp = (imputer := gm.Imputer(**options)).fit_impute(table)
    pd.testing.assert_frame_equal(imp[0], gm.impute(table, **options)[0])
    new = imputer.impute(full.assign(y=np.nan))[0]
    assert_own_donors(table, new, ["y"])
    assert (new.y - full.y).std() < 1.2
    assert imp.importance("y")["x"] > 1
