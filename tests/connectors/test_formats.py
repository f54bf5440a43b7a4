"""The formats of messages, and those of them that are files too."""

import io
import sys
from base64 import b64encode
from datetime import date, time
from decimal import Decimal

import fastavro
import msgpack
import msgspec
import pyarrow as pa
import pytest
from hypothesis import given, settings

import flowgraph as fg
from flowgraph.connectors import Options, Terms, memory, open_sink
from flowgraph.connectors.formats.messages import message_decoder, message_encoder
from flowgraph.core.batch import Batch
from flowgraph.core.errors import ConnectorError, PlanError
from tests.connectors.support import read, tables, utc, write

ROW = {"n": int, "note": str | None}
json = msgspec.json.encode


def decoder_of(spec, **options):
    return message_decoder(spec, Options("topic", options))


def rows_of(decoded):
    return list(zip(*(each.to_pylist() for each in decoded.batch.columns()), strict=True))


def arrow(new=pa.ipc.new_stream, **columns):
    table, data = pa.table(columns), io.BytesIO()
    with new(data, table.schema) as writer:
        writer.write(table)
    return data.getvalue()


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@pytest.mark.parametrize("format_", ["json", "msgpack", "csv", "arrow"])
@settings(max_examples=15, deadline=None, derandomize=True)
@given(table=tables())
async def test_messages_give_back_what_was_encoded(format_, table):
    batch = Batch.of([each.combine_chunks() for each in table.columns])
    payloads = await message_encoder(Options("", {"format": format_})).encode(table.schema, batch)
    decoded = await decoder_of(table.schema, format=format_).decode(payloads)
    assert (list(decoded.origins), decoded.bad) == (list(range(len(table))), {})
    assert rows_of(decoded) == [tuple(row.values()) for row in table.to_pylist()]


GOOD = {
    "json": b'{"n":1}',
    "msgpack": msgpack.packb({"n": 1}),
    "csv": b"1,\r\n",
    "arrow": arrow(n=[1]),
}


