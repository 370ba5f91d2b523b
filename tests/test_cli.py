"""`gpumixgb impute` and `example`, from file to file."""

import csv
import re
import subprocess
import sys
from decimal import Decimal
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import gpumixgb as gm
from gpumixgb.cli import app

QUICK = ["--m", 2, "--maxit", 1, "--nrounds", 2, "--seed", 1, "--no-progress"]
ROWS = 40


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def impute(source, output, *options, device="cpu"):
    result = run("impute", source, "-o", output, *QUICK, "--device", device, *options)
    assert result.exit_code == 0, result.output
    return result


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter="\t" if path.suffix == ".tsv" else ","))


@pytest.fixture
def awkward(tmp_path):
    """A CSV file whose every column has a spelling to lose, and a gap in each but the id."""
    random = np.random.default_rng(0)
    columns = {
        "id": [f"{row:05}" for row in range(ROWS)],
        "float": [f"{value:.17g}" for value in random.normal(size=ROWS)],
        "price": [f"{value:.2f}" for value in random.integers(0, 30, ROWS) / 2],
        "big": [str(2**60 + 2 * row + 1) for row in range(ROWS)],
        "zip": ["00123", "04567"] * (ROWS // 2),
        "day": [f"2024-03-{row % 28 + 1:02}" for row in range(ROWS)],
        "stamp": [f"2024-03-01T10:00:{row:02}+02:00" for row in range(ROWS)],
        "flag": ["TRUE", "FALSE"] * (ROWS // 2),
        "[bold]level[/x], é": ["None", "NA", 'two\n"lines"', " a,b "] * (ROWS // 4),
    }
    for position, cells in enumerate(list(columns.values())[1:]):
        cells[position] = cells[position + 20] = ""
    path = tmp_path / "in [1].csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


@pytest.mark.parametrize(("name", "options"), [("out.csv", []), ("out.tsv", ["--pmm-type", "none"])])
def test_every_observed_spelling_survives(awkward, tmp_path, device, name, options):
    impute(awkward, tmp_path / name, *options, device=device)
    (header, *before), (names, *after) = rows_of(awkward), rows_of(tmp_path / name)
    assert names == [".imp", ".id", *header]
    assert [row[:2] for row in after] == [[str(i), str(j + 1)] for i in (1, 2) for j in range(ROWS)]
    for position in range(len(header)):
        own = [row[position] for row in before]
        completed = [row[position + 2] for row in after]
        assert all(new and old in ("", new) for old, new in zip(own * 2, completed, strict=True))
        if header[position] == "stamp":  # Other columns determine it, so it gets new values.
            assert all(re.fullmatch(r"2024-03-01T\d\d:\d\d:\d\d\+02:00", cell) for cell in completed)
        else:
            assert options or set(completed) <= set(own)


def test_text_to_parquet_is_typed(awkward, tmp_path):
    impute(awkward, tmp_path / "out.parquet")
    table = pq.read_table(tmp_path / "out.parquet")
    types = " ".join(map(str, table.schema.types[2:10]))
    assert types == "large_string double double int64 large_string date32[day] timestamp[us, tz=UTC] bool"
    assert (table["id"][0].as_py(), table["big"][0].as_py()) == ("00000", 2**60 + 1)
    assert table.columns[-1][3].as_py() == " a,b "
    assert not any(column.null_count for column in table.columns)


def test_summary_names_the_filled_and_the_passed_through(awkward, tmp_path, device):
    result = impute(awkward, tmp_path / "out.csv", "--progress", device=device)
    lines = [line.split() for line in result.stdout.splitlines()]
    assert ["big", "integer", "2"] in lines
    assert ["[bold]level[/x],", "é", "text", "2"] in lines
    assert "Passed through: 'id'" in result.stdout
    assert f"Device: {device}" in result.stdout
    assert "left" in result.stderr


def test_the_summary_gives_the_warnings_and_no_r_hat(awkward, tmp_path, monkeypatch):
    monkeypatch.setattr(gm.Imputations, "warnings", ["The chains disagree."])
    result = impute(awkward, tmp_path / "out.csv", "--maxit", 3)
    assert "Note: The chains disagree." in result.stderr
    assert "R-hat" not in result.stdout


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet"])
def test_a_full_disk_leaves_the_earlier_output(awkward, tmp_path, monkeypatch, name):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / name).write_text("earlier")
    monkeypatch.setattr("os.fsync", full)
    result = run("impute", awkward, "-o", tmp_path / name, *QUICK)
    assert result.exit_code == 1
    assert "No space left" in result.stderr
    assert (tmp_path / name).read_text() == "earlier"
    assert set(tmp_path.iterdir()) == {awkward, tmp_path / name}


def test_the_command_gives_what_the_library_gives(tmp_path, device):
    assert run("example", "-o", tmp_path / "in.parquet", "--rows", 80).exit_code == 0
    options = ["--method", "mixgb-boot", "--no-bootstrap", "--pmm-type", 1, "--pmm-k", 3, "--initial", "mean"]
    options += ["--exclude", "examined,age", "--categorical", "visits", "--xgb-params", '{"eta": 0.9}']
    impute(tmp_path / "in.parquet", tmp_path / "out.parquet", *options, device=device)
    same = {"method": "mixgb-boot", "bootstrap": False, "pmm_type": 1, "pmm_k": 3, "initial": "mean"}
    same |= {"exclude": ["examined", "age"], "categorical": ["visits"], "xgb_params": {"eta": 0.9}}
    imp = gm.impute(gm.example_table(80), m=2, maxit=1, nrounds=2, seed=1, device=device, **same)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), imp.long())


