"""Stopping after any chunk and seeking gives what one whole read gives, or a refusal."""

import gzip
import json
import os
import random
import shutil
import sys
from uuid import uuid4

import fastavro
import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flowgraph.connectors import follow, memory, objects, open_source
from flowgraph.connectors.formats import avro, csv, debezium, jsonl, msgpack, parquet
from flowgraph.core.connector import Source, Terms
from flowgraph.core.errors import CheckpointError, ConnectorError
from flowgraph.spatial.source import open_geo
from tests.connectors.support import Read, after_chunks, has, read, resume, stored, utc

SPEC = pa.schema([pa.field("n", pa.int64(), nullable=False), ("note", pa.string())])
ROWS = [
    {"n": None if n % 7 == 3 else n, "note": 'é "two",\nlines' if n % 5 == 0 else f"n{n}"}
    for n in range(60)
]
TABLE = pa.Table.from_pylist(ROWS)


def as_csv(rows):
    quoted = (each["note"].replace('"', '""') for each in rows)
    lines = (
        f'{"x" if r["n"] is None else r["n"]},"{q}"' for r, q in zip(rows, quoted, strict=True)
    )
    return "A title\nn,note\n" + "\n".join(lines).replace("\n8,", "\n1,2,3\n\n8,")


def as_lines(rows):
    return "".join(f"{json.dumps(each, ensure_ascii=False)}\n" for each in rows) + "{oops"


def as_arrow(path, rows, new):
    with new(path, TABLE.schema) as writer:
        writer.write_table(pa.Table.from_pylist(rows), 11)


def as_avro(path, rows):
    fields = [{"name": "n", "type": ["null", "long"]}, {"name": "note", "type": "string"}]
    with path.open("wb") as file:
        schema = {"type": "record", "name": "r", "fields": fields}
        fastavro.writer(file, schema, rows, sync_interval=99)


def saving(encode):
    return lambda path, rows: path.write_bytes(encode(rows))


FILES = {
    "plain.csv": saving(lambda rows: as_csv(rows).encode()),
    "excel.csv": saving(lambda rows: as_csv(rows).replace("\n", "\r\n").encode("utf-8-sig")),
    "returns.csv": saving(lambda rows: as_csv(rows).replace("\n", "\r").encode()),
    "wide.csv": saving(lambda rows: as_csv(rows).encode("utf-16")),
    "packed.csv.gz": saving(lambda rows: gzip.compress(as_csv(rows).encode())),
    "lines.jsonl": saving(lambda rows: as_lines(rows).encode()),
    "array.json": saving(lambda rows: json.dumps(rows, indent=1).encode()),
    "flat.json": saving(lambda rows: json.dumps(rows).encode()),
    "indented.json": saving(lambda rows: "\n".join(json.dumps(r, indent=1) for r in rows).encode()),
    "changes.jsonl": saving(lambda rows: as_lines({"op": "c", "after": r} for r in rows).encode()),
    "maps.msgpack": saving(lambda rows: b"".join(map(msgspec.msgpack.encode, rows))),
    "groups.parquet": lambda path, rows: pq.write_table(pa.Table.from_pylist(rows), path, 13),
    "file.arrow": lambda path, rows: as_arrow(path, rows, pa.ipc.new_file),
    "stream.arrows": lambda path, rows: as_arrow(path, rows, pa.ipc.new_stream),
    "blocks.avro": as_avro,
}


def everything(found):
    return (
        found.rows,
        [(each.position, each.reason) for each in found.rejected],
        [position for position, _ in found.located],
    )


