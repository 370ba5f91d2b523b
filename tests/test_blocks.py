"""Dask frames, imputed in blocks in this process."""

import datetime
import gc
import threading
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from tables import assert_completes, linear, mixed, quick

import gpumixgb as gm
from gpumixgb.blocks import layout
from gpumixgb.blocks.layout import Layout
from gpumixgb.blocks.scheduler import Local, Memory
from gpumixgb.engine.checkpoint import RunFolder


def in_parts(*parts):
    """Make a Dask frame of just these partitions, whatever their types."""
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed([dask.delayed(part) for part in parts], parts[0].iloc[:0], verify_meta=False)


def split(table, *cuts):
    return in_parts(*(table.iloc[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)))


def blocks_of(imp):
    return [imp.block(number)[0] for number in range(imp.settings["blocks"])]


def visits(people=150, each=4):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.tile(np.arange(people), each), "visit": np.repeat(range(each), people)})
    table["x"] = rng.normal(size=len(table))
    y = table.x + 2 * rng.normal(size=people)[table.id] + rng.normal(size=len(table))
    return table.assign(y=y.mask(rng.random(len(table)) < 0.3))


def test_rows_come_back_in_order_with_their_types_and_index(device):
    table = mixed(300).assign(
        grade=pd.Categorical(["low", "high", None] * 100, ["low", "mid", "high"], ordered=True),
        day=pd.date_range("2020-01-01", periods=300, tz="UTC").where(np.arange(300) % 7 > 0),
        big=pd.array(2**60 + np.arange(300), "Int64"),
        price=[Decimal("1.10"), Decimal("2.25"), None] * 100,
        born=[datetime.date(2000, 1, 1), None, datetime.date(2001, 5, 5), datetime.date(1990, 2, 3)] * 75,
        word=pd.Series(["u", "v", None] * 100, dtype=object),
    )
    table = table.rename(columns={"y": 7, "flag": "key"}).set_axis(pd.Index(list("cab") * 100, name="label"))
    imp = quick(split(table, 10, 10, 200), device, block_rows=100)
    assert isinstance(imp, gm.Imputations) and isinstance(imp[0], dd.DataFrame)
    assert imp.settings["blocks"] == 3
    assert imp.filled == {name: gaps for name, gaps in table.isna().sum().items() if gaps}
    first, second = (done.compute() for done in imp)
    assert_completes(first, table)
    assert not first.equals(second)
    long = imp.long().compute()
    assert long[".imp"].tolist() == [1] * 300 + [2] * 300 and long[".id"].tolist() == [*range(1, 301)] * 2
    assert long.iloc[300:, 2:].set_axis(table.index).equals(second)
    assert "2 tables of 300 rows" in str(imp) and set(imp.trace.column) == set(imp.filled)


def test_known_divisions_are_kept():
    frame = dd.from_pandas(linear()[0].set_axis(range(5, 805, 2)), npartitions=3)
    done = quick(frame, block_rows=200)[0]
    assert done.divisions == frame.divisions
    assert done.loc[405].compute().x.equals(frame.loc[405].compute().x)


def test_the_result_follows_the_seed_and_not_the_partitions():
    table = mixed(300)
    first, second, other = (
        quick(split(table, *cuts), block_rows=100, seed=seed)[1].compute()
        for cuts, seed in (((), 1), ((7, 150, 290), 1), ((), 2))
    )
    assert first.equals(second) and not first.equals(other)


def test_a_column_absent_from_whole_partitions_is_filled_from_the_others():
    x = np.sort(np.random.default_rng(0).normal(size=900))
    table = pd.DataFrame(
        {"x": x, "n": np.arange(900) % 2, "kind": np.where(np.arange(900) % 2, "odd", "even")}
    )
    early, middle, late = table.iloc[:300], table.iloc[300:600], table.iloc[600:]
    imp = quick(
        in_parts(early.assign(kind=np.nan), middle, late.assign(n=None)),
        block_rows=300,
        maxit=5,
        nrounds=None,
    )
    done = imp[0].compute()
    assert imp.filled == {"n": 300, "kind": 300}
    assert done.n.dtype == "Int64" and done.kind.dtype == table.kind.dtype
    assert (done.kind == table.kind).mean() > 0.9


