"""Reading files as people save them, and writing them whole."""

import csv
import gzip
import os
from datetime import date, datetime

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumixgb import InputError
from gpumixgb.io.formats import Dialect
from gpumixgb.io.jobs import read
from gpumixgb.io.output import check_output, write_tables
from gpumixgb.io.source import distinct, listed

CLEAN = "n,x,g,day,ok\n1,1.5,a,2024-01-31,true\n2,,b,,false\n3,-2.25,,2024-02-29,\n"
VALUES = {
    "n": [1, 2, 3],
    "x": [1.5, None, -2.25],
    "g": ["a", "b", None],
    "day": [date(2024, 1, 31), None, date(2024, 2, 29)],
    "ok": [True, False, None],
}


@pytest.fixture
def parsed(tmp_path):
    def parsed(content, name="in.csv", as_text=(), **dialect):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(path, Dialect(**dialect), lambda names: list(as_text)).table.to_pydict()

    return parsed


def column(*cells):
    return "n,x\n" + "".join(f"{row},{cell}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("content", "dialect"),
    [
        pytest.param(CLEAN, {}, id="clean"),
        pytest.param(CLEAN.replace("\n", "\r\n"), {}, id="windows"),
        pytest.param(CLEAN.replace("\n", "\r"), {}, id="old-mac"),
        pytest.param("\ufeff" + CLEAN.rstrip(), {}, id="byte-order-mark"),
        pytest.param(CLEAN.replace(",", ";"), {}, id="semicolons"),
        pytest.param(CLEAN.replace(",", "\t"), {}, id="tabs"),
        pytest.param(CLEAN.replace(",", " , "), {}, id="spaces"),
        pytest.param(CLEAN.replace("\n", ",\n"), {}, id="trailing-separator"),
        pytest.param("\n" + CLEAN.replace("\n2", "\n\n  \n2") + ",,,,\n\n", {}, id="empty-rows"),
        pytest.param(CLEAN.replace("2,,b,,", "2,NA,b,N/A,").replace("true", "TRUE"), {}, id="words"),
        pytest.param(
            CLEAN.replace("2,,", "2,-99.0,").replace("5,,", "5,?,"), {"na": ["-99", "?"]}, id="codes"
        ),
        pytest.param(CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}, id="decimal-comma"),
        pytest.param("Survey, 2024\n\n" + CLEAN, {"skip_rows": 2}, id="title"),
        pytest.param(",,,,\n,,,,\n" + CLEAN, {}, id="empty-rows-above"),
        pytest.param(CLEAN.replace(",", "\t"), {"sep": "\\t"}, id="tab-as-typed"),
        pytest.param(CLEAN.replace(",", " "), {"sep": " "}, id="split-by-spaces"),
        pytest.param(CLEAN.replace("2,,", "2,NAN,"), {}, id="not-a-number"),
        pytest.param(
            CLEAN.replace("2,,", "2,-9.90,").replace(",", ";").replace(".", ","),
            {"decimal": ",", "na": ["-9,9"]},
            id="code-with-decimal-comma",
        ),
        pytest.param(CLEAN.encode("utf-16"), {"encoding": "utf-16"}, id="utf-16"),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(parsed, content, dialect):
    assert parsed(content, **dialect) == VALUES


@pytest.mark.parametrize("name", ["IN.CSV.GZ", "in.txt.gz"])
def test_gzip_and_capitals_in_the_extension(parsed, name):
    assert parsed(gzip.compress(CLEAN.encode()), name) == VALUES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("Survey\n\n" + CLEAN, "--skip-rows"),
        ("Survey,,,,\n" + CLEAN, "--skip-rows"),
        ("Survey,of,the,year,2024\n" + CLEAN, "row 1 holds 'n'"),
        ("5,1.5,a\n2,0.5,a\n3,,b\n", "Add a header"),
        (CLEAN.replace(",", " "), "--sep ' '"),
        (CLEAN + "\nSource: a survey\n", "notes below the table"),
        (column("\u22121.5", 2, "\u22123"), "minus sign"),
        (CLEAN + "4,1\n", "row 4 has 2"),
        ('a,b\n1,"x\n2,y\n3,z\n', "never closed"),
        ("a;b, kg\n1;2,5\n2;3,5\n", "--sep"),
        ("a;b\n1;2,5\n2;3\n", "--decimal ','"),
        ("a,b\n1,café\n".encode("cp1252"), "--encoding"),
        (column(*["a"] * 9000, "é").encode("cp1252"), "--encoding"),
        (column(1.5, 2, "unknown"), "'x' looks like numbers, but row 3 holds 'unknown'"),
        (column(1, 2, *["None"] * 9), "row 3 holds 'None'"),
        (column(*range(500), "12 or so"), "row 501"),
        (column(5, '"1,234,567"'), "thousands"),
        (column(*(f"{kg}.5 kg" for kg in range(20))), "unit"),
        (column(*(f"${price}" for price in range(20))), "unit"),
        (column("true", "false", "maybe"), "'maybe'"),
        (column("01/02/2024", "03/04/2024"), "--date-format"),
        (column("2024-01-01", "2024-01-02", "2024-02-31"), "row 3 holds '2024-02-31'"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_doubtful_file_is_refused_with_the_cause(parsed, content, message):
    with pytest.raises(InputError, match=message):
        parsed(content)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["9007199254740993", "", "+5"], [2**53 + 1, None, 5]),
        (["18446744073709551615", "1"], [2**64 - 1, 1]),
        (["0.30000000000000004", "5e-324"], [0.1 + 0.2, 5e-324]),
        (["00123", "456"], ["00123", "456"]),
        (["1" * 25, "2"], ["1" * 25, "2"]),
        (["0x1F", "0x20"], ["0x1F", "0x20"]),
        (["10mg", "20mg"], ["10mg", "20mg"]),
        (["None", "mild", ""], ["None", "mild", None]),
        (["", ""], [None, None]),
        ([*[""] * 300, "1.5"], [*[None] * 300, 1.5]),
        (["2024-01-31 10:00", "2024-01-31T10:00:01"], [datetime(2024, 1, 31, 10, 0, s) for s in (0, 1)]),
    ],
)
def test_a_column_gets_the_type_that_keeps_its_values(parsed, cells, values):
    assert parsed(column(*cells))["x"] == values


