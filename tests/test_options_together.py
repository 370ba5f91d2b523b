"""Rules of a study beside clusters, checkpoints and `columns`."""

import numpy as np
import pandas as pd
import pytest
from test_relations import events, holes

import gpumixgb as gm


def test_a_checkpoint_resumes_new_values_of_times_and_counts(tmp_path):
    table = events(150)
    table[["a", "b"]] = np.random.default_rng(0).poisson(6, (150, 2))
    table = table.assign(total=table.a + table.b).astype({"a": "Int64", "b": "Int64"})
    table = holes(table, ["end", "a", "b"])
    first, again = (gm.impute(table, m=1, seed=1, checkpoint=tmp_path)[0] for _ in range(2))
    assert first.equals(again)


def visits(people=1000):
    """Smoking and height are a patient's own. Each is blank in some rows, and for some patients in all."""
    rng, patient = np.random.default_rng(0), np.arange(4 * people) // 4
    full = pd.DataFrame({"patient": patient, "smokes": (rng.random(people) < 0.4)[patient]})
    full["amount"] = pd.Series(rng.normal(15, 3, len(full))).where(full.smokes)
    full["height"] = rng.normal(1.7, 0.08, people).round(2)[patient]
    full["weight"] = (rng.normal(75, 8, people)[patient] + rng.normal(0, 2, len(full))).round(1)
    full["bmi"] = full.weight / full.height**2
    table = holes(full.astype({"smokes": "boolean"}), ["smokes", "amount", "height", "weight", "bmi"], 0.3)
    table.loc[patient % 2 == 0, ["smokes", "height"]] = np.nan
    table.loc[patient % 4 == 0, "amount"] = np.nan
    return table, full


def both_ways(table, **options):
    """The table's own imputations, and those that a model gives it as new rows."""
    model = gm.Imputer(m=3, seed=1, cluster="patient", **options)
    return model.fit_impute(table), model.impute(table)


def test_a_constant_gate_has_one_value_and_keeps_its_prevalence(device):
    table, full = visits()
    for imp in both_ways(table[["patient", "smokes", "amount"]], where={"amount": "smokes"}, device=device):
        for done in imp:
            assert (done.groupby("patient").smokes.nunique() == 1).all()
            assert (done.amount.notna() == done.smokes).all()
        assert np.mean([done.smokes.mean() for done in imp]) == pytest.approx(full.smokes.mean(), abs=0.04)


def test_a_constant_source_has_one_value_and_agrees_with_its_derived_column(device):
    table = visits(80)[0].drop(columns=["smokes", "amount"])
    for imp in both_ways(table, derived={"bmi": "weight / height**2"}, device=device):
        assert (imp[0].groupby("patient").height.nunique() == 1).all()
        np.testing.assert_allclose(imp[0].bmi, imp[0].weight / imp[0].height ** 2, atol=0.05)


@pytest.mark.parametrize("filled", [["a"], ["a", "b"], ["a", "total"]], ids=" ".join)
def test_a_total_holds_when_columns_leaves_some_out(filled):
    full = pd.DataFrame(np.random.default_rng(0).poisson(20, (300, 2)), columns=["a", "b"], dtype=float)
    table = holes(full.assign(total=full.a + full.b), ["a", "total"] + ["b"] * ("total" not in filled))
    model = gm.Imputer(m=1, seed=1, columns=filled)
    for done in model.fit_impute(table)[0], model.transform(table):
        assert done[filled].notna().all(axis=None)
        assert done.drop(columns=filled).equals(table.drop(columns=filled))
        assert (done.total - done.a - done.b).abs().max() == 0
