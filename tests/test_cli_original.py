"""`gpumixgb impute --original`, read back by the other commands and by R's mice."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_cli import impute, rows_of, run

R = """
long <- read.csv("long.csv", stringsAsFactors = as.logical(commandArgs(TRUE)))
mids <- mice::as.mids(long)
write.csv(mice::complete(mids, "long", include = TRUE), "back.csv", row.names = FALSE)
write.csv(summary(mice::pool(with(mids, lm(y ~ x + level + text)))), "fit.csv", row.names = FALSE)
cat(mids$m, colSums(is.na(mids$data)))
"""


@pytest.fixture
def frame(tmp_path, monkeypatch):
    """A table with 3 gaps in its first column, 4 in its second, and so on."""
    monkeypatch.chdir(tmp_path)
    random, rows = np.random.default_rng(0), 60
    frame = pd.DataFrame(random.normal(size=(rows, 2)).round(3), columns=["y", "x"])
    frame["level"] = pd.Categorical(random.choice(["high", "low", "mid"], rows))
    frame["text"] = random.choice(["a, b", 'say "c"'], rows)
    frame["flag"] = pd.array(random.random(rows) < 0.5, "boolean")
    frame["day"] = random.choice(["2024-01-31", "2024-02-29"], rows)
    for count, name in enumerate(frame, 3):
        frame.loc[random.choice(rows, count, replace=False), name] = None
    frame.to_csv("in.csv", index=False)
    frame.to_parquet("in.parquet")
    return frame


@pytest.mark.parametrize("extension", [".csv", ".parquet"])
def test_the_original_rows_come_first_and_change_nothing_else(frame, device, extension):
    load = {".csv": pd.read_csv, ".parquet": pd.read_parquet}[extension]
    impute("in" + extension, "long" + extension, "--original", device=device)
    impute("in" + extension, "plain" + extension, device=device)
    long = load("long" + extension)
    assert long[".imp"].tolist() == np.repeat([0, 1, 2], len(frame)).tolist()
    pd.testing.assert_frame_equal(long.iloc[: len(frame), 2:], load("in" + extension))
    rest = long[len(frame) :].reset_index(drop=True)
    pd.testing.assert_frame_equal(rest, load("plain" + extension), check_dtype=False)


def test_pool_reads_the_gaps_back_where_only_text_had_any(frame):
    frame[["y", "level"]].fillna({"y": 0}).to_csv("in.csv", index=False)
    impute("in.csv", "long.csv", "--original")
    impute("in.csv", "plain.csv")
    results = [run("pool", name, "y ~ level", "--device", "cpu") for name in ("long.csv", "plain.csv")]
    assert results[0].exit_code == 0
    assert results[0].output == results[1].output


def test_a_level_that_r_takes_for_a_gap_is_pointed_out(frame):
    frame[["y"]].assign(country=["NA", "FR"] * 30).to_csv("in.csv", index=False)
    assert "take the level 'NA' of 'country'" in impute("in.csv", "long.csv", "--original").stderr
    assert rows_of(Path("long.csv"))[1][-1] == "NA"


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
@pytest.mark.parametrize(("source", "factors"), [("in.csv", "FALSE"), ("in.parquet", "TRUE")])
def test_mice_reads_the_file_and_pools_alike(frame, source, factors):
    if subprocess.run(["Rscript", "-e", "q(status = !nzchar(system.file(package = 'mice')))"]).returncode:
        pytest.skip("R's mice is not installed")
    impute(source, "long.csv", "--original")
    Path("check.R").write_text(R)
    done = subprocess.run(["Rscript", "check.R", factors], capture_output=True, text=True)
    assert done.stdout == "2 3 4 5 6 7 8", done.stderr
    pd.testing.assert_frame_equal(pd.read_csv("back.csv"), pd.read_csv("long.csv"), check_like=True)
    assert run("pool", "long.csv", "y ~ x + level + text", "-o", "ours.csv").exit_code == 0
    ours, theirs = pd.read_csv("ours.csv"), pd.read_csv("fit.csv")
    np.testing.assert_allclose(ours[["estimate", "std_error"]], theirs[["estimate", "std.error"]], rtol=1e-8)
