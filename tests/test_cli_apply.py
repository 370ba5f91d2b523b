"""`gpumixgb impute --save-model` and `gpumixgb apply`."""

import csv
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from test_cli import QUICK, impute, rows_of, run

import gpumixgb as gm
from gpumixgb.io.formats import Dialect
from gpumixgb.io.jobs import read

ROWS = 40
TRAIN = {
    "id": [f"{row:05}" for row in range(ROWS)],
    "x": [repr(row / 7) for row in range(ROWS)],
    "big": [str(2**60 + 2 * row + 1) for row in range(ROWS)],
    "code": ["1", "2", "3", "4"] * 10,
    "zip": ["00123", "10456"] * 20,
    "size": ["1.0", "2", "large", "small", "huge"] * 8,
    "land": ["NA", "DE"] * 20,
    "day": [f"2024-03-{row % 28 + 1:02}" for row in range(ROWS)],
    "stamp": [f"2024-03-01 10:00:{row + 1:02}" for row in range(ROWS)],
    "flag": ["true", "false"] * 20,
    "twice": [""] * ROWS,
}
CELLS = ["10001", "1.50", "007", "2.0", "10456", "1.0", "NA", "2025-01-01", "2025-01-01", "TRUE", "3"]
ROW = dict(zip(TRAIN, CELLS, strict=True))


