import csv
import io
import random
from datetime import date

import pyarrow as pa
import pytest

from flowgraph.core.errors import PlanError
from tests.connectors.support import read, utc, write

CLEAN = "ts,town,km\n2024-03-14 08:15:00,Forlì,1234.5\n2024-03-25 13:05:00,Rome,-0.25\n"
ROWS = [(utc(2024, 3, 14, 8, 15), "Forlì", 1234.5), (utc(2024, 3, 25, 13, 5), "Rome", -0.25)]
AS_SAVED = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "returns only": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "padded": CLEAN.replace(",", " , "),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Trips in March\n\n" + CLEAN,
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("\n2024-03-25", "\nts,town,km\n2024-03-25"),
    "day first": CLEAN.replace("2024-03-14", "14/03/2024").replace("2024-03-25", "25/03/2024"),
    "month first": CLEAN.replace("2024-03-14", "3/14/2024").replace(
        "2024-03-25 13:05:00", "3/25/2024 1:05 PM"
    ),
    "month names": CLEAN.replace("2024-03-14", "14 Mar 2024").replace("2024-03-25", "25-Mar-24"),
    "offsets": CLEAN.replace(" 08:15:00", "T09:15:00+01:00").replace(" 13:05:00", "T13:05:00Z"),
}


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("form", AS_SAVED)
async def test_a_file_as_people_save_it_reads_like_a_clean_one(file, form, declared):
    schema = {"TS": type(ROWS[0][0]), "Town": str, "km": float} if declared else None
    found = await read(file("a.csv", AS_SAVED[form]), schema)
    assert (found.rows, found.rejected) == (ROWS, [])


@pytest.mark.parametrize(
    ("content", "hint", "options", "value"),
    [
        ("a,b\n03/04/2024,1\n", "date_order=dmy", {"date_order": "mdy"}, date(2024, 3, 4)),
        ("a;b\n1,234;1\n", "decimal=", {"decimal": ","}, 1.234),
        ("a,b\n1,2\n".encode("utf-16-le"), "encoding=", {"encoding": "utf-16-le"}, 1),
        ("7,8\n1,2\n", "header=false", {"header": False}, 7),
        ("a,b\né,1\nè,2\nà,3\n".encode("cp1252"), "encoding=", {"encoding": "cp1252"}, "é"),
    ],
)
async def test_what_is_ambiguous_asks_for_an_option(file, content, hint, options, value):
    path = file("a.csv", content)
    with pytest.raises(PlanError, match=hint):
        await read(path)
    assert (await read(path, **options)).rows[0][0] == value


@pytest.mark.parametrize("code", ["00184", " 00184", "+393331234567", "9" * 19, "1" * 25])
async def test_codes_stay_text(file, code):
    found = await read(file("a.csv", "code,n\n" + "47121,1\n" * 1000 + f"{code},2\n"))
    assert (found.rows[0], found.rows[-1]) == (("47121", 1), (code, 2))


@pytest.mark.parametrize(("last", "value"), [("2.5", 2.5), ("A7", "A7"), ("007", "007")])
async def test_a_type_that_changes_late_loses_nothing(file, last, value):
    found = await read(file("a.csv", "a,b\n" + "123456,1\n" * 400_000 + f"{last},2\n"))
    assert found.table.num_rows == 400_001
    assert found.table["a"][-1].as_py() == value


async def test_a_text_column_of_mostly_numbers_says_why(file):
    path = file("a.csv", "a,b\n1,1\n2,2\n3,3\nx,4\n")
    assert "'x'" in (await read(path)).source.notes["a"]
    assert (await read(path, strays="reject")).rejected_lines == [5]


async def test_words_for_no_value_are_null_except_in_text(file):
    found = await read(file("a.csv", "country,km\nNA,N/A\nIT,1.5\nnull,-\n"))
    assert found.rows == [("NA", None), ("IT", 1.5), ("null", None)]


async def test_a_value_that_equals_the_only_columns_name_is_kept(file):
    assert (await read(file("a.csv", "word\na\nword\nb\n"))).rows == [("a",), ("word",), ("b",)]


