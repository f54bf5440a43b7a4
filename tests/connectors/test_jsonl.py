import json
import random
from datetime import datetime

import msgspec
import pyarrow as pa
import pytest

from flowgraph.core.errors import PlanError
from tests.connectors.support import read, utc, write

ROWS = [{"n": 1, "text": 'a "], {\\'}, {"n": 2, "text": "é"}]
CLEAN = "".join(json.dumps(row) + "\n" for row in ROWS)
AS_SAVED = {
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n"),
    "no last newline": CLEAN.rstrip(),
    "letter case": CLEAN.replace('"n": 2', '"N": 2'),
    "array": json.dumps(ROWS),
    "indented array": json.dumps(ROWS, indent=2),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
}


@pytest.mark.parametrize("schema", [None, {"n": int, "text": str}])
@pytest.mark.parametrize("form", AS_SAVED)
async def test_a_file_as_people_save_it_reads_like_a_clean_one(file, any_block_size, form, schema):
    found = await read(file("a.json", AS_SAVED[form]), schema)
    assert (found.table.to_pylist(), found.rejected) == (ROWS, [])


@pytest.mark.parametrize("seed", range(3))
async def test_each_row_is_accepted_or_rejected_with_its_line(file, any_block_size, seed):
    faults = [b'{"n": 1', b"[1]", b"null", b'{"n": "x"}', b"{}", b'{"n": 1.5}', b'{"n": "\xff"}']
    faults += [b'{"n": 9223372036854775808}', b'{"n": 1}{"n": 2}', b'{"n": true}']
    choose = random.Random(seed)
    lines = [b'{"n": %d}' % n for n in range(1, 3001)]
    bad = sorted(choose.sample(range(2, 3001), 40))
    for line in bad:
        lines[line - 1] = choose.choice(faults)
    path = file("a.jsonl", b"\n".join(lines))
    found = await read(path, {"n": int})
    good = [n for n in range(1, 3001) if n not in bad]
    assert found.rows == [(n,) for n in good]
    assert found.located == [(f"{path}:{n}", f'{{"n": {n}}}') for n in good]
    assert found.rejected_lines == bad
    shown = [each.content for each in found.rejected]
    assert [each if isinstance(each, bytes) else each.encode() for each in shown] == [
        lines[line - 1] for line in bad
    ]


@pytest.mark.parametrize(
    ("usual", "late", "expected"),
    [
        ({"a": 1}, {"a": 2.5}, {"a": 2.5}),
        ({"a": 1}, {"a": "x"}, {"a": "x"}),
        ({"a": 1}, {"a": 2**70}, {"a": str(2**70)}),
        ({"a": 1}, {"b": 2}, {"a": None, "b": 2}),
        ({"a": None}, {"a": 2}, {"a": 2}),
        ({"a": []}, {"a": [1]}, {"a": [1]}),
        ({"a": {"x": 1}}, {"a": {"x": 1, "y": 2}}, {"a": {"x": 1, "y": 2}}),
        ({"a": [{"x": 1}]}, {"a": [{"y": 2}]}, {"a": [{"x": None, "y": 2}]}),
    ],
)
async def test_a_type_or_key_that_comes_late_loses_nothing(file, usual, late, expected):
    found = await read(file("a.jsonl", (json.dumps(usual) + "\n") * 20_000 + json.dumps(late)))
    assert found.table.num_rows == 20_001
    assert found.table[-1:].to_pylist() == [expected]


async def test_a_lone_key_that_the_survey_passes_over_is_not_dropped_silently(file):
    usual = '{"a": 1}\n' * 20_000
    found = await read(file("a.jsonl", usual + '{"b": 1}\n' + usual))
    assert found.table.num_rows == 40_000
    assert [(each.content, "'b'" in each.reason) for each in found.rejected] == [('{"b": 1}', True)]


@pytest.mark.parametrize("schema", [None, {"n": int}])
@pytest.mark.parametrize(("depth", "rejected"), [(100, []), (101, [5001]), (100_000, [5001])])
async def test_nesting_over_100_is_rejected_alone(file, schema, depth, rejected):
    usual = '{"n": 1, "more": []}\n' * 5000
    deep = '{"n": 2, "more": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}\n"
    found = await read(file("a.jsonl", usual + deep + usual), schema)
    assert found.rejected_lines == rejected
    assert found.table.num_rows == 10_001 - len(rejected)


async def test_a_class_gives_names_defaults_and_limits(file):
    class Ping(msgspec.Struct, rename="camel"):
        truck_id: int
        seen_at: datetime
        load: float = 0.5

    content = (
        '{"truckId": 1, "seenAt": "2024-07-01T12:00:00", "other": {"x": [1]}}\n'
        '{"TRUCKID": "2", "seenAt": "2024-07-01 12:00:00Z", "load": 2}\n'
        '{"seenAt": "2024-07-01T12:00:00Z"}\n'
    )
    found = await read(file("a.jsonl", content), Ping, timezone="Europe/Rome")
    assert found.rows == [(1, utc(2024, 7, 1, 10), 0.5), (2, utc(2024, 7, 1, 12), 2.0)]
    assert "truckId is missing" in found.rejected[0].reason


async def test_quoted_numbers_stay_text_and_quoted_times_do_not(file):
    found = await read(file("a.jsonl", '{"zip": "47121", "ts": "2024-01-02T03:04:05Z"}'))
    assert found.rows == [("47121", utc(2024, 1, 2, 3, 4, 5))]


async def test_a_number_in_a_time_column_is_an_epoch_time(file):
    found = await read(file("a.jsonl", '{"ts": 1704067200000}\n{"ts": 7}'), {"ts": datetime})
    assert (found.rows, found.rejected_lines) == ([(utc(2024, 1, 1),)], [2])


async def test_keys_that_differ_only_in_case_are_never_mixed_up(file):
    path = file("a.jsonl", '{"t": 1, "T": 2}')
    assert "letter case" in (await read(path)).rejected[0].reason
    assert (await read(path, {"T": int})).rows == [(2,)]


async def test_awkward_keys_survive(file, tmp_path):
    row = {"class": 1, "a b": 2, 'say "x"': 3, "é": 4, "__init__": 5, "_column0": 6, "a\\b": 7}
    found = await read(file("a.jsonl", json.dumps(row)))
    assert found.table.to_pylist() == [row]
    assert json.loads((await write(tmp_path / "b.jsonl", found.table)).read_text()) == row


async def test_a_file_that_is_not_json_names_its_first_line(file):
    with pytest.raises(PlanError, match=r"a\.jsonl:1: it is not valid JSON"):
        await read(file("a.jsonl", "n,text\n1,a\n"))


async def test_output_has_keys_in_column_order_and_times_in_iso_8601(tmp_path):
    table = pa.table({"z": [utc(2024, 1, 2, 3, 4, 5)], "a": [[1, None]], "m": [float("nan")]})
    path = await write(tmp_path / "a.jsonl", table)
    assert path.read_text() == '{"z":"2024-01-02T03:04:05Z","a":[1,null],"m":null}\n'
