"""The report gives no individual's values away, and leaves the process as it was."""

import re
import warnings
from base64 import b64decode
from dataclasses import replace
from html import unescape

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import RcParams

import gpumixgb as gm
from gpumixgb.diagnostics.bins import histogram
from gpumixgb.diagnostics.disclosure import Disclosure, level_sparse_bins, masked
from gpumixgb.diagnostics.pictures import Pictures
from gpumixgb.diagnostics.ticks import round_edges

ROWS = 200
RANDOM = np.random.default_rng(3)
PEOPLE = pd.DataFrame(
    {
        "born": pd.Timestamp("1931-01-01") + pd.to_timedelta(RANDOM.integers(1, 25_000, ROWS), "D"),
        "account": pd.array(2**60 + RANDOM.integers(0, 10**12, ROWS), "Int64"),
        "salary": np.append(RANDOM.normal(40_000, 9000, ROWS - 1).round(2), 7_654_321.0),
        "surname": ["Zzyzx", *["Quuxley"] * 4, *RANDOM.choice(["Smith", "Jones"], ROWS - 5)],
        "grade": pd.Categorical(["sole"] + ["low", "high"] * 99 + ["low"], ["low", "high", "sole"], True),
        "dose": np.where(np.arange(ROWS) == 2, 86_421.0, 0.0),
        "scarce": np.where(np.arange(ROWS) < 3, [97_531.0, 24_680.0, 13_579.0, 0] * 50, np.nan),
    }
).mask(np.arange(ROWS)[:, None] // 10 == np.arange(1, 8))


def pages(imp, path, **options):
    """The page's text, and that of each picture."""
    imp.report(path, **options)
    text = path.read_text("utf-8")
    images = [b64decode(image).decode() for image in re.findall(r'base64,([^"]*)"', text)]
    return unescape(re.sub(r'base64,[^"]*"', "", text)), images


def shown(imp, path, **options):
    text, images = pages(imp, path, **options)
    return " ".join([text, *re.findall(r">([^<]+)</text>", "".join(images))]).replace(",", "")


def test_no_rare_label_or_single_value_is_shown(tmp_path, device):
    bounds = {"salary": (PEOPLE.salary.min(), 7_654_321)}
    imp = gm.impute(PEOPLE, m=2, maxit=2, method="pmm", bounds=bounds, seed=1, device=device)
    formula = "salary ~ I(surname == 'Zzyzx') + I(surname == 'Smith') + I(dose == 86421)"
    settings = imp.settings | {"outcome_model": formula, "delta": {"salary": {"surname == 'Quuxley'": -2}}}
    text = shown(gm.Imputations(replace(imp._completed, settings=settings)), tmp_path / "report.html")
    secrets = [
        "Zzyzx",
        "Quuxley",
        "sole",
        "7654",
        "86421",
        "9753",
        "2468",
        "1357",
        str(int(PEOPLE.salary.min())),
    ]
    secrets += [*PEOPLE.born.dropna().dt.strftime("%Y-%m"), *map(str, PEOPLE.account.dropna())]
    assert [secret for secret in secrets if secret in text] == []
    assert "Smith" in text and "(2 others)" in text and "1960" in text and "Too few share" in text
    assert re.search(r"salary</td>.*?mean</td><td[^>]*>-<.*?median</td><td[^>]*>\d\d000 ", text)


def test_the_page_is_the_same_whatever_the_extremes_and_rare_labels_are(tmp_path):
    def page(oldest, richest, name):
        table = PEOPLE[["born", "salary", "surname"]].copy()
        table.loc[0] = pd.Timestamp(oldest), richest, name
        complete = table.assign(**{name: table[name].fillna(PEOPLE[name][100]) for name in table})
        long = pd.concat([table, complete, complete], keys=range(3), names=[".imp", ".id"]).reset_index()
        return pages(gm.Imputations.from_long(long, "cpu"), tmp_path / "report.html")

    assert page("1912-03-04", 2e6, "Xu") == page("1927-11-30", 3.3e6, "Yi")


def test_the_rows_of_one_cluster_count_as_one_individual(device):
    table = PEOPLE[["salary", "surname"]].assign(patient=range(ROWS)).loc[np.repeat(range(ROWS), 6)]
    completed = gm.impute(table, m=2, method="sample", seed=1, device=device)._completed
    completed = replace(completed, settings={"cluster": "patient"})
    with completed.device.current():
        salary, surname, patient = (
            histogram(completed, position, disclosure=Disclosure.of(completed)) for position in range(3)
        )
    assert list(surname.bins[0].ticks.values()) == ["Jones", "Smith", "(2 others)"]
    assert salary.bins[0].edges[-2] <= PEOPLE.salary.nlargest(5).iloc[-1] and patient.observed.sum() == 1200


def test_chains_have_no_scale_and_rare_patterns_are_not_drawn():
    table = gm.example_table(100)
    completed = gm.impute(table, m=2, maxit=2, method="pmm", seed=1, device="cpu")._completed
    pictures = Pictures(completed, Disclosure())
    assert not any(len(panel.get_yticks()) for panel in pictures.convergence(["bmi"]).axes)
    counts = table.isna().value_counts()
    assert [bar.get_width() for bar in pictures.missing().axes[2].patches] == counts[counts >= 5].tolist()


@given(st.lists(st.integers(0, 8), min_size=1, max_size=20).filter(lambda counts: sum(counts) >= 5))
def test_no_bar_stands_for_fewer_than_five_rows(counts):
    observed, imputed = level_sparse_bins(np.array(counts), np.array([counts]))
    runs = np.split(observed, np.flatnonzero(~np.isclose(np.diff(observed), 0)) + 1)
    assert min(run.sum() for run in runs) > 5 - 1e-9 and observed.sum() == pytest.approx(sum(counts))
    np.testing.assert_allclose(imputed[0], observed)


@given(st.integers(0, 2**32 - 1), st.integers(-12, 12), st.sampled_from([0, 2**61 + 12_345]), st.booleans())
def test_edges_cover_the_range_with_few_bins(seed, power, origin, rounded):
    values = np.random.default_rng(seed).normal(5, 3, 50)
    values = (values.round() if rounded else values) * 10.0**power
    edges = round_edges(values.min(), values.max(), 10, values, origin)
    assert edges[0] <= values.min() < edges[1] and edges[-2] <= values.max() < edges[-1] and len(edges) < 33


def test_a_formula_keeps_its_names_and_small_numbers():
    formula = "y1000 ~ I(`a 'b' 2020` > 0.125) + bs(x, df=4) + I(id == 1234) + C(g, Treatment('a'))"
    assert masked(formula, {"a"}) == formula.replace("1234", "…")


@pytest.mark.parametrize("rows", [1, 3, 12])
def test_a_tiny_table_has_a_page(tmp_path, rows):
    table = gm.example_table(100)
    imp = gm.Imputer(m=2, maxit=1, nrounds=1, seed=1).fit(table).impute(table[table.bmi.isna()][:rows])
    assert "Too few share" in shown(imp, tmp_path / "report.html", columns=["bmi", "examined"])


def test_the_report_touches_no_setting_of_the_process(tmp_path, monkeypatch):
    """Settings that are changed and put back are left changed when two threads overlap."""
    imp = gm.impute(
        PEOPLE[["salary", "grade"]].add_prefix("体重"), m=2, method="sample", seed=1, device="cpu"
    )
    imp.report(tmp_path / "first.html")
    changes, filters = [], warnings.filters[:]
    monkeypatch.setattr(RcParams, "__setitem__", lambda _, key, value: changes.append(key))
    monkeypatch.setattr(warnings, "showwarning", lambda message, *_: changes.append(message))
    imp.report(tmp_path / "second.html")
    assert changes == [] and warnings.filters == filters
    assert (tmp_path / "first.html").read_bytes() == (tmp_path / "second.html").read_bytes()