@pytest.mark.parametrize("seed", range(5))
async def test_each_row_is_accepted_or_rejected_with_its_line(file, any_block_size, seed):
    faults = [b"1", b"1,a,b,c", b'1,"open', b"x,a", b"1,\xff", b"1.5,a", b"9" * 20 + b",a"]
    texts = ["plaîn", "été", "two\nlines", 'a "quote"', "a,comma", "gap\n\n3,gap"]
    choose, content, good, bad = random.Random(seed), b"n,text\n", [], []
    for n in range(200):
        line = content.count(b"\n") + 1
        if n > 20 and choose.random() < 0.2:
            bad.append((line, fault := choose.choice(faults)))
            content += fault + b"\n"
        else:
            good.append((line, (n, text := choose.choice(texts))))
            csv.writer(out := io.StringIO(), lineterminator="\n").writerow([n, text])
            content += out.getvalue().encode()
    path = file("a.csv", content)
    found = await read(path, {"n": int, "text": str})
    assert found.rows == [row for _, row in good]
    assert [position for position, _ in found.located] == [f"{path}:{line}" for line, _ in good]
    assert found.rejected_lines == [line for line, _ in bad]
    shown = [each.content for each in found.rejected]
    assert shown == [raw if b"\xff" in raw else raw.decode() for _, raw in bad]


async def test_a_long_quoted_value_over_many_lines_is_one_value(file):
    text = "line\n" * 100_000
    found = await read(file("a.csv", f'n,text\n1,a\n2,"{text}"\n3,b\n'))
    assert found.rows == [(1, "a"), (2, text), (3, "b")]


async def test_a_quote_that_never_closes_costs_only_its_row(file):
    found = await read(file("a.csv", 'n,text\n1,"open\n' + "2,abcdefghij\n" * 300_000))
    assert (found.table.num_rows, found.rejected_lines) == (300_000, [2])


async def test_declared_columns_name_those_of_a_file_with_no_header(file):
    found = await read(file("a.csv", "1,a\n2,b\n"), {"n": int, "text": str})
    assert found.rows == [(1, "a"), (2, "b")]


async def test_a_declared_column_that_is_missing_is_refused_at_once(file):
    with pytest.raises(PlanError, match=r"no column speed.*Did you mean sped"):
        await read(file("a.csv", "id,sped\n1,2\n"), {"id": int, "speed": float})


async def test_a_header_that_leaves_a_column_unnamed_is_not_taken_for_a_title(file):
    found = await read(file("a.csv", "a,b,\n1,2,3\n4,5,6\n"))
    assert found.table.to_pydict() == {"a": [1, 4], "b": [2, 5], "column2": [3, 6]}


async def test_bare_times_are_in_the_given_zone(file):
    path = file("a.csv", "ts,n\n2024-07-01 12:00,1\n2024-03-31 02:30,2\n2024-10-27 02:30,3\n")
    assert (await read(path, timezone="Europe/Rome")).table["ts"].to_pylist() == [
        utc(2024, 7, 1, 10),
        utc(2024, 3, 31, 1, 30),
        utc(2024, 10, 27, 0, 30),
    ]


async def test_text_stays_text_in_a_spreadsheet(tmp_path):
    formulas = ["=1+1", "@SUM(A1)", "+1+1", "-2-3", "-cmd|' /C calc'!A0", "\t=1", "'=1"]
    texts = [*formulas, "-5", "-", "it's", "a=b"]
    table = pa.table({"=name": texts, "n": [-1] * len(texts)})
    path = await write(tmp_path / "a.csv", table)
    header, *rows = csv.reader(io.StringIO(path.read_text()))
    assert header == ["'=name", "n"]
    assert rows == [["'" * (text in formulas) + text, "-1"] for text in texts]
    assert (await read(path)).table.to_pydict() == table.to_pydict()
    assert "'=1+1" not in (await write(path, table, formulas="keep")).read_text()