async def assert_resumes(make, monkeypatch, seed, **terms):
    """Each run has other chunk boundaries, and stops after a few chunks."""
    rng, positions, chunks = random.Random(seed), None, []
    whole, _ = await resume(make({}), **terms)
    for runs in range(1000):
        for module, name in [
            (csv, "BLOCK"),
            (jsonl, "BLOCK"),
            (debezium, "_BLOCK"),
            (msgpack, "_BLOCK"),
        ]:
            monkeypatch.setattr(module, name, rng.choice([100, 170, 5000]))
        for module in (csv, jsonl, parquet):
            monkeypatch.setattr(module, "BATCH_ROWS", rng.choice([2, 5, 100]))
        monkeypatch.setattr(avro, "_CHUNK_ROWS", rng.choice([2, 9]))
        monkeypatch.setattr(objects, "MOST_WAITING", rng.choice([2, 9]))
        monkeypatch.setattr(objects, "_VALUES_A_TURN", rng.choice([4, 18]))
        source = make({"batch_size": rng.choice([None, 1, 3] if runs else [1])})
        count = rng.randint(1, 6)
        part, last = await resume(source, positions, after_chunks(count), **terms)
        chunks, positions = chunks + part.chunks, stored(last)
        if len(part.chunks) < count:
            break
    assert runs > 1 and whole.rows and whole.rejected
    assert everything(Read(source, chunks)) == everything(whole)
    assert not (await resume(make({}), positions, **terms))[0].rows


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", FILES)
async def test_files_resume_after_any_chunk(name, seed, tmp_path, monkeypatch):
    for number, rows in enumerate([ROWS[:40], ROWS[40:]]):
        FILES[name](tmp_path / f"{number}{name}", rows)
    format_ = {"format": "debezium"} if "changes" in name else {}

    def make(options):
        return open_source(tmp_path, SPEC, options | format_)

    await assert_resumes(make, monkeypatch, f"{name}{seed}", primary_key=("n",))


async def rows_in_time(rows):
    for row in rows:
        yield row


OBJECTS = {
    "table": lambda rows: pa.concat_tables(map(pa.Table.from_pylist, [rows[:9], rows[9:]])),
    "frame": lambda rows: pa.Table.from_pylist(rows).to_pandas(),
    "stream": lambda rows: pa.Table.from_pylist(rows).to_reader(random.choice([4, 7])),
    "list": list,
    "generator": lambda rows: (each for each in rows),
    "async": rows_in_time,
}


def object_source(kind, rows, **options):
    return open_source(OBJECTS[kind](rows), SPEC, options | {"finite": kind == "async" or None})


@pytest.mark.parametrize("kind", OBJECTS)
async def test_objects_resume_after_any_chunk(kind, monkeypatch):
    await assert_resumes(lambda given: object_source(kind, ROWS, **given), monkeypatch, kind)


@pytest.mark.parametrize("kind", OBJECTS)
async def test_other_rows_are_refused(kind):
    rows = [{"n": n, "note": "a"} for n in range(6000)]
    _, positions = await resume(object_source(kind, rows))
    changes = {"other": [*rows[:5105], rows[0], *rows[5106:]], "fewer": rows[1:], "more": rows * 2}
    for which, changed in changes.items():
        with pytest.raises(CheckpointError, match=f"has {which} rows than the 6,000"):
            await resume(object_source(kind, changed), stored(positions))


@pytest.fixture
def piping(tmp_path, monkeypatch):
    def make(content, options):
        (tmp_path / "sent").write_bytes(content)
        os.lseek(sent.fileno(), 0, os.SEEK_SET)
        return open_source("-", SPEC, options | {"format": "csv"})

    with (tmp_path / "sent").open("w+b") as sent:
        monkeypatch.setattr(sys, "stdin", sent)
        monkeypatch.setattr("flowgraph.connectors.paths._PIPE_SAMPLE", 200)
        yield make


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16-le"])
async def test_standard_input_resumes_if_it_sends_the_same(encoding, piping, monkeypatch):
    content, own = as_csv(ROWS).encode(encoding), {"encoding": encoding.removesuffix("-sig")}
    await assert_resumes(lambda options: piping(content, options | own), monkeypatch, 0)
    _, positions = await resume(piping(content, own))
    assert piping(content, own).again() is None
    edited = as_csv(ROWS).replace("n41", "n14").encode(encoding)
    for other, why in [
        (edited, "not start with"),
        (content[:400], "not start"),
        (content * 2, "more"),
    ]:
        with pytest.raises(CheckpointError, match=why):
            piping(other, own).seek(positions)


def lines(numbers):
    return "".join(f'{{"n":{n}}}\n' for n in numbers)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def numbers(found):
    return [row[0] for row in found.rows]


