"""The HTML page, its command, and how imputations print."""

import json
import os
import re
import shutil
import subprocess
from base64 import b64decode
from dataclasses import replace
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import gpumixgb as gm
from gpumixgb.cli.report import report
from gpumixgb.errors import InputError

NAME, LABEL = "<b>体重</b> $x_$ &amp;", "<i>east</i>\x01"
TABLE = gm.example_table(200)[["age", "bmi", "region", "visits"]].rename(columns={"bmi": NAME})
TABLE["region"] = TABLE.region.cat.rename_categories({"east": LABEL})

app = typer.Typer()
app.command()(report)


def changed(imp, **fields):
    return gm.Imputations(replace(imp._completed, **fields))


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def imp(device):
    """Imputations whose chains disagree on every column."""
    imp = gm.impute(TABLE, m=3, nrounds=2, seed=7, exclude="age", columns=[NAME, "region"], device=device)
    imp._completed.trace.means[:] += 100 * np.arange(3)[:, None, None]
    return changed(imp, settings={"method": "mixgb-oob", "analysis": "y ~ I(x<w)", "maxit": 4})


@pytest.fixture(scope="module")
def page(imp, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    imp.report(path)
    return path


def test_the_page_says_what_was_missing_what_was_done_and_what_is_amiss(page):
    text = unescape(page.read_text(encoding="utf-8"))
    assert f"<td>{NAME}</td><td>number</td><td>{TABLE[NAME].isna().sum()}</td>" in text
    assert f"{len(TABLE.dropna())} rows" in text and "passed through: excluded" in text
    assert "<td>seed</td><td>7</td>" in text and "<td>method</td><td>mixgb-oob</td>" in text
    assert "The chains disagree" in text and f"{TABLE.visits.isna().sum()} missing cell(s) were not" in text


def test_the_page_stands_alone_and_names_stay_text(page):
    text = page.read_text(encoding="utf-8")
    assert not re.search("<b>|<i>|<script|<link|x<w|https?:", text)
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', text)
    assert len(images) == text.count("src=") == 3
    for image in images:
        assert NAME in ElementTree.fromstring(b64decode(image)).itertext()


@pytest.mark.parametrize("width", [400, 1200])
def test_a_browser_shows_the_page(page, tmp_path, width):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    # The page allows no script, so one around it does the measuring.
    (tmp_path / "frame.html").write_text(
        f"""<iframe src="{page.as_uri()}" width="{width}" onload="const page = this.contentDocument;
        document.body.textContent = JSON.stringify({{
            images: [...page.images].map(image => image.naturalWidth),
            spill: page.documentElement.scrollWidth - page.documentElement.clientWidth,
            markup: page.querySelectorAll('b, i').length, text: page.body.innerText}})"></iframe>"""
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [chromium, *flags.split(), f"--user-data-dir={tmp_path}", (tmp_path / "frame.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, check=True, timeout=90, encoding="utf-8").stdout
    seen = json.loads(unescape(re.search(r"<body>(\{.*\})", shown, re.S)[1]))
    assert len(seen["images"]) == 3 and min(seen["images"]) > 300
    assert seen["spill"] == seen["markup"] == 0
    assert NAME in seen["text"] and "The chains disagree" in seen["text"]


def test_a_failure_leaves_the_old_page(imp, tmp_path, monkeypatch):
    def fill_the_disk(path, text, **_):
        path.write_bytes(b"half")
        raise OSError(28, "")

    (path := tmp_path / "report.html").write_text("old")
    with pytest.raises(InputError, match="not a column"):
        imp.report(path, columns="weight")
    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    with pytest.raises(InputError, match="No space"):
        imp.report(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_a_table_without_gaps_gets_a_page(tmp_path):
    gm.impute(TABLE.dropna(), device="cpu").report(path := tmp_path / "report.html")
    assert "0 cells were filled" in path.read_text(encoding="utf-8")


@pytest.mark.parametrize(("method", "shown"), [("pmm", {"maxit", "pmm_k"}), ("amelia", {"bootstrap"})])
def test_the_page_shows_only_the_settings_that_the_method_takes(tmp_path, method, shown):
    imp = gm.impute(TABLE[["age", "visits"]], m=2, method=method, device="cpu")
    imp.report(path := tmp_path / "report.html")
    text = path.read_text(encoding="utf-8")
    assert {name for name in ("maxit", "pmm_k", "bootstrap") if f"<td>{name}</td>" in text} == shown
    assert ("runs no chain" in text) == (method == "amelia")


def test_imputations_print_in_a_terminal_and_a_notebook(imp):
    assert re.search(rf"region +{TABLE.region.isna().sum()} +\d", str(imp))
    assert "Warning: The chains disagree" in str(imp) and "Passed through: 'age'" in str(imp)
    assert "<b>" not in imp._repr_html_() and NAME in unescape(imp._repr_html_())


def test_clusters_time_models_and_unrelated_columns_are_named(imp, tmp_path):
    settings = {"method": "mixgb-oob", "cluster": "age", "time": "visits", "outcome_model": "y ~ x * g"}
    imp = changed(imp, settings=settings, never_together=[("left", "right")])
    assert "No row has a value for both 'left' and 'right'" in imp.warnings[1]
    for text in str(imp), unescape(imp._repr_html_()):
        assert "Clusters: 'age'" in text and "Time: 'visits'" in text and "'y ~ x * g'" in text
    imp.report(path := tmp_path / "report.html", columns="region")
    text = unescape(path.read_text("utf-8"))
    assert "clustering of rows by age" in text and "ordered by visits" in text and "left with right" in text
    assert "model y ~ x * g (Bartlett et al., 2015)" in text and "Bartlett, J. W." in text
    assert "<td>outcome_model</td><td>y ~ x * g</td>" in text and "<td>time</td><td>visits</td>" in text


def test_the_page_has_a_methods_paragraph_and_a_table_one(imp, page):
    text = unescape(page.read_text(encoding="utf-8"))
    paragraph = re.search("Methods, for a paper</h2>\n<p>(.*?)</p>", text)[1]
    lacking = 200 - len(TABLE.dropna())
    assert f"200 records and 3 variables, and {lacking} of the records ({lacking / 200:.1%})" in paragraph
    assert f"region ({TABLE.region.isna().mean():.1%})" in paragraph and "3 completed data sets" in paragraph
    assert "seed 7" in paragraph and "values of visits were not imputed" in paragraph
    assert "differed by more than chance" in paragraph
    assert len(re.findall(r", \d{4}\)", paragraph)) == text.count('class="references"') == 7
    share = 100 * imp.describe(columns="region").iloc[1][["estimate", "conf_low", "conf_high"]]
    assert "{:.1f} ({:.1f} to {:.1f})".format(*share) in text


def test_the_command_imputes_a_file_with_gaps(tmp_path, device):
    TABLE.to_csv(source := tmp_path / "in.csv", index=False)
    output = tmp_path / "report.html"
    done = run(source, "-o", output, "--m", 2, "--seed", 5, "--plot", "age,visits", "--device", device)
    assert done.exit_code == 0 and "Seed: 5" in done.output
    assert "2 completed table(s) of 200 rows" in output.read_text(encoding="utf-8")


def test_the_command_reads_the_long_form(imp, tmp_path):
    imp.long().to_parquet(source := tmp_path / "long.parquet")
    assert run(source, "-o", output := tmp_path / "report.html").exit_code == 0
    assert "only where imputations differ" in output.read_text(encoding="utf-8")
    assert "--seed has no effect" in run(source, "-o", output, "--seed", 1).output


def test_the_command_refuses_bad_names_and_never_writes_over_a_table(tmp_path):
    TABLE.to_csv(source := tmp_path / "in.csv", index=False)
    (tmp_path / "link.html").symlink_to(source)
    before = source.read_bytes()
    refusals = {"in.csv": "is the input", "link.html": "is the input", "b.csv": ".html", "a/b.html": "folder"}
    for name, message in refusals.items():
        done = run(source, "-o", tmp_path / name)
        assert done.exit_code == 1 and message in done.output
    assert "--plot names 'z'" in run(source, "-o", tmp_path / "report.html", "--plot", "z").output
    assert source.read_bytes() == before


def test_a_new_row_with_no_observed_time_has_a_report(tmp_path):
    table = gm.example_table(100)[["examined", "age"]]
    row = table[:1].assign(examined=table.examined[:1].mask([True]))
    gm.Imputer(m=2, seed=1).fit(table).impute(row).report(tmp_path / "row.html")
    assert "examined" in (tmp_path / "row.html").read_text("utf-8")
