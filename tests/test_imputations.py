"""The result: its tables, long form, donors and convergence trace."""

import doctest
from importlib import import_module

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tables import drawn, linear, mixed, quick

import gpumixgb as gm

TABLE = mixed().set_axis(range(500, 620))
LONG = pd.DataFrame({".imp": [1, 1, 2, 2], ".id": [1, 2, 1, 2], "v": [10, 20, 11, 21]})


@pytest.fixture(scope="module")
def imp(device):
    return quick(TABLE, device, m=3, maxit=3)


def test_it_is_a_sequence_of_m_different_tables(imp):
    assert len(imp) == len(list(imp)) == 3
    assert imp[-1].equals(imp[np.int64(2)])
    assert [done.equals(imp[1]) for done in imp[:2]] == [False, True]
    with pytest.raises(IndexError, match="3 imputations"):
        imp[3]


def test_it_says_what_was_filled_and_where(imp, device):
    assert imp.filled == TABLE.isna().sum().drop("x").to_dict()
    assert imp.device == {"cpu": "cpu", "cuda": "cuda:0"}[device]
    assert f"3 tables of 120 rows and 5 columns, {TABLE.isna().sum().sum()} cells filled" in repr(imp)


def test_the_long_form_stacks_the_tables_after_mices_columns(imp):
    lead = pd.DataFrame({".imp": np.repeat([1, 2, 3], 120), ".id": np.tile(np.arange(1, 121), 3)})
    expected = pd.concat([lead, pd.concat(imp, ignore_index=True)], axis=1)
    pd.testing.assert_frame_equal(imp.long(), expected)


def test_the_long_form_refuses_to_hide_a_column():
    with pytest.raises(gm.InputError, match=r"'\.id'.*Rename"):
        quick(TABLE.rename(columns={"x": ".id"})).long()


@pytest.mark.parametrize("name", TABLE)
def test_donors_are_the_observed_rows_that_values_come_from(imp, name):
    donors, seen = imp.donors(name), TABLE[name].notna().to_numpy()
    assert seen[donors].all()
    assert (donors[:, seen] == np.flatnonzero(seen)).all()
    assert [TABLE[name].iloc[rows].tolist() for rows in donors] == [done[name].tolist() for done in imp]


def test_new_values_have_no_donors():
    assert quick(TABLE, pmm_type=None).donors("y") is None


def test_the_trace_ends_at_the_moments_of_the_imputed_cells(imp):
    trace, values = imp.trace, drawn(imp, TABLE, "y")
    assert len(trace) == 3 * 3 * 4
    last = trace.query("column == 'y' and iteration == 3").sort_values("chain")
    np.testing.assert_allclose(last[["mean", "variance"]].T, [values.mean(1), values.var(1)], atol=1e-5)


def test_rhat_is_near_one_only_when_chains_agree(device):
    table, _ = linear(150)
    assert quick(table, device, m=4, maxit=9).rhat["y"] < 1.3
    stuck = quick(table, device, m=4, maxit=3, method="mixgb-boot", pmm_type=None)
    assert stuck.rhat["y"] > 3
    assert quick(table, device).rhat == {}


@pytest.mark.parametrize("library", ["pandas", "arrow", "polars"])
def test_the_long_form_reads_back_as_the_same_kind_of_table(library):
    table = mixed() if library == "pandas" else pa.table(mixed())
    imp = quick(pytest.importorskip("polars").DataFrame(table) if library == "polars" else table)
    back = gm.Imputations.from_long(imp.long(), "cpu")
    assert [own.equals(theirs) for own, theirs in zip(back, imp, strict=True)] == [True, True]
    assert back.long().equals(imp.long())


@pytest.mark.parametrize(
    "long",
    [
        LONG.drop(columns=".id"),
        LONG.iloc[[2, 0, 1, 3]],
        LONG.iloc[[0, 1, 3, 2]],
        pd.concat([LONG[:2].assign(**{".imp": 0}), LONG]),
        LONG.assign(**{".imp": ["2", "2", "10", "10"], ".id": ["b", "a", "b", "a"]}),
    ],
    ids=["no ids", "interleaved", "rows swapped", "with the original", "text"],
)
def test_from_long_groups_by_imp_and_aligns_by_id(long):
    tables = gm.Imputations.from_long(long, "cpu")
    assert [done.to_dict("list") for done in tables] == [{"v": [10, 20]}, {"v": [11, 21]}]


@pytest.mark.parametrize(
    ("long", "message"),
    [
        (LONG.drop(columns=".imp"), "needs a column '.imp'"),
        (LONG[:3], "from 1 to 2 rows"),
        (LONG.assign(**{".imp": 0}), "no completed table"),
        (LONG.assign(**{".imp": [1, 1, 2, None]}), "whole number"),
        (LONG.assign(**{".imp": list("aabb")}), "whole number"),
        (LONG.assign(**{".id": [1, 2, 1, 3]}), "same values of '.id'"),
        (LONG.assign(**{".id": 1}), "each of them once"),
    ],
)
def test_from_long_says_what_is_wrong_with_a_frame(long, message):
    with pytest.raises(gm.InputError, match=message):
        gm.Imputations.from_long(long, "cpu")


@pytest.mark.parametrize(
    "module",
    [
        "imputations",
        "example",
        "api",
        "imputer",
        "analysis.result",
        "analysis.fits",
        *(f"accuracy.{name}" for name in ("amputation", "scores", "comparison", "boxplots")),
    ],
)
def test_the_docstrings_examples_run(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(import_module(f"gpumixgb.{module}"))
    assert results.attempted and not results.failed


def test_the_imputer_describes_every_option():
    described = {name for line in gm.Imputer.__doc__.splitlines() for name in line.split(", ")}
    assert set(gm.Imputer().get_params()) <= described
