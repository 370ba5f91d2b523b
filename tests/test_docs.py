"""The docs' examples run as written, and their links lead somewhere."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpumixgb as gm

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    """Blocks marked `py` instead need hardware that a test cannot count on."""
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.fixture(scope="module")
def readers_own():
    """What an example takes as given: a table with the columns that it names, and its imputations."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.normal(size=300) for name in "xy"})
    for name in "time", "years", "w":
        table[name] = rng.exponential(size=300)
    for name in "sick", "dead", "event", "relapse":
        table[name] = rng.integers(2, size=300)
    for name in "age", "school", "visits":
        table[name] = rng.geometric(0.05, size=300)
    table = table.assign(g=rng.choice(list("abc"), 300), region=rng.choice(["north", "south"], 300))
    table.loc[::5, "x"] = np.nan
    return {"gm": gm, "table": table, "imp": gm.impute(table, seed=1)}


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, readers_own, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = dict(readers_own)
    for block in examples(page):
        exec(block, names)
    if page.name == "tutorial.md":
        table = names["fit"].table
        for term, truth in {"age": 0.4, "bmi": 1.2}.items():
            assert abs(table.estimate[term] - truth) < 3 * table.std_error[term]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_names_everything_public():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    members = [name for name in vars(gm.Imputations) if not name.startswith("_")]
    names = [*gm.__all__, *members, *gm.Imputer().get_params()]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", text)] == []