def test_levels_are_fixed_for_the_whole_table():
    table = mixed(300).assign(site=["rare"] + ["a", "b"] * 149 + ["a"])
    parts = [
        part.astype({"group": "category"}) for part in (table[table.group != "a"], table[table.group == "a"])
    ]
    imp = quick(in_parts(*parts), block_rows=100, where={"y": "site != 'rare'"})
    for block in blocks_of(imp):
        assert list(block.group.cat.categories) == ["a", "b", "c"]
        assert list(block.site.cat.categories) == ["a", "b", "rare"]
    seen = pd.concat(parts).group.dropna().astype(str)
    assert imp[0].compute().group[seen.index].astype(str).equals(seen)


def test_an_id_is_passed_through_with_one_warning():
    table = linear()[0].assign(name=[f"row {i}" for i in range(400)])
    with pytest.warns(gm.PassedThroughWarning, match="'name'") as caught:
        imp = quick(split(table, 100), block_rows=100)
    assert len(caught) == 1 and imp.passed_through == {"name": "text that is nearly all distinct"}
    assert imp[0].compute().name.equals(table.name)


@pytest.mark.parametrize("options", [{}, {"cluster": "id"}], ids=str)
def test_clusters_stay_whole_in_a_table_sorted_by_time(monkeypatch, options):
    monkeypatch.setattr("gpumixgb.blocks.choices._MOST_SAMPLED", 500)
    imp = quick(split(visits(1000), 1000, 2000), block_rows=1500, **options)
    assert (imp.settings["cluster"], imp.settings["time"]) == ("id", "visit")
    assert [set(block.id.value_counts()) for block in blocks_of(imp)] == [{4}] * 3


def test_small_groups_stay_whole_and_large_ones_are_shared_out():
    groups = pd.DataFrame({"g": np.r_[np.zeros(20_000, int), np.arange(20_000) // 40 + 1]})
    blocks = Layout(1, len(groups), 8).with_units([0], groups.sample(4000, random_state=0)).blocks(groups, 0)
    spread = pd.Series(blocks).groupby(groups.g).nunique()
    assert spread[0] == 8 and set(spread[1:]) == {1}
    assert np.bincount(blocks).max() < 1.3 * len(groups) / 8


def test_the_options_of_a_study_apply_in_every_block():
    table = mixed(400).assign(arm=np.arange(400) % 2, twice=np.nan)
    options = {"by": "arm", "bounds": {"y": (0, None)}, "derived": {"twice": "2 * y"}, "exclude": "flag"}
    imp = quick(split(table, 200), block_rows=200, **options).assign(high="y > 1")
    done = imp[1].compute()
    assert (done.y[table.y.isna()] >= 0).all() and done.twice.equals(2 * done.y)
    assert done.flag.equals(table.flag) and (done.high == (done.y > 1)).all()


def test_the_outcome_model_is_found_once(monkeypatch):
    from test_outcome_models import product_tables

    monkeypatch.setattr(
        "gpumixgb.engine.result.choose_outcome_model", lambda _: pytest.fail("A block chose.")
    )
    imp = gm.impute(split(product_tables()[1], 500), m=2, seed=1, device="cpu", block_rows=1000)
    assert "x:z" in imp.settings["outcome_model"] and imp.settings["analysis"] is None
    assert imp.block(1).settings["outcome_model"] == imp.settings["outcome_model"]
    assert imp.pool("y ~ x * z").table.estimate["x:z"] == pytest.approx(2, abs=0.06)


def test_rounds_are_chosen_once():
    imp = quick(split(linear()[0], 200), block_rows=200, method="mixgb-boot", nrounds="cv")
    assert imp.block(0).settings["nrounds"] == imp.block(1).settings["nrounds"] != "cv"


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"where": {"y": np.ones(400, bool)}}, "mask in `where`"),
        ({}, {"where": {"y": "center(x) > 0"}}, r"center\(\)"),
        ({}, {"block_rows": 0}, "block_rows must be"),
        ({}, {"exclude": "z"}, "not a column"),
        ({"z": [1.0] + [np.nan] * 399}, {}, "'z' has 1 observed value"),
    ],
)
def test_what_blocks_cannot_do_is_refused(change, options, message):
    with pytest.raises(gm.InputError, match=message):
        quick(split(linear()[0].assign(**change), 200), **{"block_rows": 100} | options)


