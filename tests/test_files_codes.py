"""Codes for a missing value, such as -999, among a column's numbers."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from test_cli import QUICK, impute, run

import gpumixgb as gm
from gpumixgb.device import choose
from gpumixgb.table.column import Column, Kind
from gpumixgb.table.sentinels import suspected_code

RANDOM = np.random.default_rng(0)
AGES, INCOMES = RANDOM.integers(18, 91, 500), RANDOM.lognormal(10, 1, 500).round()


@pytest.mark.parametrize(
    ("values", "added", "code"),
    [
        (AGES, [-999] * 50, -999),
        (AGES, [-9999], -9999),
        (AGES, [997, 998, 999, 999], 999),
        (AGES, [-99, -99, 9999, 9999], -99),
        (AGES / 3, [np.float32(999.9)] * 3, float(np.float32(999.9))),
        (AGES % 2, [9] * 20, 9),
        (INCOMES, [-9] * 20, -9),
        (RANDOM.normal(size=500), [-99] * 5, -99),
        (AGES, [99] * 20, None),
        (np.minimum(INCOMES, 99_999), [], None),
        (INCOMES, [0] * 2000, None),
        (AGES % 3, [8, 8], None),
        (AGES % 19 - 9, [], None),
        (AGES % 12 + 7, [], None),
        (AGES + 79, [], None),
        ([0] * 100, [999] * 5, None),
        ([], [], None),
    ],
)
def test_a_code_is_suspected_but_no_top_code_or_spike_of_zeros(device, values, added, code):
    values = choose(device).asarray(np.concatenate([values, added, [np.nan]]))
    assert suspected_code(Column("x", Kind.NUMBER, values)) == code


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
def test_the_command_stops_at_a_code_until_told_what_it_is(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame({"age": [*AGES[:90], *[-999] * 9, None], "balance": np.arange(100) * 50 - 1999})
    frame.to_csv(name, index=False) if name == "in.csv" else frame.to_parquet(name)
    for command in (["impute", name, "-o", "out.csv", *QUICK], ["compare", name]):
        result = run(*command)
        assert (result.exit_code, "--na age=-999" in result.stderr) == (1, True)
    impute(name, "out.csv", "--na", "age=-999")
    assert pd.read_csv("out.csv")["age"].min() >= 18
    assert pd.read_csv("out.csv")["balance"].tolist() == frame["balance"].tolist() * 2
    assert "-999" not in impute(name, "out.csv", "--not-na", "-999").stderr
    assert (pd.read_csv("out.csv")["age"] == -999).sum() >= 18


def test_a_null_among_a_dictionarys_labels_is_a_gap(device):
    words = pa.array(["a", None, "b", "a"] * 5)
    column = pa.chunked_array(
        [part.dictionary_encode(null_encoding="encode") for part in (words, words[::-1])]
    )
    table = pa.table({"g": column, "x": range(40)})
    imp = gm.impute(table, m=1, seed=1, device=device)
    completed = imp[0]["g"].to_pylist()
    assert imp.filled == {"g": 10}
    assert set(completed) == {"a", "b"}
    assert all(old in (None, new) for old, new in zip(column.to_pylist(), completed, strict=True))