def write(path, names, *rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([names, *rows])
    return path


def apply(model, source, output, *options):
    result = run("apply", model, source, "-o", output, *options)
    assert result.exit_code == 0, result.output
    return result


def table_of(path):
    return read(path, Dialect(), lambda names: names).table


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    rows = [list(row) for row in zip(*TRAIN.values(), strict=True)]
    rows[0][1] = ""
    options = ["--categorical", "code", "--derived", "twice=2*x"]
    write(folder / "in.csv", TRAIN, *rows)
    impute(folder / "in.csv", folder / "plain.csv", *options)
    impute(folder / "in.csv", folder / "out.csv", *options, "--save-model", folder / "model")
    return folder / "model"


def test_saving_a_model_changes_no_imputation(model):
    assert rows_of(model.with_name("out.csv")) == rows_of(model.with_name("plain.csv"))


@pytest.mark.parametrize("gap", ["", "NA"])
@pytest.mark.parametrize("name", [name for name in TRAIN if name not in ("id", "land")])
def test_one_row_in_any_order_keeps_its_spelling_and_gets_a_donors_value(model, tmp_path, device, name, gap):
    row = dict(reversed((ROW | {"land": "DE", name: gap}).items()))
    apply(model, write(tmp_path / "new.csv", row, row.values()), tmp_path / "out.csv", "--device", device)
    names, *rows = rows_of(tmp_path / "out.csv")
    assert names == [".imp", ".id", *row]
    assert len(rows) == 2
    for cells in rows:
        made = dict(zip(row, cells[2:], strict=True))
        assert made[name] in {"twice": ["3"], "x": ["1.5"]}.get(name, TRAIN[name])  # twice = 2 x
        assert made | {name: gap} == row


@pytest.mark.parametrize("original", [[], ["--original"]])
@pytest.mark.parametrize("suffix", [".parquet", ".xlsx", ".tsv"])
@pytest.mark.parametrize("others", [[], [ROW.values()]], ids=["alone", "among values"])
def test_every_format_gets_the_same_exact_values(model, tmp_path, suffix, others, original):
    if suffix == ".xlsx":
        pytest.importorskip("xlsxwriter")
    source = write(tmp_path / "new.csv", TRAIN, ["00007", *[""] * 10], *others)
    apply(model, source, tmp_path / f"out{suffix}", *original)
    output = tmp_path / f"out{suffix}"
    stored = pq.read_table(output) if suffix == ".parquet" else read(output, Dialect(), list).spelled
    made = stored.to_pylist()[-1 - len(others)]
    assert made["id"] == "00007"
    assert float(made["twice"]) == 2 * float(made["x"])
    for name in list(TRAIN)[2:-1]:
        assert str(made[name]).lower() in map(str.lower, TRAIN[name])
    # As a source of a derived column, x gets a new value, which has passed through 32 bits.
    assert min(abs(float(made["x"]) - float(x)) for x in TRAIN["x"]) < 1e-6


@pytest.mark.parametrize("rows", [[], [ROW.values()], [[""] * 11]], ids=["no row", "one row", "empty row"])
def test_parquet_has_the_training_types_whatever_the_rows(model, tmp_path, rows):
    apply(model, write(tmp_path / "new.csv", TRAIN, *rows), tmp_path / "out.parquet")
    long = pq.read_table(tmp_path / "out.parquet")
    assert len(long) == 2 * len(rows)
    trained = table_of(model.with_name("in.csv")).schema
    assert long.schema.types[2:] == [*trained.types[:-1], pa.float64()]


@pytest.mark.parametrize("end", ["", "\n"])
def test_a_header_alone_gives_a_header(model, tmp_path, end):
    (tmp_path / "new.csv").write_text(",".join(TRAIN) + end)
    apply(model, tmp_path / "new.csv", tmp_path / "out.csv")
    assert rows_of(tmp_path / "out.csv") == [[".imp", ".id", *TRAIN]]


def test_known_and_new_levels_and_unknown_columns_are_kept(model, tmp_path):
    row = ROW | {"size": "tiny", "x": "", "note": "1,5"}
    result = apply(model, write(tmp_path / "new.csv", row, row.values()), tmp_path / "out.csv")
    made = dict(zip(row, rows_of(tmp_path / "out.csv")[1][2:], strict=True))
    assert made | {"x": ""} == row
    assert "'tiny'" in result.stderr
    assert "'note' (not in the model)" in result.stdout


def test_a_long_whole_number_among_floats_is_a_float(model, tmp_path):
    rows = [(ROW | {"x": x}).values() for x in (str(2**60 + 1), "")]
    apply(model, write(tmp_path / "new.csv", ROW, *rows), tmp_path / "out.csv")
    assert rows_of(tmp_path / "out.csv")[1][3] == str(2**60 + 1)


def test_reading_options_apply(model, tmp_path):
    row = ROW | {"x": "1,5", "code": "2,0", "big": "-99,0", "day": "31/01/2025"}
    source = write(tmp_path / "new.csv", row, row.values(), (row | {"day": ""}).values())
    apply(model, source, tmp_path / "out.csv", "--decimal", ",", "--na", "-99", "--date-format", "%d/%m/%Y")
    first, second, *_ = (
        dict(zip(row, cells[2:], strict=True)) for cells in rows_of(tmp_path / "out.csv")[1:]
    )
    assert [first[name] for name in ("x", "code", "day")] == ["1.5", "2.0", "31/01/2025"]
    assert first["big"] in TRAIN["big"]
    assert "-".join(reversed(second["day"].split("/"))) in TRAIN["day"]


def test_parquet_types_widen_or_come_from_the_model(tmp_path):
    count = np.arange(ROWS)
    train = pd.DataFrame({"x": count + 0.5, "n": count + 1000, "when": pd.date_range("2024", periods=ROWS)})
    train = train.assign(level=pd.Categorical(["a", "b"] * 20), code=pd.Categorical([5, 7] * 20))
    gm.Imputer(m=2, nrounds=2, device="cpu").fit(train).save(tmp_path / "model")
    new = pd.DataFrame({"x": pd.array([1, None], "Int64"), "n": pd.array([1, None], "Int8"), "when": None})
    new.assign(level=pd.Categorical(["c", None]), code=pd.Categorical([5, None])).to_parquet(
        tmp_path / "new.pq"
    )
    apply(tmp_path / "model", tmp_path / "new.pq", tmp_path / "out.pq", "--original")
    long = pd.read_parquet(tmp_path / "out.pq")
    assert long.loc[0, ["x", "n", "level", "code"]].tolist() == [1, 1, "c", 5]
    for name in train:
        assert long[name].iloc[-1] in train[name].tolist()


def test_text_is_read_in_a_parquet_models_narrow_types(tmp_path):
    train = pa.table(
        {
            "single": pa.array([0.1, 0.7] * 20, pa.float32()),
            "money": [Decimal("1.10"), Decimal("2.30")] * 20,
            "day": [date(2024, 1, 1), date(2024, 1, 2)] * 20,
        }
    )
    gm.Imputer(m=1, nrounds=2, device="cpu").fit(train).save(tmp_path / "model")
    rows = [["0.3", "", "2024-01-01 10:30:00"], ["", "5.5", ""]]
    apply(tmp_path / "model", write(tmp_path / "new.csv", train.column_names, *rows), tmp_path / "out.pq")
    long = pq.read_table(tmp_path / "out.pq")
    assert long.schema.types[2:4] == train.schema.types[:2]
    assert str(long["day"][0]) == "2024-01-01 10:30:00"


def test_value_labels_are_used_as_in_training(tmp_path):
    readstat = pytest.importorskip("pyreadstat")
    labels = {"sex": {1: "f", 2: "m"}, "scale": {1: "low", 4: "high"}}
    tables = {
        "in.sav": {"sex": [1, 2] * 20, "scale": [1, 2, 3, 4] * 10},
        "new.sav": {"sex": [1, 9, None], "scale": [1, None, 4]},
    }
    for name, table in tables.items():
        readstat.write_sav(pd.DataFrame(table), tmp_path / name, variable_value_labels=labels)
    impute(tmp_path / "in.sav", tmp_path / "out.csv", "--save-model", tmp_path / "model")
    apply(tmp_path / "model", tmp_path / "new.sav", tmp_path / "out.csv")
    first, second, third = (row[2:] for row in rows_of(tmp_path / "out.csv")[1:4])
    assert (first, second[0], third[1]) == (["f", "1"], "9", "4")
    assert second[1] in ("1", "2", "3", "4")
    assert third[0] in ("f", "m")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("impute in.csv -o out.csv --save-model in.csv", "is the input"),
        ("impute in.csv -o out.csv --save-model link", "is the output"),
        ("impute in.csv -o out.csv --save-model none/model", "does not exist"),
        ("impute in.csv -o out.csv --save-model .", "is a folder"),
        ("apply model.csv in.csv -o model.csv", "is the model"),
        ("apply model.csv in.csv -o in.csv", "is the input"),
        ("apply none in.csv -o out.csv", "no model file"),
        ("apply in.csv model.csv -o out.csv", "is no gpumixgb model"),
        ("apply model.csv short.csv -o out.csv", "lack the column 'big'"),
        ("apply model.csv stray.csv -o out.csv", "'x' was fitted as number, but row 2 holds 'true'"),
        ("apply model.csv in.csv -o out.csv --device cuda:99", "Cannot run on cuda:99"),
    ],
)
def test_an_error_comes_before_training_and_changes_no_file(model, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("xgboost.Booster.update", lambda *_: pytest.fail("training began"))
    Path("model.csv").write_bytes(model.read_bytes())
    Path("in.csv").write_bytes(model.with_name("in.csv").read_bytes())
    Path("link").symlink_to("out.csv")
    write(Path("short.csv"), ["id", "x"], ["1", "2"])
    write(Path("stray.csv"), ROW, ROW.values(), (ROW | {"x": "true"}).values(), ROW.values())
    before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.exists()}
    result = run(*arguments.split(), *(QUICK if arguments.startswith("impute") else []))
    assert result.exit_code == 1
    assert message in result.stderr.partition("Error: ")[2]
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.exists()} == before
