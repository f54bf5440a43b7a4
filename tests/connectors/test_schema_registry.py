"""Avro messages, against a mock of Confluent's registry on the test's own loop."""

import asyncio
import io
import json
from base64 import b64encode

import fastavro
import pytest

import flowgraph as fg
from flowgraph.connectors import Terms, memory
from flowgraph.core.errors import ConnectorError, PlanError
from tests.connectors.test_formats import RICH, ROW, decoder_of, rows_of


class MockRegistry:
    def __init__(self):
        self.entries, self.subjects, self.asked, self.outages = [], {}, 0, 0

    def add(self, schema, subject="", **more):
        self.entries.append({"schema": json.dumps(schema), **more})
        self.subjects[subject] = self.entries[-1]
        return len(self.entries)

    def answer(self, head, body):
        self.asked += 1
        method, path = head.split()[0], head.split()[1].split("/")
        if self.asked <= self.outages:
            return 503, {}
        if b64encode(b"app:hunter2").decode() not in head:
            return 401, {"message": "Unauthorized"}
        if method == "POST":
            return 200, {"id": self.add(json.loads(json.loads(body)["schema"]), path[2])}
        if path[1] == "subjects":
            return 200, self.subjects[path[2]]
        if path[1] == "schemas" and 0 < int(path[3]) <= len(self.entries):
            return 200, self.entries[int(path[3]) - 1]
        return 404, {"error_code": 40403 if path[1] == "schemas" else 404}

    async def serve(self, reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        length = head.lower().partition("content-length:")[2].split() or [0]
        status, answer = self.answer(head, await reader.readexactly(int(length[0])))
        writer.write(f"HTTP/1.1 {status} -\r\n\r\n{json.dumps(answer)}".encode())
        writer.close()


@pytest.fixture
async def registry(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    mock = MockRegistry()
    async with await asyncio.start_server(mock.serve, "127.0.0.1", 0) as server:
        mock.url = f"http://app:hunter2@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield mock
    memory.forget("orders")


def record(name="R", **types):
    fields = [{"name": each, "type": type_} for each, type_ in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def framed(id_, schema, row):
    fastavro.schemaless_writer(body := io.BytesIO(), schema, row)
    return id_.to_bytes(5) + body.getvalue()


async def test_a_flow_reads_what_another_wrote_through_an_outage(registry, caplog):
    caplog.set_level("INFO")
    url, registry.outages = f"memory://orders?format=avro&registry={registry.url}", 2
    writing, reading = fg.Flow(), fg.Flow()
    writing.source("t", RICH)
    writing.sink(writing.sql("SELECT * FROM t"), url)
    await writing.run()
    reading.source("t", f"{url}&stop=latest", RICH.schema)
    view = reading.sql("SELECT * FROM t")
    await reading.run()
    assert view.to_dicts() == RICH.to_pylist()
    assert list(registry.subjects) == ["orders-value"]
    assert "answers 503" in caplog.text
    assert "hunter2" not in caplog.text


async def test_versions_mix_and_each_is_fetched_once(registry):
    old, new = record(n="int"), record(note="string", n="long", more="int")
    payloads = [
        framed(registry.add(old), old, {"n": 1}),
        framed(registry.add(new), new, {"n": 2, "note": "x", "more": 0}),
    ]
    decoder = decoder_of(ROW, format="avro", registry=registry.url)
    for _ in range(2):
        assert rows_of(await decoder.decode(payloads * 2)) == [(1, None), (2, "x")] * 2
    assert registry.asked == 2


async def test_a_bad_message_is_rejected_alone(registry):
    good = framed(registry.add(record(n="int")), record(n="int"), {"n": 1})
    chain = registry.add(record(n="int", next=["null", "R"])).to_bytes(5)
    nulls = registry.add(record(x={"type": "array", "items": "null"})).to_bytes(5)
    bad = {
        b'{"n":1}': "zero byte",
        (99).to_bytes(5): "id 99 is unknown",
        registry.add("", schemaType="PROTOBUF").to_bytes(5): "not Avro",
        good[:5]: "does not fit",
        good + b"\0": "exactly one",
        chain + b"\2\2" * 150 + b"\2\0": "100 deep",
        chain + b"\2\2" * 1_000_000: "100 deep",
        nulls + b"\xfe" + b"\xff" * 7 + b"\1": "no bytes",
    }
    decoder = decoder_of(ROW, format="avro", registry=registry.url)
    decoded = await decoder.decode([*bad, good, chain + b"\4\2\2\0"])
    assert rows_of(decoded) == [(1, None), (2, None)]
    for place, reason in enumerate(bad.values()):
        assert reason in decoded.bad[place]


async def test_debezium_events_may_be_avro_with_references(registry):
    registry.add(value := record("Value", n="int"), "value")
    event = record(op="string", before=["null", "Value"])
    id_ = registry.add(event, references=[{"name": "Value", "subject": "value", "version": 1}])
    whole = record(op="string", before=["null", value])
    decoder = decoder_of(ROW, format="debezium", registry=registry.url)
    decoder.open(Terms(primary_key=("n",)))
    decoded = await decoder.decode([framed(id_, whole, {"op": "d", "before": {"n": 7}}), None])
    assert (rows_of(decoded), list(decoded.batch.weights), decoded.bad) == ([(7, None)], [-1], {})


async def test_a_wrong_password_or_path_is_an_error_and_rejects_nothing(registry):
    for url, status in ((registry.url.replace("app", "other"), 401), (f"{registry.url}/x", 404)):
        with pytest.raises(ConnectorError, match=str(status)) as caught:
            await decoder_of(ROW, format="avro", registry=url).decode([(1).to_bytes(5)])
        assert "hunter2" not in str(caught.value)


def test_avro_needs_a_registry():
    with pytest.raises(PlanError, match="registry="):
        decoder_of(ROW, format="avro")