@pytest.mark.parametrize(
    ("format_", "bad", "reason"),
    [
        *((each, None, "empty") for each in GOOD),
        ("json", b'{"n":1}{"n":2}', "not valid JSON"),
        ("json", b'{"n":1,"note":"\xff"}', "UTF-8"),
        ("json", b"[1]", "not a JSON object"),
        ("json", b'{"n":1e30}', "column n"),
        ("json", json({"n": 1, "x": nested(100)}), "100 deep"),
        ("json", b"[" * 100_000, "100 deep"),
        ("msgpack", msgpack.packb({"n": 1, "x": nested(100)}), "100 deep"),
        ("msgpack", b"\x81\xa1x" + b"\x91" * 100_000, "100 deep"),
        ("msgpack", b"\x81\xa1x\xdd\xff\xff\xff\xff", "not a MessagePack map"),
        ("msgpack", msgpack.packb({"n": "x"}), "column n"),
        ("csv", b'1,"open', "quotes"),
        ("csv", b"1,a\n2,b", "more than one"),
        ("csv", b"1", "1 fields"),
        ("csv", b"x,a", "column n"),
        ("arrow", arrow(n=[1, 2])[:-20], "not valid Arrow"),
        ("arrow", arrow(m=[1]), "no column n"),
        ("arrow", arrow(n=["1", "x"]), "its row 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_message_is_rejected_alone(format_, bad, reason):
    decoded = await decoder_of(ROW, format=format_).decode([GOOD[format_], bad, GOOD[format_]])
    assert (rows_of(decoded), list(decoded.origins)) == ([(1, None)] * 2, [0, 2])
    assert reason in decoded.bad[1]


@pytest.mark.parametrize("format_", GOOD)
async def test_an_oversized_message_is_rejected_alone(format_):
    huge = json({"n": 1, "note": "x" * (16 << 20)})
    decoded = await decoder_of(ROW, format=format_).decode([huge, GOOD[format_]])
    assert (list(decoded.origins), decoded.bad) == ([1], {0: "the message is over 16 MB long."})


async def test_a_message_reads_the_same_before_and_after_its_keys_are_learned():
    decoder = decoder_of(ROW)
    payloads = [b'{"N":1,"extra":[2]}', b'{"N":2,"extra":{}}']
    for _ in range(2):
        assert rows_of(await decoder.decode(payloads)) == [(1, None), (2, None)]
    decoded = await decoder.decode([json({"N": 1, "extra": nested(101)}), b'{"n":"3"}'])
    assert (rows_of(decoded), list(decoded.bad)) == ([(3, None)], [0])


async def test_an_arrow_message_may_hold_any_number_of_rows():
    payloads = [arrow(n=[1, 2]), arrow(n=pa.array([], pa.int8())), arrow(pa.ipc.new_file, N=[3])]
    decoded = await decoder_of(ROW, format="arrow").decode(payloads)
    assert ([n for n, _ in rows_of(decoded)], decoded.origins) == ([1, 2, 3], [0, 0, 2])


async def test_csv_messages_may_have_semicolons_and_decimal_commas():
    decoder = decoder_of({"x": float, "zip": str}, format="csv", delimiter=";", decimal=",")
    assert rows_of(await decoder.decode([b"1,5;00184"])) == [(1.5, "00184")]


RICH = pa.table(
    {
        "n": [1, None],
        "x": [1.5, None],
        "text": ["é", None],
        "raw": [b"\0", None],
        "at": pa.array([utc(1960, 1, 2, 3, 4, 5, 6), None], pa.timestamp("us", "UTC")),
        "day": [date(1960, 1, 2), None],
        "clock": [time(1, 2, 3, 4), None],
        "price": [Decimal("-1.25"), None],
        "tags": [["a", None], None],
        "place": [{"lon": 1.0}, None],
    }
)


@pytest.mark.parametrize("name", ["a.arrow", "a.arrows", "a.avro", "a.msgpack", "a.msgpack.gz"])
@pytest.mark.parametrize("size", [0, 2])
async def test_a_file_gives_back_what_was_written(tmp_path, name, size):
    path = await write(tmp_path / name, RICH[:size])
    found = await read(path, RICH.schema if "msgpack" in name else None)
    assert found.table.equals(RICH[:size])


async def test_a_msgpack_file_learns_a_key_and_a_type_from_its_last_row(file):
    rows = [*({"n": n, "note": None} for n in range(40_000)), {"n": 0.5, "note": "a", "new": True}]
    found = await read(file("a.msgpack", b"".join(map(msgpack.packb, rows))))
    assert found.table.to_pylist() == [{"new": None} | each for each in rows]


async def test_a_msgpack_file_learns_its_columns_and_rejects_a_cut_row(file):
    rows = [{"n": n} for n in range(40_000)] + [{"n": 0.5, "more": "x"}]
    found = await read(file("a.msgpack", b"".join(map(msgpack.packb, rows)) + b"\x81\xa1n"))
    assert found.types == {"n": "DOUBLE", "more": "VARCHAR"}
    assert found.rows == [(row["n"], row.get("more")) for row in rows]
    assert [(each.position[-9:], each.content) for each in found.rejected] == [
        ("row 40002", b"\x81\xa1n")
    ]


async def test_an_avro_file_of_another_program_keeps_maps_and_unions_as_text(file):
    types = {
        "kind": {"type": "enum", "name": "Kind", "symbols": ["a"]},
        "again": "Kind",
        "counts": {"type": "map", "values": "int"},
        "either": ["int", "string"],
        "at": {"type": "long", "logicalType": "timestamp-millis"},
    }
    fields = [{"name": name, "type": type_} for name, type_ in types.items()]
    row = {"kind": "a", "again": "a", "counts": {"x": 1}, "either": 2, "at": 1000}
    fastavro.writer(data := io.BytesIO(), {"type": "record", "name": "R", "fields": fields}, [row])
    found = await read(file("a.avro", data.getvalue()))
    assert found.rows == [("a", "a", '{"x":1}', "2", utc(1970, 1, 1, 0, 0, 1))]


@pytest.mark.parametrize("name", ["a.arrow", "a.avro", "a.msgpack"])
async def test_a_file_in_another_format_is_an_error_that_names_it(file, name):
    with pytest.raises((PlanError, ConnectorError), match=name):
        await read(file(name, b"\xc1 not that"), ROW)


def change(op, **row):
    return json({"op": op, "before" if op == "d" else "after": row, "source": {}})


CHANGES = [
    change("r", id=1, name="Ada", born=-3652),
    change("c", id=2, name="Bo", born=0),
    change("u", id=1, name="Ada L", born=-3652),
    change("d", id=2, name=None, born="placeholder"),
    None,
    change("t"),
    change("c", id=3, name="Cy", born=1),
    change("d", id=3),
    b'{"schema":null,"payload":%b}' % change("c", id=3, name="Di", born=2),
    change("u", id=3, name="__debezium_unavailable_value", born=2),
]


@pytest.mark.parametrize("place", ["file", "topic"])
async def test_debezium_changes_keep_a_table_equal_to_the_original(file, place):
    if place == "file":
        url = f"{file('a.jsonl', bytes([10]).join(each or b'null' for each in CHANGES))}?"
    else:
        memory.forget("changes")
        memory.log("changes").append(*CHANGES)
        url = "memory://changes?stop=latest&"
    person = {"id": int, "name": str, "born": date}
    flow = fg.Flow()
    flow.source("people", f"{url}format=debezium", person, primary_key="id")
    view = flow.sql("SELECT name, born FROM people ORDER BY name")
    await flow.run()
    assert view.to_dicts() == [
        {"name": "Ada L", "born": date(1960, 1, 2)},
        {"name": "Di", "born": date(1970, 1, 3)},
    ]
    truncated, left_out = (each.reason for each in flow.rejected.rows())
    assert "truncates" in truncated
    assert "REPLICA IDENTITY FULL" in left_out

    keyless = fg.Flow()
    keyless.source("people", f"{url}format=debezium", person)
    keyless.sql("SELECT name FROM people")
    with pytest.raises(PlanError, match="primary_key="):
        await keyless.run()


async def test_debezium_values_mean_what_their_schema_says():
    fields = [
        {"field": "at", "name": "io.debezium.time.MicroTimestamp"},
        {"field": "x", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": 2}},
    ]
    row = {"at": 10**6, "x": b64encode((-125).to_bytes(2, signed=True)).decode()}
    schema = {"fields": [{"field": "after", "fields": fields}]}
    decoder = decoder_of({"at": pa.timestamp("us"), "x": Decimal}, format="debezium")
    decoder.open(Terms(primary_key=("at",)))
    decoded = await decoder.decode([json({"schema": schema, "payload": {"op": "c", "after": row}})])
    assert rows_of(decoded) == [(utc(1970, 1, 1, 0, 0, 1), Decimal("-1.25"))]


def test_debezium_cannot_be_written():
    with pytest.raises(PlanError, match="mode=changes"):
        open_sink("a.jsonl", {"format": "debezium"})


async def test_json_lines_that_lack_most_declared_columns_are_told_of(file, caplog):
    declared = {"n": int, "lon": float | None, "lat": float | None}
    await read(file("a.jsonl", '{"n":1,"lon":2}'), declared)
    assert not caplog.text
    await read(file("b.jsonl", '{"n":1,"x":2,"y":3}'), declared)
    assert "lack most of the declared columns: lon, lat. They have the keys n, x, y" in caplog.text


def test_a_format_whose_extra_is_missing_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastavro", None)
    monkeypatch.delitem(sys.modules, "flowgraph.connectors.formats.avro", raising=False)
    with pytest.raises(PlanError, match=r"pip install '.\[avro\]'"):
        decoder_of(ROW, format="avro")
