"""What is saved comes back, and costs what changed."""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from flowgraph.checkpoint import Store, datafile, peek
from flowgraph.checkpoint.pieces import Layers
from flowgraph.core.batch import Batch, Deferred
from flowgraph.core.errors import CheckpointError
from tests.checkpoint.stores import data_files, numbers, opened, plain, reopen, save

FORMAT_1 = Path(__file__).with_name("store-format-1")


def every_kind():
    nested = pa.array([[{"a": "x"}], None, [], [{"a": None}]])
    rows = Batch.of([pa.array(["a", None, "ccc", "é"]), nested], np.array([1, -1, 2, 5]))
    return {
        "scalars": [None, True, -(2**63), 2**64 - 1, -0.5, float("inf"), "é", b"\0", {}, []],
        "bytes": bytes(range(256)) * 9,
        "small": [np.zeros((0, 3)), np.array(7), np.array([True, False]), np.float32([np.nan])],
        "large": [np.arange(1001, dtype=np.int32), np.arange(600.0).reshape(200, 3)],
        "views": [np.arange(900)[::3], np.arange(600).reshape(2, -1).T],
        "unaligned": np.arange(3000).astype(np.uint8)[1:],
        "batches": [rows, rows.slice(1, 3), rows.take(np.array([3, 0])), rows.select([]), rows],
        "odd": [Batch([], 3), Batch.empty([pa.string()]), Batch.of([pa.nulls(2)])],
    }


def test_every_kind_of_leaf_comes_back(tmp_path):
    store = Store(tmp_path / "a" / "b")
    assert store.open() == {}
    save(store, all=every_kind(), none=None)
    store.close()
    assert plain(reopen(tmp_path / "a" / "b")) == plain({"all": every_kind(), "none": None})


def test_format_1_still_opens(tmp_path):
    """Two checkpoints of `every_kind()`; one number changed between them. Never remake it."""
    expected = every_kind()
    expected["large"][0][500] = -1
    shutil.copytree(FORMAT_1, tmp_path / "copy")
    assert plain(reopen(tmp_path / "copy")) == plain({"all": expected, "kept": "text"})


def test_restored_state_stands_alone(tmp_path):
    save(opened(tmp_path), part=every_kind())
    part = peek(tmp_path)["part"]
    for file in data_files(tmp_path):
        file.write_bytes(bytes(file.stat().st_size))
    assert plain(part) == plain(every_kind())
    assert all(
        each.flags.owndata and each.flags.writeable for each in part["small"] + part["large"]
    )


def test_the_id_is_fixed_at_first_use(tmp_path):
    first = opened(tmp_path / "a")
    first.close()
    assert first.id == opened(tmp_path / "a").id != opened(tmp_path / "b").id


def test_add_captures_at_once_but_reads_lazy_columns_later(tmp_path):
    reads = []
    lazy = Batch([Deferred(lambda: reads.append(1) or pa.array([1]))], 1)
    tree = {"large": np.arange(5000), "small": np.arange(3), "list": [1]}
    draft = opened(tmp_path).draft()
    draft.add("part", [tree, lazy])
    expected = plain([tree, numbers(1, start=1)])
    tree["large"][:], tree["small"][:], tree["list"][0] = 0, 0, 0
    assert not reads
    draft.commit(True)
    assert plain(peek(tmp_path)["part"]) == expected


@pytest.mark.parametrize("leaf", [{1}, 2**64, np.array(["a"]), {(1, 2): 3}, "\ud800", object()])
def test_what_would_not_come_back_is_refused(tmp_path, leaf):
    with pytest.raises(CheckpointError, match="the state of part cannot be saved"):
        save(opened(tmp_path), part={"x": [leaf]})


