"""Excel, Stata, SPSS and SAS files, through the extra `files`."""

import gzip
import sys
from datetime import date, datetime, timedelta
from decimal import Decimal
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from test_cli import QUICK, impute, run

import gpumixgb as gm
from gpumixgb import InputError
from gpumixgb.io.formats import Dialect
from gpumixgb.io.jobs import read
from gpumixgb.io.output import write_tables

ROWS = [
    ["n", "x", "g", "day", "ok", "zip"],
    [1, 1.5, "a", date(2024, 1, 31), True, "00123"],
    [12345678901, None, "b", None, False, None],
    [3, -2.25, None, date(2024, 2, 29), None, "04567"],
]
VALUES = {name: values for name, *values in zip(*ROWS, strict=True)}
WRITERS = {".dta": "write_dta", ".sav": "write_sav", ".xpt": "write_xport"}


@pytest.fixture(autouse=True)
def folder(require, tmp_path, monkeypatch):
    require(all(map(find_spec, ["pyreadstat", "python_calamine", "xlsxwriter"])), "The extra `files`")
    monkeypatch.chdir(tmp_path)


def table_of(name, **dialect):
    return read(Path(name), Dialect(**dialect), lambda names: []).table


def workbook(rows, name="in.xlsx", at=(0, 0), edit=lambda sheet: None, **others):
    with import_module("xlsxwriter").Workbook(name, {"default_date_format": "dd/mm/yy"}) as book:
        for title, cells in {**others, "data": rows}.items():
            sheet = book.add_worksheet(title)
            for number, row in enumerate(cells):
                sheet.write_row(at[0] + number, at[1], row)
        edit(sheet)
    return name


def dataset(columns, name, **described):
    getattr(import_module("pyreadstat"), WRITERS[Path(name).suffix])(pd.DataFrame(columns), name, **described)
    return name


def cells_of(name):
    book = import_module("python_calamine").CalamineWorkbook.from_path(name)
    return book.get_sheet_by_index(0, load_merged_cells=False).to_python(empty_as_none=True)


def changed(row, column, value):
    rows = [list(each) for each in ROWS]
    rows[row][column] = value
    return rows


@pytest.mark.parametrize(
    ("rows", "saved", "dialect"),
    [
        pytest.param(ROWS, {"name": "IN.XLSX"}, {}, id="clean"),
        pytest.param(ROWS, {"at": (2, 1)}, {}, id="margins"),
        pytest.param([*ROWS[:2], [], *ROWS[2:]], {}, {}, id="empty-row"),
        pytest.param([["Survey"], *ROWS], {"at": (1, 0)}, {"skip_rows": 2}, id="title"),
        pytest.param([["Survey"], [], *ROWS, [], ["Source: us"]], {"at": (1, 1)}, {}, id="title-and-note"),
        pytest.param(ROWS, {"name": "in.xls"}, {}, id="misnamed"),
        pytest.param(ROWS, {"notes": [["Read me"]]}, {}, id="sheet-of-notes"),
        pytest.param(ROWS, {"blank": []}, {}, id="empty-sheet"),
        pytest.param(ROWS, {"notes": [["Read me"]]}, {"sheet": "data"}, id="two-sheets"),
        pytest.param(changed(2, 1, "n/a"), {}, {}, id="word"),
        pytest.param(changed(2, 1, -99), {}, {"na": ["-99"]}, id="code"),
        pytest.param(changed(1, 1, "1,5"), {}, {"decimal": ","}, id="number-as-text"),
        pytest.param(ROWS, {"edit": lambda s: s.write_formula("B3", "=NA()", None, "#N/A")}, {}, id="error"),
        pytest.param(ROWS, {"edit": lambda s: s.write_formula("B2", "=3/2", None, 1.5)}, {}, id="formula"),
    ],
)
def test_a_sheet_as_people_save_it_reads_like_the_clean_one(rows, saved, dialect):
    table = table_of(workbook(rows, **saved), **dialect)
    assert table.to_pydict() == VALUES
    assert table["n"].type == pa.int64()


def test_a_cell_merged_down_a_column_is_no_gap():
    name = workbook(ROWS, edit=lambda sheet: sheet.merge_range("C3:C4", "b"))
    assert table_of(name)["g"].to_pylist() == ["a", "b", "b"]


