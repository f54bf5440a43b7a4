"""Files that carry on from a checkpoint, and files that are replaced whole."""

import asyncio
import gzip
import os
import stat
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flowgraph.connectors import open_sink
from flowgraph.connectors.file_log import FileLog
from flowgraph.core import types
from flowgraph.core.batch import Batch
from flowgraph.core.errors import CheckpointError, ConnectorError, PlanError
from flowgraph.sink_conformance import Destination, SinkConformance
from tests.connectors.support import Job, by_duckdb, read, write
from tests.servers.test_databases import EVERY_TYPE

APPENDED = ["csv", "jsonl", "arrows", "avro", "msgpack", "csv.gz", "jsonl.zst", "msgpack.bz2"]
ASSEMBLED = ["parquet", "arrow"]
SCHEMA = pa.schema({"n": types.INTEGER})


async def numbers(path):
    if not path.stat().st_size:
        return []
    return [n for (n,) in (await read(path, SCHEMA)).rows]


def tearing():
    put = FileLog._put

    def torn(log, piece):
        put(log, piece)
        os.truncate(log._path, piece.end - len(piece.data) // 2)
        raise OSError("No space left on device")

    return mock.patch.object(FileLog, "_put", torn)


def state(folder):
    return {each.name: (each.stat().st_mtime_ns, each.read_bytes()) for each in folder.iterdir()}


class TestFiles(SinkConformance):
    @pytest.fixture(params=APPENDED + ASSEMBLED)
    def destination(self, request, tmp_path):
        path = tmp_path / "new" / f"a.{request.param}"
        return Destination(str(path), lambda: asyncio.run(numbers(path)), tearing)


@pytest.mark.parametrize("delivery", ["exactly_once", "at_least_once"])
@pytest.mark.parametrize("format_", ["csv", "jsonl.gz", "avro", "parquet.gz", *ASSEMBLED])
async def test_a_finished_job_leaves_one_file_and_never_touches_it(tmp_path, format_, delivery):
    await (job := Job(tmp_path / f"a.{format_}", delivery=delivery)).send([1])
    await job.send([2])
    before = state(tmp_path)
    for _ in range(3):
        await job.send()
    assert state(tmp_path) == before
    assert list(before) == [f"a.{format_}"]


@pytest.mark.parametrize("format_", ["csv", "csv.gz", "jsonl.zst", "parquet"])
async def test_another_program_reads_what_several_runs_wrote(tmp_path, format_):
    job = Job(path := tmp_path / f"a.{format_}")
    for n in range(3):
        await job.send([n])
    assert by_duckdb(path).to_pydict() == {"n": [0, 1, 2]}


@pytest.mark.parametrize("format_", [*ASSEMBLED, "parquet.gz"])
async def test_every_type_lasts_through_editions(tmp_path, format_):
    row = pa.table({name: pa.array(some[-1:], type_) for name, (type_, some) in EVERY_TYPE.items()})
    job = Job(path := tmp_path / f"a.{format_}", row.schema)
    for _ in range(3):
        await job.send(*row.to_batches()[0].columns)
    data = pa.BufferReader((gzip.decompress if "gz" in format_ else bytes)(path.read_bytes()))
    found = pa.ipc.open_file(data).read_all() if format_ == "arrow" else pq.read_table(data)
    assert found.to_pylist() == row.to_pylist() * 3


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "shortened|replaced": lambda path: os.truncate(path, 3),
    "replaced": lambda path: path.write_bytes(path.read_bytes()[::-1]),
    "grown|replaced": lambda path: path.write_bytes(path.read_bytes() + b"7\n"),
}


@pytest.mark.parametrize("fate", DAMAGE)
@pytest.mark.parametrize("format_", ["csv", "jsonl.gz", *ASSEMBLED])
async def test_a_file_that_was_changed_is_refused_and_left_alone(tmp_path, format_, fate):
    await (job := Job(path := tmp_path / f"a.{format_}")).send([1, 2, 3])
    await job.send([4])
    DAMAGE[fate](path)
    before = state(tmp_path)
    with pytest.raises(CheckpointError, match=rf"a\.{format_}.* ({fate}).* new checkpoint folder"):
        await job.send([5])
    assert state(tmp_path) == before


async def test_a_file_that_is_moved_away_from_a_running_flow_is_noticed(tmp_path):
    async with Job(path := tmp_path / "a.csv").run(crashes=True) as job:
        path.rename(tmp_path / "old.csv")
        await job.step([1])
        with pytest.raises(CheckpointError, match="deleted"):
            await job.checkpoint()


async def test_another_delimiter_is_refused(tmp_path):
    await (job := Job(tmp_path / "a.csv", pa.schema({"a": "int64", "b": "int64"}))).send([1], [2])
    with pytest.raises(CheckpointError, match="other columns or options"):
        await job.send(delimiter=";")