def test_size_follows_what_changed_also_after_a_restart(tmp_path):
    store, array, batches = opened(tmp_path), np.arange(100_000), [numbers(50_000), numbers(9000)]
    assert save(store, part=[array, batches], other=bytes(2000), gone=1) > 1_200_000
    array[::10_000] = -1
    assert save(store, part=[array, batches[::-1]], keep=["other"]) < 1500
    store.close()
    store = Store(tmp_path)
    parts = store.open()
    assert set(parts) == {"part", "other"}
    array, batches = parts["part"]
    array = np.append(array, np.arange(16))
    assert save(store, part=[array, {"moved": batches}]) < 1000
    assert plain(peek(tmp_path)) == plain({"part": [array, {"moved": batches}]})


def test_changes_within_a_piece_do_not_cancel():
    array, layers, blobs = np.arange(800), Layers(), itertools.count()

    def is_seen():
        return bool(layers.capture(array.view(np.uint8), next(blobs)))

    assert is_seen() and not is_seen()
    for first, second in itertools.combinations(range(8), 2):
        array[[first, second]] = array[[second, first]]
        assert is_seen()
        array[[first, second]] += [1, -1]
        assert is_seen()
        for bit in range(64):
            array[[first, second]] ^= np.int64(1) << bit
            assert is_seen()


def test_parts_may_be_added_from_threads(tmp_path):
    store, parts = opened(tmp_path), {str(n): np.arange(50_000) * n for n in range(8)}
    for _ in range(3):
        draft = store.draft()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(draft.add, parts, parts.values()))
        draft.commit(True)
        assert plain(peek(tmp_path)) == plain(parts)
        for array in parts.values():
            array[::999] += 1


def change(part, rng):
    array, batches = part["array"], part["batches"]
    if rng.random() < 0.2:
        array = part["array"] = np.resize(
            array, rng.choice([0, 100, *rng.integers(3000, 4000, 20)])
        )
    if len(array):
        array[rng.integers(0, len(array), rng.choice([0, 1, 1, 1, 3, 3, 9, 20, 20, 300]))] += 1
    batches.append(numbers(rng.integers(0, 200), start=rng.integers(99)))
    if len(batches) > 12:
        batches.pop(rng.integers(len(batches)))


@pytest.mark.parametrize("seed", range(3))
def test_any_history_restores_exactly_in_bounded_space(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(datafile, "SPARE_BYTES", 0)
    monkeypatch.setattr(datafile, "MAX_SMALL_FILES", 8)
    rng, store = np.random.default_rng(seed), opened(tmp_path)
    parts = {name: {"array": np.arange(4000), "batches": []} for name in "ab"}
    largest = 2 * (4000 * 8 + 12 * 2000)
    save(store, **parts)
    for _ in range(150):
        changed = {name: part for name, part in parts.items() if rng.random() < 0.7}
        for part in changed.values():
            change(part, rng)
            if rng.random() < 0.02:
                store.draft().add("a", part)  # A draft that is never committed.
        save(store, keep=parts.keys() - changed.keys(), **changed)
        assert plain(peek(tmp_path)) == plain(parts)
        files = data_files(tmp_path)
        assert len(files) <= 9 and len(list(tmp_path.iterdir())) == len(files) + 3
        assert sum(file.stat().st_size for file in files) < 5 * largest
        if rng.random() < 0.05:
            store.close()
            store = Store(tmp_path)
            parts = store.open()


def test_many_small_changes_seldom_rewrite_much(tmp_path):
    store, array, batches = opened(tmp_path), np.arange(200_000), [numbers(200_000)]
    save(store, part=[array, batches])
    written = 0
    for step in range(200):
        array[step * 997] = -1
        written += save(store, part=[array, batches])
    assert written < array.nbytes / 4
    assert len(data_files(tmp_path)) <= datafile.MAX_SMALL_FILES + 1
    assert plain(peek(tmp_path)["part"][0]) == plain(array)


def test_space_is_freed_when_the_state_shrinks(tmp_path):
    store, small = opened(tmp_path), numbers(10)
    save(store, part=[np.arange(500_000), numbers(500_000), small])
    for _ in range(2):
        save(store, part=[np.arange(1000), small])
    assert sum(file.stat().st_size for file in data_files(tmp_path)) < 20_000