@pytest.mark.parametrize(
    ("rows", "saved", "dialect", "message"),
    [
        ([], {}, {}, "empty"),
        (ROWS[:1], {}, {}, "no rows"),
        ([["Survey"], *ROWS], {}, {"skip_rows": 0}, "--skip-rows"),
        (ROWS, {"edit": lambda sheet: sheet.write_formula("B3", "=A3*2", None, "")}, {}, "B3 has no saved"),
        (ROWS, {"edit": lambda sheet: sheet.write_formula("B3", "=A3*2")}, {}, "B3 has no saved"),
        (ROWS, {"notes": [["a", "b"]]}, {}, r"\['notes', 'data'\]. Give the --sheet"),
        (ROWS, {}, {"sheet": "Data"}, r"the sheets are \['data'\]"),
        (ROWS, {}, {"sep": ";"}, "--sep does not apply"),
        (changed(2, 1, "unknown"), {}, {}, "'x' looks like numbers, but row 2 holds 'unknown'"),
        (ROWS, {"edit": lambda sheet: sheet.write_formula("B3", "=1/0", None, "#DIV/0!")}, {}, "#DIV/0!"),
    ],
)
def test_a_doubtful_sheet_is_refused_with_the_cause(rows, saved, dialect, message):
    with pytest.raises(InputError, match=message):
        table_of(workbook(rows, **saved), **dialect)


@pytest.mark.parametrize("extension", WRITERS)
def test_a_dataset_reads_like_the_clean_file(extension):
    values = {name: VALUES[name] for name in ("n", "x", "g", "day", "zip")}
    values["stamp"] = [datetime(2024, 1, 31, 10, 30), None, datetime(1950, 1, 1)]
    table = table_of(dataset(values, "in" + extension))
    assert table.to_pydict() == values
    assert table["n"].type == pa.int64()
    codes = {"x": ["250.10", "250.1", "1E3", "NA"]}
    assert table_of(dataset(codes, "in" + extension)).to_pydict() == codes


def test_digits_stored_as_text_in_a_sheet_stay_text():
    rows = [["icd", "site", "y"], *[["250.10", "10", 1], ["250.1", "20", None], ["250.1", None, 2]] * 9]
    impute(workbook(rows), "out.xlsx")
    assert [row[2:4] for row in cells_of("out.xlsx")[1:3]] == [["250.10", "10"], ["250.1", "20"]]