@pytest.fixture
async def job(file, monkeypatch):
    """A folder of b, d and f, and a position within d."""
    monkeypatch.setattr(jsonl, "BLOCK", 45)
    for name, first in zip("bdf", (100, 200, 300), strict=True):
        folder = file(f"in/{name}.jsonl", lines(range(first, first + 20))).parent
    found, positions = await resume(open_source(folder, SPEC), until=has(21))
    return folder, positions, [*range(200, 220), *range(300, 320)][len(found.rows) - 20 :]


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda in_: (in_ / "d.jsonl").write_text(lines(range(500, 520))), "d.jsonl was edited"),
        (lambda in_: (in_ / "b.jsonl").write_text(lines(range(500, 530))), "b.jsonl was edited"),
        (lambda in_: os.truncate(in_ / "d.jsonl", 150), "d.jsonl was shortened"),
        (lambda in_: append(in_ / "b.jsonl", lines([1])), "b.jsonl has grown.*follow=true"),
        (lambda in_: (in_ / "d.jsonl").unlink(), "d.jsonl is gone"),
        (lambda in_: (in_ / "f.jsonl").unlink(), "f.jsonl is gone"),
        (lambda in_: (in_ / "c.jsonl").write_text(lines([1])), "c.jsonl is new.*order of names"),
    ],
)
async def test_a_change_that_would_lose_or_mix_rows_is_refused(job, change, why):
    folder, positions, _ = job
    change(folder)
    with pytest.raises(CheckpointError, match=f"{why}.*new checkpoint folder"):
        open_source(folder, SPEC).seek(positions)


async def test_a_moved_job_carries_on_without_read_files_and_with_later_rows(job, tmp_path):
    folder, positions, rest = job
    moved = shutil.copytree(folder, tmp_path / "moved", copy_function=shutil.copy)
    (moved / "b.jsonl").unlink()
    append(moved / "f.jsonl", lines([1]))
    (moved / "g.jsonl").write_text(lines([2]))
    found, _ = await resume(open_source(moved / "*.jsonl", SPEC), positions)
    assert numbers(found) == [*rest, 1, 2]


@pytest.mark.parametrize(("name", "why"), [("f.jsonl", "has grown"), ("g.jsonl", "is new")])
async def test_a_finished_source_may_gain_nothing(job, name, why):
    _, positions = await resume(open_source(job[0], SPEC))
    append(job[0] / name, lines([1]))
    with pytest.raises(CheckpointError, match=f"{name} {why}.*follow=true"):
        open_source(job[0], SPEC).seek(positions)


async def test_floors_hold_after_a_resume_and_bar_new_files(tmp_path):
    for name, days in {"a": [1, 2, 9], "b": [4, 5, 6]}.items():
        table = pa.table({"t": [utc(2024, 1, day) for day in days]})
        pq.write_table(table, tmp_path / f"{name}.parquet", 1)
    whole, _ = await resume(open_source(tmp_path), time="t")
    _, positions = await resume(open_source(tmp_path), until=has(4), time="t")
    rest, _ = await resume(open_source(tmp_path), positions, time="t")
    floors = [[each.floor for each in run.chunks if each.batch.size] for run in (whole, rest)]
    assert floors[1] == floors[0][4:]
    shutil.copy(tmp_path / "a.parquet", tmp_path / "z.parquet")
    with pytest.raises(CheckpointError, match="windows have closed"):
        open_source(tmp_path).seek(positions)


async def test_without_a_checkpoint_there_are_no_positions_and_nothing_is_acknowledged(file):
    for origin in (file("a.jsonl", lines(range(9))), TABLE, ROWS):
        found = await read(origin, SPEC, batch_size=2)
        assert not any(chunk.positions for chunk in found.chunks)
        assert type(found.source).acknowledge is Source.acknowledge


@pytest.mark.parametrize("kind", ["groups.parquet", "plain.csv", "table", "frame", "list"])
async def test_again_reads_from_the_first_row(kind, tmp_path):
    if kind in FILES:
        FILES[kind](tmp_path / kind, ROWS)
    origin = tmp_path / kind if kind in FILES else OBJECTS[kind](ROWS)
    _, positions = await resume(open_source(origin, SPEC, {"batch_size": 5}), until=has(20))
    rest, _ = await resume(open_source(origin, SPEC), positions)
    await (second := rest.source.again()).open(Terms())
    found = Read(second, [chunk async for chunk in second.read(None)])
    assert everything(found) == everything(await read(origin, SPEC))


async def test_again_fails_rather_than_give_other_rows(file):
    source = open_source(path := file("a.jsonl", lines([1])), SPEC)
    second = source.again()
    append(path, lines([2]))
    with pytest.raises(ConnectorError, match="has changed since"):
        await resume(second)
    with pytest.raises(ConnectorError, match="has changed since"):
        source.again()
    assert open_source(path, SPEC, {"follow": True}).again() is None
    assert all(object_source(kind, ROWS).again() is None for kind in ("stream", "generator"))


