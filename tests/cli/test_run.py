import json
import os
from importlib.metadata import version
from pathlib import Path

import pytest

RUN = "run adults.sql --source people=people.csv"
ADULTS = [{"name": "Ada", "age": 36}, {"name": "Cy", "age": 52}]


def rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def script(text):
    Path("adults.sql").write_text(text)


def test_out_holds_a_file_for_every_view_even_an_empty_one(flowgraph):
    script(Path("adults.sql").read_text() + "; SELECT * FROM people WHERE age > 200")
    result = flowgraph(f"{RUN} --out a/b")
    assert (result.status, result.out) == (0, "")
    assert {path.stem: rows(path) for path in Path("a/b").iterdir()} == {
        "adults": ADULTS,
        "q2": [{"n": 2}],
        "q3": [],
        "_rejected": [],
        "_errors": [],
    }
    assert "3 rows read, 3 accepted, 0 rejected" in result.err


def test_a_folder_name_is_not_read_as_options(flowgraph):
    assert flowgraph(f"{RUN} --out run?x=1").status == 0
    assert rows("run?x=1/adults.jsonl") == ADULTS


def test_standard_output_carries_only_the_rows_of_its_sink(flowgraph):
    result = flowgraph(f"{RUN} --sink adults=-")
    assert [json.loads(line) for line in result.out.splitlines()] == ADULTS


def test_with_no_sink_views_are_shown_as_tables(flowgraph):
    lines = [line.split() for line in flowgraph(RUN).out.splitlines() if line.strip("─ ")]
    assert lines == [
        ["adults", "2", "rows"],
        ["name", "age"],
        ["Ada", "36"],
        ["Cy", "52"],
        ["q2", "1", "row"],
        ["n"],
        ["2"],
    ]


def test_a_table_says_what_it_leaves_out(flowgraph):
    result = flowgraph(f"{RUN} --rows 1")
    assert "last 1 of 2 rows" in result.out
    assert "Cy" in result.out and "Ada" not in result.out


def test_users_text_stays_text(flowgraph):
    Path("people.csv").write_text("name,age\n[bold]x[/] :smile: \x1b[2J\u202e,40\n")
    script('CREATE VIEW "[/red]" AS SELECT name AS "[/b]\x07" FROM people')
    out = flowgraph(RUN).out
    for text in (r"[bold]x[/] :smile: \x1b[2J\u202e", "[/red]", r"[/b]\x07"):
        assert text in out


def test_rejected_rows_are_kept_and_summed_up_by_reason(flowgraph):
    Path("people.csv").write_text("name,age\nAda,36\nBo,seven\nDi,ten\nEd,1,2\n")
    script("CREATE TABLE people (name String, age Integer); SELECT * FROM people")
    result = flowgraph(f"{RUN} --out out")
    assert result.status == 3
    assert rows("out/q1.jsonl") == ADULTS[:1]
    assert [row["source"] for row in rows("out/_rejected.jsonl")] == ["people"] * 3
    assert "4 rows read, 1 accepted, 3 rejected" in result.err
    [commonest, rarer] = [line for line in result.err.splitlines() if "people.csv" in line]
    assert commonest.split()[0] == "2" and "seven" in commonest
    assert rarer.split()[0] == "1"


def test_a_row_that_fails_in_one_view_stays_in_the_others(flowgraph):
    script("SELECT CAST(name AS INTEGER) AS n FROM people WHERE age < 18; SELECT * FROM people")
    result = flowgraph(f"{RUN} --out out")
    assert result.status == 3
    assert [row["view"] for row in rows("out/_errors.jsonl")] == ["q1"]
    assert len(rows("out/q2.jsonl")) == 3
    assert "1 row failed in a view" in result.err


def test_params_are_numbers_or_text(flowgraph):
    script("SELECT * FROM people WHERE age > $least AND name != $other")
    assert flowgraph(f"{RUN} --param least=10 --param other=O'Cy --out out").status == 0
    assert rows("out/q1.jsonl") == ADULTS


def test_a_script_saved_on_windows_gives_the_same_result(flowgraph):
    clean = flowgraph(RUN)
    text = Path("adults.sql").read_text().replace(";", "\n")
    Path("adults.sql").write_text(text, "utf-8-sig", newline="\r\n")
    assert flowgraph(RUN).out == clean.out