def test_partitions_that_disagree_are_refused():
    table = linear()[0]
    with pytest.raises(gm.InputError, match="'x' is float64 in some partitions"):
        quick(in_parts(table, table.astype({"x": str})))
    with pytest.raises(gm.InputError, match="differ in their columns"):
        quick(in_parts(table, table[["x"]]))
    with pytest.raises(gm.InputError, match="is for a Dask frame"):
        quick(table, block_rows=100)


def test_what_needs_the_rows_in_memory_is_refused_by_name():
    imp = quick(split(linear()[0]), block_rows=200)
    calls = {
        "plot": (),
        "plot_missing": (),
        "report": ["a.html"],
        "iterate": [1],
        "donors": "y",
        "importance": "y",
    }
    with pytest.raises(gm.InputError, match="Only `impute` takes"):
        gm.Imputer().fit(split(linear()[0]))
    for name, arguments in calls.items():
        with pytest.raises(gm.InputError, match=f"`{name}` is not available"):
            getattr(imp, name)(*arguments)


def test_a_checkpoint_resumes_by_block(tmp_path, monkeypatch, rounds):
    from gpumixgb.blocks import run

    frame, complete, trained = split(mixed(300), 100), run.complete, []
    options = {"method": "mixgb-boot", "seed": None, "checkpoint": tmp_path}

    def stop_in_the_third(setup):
        if len(trained) == 2:
            raise KeyboardInterrupt
        trained.append(complete(setup))
        return trained[-1]

    with pytest.raises(gm.InputError, match="not a column"):  # A mistake leaves the folder free.
        quick(frame, block_rows=50, exclude="z", **options)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run, "complete", stop_in_the_third)
        quick(frame, block_rows=100, **options)
    before = len(rounds)
    resumed = quick(frame, **options)
    assert len(rounds) == before * 3 // 2
    expected = quick(frame, block_rows=100, method="mixgb-boot", seed=resumed.seed)
    assert resumed[1].compute().equals(expected[1].compute())
    for change, message in ({"block_rows": 50}, "another `block_rows`"), ({"pmm_k": 2}, "other options"):
        with pytest.raises(gm.InputError, match=message):
            quick(frame, **options | change)


def test_a_block_waits_for_an_abandoned_task_that_holds_its_checkpoint(tmp_path):
    frame, options = split(linear()[0]), {"block_rows": 200, "checkpoint": tmp_path}
    expected = quick(frame, **options)[1].compute()
    abandoned = RunFolder(tmp_path / "block1").__enter__()
    threading.Timer(1.5, abandoned.__exit__).start()
    assert quick(frame, **options)[1].compute().equals(expected)


def test_frames_are_shuffled_in_slices_that_suit_the_memory(monkeypatch):
    frame, lengths = split(mixed(300), 100), []
    expected = quick(frame, block_rows=150).long().compute()
    monkeypatch.setattr(Local, "memory", Memory(400_000, None))
    cut = layout._slice
    monkeypatch.setattr(layout, "_slice", lambda *task: lengths.append(len(part := cut(*task))) or part)
    assert quick(frame, block_rows=150).long().compute().equals(expected)
    assert sum(lengths) == 3 * 300 and max(lengths) * mixed(300).memory_usage(deep=True).sum() / 300 <= 4000


def test_clusters_make_the_blocks_smaller(monkeypatch):
    monkeypatch.setattr(Local, "memory", Memory(310_000_000, None))
    frame = split(visits(1000).assign(site=np.resize(list("abcdefghijklmnopqrstuvwxyz"), 4000)))
    plain, clustered = (quick(frame, cluster=name).settings["blocks"] for name in (None, "id"))
    assert clustered > plain


def test_a_warning_says_that_it_counts_a_sample(monkeypatch):
    monkeypatch.setattr("gpumixgb.blocks.choices._MOST_SAMPLED", 1000)
    table = visits(500)
    with pytest.warns(gm.UnanswerableWarning, match="visit == 0.* a sample of .* of the 2,000 rows"):
        quick(split(table.assign(y=table.y.where(table.visit > 0))), cluster=None, categorical="visit")


def test_blocks_are_kept_privately_and_only_while_in_use(tmp_path):
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        imp = quick(split(linear()[0], 100), block_rows=200)
    done = imp[0]
    del imp
    gc.collect()
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o700]
    assert done.compute().y.notna().all()
    del done
    gc.collect()
    assert not list(tmp_path.iterdir())