async def test_gpx_pings_resume_unless_a_file_has_changed(file):
    track = '<gpx version="1.1"><trk><trkseg><trkpt lat="45" lon="{}"/></trkseg></trk></gpx>'
    for lon in (7, 8, 9):
        files = file(f"{lon}.gpx", track.format(lon)).with_name("*.gpx")
    _, positions = await resume(open_geo(files, {}), until=has(1))
    rest, _ = await resume(open_geo(files, {}), stored(positions))
    assert rest.table["lon"].to_pylist() == [8, 9]
    file("9.gpx", track.format(6))
    with pytest.raises(CheckpointError, match="have changed"):
        open_geo(files, {}).seek(positions)


def following(path, **options):
    return open_source(path, SPEC, {"follow": True, "format": "jsonl"} | options)


@pytest.mark.parametrize("pattern", ["app.log", "app.log*"])
@pytest.mark.parametrize("seed", range(3))
async def test_a_followed_log_resumes_through_rotations(pattern, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(follow, "POLL_SECONDS", 0.002)
    rng, log, written, got, positions = random.Random(seed), tmp_path / "app.log", 0, [], None
    for run in range(12):
        monkeypatch.setattr(jsonl, "BLOCK", rng.choice([30, 5000]))
        append(log, lines(range(written, written := written + rng.randint(2, 9))))
        if run % 3 == 2:  # While the flow is down, with rows that it has not read.
            rng.choice([shutil.copy, shutil.move])(log, tmp_path / f"app.log.{run}")
            log.write_text(lines(range(written, written := written + 2)))
        wanted = written - len(got) if run % 3 == 1 or run == 11 else rng.randint(1, 2)
        source = following(tmp_path / pattern, batch_size=rng.choice([None, 1]))
        found, last = await resume(source, positions, has(wanted))
        got, positions = got + numbers(found), stored(last)
    assert got == list(range(written))


async def test_a_followed_file_that_was_replaced_is_refused_unless_it_is_skipped(file):
    path = file("app.log", lines([1, 2]))
    _, positions = await resume(following(path), until=has(2))
    path.write_text(lines([3, 4, 5]))
    with pytest.raises(CheckpointError, match=r"app\.log was replaced.*lost=skip"):
        following(path).seek(positions)
    found, _ = await resume(following(path, lost="skip"), positions, has(3))
    assert numbers(found) == [3, 4, 5]


@pytest.fixture
def log():
    yield memory.log(name := uuid4().hex, partitions=2), name
    memory.forget(name)


async def test_a_log_resumes_after_any_chunk(log, monkeypatch):
    log[0].append(*ROWS)
    monkeypatch.setattr(memory, "_BATCH", 7)

    def make(options):
        return open_source(f"memory://{log[1]}", SPEC, options | {"stop": "latest"})

    whole, positions, chunks = (await resume(make({})))[0], None, []
    for size in [1, 3, None] * 20:
        part, last = await resume(make({"batch_size": size}), positions, has(2))
        chunks, positions = chunks + part.chunks, stored(last)
    assert everything(Read(whole.source, chunks)) == everything(whole)


async def test_starting_at_the_latest_skips_nothing_on_a_restart_and_a_new_log_is_refused(log):
    def make():
        return open_source(f"memory://{log[1]}", SPEC, {"start": "latest", "stop": "latest"})

    log[0].append({"n": 0})
    _, positions = await resume(make())
    log[0].append({"n": 1})
    log[0].append({"n": 2}, partition=1)
    assert numbers((await resume(make(), positions))[0]) == [1, 2]
    memory.forget(log[1])
    memory.log(log[1], partitions=2).append({"n": 7}, {"n": 8})
    with pytest.raises(CheckpointError, match="made anew"):
        await resume(make(), positions)


async def test_a_followed_folder_resumes_with_files_renamed_removed_and_added(file):
    paths = [file(f"in/{n}.csv", f"n,note\n{n},a\n".encode("utf-16")) for n in range(3)]
    source = following(folder := paths[0].parent, format="csv")
    _, positions = await resume(source, until=lambda found: has(3)(found) and is_idle(found))
    paths[0].unlink()
    with paths[1].rename(folder / "renamed.csv").open("ab") as renamed:
        renamed.write("x,b\n3,b\n".encode("utf-16-le"))
    file("in/new.csv", "n\n4\n")
    moved = folder.rename(folder.with_name("moved"))
    found, _ = await resume(following(moved, format="csv"), stored(positions), has(2))
    assert (numbers(found), found.rejected_lines) == ([3, 4], [3])


def is_idle(found):
    return not found.chunks[-1].backlog