async def test_whoever_follows_a_file_sees_each_byte_once(tmp_path):
    async with Job(path := tmp_path / "a.csv").run(crashes=True) as job:
        await job.step([10, 20, 30])
        with tearing(), pytest.raises(ConnectorError, match="No space"):
            await job.checkpoint()
    with path.open("rb") as follower, mock.patch("os.truncate", side_effect=AssertionError):
        seen = follower.read()
        await job.send([40])
        assert (seen, follower.read()) == (b'"n"\n10\n', b"20\n30\n40\n")


@pytest.mark.parametrize("then", ["exactly_once", "at_least_once"])
@pytest.mark.parametrize("checkpoints", [False, True])
@pytest.mark.parametrize("format_", ["csv", "jsonl.gz", "avro"])
async def test_at_least_once_drops_only_a_torn_write(tmp_path, format_, checkpoints, then):
    job = Job(path := tmp_path / f"a.{format_}")
    async with job.run(crashes=True, delivery="at_least_once"):
        if checkpoints:
            await job.checkpoint()
        await job.step([1])
        with tearing(), pytest.raises(ConnectorError):
            await job.step([22, 33, 44])
    await job.send([1, 22, 33, 44], delivery=then)
    assert await numbers(path) == [1, 1, 22, 33, 44]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("call", ["replace", "unlink"])
@pytest.mark.parametrize("format_", ASSEMBLED)
async def test_a_crash_while_an_edition_is_put_in_place(tmp_path, format_, call):
    await (job := Job(path := tmp_path / f"a.{format_}")).send([1])
    async with job.run(crashes=True):
        await job.step([2])
        await job.checkpoint()
        with mock.patch(f"os.{call}", side_effect=failing(call)), pytest.raises(ConnectorError):
            await job.sink.close(complete=True)
    assert await numbers(path) == ([1] if call == "replace" else [1, 2])
    await job.send([3])
    assert await numbers(path) == [1, 2, 3]
    assert list(tmp_path.iterdir()) == [path]


def failing(call):
    real = getattr(os, call)

    def fail(path, *rest):
        if call == "replace" or str(path).endswith(".rows"):
            raise OSError("Input/output error")
        real(path, *rest)

    return fail


async def test_a_checkpoint_with_no_rows_needs_no_thread(tmp_path):
    async with Job(tmp_path / "a.csv.gz").run() as job:
        await job.checkpoint()
        with mock.patch("flowgraph.connectors.file_sink.in_thread", side_effect=AssertionError):
            await job.checkpoint()
    assert job.ticket["piece"]["data"] == b""


async def write_final(path, values, complete=True, meanwhile=lambda: None):
    sink = open_sink(path, {"format": None if path.suffix else "csv"})
    sink.expect(grows=False, resumes=False)
    await sink.open(SCHEMA)
    await sink.write(Batch.of([pa.array(values)]))
    await sink.flush()
    meanwhile()
    await sink.close(complete=complete)


@pytest.mark.parametrize("format_", ["csv.gz", "avro", "parquet"])
async def test_a_final_table_replaces_the_old_one_only_when_whole_and_different(tmp_path, format_):
    path = await write(tmp_path / f"{'a' * 245}.{format_}", pa.table({"n": [1]}))
    path.chmod(0o640)
    (link := tmp_path / f"link.{format_}").symlink_to(path)
    before, seen = state(tmp_path), []
    await write_final(link, [2], complete=False)
    await write_final(link, [1])
    assert state(tmp_path) == before
    await write_final(link, [2], meanwhile=lambda: seen.append(path.read_bytes()))
    assert (seen, await numbers(path)) == ([before[path.name][1]], [2])
    assert (link.is_symlink(), stat.S_IMODE(path.stat().st_mode)) == (True, 0o640)
    assert state(tmp_path).keys() == before.keys()


async def test_a_pipe_or_a_descriptor_is_written_through(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reading = asyncio.create_task(asyncio.to_thread(pipe.read_bytes))
    await write_final(pipe, [1])
    assert await reading == b'"n"\n1\n'
    with (tmp_path / "held").open("w+") as held:
        await write_final(tmp_path / f"/dev/fd/{held.fileno()}", [1])
        assert held.read() == '"n"\n1\n'


@pytest.mark.parametrize("target", ["-", "/dev/stdout", "memory://out", print])
def test_exactly_once_is_refused_where_it_cannot_be_had(target):
    options = {"format": "json"} if isinstance(target, str) else {}
    assert open_sink(target, options | {"delivery": "at_least_once"}).transactions is None
    with pytest.raises(PlanError, match="delivers at least once"):
        open_sink(target, options | {"delivery": "exactly_once"})