@pytest.mark.parametrize("options", [[], ["--pmm-type", "none"]])
def test_parquet_keeps_its_types(tmp_path, device, options):
    gaps, count = np.arange(ROWS) % 7 == 3, np.arange(ROWS)
    table = pa.table(
        {
            "small": pa.array(count.astype("int8"), mask=gaps),
            "big": pa.array(count.astype("uint64") + 2**63, mask=gaps),
            "nan": pa.array(np.where(gaps, np.nan, count / 3).astype("float32")),
            "when": pa.array(count, pa.timestamp("ns", "Europe/Paris"), mask=gaps),
            "money": pa.array([Decimal(int(n)) / 4 for n in count], pa.decimal128(9, 2), mask=gaps),
            "level": pa.array(["a", "b"] * (ROWS // 2), mask=gaps).dictionary_encode(),
            "view": pa.array(["a", "b"] * (ROWS // 2), pa.string_view(), mask=gaps),
            "list": [[1, 2]] * ROWS,
        },
        metadata={"study": "pilot"},
    )
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=16)
    impute(tmp_path / "in.parquet", tmp_path / "out.parquet", *options, device=device)
    second = pq.read_table(tmp_path / "out.parquet").drop_columns([".imp", ".id"]).slice(ROWS)
    assert (second.schema, second.schema.metadata) == (table.schema, table.schema.metadata)
    assert list(compress(second.to_pylist(), ~gaps)) == list(compress(table.to_pylist(), ~gaps))
    assert not second.drop_columns("when").to_pandas().isna().any(axis=None)
    assert not second["when"].null_count


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([np.nan, *range(ROWS - 1)], name="key"),
        pd.RangeIndex(100, 100 + 2 * ROWS, 2),
        pd.MultiIndex.from_product([["a", "b"], range(ROWS // 2)]),
    ],
    ids=["gap", "range", "levels"],
)
def test_a_pandas_index_is_neither_filled_nor_lost(tmp_path, index):
    pd.DataFrame({"x": [np.nan, *range(ROWS - 1)], "y": range(ROWS)}, index).to_parquet(tmp_path / "in.pq")
    impute(tmp_path / "in.pq", tmp_path / "out.pq")
    long = pd.read_parquet(tmp_path / "out.pq")
    pd.testing.assert_index_equal(long.index, index.append(index))
    assert list(long) == [".imp", ".id", "x", "y"]
    assert long.notna().all(axis=None)


def test_repeated_names_and_row_names_come_back(tmp_path):
    lines = [",x,x", "r0,,a", "r1,1,", *(f"r{row},{row},b" for row in range(2, ROWS))]
    (tmp_path / "in.csv").write_text("\n".join(lines))
    impute(tmp_path / "in.csv", tmp_path / "out.csv")
    header, first, second, *_ = rows_of(tmp_path / "out.csv")
    assert header == [".imp", ".id", "", "x", "x"]
    assert first[2] == "r0"
    assert first[3].isdigit()
    assert second[4] in ("a", "b")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("none.csv -o out.csv", "'none.csv' does not exist"),
        ("in.csv -o ./in.csv", "is the input"),
        ("in.csv -o none/out.csv", "does not exist"),
        ("in.csv -o out.csv --m 0", "m must be"),
        ("in.csv -o out.csv --exclude [/b]", "[/b]"),
        ("in.csv -o out.csv --device cuda:99", "Cannot run on cuda:99"),
        ("in.csv -o out.csv --xgb-params eta", "JSON"),
        ("in.csv -o out.csv --encoding klingon", "--encoding"),
        ("long.csv -o out.csv", "'.imp'"),
        ("damaged.parquet -o out.parquet", "Cannot read 'damaged.parquet'"),
        ("nested.parquet -o out.csv", "Write a .parquet"),
    ],
)
def test_an_error_is_one_message_before_any_training(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("xgboost.Booster.update", lambda *_: pytest.fail("training began"))
    Path("in.csv").write_text("a,b\n1,2\n,3\n")
    Path("long.csv").write_text(".imp,b\n1,2\n1,\n")
    Path("damaged.parquet").write_text("PAR1")
    pq.write_table(pa.table({"a": [[1]], "b": [1]}), "nested.parquet")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run("impute", *arguments.split())
    assert result.exit_code in (1, 2)
    assert message in result.stderr.partition("Error: ")[2]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "gpumixgb", "impute", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=Path(__file__).parents[1])
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--pmm-type" in done.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "pyarrow", "xgboost", "cupy"}


@pytest.mark.cudf
def test_plain_parquet_goes_through_cudf_and_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("gpumixgb.io.jobs.read", lambda *_: pytest.fail("Arrow read the file"))
    count = np.arange(ROWS)
    frame = pd.DataFrame(
        {
            "big": pd.array(count + 2**60 + 1, "Int64"),
            "small": pd.array(count, "UInt8"),
            "float": count / 7,
            "single": (count / 3).astype("float32"),
            "flag": pd.array(count % 3 == 0, "boolean"),
            "text": ["é", "NA"] * (ROWS // 2),
        }
    )
    for position in range(frame.shape[1]):
        frame.iloc[position, position] = None
    frame.to_parquet(tmp_path / "in [1].parquet")
    impute(tmp_path / "in [1].parquet", tmp_path / "out.parquet", device="cuda")
    long = pd.read_parquet(tmp_path / "out.parquet")
    assert long[[".imp", ".id"]].to_numpy().tolist() == [[i, j + 1] for i in (1, 2) for j in range(ROWS)]
    assert long.notna().all(axis=None)
    second = long.iloc[ROWS:, 2:].reset_index(drop=True)
    pd.testing.assert_frame_equal(second[frame.shape[1] :], frame[frame.shape[1] :], check_exact=True)
    types = [pq.read_schema(tmp_path / name).types for name in ("in [1].parquet", "out.parquet")]
    assert types[1][2:] == types[0]