def test_a_hidden_sheet_needs_no_option():
    with import_module("xlsxwriter").Workbook("in.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["x", 1, 2])
        (lists := book.add_worksheet()).write(0, 0, "yes")
        lists.hide()
    assert table_of("in.xlsx").to_pydict() == {"x": [1, 2]}


def test_times_are_read_as_stored():
    name = dataset({"stay": [108_000, 60]}, "in.sav", variable_format={"stay": "TIME8"})
    assert table_of(name)["stay"].to_pylist() == [timedelta(hours=30), timedelta(minutes=1)]
    name = dataset({"d": [1_893_456_000]}, "in.xpt", variable_format={"d": "DTDATE9."})
    assert table_of(name)["d"].to_pylist() == [datetime(2020, 1, 1)]
    name = dataset({"d": [6.3e12, 13_797_216_000]}, "in.sav", variable_format={"d": "DATETIME20"})
    with pytest.raises(InputError, match="--na 'd=6300000000000'"):
        table_of(name)
    assert table_of(name, na=["d=6300000000000"])["d"].to_pylist() == [None, datetime(2020, 1, 1)]


def test_parquet_keeps_far_dates_and_an_order():
    times = {"far": [datetime(9999, 12, 31)], "fine": pa.array([1], pa.timestamp("ns"))}
    pq.write_table(pa.table(times), "in.pq", use_deprecated_int96_timestamps=True, store_schema=False)
    assert table_of("in.pq") == pa.table(times)
    pd.DataFrame({"o": pd.Categorical([3, 1, 2], ordered=True)}).to_parquet("in.pq")
    assert table_of("in.pq").to_pandas()["o"].dtype == pd.CategoricalDtype([1, 2, 3], ordered=True)


@pytest.mark.parametrize(("output", "lead"), [("out.dta", "mi_m"), ("out.sav", "Imputation_")])
@pytest.mark.parametrize("source", ["in.dta", "in.sav"])
def test_codes_and_labels_come_back_in_stata_and_spss_files(source, output, lead):
    columns = {"g": [10, 20, None, 20] * 10, "pain": [0, 3, 10, None] * 10, "y": [None, *np.arange(39) / 7]}
    labels = {"g": {10: "low", 20: "high", 30: "unused"}, "pain": {0: "none", 10: "worst"}}
    titles = {"g": "Grade", "pain": "Pain, 0 to 10", "y": None}
    impute(dataset(columns, source, variable_value_labels=labels, column_labels=titles), output)
    long, meta = getattr(import_module("pyreadstat"), f"read_{output[-3:]}")(output)
    assert (meta.variable_value_labels, meta.column_labels[2:]) == (labels, list(titles.values()))
    assert long[[lead, "mi_id"]].to_numpy().tolist() == [[m, row + 1] for m in range(3) for row in range(40)]
    pd.testing.assert_frame_equal(long.iloc[:40, 2:].astype(float), pd.DataFrame(columns).astype(float))
    assert set(long["g"][40:]) == {10, 20}
    impute(source, "out.parquet")
    fits = [run("pool", name, "y ~ g + pain", "--device", "cpu").stdout for name in (output, "out.parquet")]
    assert "g[T.high]" in fits[0]
    assert fits[0] == fits[1]


def test_names_that_stata_does_not_allow_become_labels(caplog):
    names = ["body mass", "body_mass", "1st", "if", "x" * 40]
    write_tables([pa.table([pa.array(["a"]).dictionary_encode()] * 5, names)], Path("out.dta"))
    meta = import_module("pyreadstat").read_dta("out.dta")[1]
    assert meta.column_names == ["body_mass", "body_mass_2", "v_1st", "v_if", "x" * 31]
    assert meta.column_labels == names
    assert "'if' is written as 'v_if'" in caplog.text


@pytest.mark.parametrize("extension", [".dta", ".sav"])
def test_fully_labelled_codes_are_categories_and_a_scale_stays_a_number(extension, caplog):
    columns = {"kids": [10, 2, 1, 9, None], "same": [1, 2, 1, 2, 1], "pain": [0, 3, 10, 99, 5]}
    labels = {
        "kids": {1: "NA", 2: "2", 5: "unused", 9: "Refused", 10: "3+"},
        "same": {1: "x", 2: "x"},
        "pain": {0: "none", 10: "worst", 99: "Refused"},
    }
    name = dataset(columns, "in" + extension, variable_value_labels=labels)
    table = table_of(name)
    assert table["kids"].chunk(0).dictionary.to_pylist() == ["NA", "2", "Refused", "3+"]
    assert table["same"].to_pylist()[:2] == ["x", "x (2)"]
    assert table["pain"].to_pylist() == columns["pain"]
    assert "'pain' keeps its codes" in caplog.text
    for na in (["Refused"], ["9", "99"]):
        table = table_of(name, na=na)
        assert table["kids"].to_pylist() == ["3+", "2", "NA", None, None]
        assert table["pain"].to_pylist() == [0, 3, 10, None, 5]


def test_spss_missing_codes_text_codes_and_order():
    name = dataset(
        {"age": [30, 998, 999, 41], "grade": [2, 1, -1, 2], "sex": ["m", "f", "?", "f"]},
        "in.sav",
        variable_value_labels={
            "age": {999: "Refused"},
            "grade": {-1: "Refused", 1: "low", 2: "high"},
            "sex": {"m": "male", "f": "female"},
        },
        missing_ranges={"age": [{"lo": 990, "hi": 999}], "grade": [-1], "sex": ["?"]},
        variable_measure={"grade": "ordinal"},
    )
    table = table_of(name)
    assert table.to_pydict() == {
        "age": [30, None, None, 41],
        "grade": ["high", "low", None, "high"],
        "sex": ["male", "female", None, "female"],
    }
    assert (table["grade"].type.ordered, table["sex"].type.ordered) == (True, False)


def test_stata_missing_codes_display_formats_and_single_floats():
    name = dataset(
        {"g": [1, "a", 2], "day": [0, 1, None], "stamp": [1000.0, None, 0]},
        "in.dta",
        variable_value_labels={"g": {1: "no", 2: "yes", "a": "Refused"}},
        missing_user_values={"g": ["a"]},
        variable_format={"day": "%tdDD/NN/CCYY", "stamp": "%tcDDmonCCYY_HH:MM"},
    )
    assert table_of(name).to_pydict() == {
        "g": ["no", None, "yes"],
        "day": [date(1960, 1, 1), date(1960, 1, 2), None],
        "stamp": [datetime(1960, 1, 1, 0, 0, 1), None, datetime(1960, 1, 1)],
    }
    pd.DataFrame({"x": np.float32([5.1, 2])}).to_stata("single.dta", write_index=False)
    assert table_of("single.dta").to_pydict() == {"x": [float(np.float32(5.1)), 2]}


def test_a_sas_catalog_gives_the_labels():
    # Written by ReadStat's C library, with the one format SEXF.
    packed = Path(__file__).parent / "stored" / "formats.sas7bcat.gz"
    Path("formats.sas7bcat").write_bytes(gzip.decompress(packed.read_bytes()))
    with pytest.raises(InputError, match="No column has a format of the --catalog"):
        table_of(dataset({"sex": [2, 1]}, "in.xpt"), catalog=Path("formats.sas7bcat"))
    name = dataset(
        {"sex": [2, 1], "born": [0, 31]}, "in.xpt", variable_format={"sex": "SEXF8.", "born": "MONYY7."}
    )
    assert table_of(name, catalog=Path("formats.sas7bcat")).to_pydict() == {
        "sex": ["female", "male"],
        "born": [date(1960, 1, 1), date(1960, 2, 1)],
    }


def test_the_encoding_of_an_old_stata_file_can_be_given():
    pd.DataFrame({"x": ["é".encode().decode("latin-1")]}).to_stata("in.dta", version=114, write_index=False)
    assert table_of("in.dta", encoding="utf8")["x"].to_pylist() == ["é"]
    assert table_of("in.dta", encoding="latin-1")["x"].to_pylist() == ["Ã©"]


def test_every_format_gives_the_same_imputations():
    frame = gm.example_table(60)[["age", "bmi", "region", "visits"]].astype({"region": object})
    frame = frame.astype({"age": float, "visits": float}).round(2)
    frame.to_csv("in.csv", index=False, float_format="%g")
    rows = [list(frame), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]
    impute("in.csv", "clean.csv")
    for name in [workbook(rows), *(dataset(frame, "in" + extension) for extension in WRITERS)]:
        impute(name, "out.csv")
        assert Path("out.csv").read_text() == Path("clean.csv").read_text()


@pytest.mark.parametrize("options", [[], ["--pmm-type", "none"]])
def test_labels_reach_each_output(options):
    columns = {"g": [1, 2, None, 2] * 10, "y": [None, *np.arange(39) / 7]}
    name = dataset(columns, "in.sav", variable_value_labels={"g": {1: "low", 2: "high"}})
    for output in ("out.csv", "out.xlsx", "out.parquet"):
        impute(name, output, *options)
        assert set(table_of(output)["g"].to_pylist()) == {"low", "high"}
    assert pq.read_table("out.parquet")["g"].chunk(0).dictionary.to_pylist() == ["low", "high"]


def test_each_command_reads_and_writes_workbooks():
    assert run("example", "-o", "in.xlsx", "--rows", 80).exit_code == 0
    sheet = ["--sheet", "Sheet1", "--device", "cpu"]
    impute("in.xlsx", "long.xlsx", "--original", *sheet)
    assert run("pool", "long.xlsx", "pressure ~ age", "-o", "fit.xlsx", *sheet).exit_code == 0
    assert [row[0] for row in cells_of("fit.xlsx")] == ["term", "Intercept", "age"]
    assert run("report", "long.xlsx", "-o", "page.html", "--plot", "bmi", *sheet).exit_code == 0
    brief = ["--methods", "naive", "--repeats", 1, "--permutations", 0, "--projections", 10]
    assert run("compare", "in.xlsx", "-o", "runs.xlsx", *brief, *sheet).exit_code == 0
    assert "nrmse" in cells_of("runs.xlsx")[0]


def test_written_text_stays_text():
    texts = ["=1+1", "{=A1}", "+1", "@x", "https://example.org", "00123", "1e5", "TRUE", "2024-01-31"]
    texts += [" a ", "a\r\nb\x01", "_x0041_", "<r>a & b</r>", "é" * 32_767]
    write_tables([pa.table({"=name": texts})], Path("out.xlsx"))
    assert cells_of("out.xlsx") == [[text] for text in ["=name", *texts]]
    with ZipFile("out.xlsx") as archive:
        xml = archive.read("xl/worksheets/sheet1.xml")
    assert b"<f" not in xml
    assert b"<hyperlink" not in xml


@pytest.mark.parametrize(
    ("values", "cells"),
    [
        ([0.1 + 0.2, 1e-300, float("nan"), float("inf")], [0.1 + 0.2, 1e-300, None, "inf"]),
        ([10**15 - 1, 10**15 + 1, -(2**60)], [10**15 - 1, str(10**15 + 1), str(-(2**60))]),
        ([Decimal("1.25"), Decimal("12345678901234567.25")], [1.25, "12345678901234567.25"]),
        ([date(2024, 2, 29), date(1899, 1, 1)], [date(2024, 2, 29), "1899-01-01"]),
        (
            [datetime(2024, 1, 31, 10, 0, 1), datetime(2024, 1, 31, 10, 0, 1, 5)],
            [datetime(2024, 1, 31, 10, 0, 1), "2024-01-31 10:00:01.000005"],
        ),
        (pa.array([0], pa.timestamp("s", "UTC")), ["1970-01-01 00:00:00Z"]),
        ([True, None], [True, None]),
    ],
)
def test_a_value_that_excel_would_change_is_written_as_text(values, cells):
    write_tables([pa.table({"n": range(len(cells)), "x": values})], Path("out.xlsx"))
    assert [row[1] for row in cells_of("out.xlsx")[1:]] == cells


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tall.csv -o out.xlsx", "1,050,000 rows"),
        ("tall.csv -o out.xlsx --m 4 --original", "1,050,000 rows"),
        ("wordy.csv -o out.xlsx", "'b' holds a text of 32,768 characters"),
        ("wordy.csv -o out.xpt", "no format that can be written"),
        ("wordy.csv -o out.xls", ".xlsx"),
        ("wordy.csv -o out.csv --sheet a", "--sheet does not apply"),
        ("bad.sas7bdat -o out.csv --catalog none", "--catalog 'none' does not exist"),
        *((f"bad{end} -o out.csv", "Cannot read") for end in [".xlsx", ".ods", ".sas7bdat", *WRITERS]),
    ],
)
def test_what_cannot_be_read_or_held_is_refused_before_training(monkeypatch, arguments, message):
    monkeypatch.setattr(gm, "impute", lambda *_, **__: pytest.fail("training began"))
    Path("tall.csv").write_text("a,b\n" + "1,\n,2\n" * 105_000)
    Path("wordy.csv").write_text(f"a,b\n1,{'x' * 32_768}\n,y\n")
    if arguments.startswith("bad"):
        Path(arguments.split()[0]).write_text("a,b\n1,2\n")
    result = run("impute", *arguments.split())
    assert result.exit_code == 1
    assert message in result.stderr


