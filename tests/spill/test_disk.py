"""The containers that lie on disk, against the obvious answers."""

import numpy as np
import pyarrow as pa
import pytest

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.disk import Disk, Parked
from flowgraph.core.order import SortKey, total_order
from flowgraph.core.time import END
from flowgraph.runtime.spill.buckets import netted
from flowgraph.runtime.spill.tape import Tape
from tests.flow_settings import flow_settings


@pytest.fixture
def disk(tmp_path):
    disk = Disk(tmp_path)
    disk.piece = 4096
    with flow_settings("memory=1"):
        yield disk


def rows_of(batches):
    return [
        (*row, weight)
        for each in batches
        for *row, weight in zip(
            *(c.to_pylist() for c in each.columns()), each.counts(), strict=True
        )
    ]


def test_a_batch_comes_back_as_it_was(disk):
    columns = [pa.array(["a", None, "Città"]), pa.array([[1], [], None]), pa.nulls(3)]
    for batch in (Batch.of(columns), Batch.of(columns, np.array([1, -2, 3])).slice(1, 3)):
        assert rows_of([parked := disk.park(batch)]) == rows_of([batch])
        assert isinstance(parked, Parked)


def test_the_file_has_no_name_and_its_room_is_used_again(disk, tmp_path):
    kept = disk.park(batch := Batch.of([pa.array(range(1000))]))
    for _ in range(100):
        disk.park(batch)
    assert kept.blob._file.end <= 4 * kept.nbytes
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("spread", [1, 10, 10**6])
def test_a_tape_is_a_stable_sort_in_little_memory(disk, spread):
    random, tape = np.random.default_rng(spread), Tape(disk)
    added, taken, watermark = [], [], 0
    for step in range(120):
        times = watermark + random.integers(spread, size=random.integers(1, 150))
        tape.add(Batch.of([arrays.column(len(added) + np.arange(len(times)))]), times)
        added += times.tolist()
        if step % 50 == 49:
            saved, tape = tape.save(), Tape(disk)
            tape.restore(saved)
            watermark += spread // 3
        for rows, _ in tape.release(END if step == 119 else watermark):
            assert rows.nbytes <= 3 * disk.piece
            taken += rows.column(0).to_pylist()
        assert tape.nbytes <= 4 * disk.piece
        assert len(tape) == len(added) - len(taken)
    assert taken == np.argsort(added, kind="stable").tolist()


@pytest.mark.parametrize("order", [[], total_order([SortKey(1, descending=True)], 2)])
def test_changes_are_netted_in_pieces(disk, order):
    random, parts, expected = np.random.default_rng(0), [], {}
    for _ in range(30):
        keys = random.integers(2000, size=200) * random.integers(2, size=200)  # Half are one row.
        columns = [arrays.column(keys), pa.array(keys % 3).cast(pa.string())]
        parts.append(disk.park(Batch.of(columns, random.choice([-1, 1], 200))))
    for *row, weight in rows_of(parts):
        expected[tuple(row)] = expected.get(tuple(row), 0) + weight
    expected = [(*row, weight) for row, weight in sorted(expected.items()) if weight]
    found = rows_of(pieces := list(netted(parts, order)))
    assert max(each.nbytes for each in pieces) <= disk.piece
    if order:
        assert found == sorted(expected, key=lambda row: row[1], reverse=True)
    assert sorted(found) == expected