def test_a_script_error_names_the_file_the_place_and_a_fix(flowgraph):
    script("SELECT name\nFROM people WHERE agee > 1")
    result = flowgraph(f"{RUN} --out out")
    assert result.status == 2
    assert "adults.sql: line 2, column 19" in result.err and "Did you mean age?" in result.err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run missing.sql", "cannot read the script missing.sql"),
        ("run utf16.sql", "Save it as UTF-8"),
        ("run empty.sql", "empty.sql"),
        ("run unfed.sql", "--source people=FILE"),
        ("run adults.sql", "--source people=FILE"),
        ("run adults.sql --source people.csv", "write NAME=URL"),
        ("run adults.sql --source people.csv?time=ts", "write NAME=URL"),
        ("run adults.sql --source people=peeple.csv", "Did you mean people.csv?"),
        (f"{RUN} --source people=people.csv", "people"),
        (f"{RUN} --sink adult=x.csv", "Did you mean adults?"),
        (f"{RUN} --memory lots", "lots"),
        (f"{RUN} --out people.csv", "is a file"),
        (f"{RUN} --rows 0", "above 0"),
    ],
)
def test_a_users_mistake_gets_a_message_and_status_2(flowgraph, line, message):
    Path("utf16.sql").write_text("SELECT 1", "utf-16")
    Path("empty.sql").write_text("-- nothing yet\n")
    Path("unfed.sql").write_text("CREATE TABLE people (age Integer); SELECT * FROM people")
    result = flowgraph(line)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_a_sink_that_cannot_be_written_fails_with_status_1(flowgraph):
    result = flowgraph(f"{RUN} --sink adults=people.csv/inside.csv")
    assert result.status == 1
    assert "people.csv/inside.csv" in result.err


@pytest.mark.parametrize("name", ["../escaped", "/escaped", "..\\escaped", "_rejected", "x" * 300])
def test_a_view_name_cannot_leave_the_folder_or_take_another_file(flowgraph, folder, name):
    script(f'CREATE VIEW "{name}" AS SELECT * FROM people')
    assert flowgraph(f"{RUN} --out out").status == 2
    assert not list(folder.rglob("*.jsonl"))


@pytest.mark.parametrize(
    "options",
    [
        "--source people=people.csv --sink adults=people.csv",
        "--source people=people.csv?batch_size=1 --sink adults=new/../people.csv?mode=changes",
        "--source people=p*.csv --sink adults=link.csv",
        "--source people=people.csv --sink adults=adults.sql?format=csv",
        "--source people=in --out in",
        "--source people=people.csv --sink adults=x.csv --sink q2=./x.csv",
        "--source people=people.csv --sink adults=- --sink q2=-",
    ],
)
def test_an_output_overwrites_no_input_and_no_other_output(flowgraph, folder, options):
    os.link("people.csv", "link.csv")
    Path("in").mkdir()
    Path("in/adults.jsonl").write_text('{"name": "Bo", "age": 7}\n')

    def contents():
        return {path: path.read_bytes() for path in folder.rglob("*.*")}

    before = contents()
    result = flowgraph(f"run adults.sql {options}")
    assert result.status == 2 and "would overwrite" in result.err
    assert contents() == before


def test_explain_needs_no_source_for_a_declared_table(flowgraph):
    script("CREATE TABLE people (age Integer); SELECT * FROM people WHERE age > 1")
    nodes = json.loads(flowgraph("explain adults.sql --format json").out)["nodes"]
    assert [node["kind"] for node in nodes].count("filter") == 1
    assert "age > 1" in flowgraph("explain adults.sql").out
    assert "-->" in flowgraph("explain adults.sql --format mermaid").out


def test_late_rows_are_one_reason_and_are_kept_with_their_place(flowgraph):
    times = ["12:00:00", "11:59:57", "11:30:00", "10:00:00"]
    Path("people.csv").write_text("ts\n" + "".join(f"2025-01-01 {time}\n" for time in times))
    script("SELECT ts, COUNT(*) FROM stream(people, 1000)")
    result = flowgraph(f"{RUN}?lateness=1s --out out")
    assert result.status == 3 and "3  like people, people.csv:3: late" in result.err
    first = rows("out/_rejected.jsonl")[0]
    assert list(first) == ["source", "position", "reason", "content"]
    assert (first["position"], first["content"]) == ("people.csv:3", "2025-01-01 11:59:57")


def test_a_geometry_is_shown_by_its_size(flowgraph):
    square = {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]]}
    feature = {"type": "Feature", "properties": {"name": "A"}, "geometry": square}
    Path("towns.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "features": [feature]})
    )
    script("SELECT geometry FROM towns")
    assert "<93 bytes>" in flowgraph("run adults.sql --source towns=towns.geojson").out


def test_with_no_arguments_it_says_what_it_can_do(flowgraph):
    assert "flowgraph demo" in flowgraph("").out
    assert flowgraph("--version").out == f"flowgraph {version('flowgraph')}\n"