@pytest.mark.parametrize("files", ["in.xlsx -o out.csv", "in.sav -o out.csv", "in.csv -o out.xlsx"])
def test_without_the_extra_the_error_gives_the_install_command(monkeypatch, files):
    for name in ("pyreadstat", "python_calamine", "xlsxwriter"):
        monkeypatch.setitem(sys.modules, name, None)
    Path(files.split()[0]).touch()
    assert 'pip install ".[files]"' in run("impute", *files.split()).stderr


def test_a_full_disk_leaves_the_earlier_workbook(monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    Path("in.csv").write_text("a,b\n1,2\n,3\n2,4\n")
    Path("out.xlsx").write_text("earlier")
    monkeypatch.setattr(ZipFile, "write", full)
    result = run("impute", "in.csv", "-o", "out.xlsx", *QUICK)
    assert "Cannot write 'out.xlsx': No space left" in result.stderr
    assert Path("out.xlsx").read_text() == "earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "out.xlsx"]


@pytest.mark.parametrize("name", ["out.dta", "out.sav"])
def test_what_a_dataset_would_change_is_written_as_text(name):
    levels = pa.array(["日" * 50 + "a", "日" * 50 + "b"]).dictionary_encode()
    money = pa.array([Decimal("1.10"), None], pa.decimal128(38, 2))
    table = pa.table({"big": [2**60 + 1, 1], "g": levels, "money": money, "日" * 200: ["é" * 3000, None]})
    write_tables([table], Path(name))
    assert list(table_of(name).to_pydict().values()) == [
        [str(2**60 + 1), "1"],
        levels.to_pylist(),
        [1.1, None],
        ["é" * 3000, None],
    ]
