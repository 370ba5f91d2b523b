"""Reading files as people save them, and writing them whole."""

import csv
import gzip
import os
from datetime import date, datetime, timedelta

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
        pytest.param("Survey, 2024\n\n" + CLEAN, {}, id="title-found"),
        pytest.param("Survey,,,,\nMade:,today,,,\n" + CLEAN, {}, id="title-from-a-sheet"),
        pytest.param("sep=;\n" + CLEAN.replace(",", ";"), {}, id="sep-line"),
        pytest.param(CLEAN.replace(",", ";").replace(".", ","), {}, id="decimal-comma-found"),
        pytest.param(CLEAN + "\nSource: a survey, 2024\nAll rights reserved\n", {}, id="notes"),
        pytest.param(CLEAN + ",,,,\nSource: a survey,,,,\n", {}, id="notes-from-a-sheet"),
        pytest.param(CLEAN.replace("2,,", "2,.a,"), {}, id="stata-gap"),
        pytest.param(
            CLEAN.replace("ok\n", 'ok\nN,"X\n?",G,D,O\n"{""ImportId"":""n""}",a,a,a,a\n'), {}, id="qualtrics"
        ),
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
        ("Survey,of,the,year,\n" + CLEAN, "--skip-rows"),
        ("P0,26,m\nP1,54,f\nP2,72,m\n", "--no-header"),
        ("1,26,52\n2,54,108\n", "--no-header"),
        ("yes,a\nno,b\nyes,a\n", "--no-header"),
        ("n,note,x\n1,a,2\n2,cut off in the middle\n", "row 2 has 2"),
        ("n,x\n1,2,5\n2,3,5\n", "row 1 has 3"),
        ('a\tb\tc\n1\t"ok\t2\n2\tx\t3\n3\tfine"\t4\n', "row 1 seems to swallow"),
        (column(*range(20)) + "Total,\n", "--rows 1:20"),
        (column(*range(20)) + ",190\n", "--rows 1:20"),
        (column("<5.4", "<7.2", 6.9), "row 1 holds '<5.4'. A value beyond a limit"),
        (column("01.03.20", "28.03.20"), "'%d.%m.%y' or '%y.%m.%d'"),
        (column("13/01/2024", "14/01/2024", "01/15/2024"), "row 3 holds '01/15/2024'"),
        ((column(*["a"] * 9000) + "9,Zürich,CH\n").encode("cp1252"), "--encoding"),
        ("Survey,of,the,year,2024\n" + CLEAN, "row 1 holds 'n'"),
        ("5,1.5,a\n2,0.5,a\n3,,b\n", "--no-header"),
        (CLEAN.replace(",", " "), "--sep ' '"),
        (CLEAN + "Source: a survey\n4,1,a,,\n", "--rows :3"),
        (column("\u22121.5", 2, "\u22123"), "minus sign"),
        (CLEAN + "4,1\n", "row 4 has 2"),
        ('a,b\n1,"x\n2,y\n3,z\n', "row 1 seems to swallow"),
        ("a;b, kg\n1;2,5\n2;3,5\n", "--sep"),
        ("a;b\n1;2,500\n2;3\n", "--decimal ','"),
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
        (["038.9", "250.10"], ["038.9", "250.10"]),
        (["<18", "18-64", ">64"], ["<18", "18-64", ">64"]),
        (["30:00", "9:05:01 PM"], [timedelta(hours=30), timedelta(hours=21, minutes=5, seconds=1)]),
        (["01JAN2020:10:00:00", ""], [datetime(2020, 1, 1, 10), None]),
        (["13/03/2020", "1/3/2020 1:05 pm"], [datetime(2020, 3, 13), datetime(2020, 3, 1, 13, 5)]),
        (["2010-01"], [date(2010, 1, 1)]),
        *(([day], [date(2023, 3, 18)]) for day in ["2023/03/18", "18 Mar 2023", "18mar2023", "18.03.2023"]),
        *(([day], [date(2023, 3, 18)]) for day in ["3/18/2023", '"March 18, 2023"', "18-Mar-23"]),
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
    assert parsed(column("01/02/2024"), date_format=["%d/%m/%Y"])["x"] == [date(2024, 2, 1)]
    assert parsed(column("250.10", "250.1"), as_text=["x"])["x"] == ["250.10", "250.1"]
    assert parsed('a,b\n1,"x\n2,y\n', quote=False) == {"a": [1, 2], "b": ['"x', "y"]}
    assert parsed('a,b\n1,"x\n2,y"\n', quote=True) == {"a": [1], "b": ["x\n2,y"]}
    assert parsed("P0,26\nP1,54\n", header=False) == {"V1": ["P0", "P1"], "V2": [26, 54]}
    assert parsed("7,3\n1,2\n", header=True) == {"7": [1], "3": [2]}
    assert parsed("a,b\nkg,cm\n1,2\n3,4\nTotal,6\n5\n", rows="2:3") == {"a": [1, 3], "b": [2, 4]}
    assert parsed("a,b\n99,99\n1,2\n", na=["b=99"]) == {"a": [99, 1], "b": [None, 2]}
    assert parsed(
        "a,b,c\n01/02/2024,01/02/2024,01/02/2024 10:15\n", date_format=["%d/%m/%Y", "b=%m/%d/%Y"]
    ) == {"a": [date(2024, 2, 1)], "b": [date(2024, 1, 2)], "c": [datetime(2024, 2, 1, 10, 15)]}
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


def test_na_stays_a_gap_beside_a_code(parsed):
    content = '"x"\t"g"\n"1"\t-99\t"a"\n"2"\tNA\tNA\n"3"\t5\t"b"\n'  # From write.table
    assert parsed(content, na=["-99"]) == {
        "(row names)": [1, 2, 3],
        "x": [None, None, 5],
        "g": ["a", None, "b"],
    }


def test_a_doubtful_century_is_named(parsed, caplog):
    days = parsed(column("01/03/50", "02/03/88", "03/03/02"), date_format=["%d/%m/%y"])["x"]
    assert [day.year for day in days] == [1950, 1988, 2002]
    assert "1950 to 2002" in caplog.text


def test_a_last_row_with_only_a_name_is_a_case(parsed):
    assert parsed("name,x\nAnn Lee,1\nMary Ann Smith,\n")["name"] == ["Ann Lee", "Mary Ann Smith"]


def test_a_row_with_no_value_is_kept_where_it_may_be_a_record(parsed):
    assert parsed("a,b\n1,\n,\n,2\n") == {"a": [1, None, None], "b": [None, None, 2]}
    assert parsed("a,b\n1,2\n,\n", rows="1:") == {"a": [1, None], "b": [2, None]}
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
