import asyncio
import os
import random
import shutil
from contextlib import asynccontextmanager

import psutil
import pytest

import flowgraph as fg
from flowgraph.connectors import follow, open_source
from flowgraph.core.errors import PlanError

ROW = {"n": int, "note": str | None}


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(follow, "POLL_SECONDS", 0.002)


def lines(*numbers):
    return "".join(f'{{"n":{n}}}\n' for n in numbers)


def append(path, text):
    with path.open("ab") as file:
        file.write(text.encode() if isinstance(text, str) else text)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


class Following:
    def __init__(self, flow):
        self.flow, self.view = flow, flow.sql("SELECT * FROM log")

    @property
    def numbers(self):
        return [row.n for row in self.view.rows()]

    async def has(self, *numbers):
        await until(lambda: self.view.count >= len(numbers))
        await asyncio.sleep(0.05)  # Time for a repeat to show.
        assert self.numbers == list(numbers)


@asynccontextmanager
async def following(path, schema=ROW, rejected=0, **options):
    flow = fg.Flow()
    flow.source("log", str(path), schema, follow=True, **options)
    log = Following(flow)
    async with flow:
        yield log
    assert flow.rejected.count == rejected


async def test_half_a_line_waits_for_the_rest_and_is_no_row_at_the_end(file):
    path = file("log.csv", "n\n1\n2")
    async with following(path, None) as log:
        await log.has(1)
        append(path, "3\n4")
        await log.has(1, 23)
    assert log.numbers == [1, 23]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_csv_file_written_a_few_bytes_at_a_time_reads_as_a_whole_one(file, encoding):
    path, pick = file("log.csv", ""), random.Random(1)
    data = 'Report\r\n\r\nN;Note\r\n1;"two\r\nlines"\r\nx;bad\r\n2;é😀\r\n'.encode(encoding)
    async with following(path, rejected=1) as log:
        while data:
            append(path, data[: (size := pick.randint(1, 5))])
            data = data[size:]
            await asyncio.sleep(0.01)
        await log.has(1, 2)
    assert [row.note for row in log.view.rows()] == ["two\r\nlines", "é😀"]
    assert log.flow.rejected.rows()[0].position == f"{path}:6"


async def test_a_renamed_file_is_read_to_its_end_before_its_successor(file, tmp_path):
    path = file("log.jsonl", lines(1))
    async with following(path) as log:
        await log.has(1)
        append(path, lines(2))
        old = path.rename(tmp_path / "log.jsonl.1")
        append(path, lines(3))
        await log.has(1, 2, 3)
        append(old, lines(4))  # Its writer has not heard of the rotation.
        await log.has(1, 2, 3, 4)


async def test_a_file_renamed_within_the_folder_is_not_read_again(file, tmp_path):
    path = file("log.csv", "n\n1\n")
    async with following(tmp_path) as log:
        await log.has(1)
        path.rename(tmp_path / "old.csv")
        file("log.csv", "note,N\na,2\n")
        await log.has(1, 2)


async def test_a_truncated_file_is_read_from_its_start_even_if_it_is_longer_by_then(file):
    path = file("log.csv", "n\n1\n")
    async with following(path) as log:
        await log.has(1)
        path.write_text("n\n2\n3\n")
        await log.has(1, 2, 3)


@pytest.mark.parametrize("named", ["log.jsonl", "*.jsonl"])
@pytest.mark.parametrize("pause", [0, 0.05])
async def test_copying_and_truncating_loses_and_repeats_nothing(file, tmp_path, named, pause):
    path = file("log.jsonl", lines(1))
    async with following(tmp_path / named) as log:
        await log.has(1)
        append(path, lines(2))
        shutil.copy(path, tmp_path / "log-1.jsonl")
        if pause:
            await asyncio.sleep(pause)
        path.write_text(lines(3))
        await log.has(1, 2, 3)


async def test_a_file_saved_anew_with_more_lines_gives_only_those(file):
    path = file("log.jsonl", lines(1))
    async with following(path) as log:
        await log.has(1)
        file(".saving", lines(1, 2)).replace(path)
        await log.has(1, 2)
        path.unlink()
        file("log.jsonl", lines(3))
        await log.has(1, 2, 3)


async def test_a_writer_that_rotates_often_is_read_exactly(tmp_path):
    def write():
        pick, path = random.Random(2), tmp_path / "log.jsonl"
        for n in range(3000):
            append(path, (line := lines(n))[: (cut := pick.randint(1, 6))])
            append(path, line[cut:])
            if pick.random() < 0.01:
                path.rename(tmp_path / f"log.jsonl.{n}")

    async with following(tmp_path / "log.jsonl*", format="jsonl") as log:
        await asyncio.to_thread(write)
        await until(lambda: log.view.count >= 3000)
        await asyncio.sleep(0.1)
    assert sorted(log.numbers) == list(range(3000))


async def test_many_files_need_few_descriptors_and_leave_none(file, tmp_path, monkeypatch):
    def held():
        return sum(str(tmp_path) in each.path for each in psutil.Process().open_files())

    monkeypatch.setattr(follow, "MOST_OPEN", 4)
    paths = [file(f"{n:02}.jsonl", lines(n)) for n in range(30)]
    async with following(tmp_path) as log:
        await log.has(*range(30))
        assert held() <= 5
        append(paths[0], lines(30))
        await log.has(*range(31))
    assert held() == 0


async def test_one_file_does_not_make_the_rows_of_another_late(file, tmp_path):
    file("a.csv", "n,ts\n1,2024-01-01 00:30\n2,2024-01-01 00:31\n")
    file("b.csv", "n,ts\n3,2024-01-01 00:00\n")
    async with following(tmp_path, None, lateness="1s") as log:
        await log.has(1, 2, 3)


async def test_a_last_line_with_no_newline_is_told_of_and_read_on_rotation(
    file, monkeypatch, caplog
):
    monkeypatch.setattr(follow, "LINGER_SECONDS", 0.02)
    path = file("log.csv", "n\n1\n2")
    async with following(path) as log:
        await until(lambda: "only once a newline ends it" in caplog.text)
        path.rename(f"{path}{os.extsep}1")
        await log.has(1, 2)


@pytest.mark.parametrize(
    ("name", "problem"),
    [("a.csv.gz", "uncompressed"), ("a.parquet", "uncompressed"), (None, "format=")],
)
def test_what_cannot_be_followed_is_refused(file, tmp_path, name, problem):
    if name:
        file(name, "x")
    with pytest.raises(PlanError, match=problem):
        open_source(tmp_path, ROW, {"follow": "true"})