def test_options_settle_what_is_doubtful(parsed):
    assert parsed(column(1, 2, "3+"), as_text=["x"])["x"] == ["1", "2", "3+"]
    assert parsed(column("01/02/2024"), date_format="%d/%m/%Y")["x"] == [datetime(2024, 2, 1)]
    assert parsed("a;b, kg\n1;2,5\n", sep=";", decimal=",") == {"a": [1], "b, kg": [2.5]}


def test_na_is_a_level_where_gaps_are_empty(parsed, caplog):
    content = "x,country\n1,NA\n,FR\nNA,\n"
    assert parsed(content) == {"x": [1, None, None], "country": ["NA", "FR", None]}
    assert "--na 'NA'" in caplog.text
    assert parsed(content, na=["NA"])["country"] == [None, "FR", None]


def test_na_is_a_gap_in_a_file_from_r_unless_quoted(parsed, caplog):
    content = '"","x","country"\n"1",1,"NA"\n"2",NA,"FR"\n"3",2,NA\n'
    assert parsed(content)["country"] == ["NA", "FR", None]
    assert "it is a gap in 'country' too" in caplog.text
    assert parsed(content, na=[""])["country"] == ["NA", "FR", "NA"]


def test_a_row_with_no_value_is_kept_where_it_may_be_a_record(parsed):
    assert parsed("a,b\n1,\n,\n,2\n") == {"a": [1, None, None], "b": [None, None, 2]}
    assert parsed("a\n1\n\n2\n") == {"a": [1, None, 2]}


def test_rising_numbers_are_a_header(parsed):
    assert parsed("2023,2024\n5,1\n") == {"2023": [5], "2024": [1]}


def test_levels_that_differ_only_in_case_are_pointed_out(parsed, caplog):
    parsed(column("Male", "male"))
    assert "'Male' and 'male'" in caplog.text


def test_names():
    assert distinct(["x", "x", "x (2)"]) == ["x", "x (3)", "x (2)"]
    assert listed(["a, b", "c,d"], ["a", "b", "c,d"]) == ["a", "b", "c,d"]


@given(st.lists(st.text(st.sampled_from('a,\t"\r\n é;')), min_size=1), st.sampled_from([",", "\t"]))
def test_written_text_reads_back_in_another_reader(tmp_path_factory, cells, separator):
    path = tmp_path_factory.mktemp("text") / ("out.csv" if separator == "," else "out.tsv")
    table = pa.table({'a,"b"': cells, "c": cells})
    write_tables([table, table.slice(1)], path)
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file, delimiter=separator))
    assert rows == [table.column_names, *([cell, cell] for cell in cells + cells[1:])]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_write_leaves_the_earlier_output(tmp_path, name, failure):
    def tables():
        yield pa.table({"x": [1]})
        raise failure

    path = tmp_path / name
    path.write_text("earlier")
    with pytest.raises((KeyboardInterrupt, InputError)):
        write_tables(tables(), path)
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_output_keeps_a_link_and_the_permissions_of_its_file(tmp_path):
    target, link = tmp_path / "target.csv", tmp_path / "link.csv"
    target.touch(mode=0o600)
    link.symlink_to(target)
    write_tables([pa.table({"x": [1]})], link)
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("x\n1\n", 0o600)


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_to_the_input_is_refused(tmp_path, link):
    source = tmp_path / "in.csv"
    source.touch()
    link(source, tmp_path / "out.csv")
    with pytest.raises(InputError, match="is the input"):
        check_output(tmp_path / "out.csv", source)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("out.json", "no format that can be written"),
        ("none/out.csv", "does not exist"),
        (".", "folder"),
        ("x" * 300 + ".csv", "too long"),
    ],
    ids=["extension", "no-folder", "folder", "long-name"],
)
def test_a_bad_output_path_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        check_output(tmp_path / name)
