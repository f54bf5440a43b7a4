"""Failed writes, damaged files and second writers never give a wrong state in silence."""

import contextlib
import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from flowgraph.checkpoint import Store, datafile, peek, reading
from flowgraph.checkpoint import store as store_module
from flowgraph.core.batch import Batch, Deferred
from flowgraph.core.errors import CheckpointError
from tests.checkpoint.stores import Faults, data_files, numbers, opened, plain, reopen, save


@pytest.fixture(autouse=True)
def short_wait(monkeypatch):
    monkeypatch.setattr(store_module, "LOCK_WAIT", 0.1)


def history():
    """States that bring deltas, whole arrays, moved blobs and pruning."""
    array, batches = np.arange(1000), []
    for step in range(5):
        array[:: 1 if step == 3 else 300] += 1
        batches = [*batches[-2:], numbers(20, step)]
        yield {"part": [array, batches]}


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "crash"])
def test_each_change_to_the_folder_may_fail(tmp_path, monkeypatch, lasting):
    monkeypatch.setattr(datafile, "MAX_SMALL_FILES", 2)
    faults = Faults(monkeypatch, lasting=lasting)
    for at in itertools.count():
        folder, allowed = tmp_path / str(at), [{}]
        faults.log, faults.at, store = [], at, Store(folder)
        try:
            store.open()
            for parts in history():
                allowed.append(plain(parts))
                save(store, **parts)
                allowed = allowed[-1:]
        except CheckpointError as error:
            assert str(folder) in str(error) and "No space left" in str(error)
        else:
            assert len(faults.log) == at > 50
            break
        faults.at = None
        assert plain(peek(folder)) in allowed
        if lasting or len(allowed) == 1:
            store.close()
            store = Store(folder)
            assert plain(store.open()) in allowed
        for parts in history():
            save(store, **parts)
            assert plain(peek(folder)) == plain(parts)
        store.close()
        assert len(list(folder.iterdir())) <= 6


def test_data_is_durable_before_it_is_current_and_current_before_pruning(tmp_path, monkeypatch):
    store = opened(tmp_path)
    faults = Faults(monkeypatch)
    save(store, part=1)
    steps = [name for name, _ in itertools.groupby(faults.log)]
    assert steps == ["create", "write", "sync_file", "sync_names", "create", "sync_names", "delete"]


def two_checkpoints(folder, binding):
    store, array = opened(folder), np.arange(300)
    save(store, part=[array])
    older = plain({"part": [array]})
    array[7] = -1
    save(store, binding, part=[array, numbers(1)])
    store.close()
    return older


def flip(file, at):
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)


DAMAGE = {
    "flipped": lambda file: flip(file, 20),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:-30]),
    "emptied": lambda file: file.write_bytes(b""),
    "extended": lambda file: file.write_bytes(file.read_bytes() + b"\n"),
    "replaced": lambda file: file.write_bytes(data_files(file.parent)[0].read_bytes()),
    "missing": lambda file: file.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_skipped_if_nothing_followed(tmp_path, caplog, damage):
    older = two_checkpoints(tmp_path, binding=False)
    DAMAGE[damage](data_files(tmp_path)[-1])
    store = Store(tmp_path)
    assert plain(store.open()) == older
    assert "carries on from the one before" in caplog.text
    save(store, part=3)
    assert peek(tmp_path) == {"part": 3}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_binding_checkpoint_stops_until_the_user_chooses(tmp_path, damage):
    older = two_checkpoints(tmp_path, binding=True)
    reopen(tmp_path)
    DAMAGE[damage](data_files(tmp_path)[-1])
    for _ in range(2):
        with pytest.raises(CheckpointError, match=r"damaged.*repeat or lose rows.*\.free\.current"):
            reopen(tmp_path)
    [marker] = tmp_path.glob("*.binding.current")
    marker.rename(marker.with_name(marker.name.replace(".binding.", ".free.")))
    assert plain(reopen(tmp_path)) == older


def test_every_byte_is_checked(tmp_path):
    two_checkpoints(tmp_path, binding=True)
    newest = data_files(tmp_path)[-1]
    for at in range(newest.stat().st_size):
        flip(newest, at)
        with pytest.raises(CheckpointError, match="damaged"):
            peek(tmp_path)
        flip(newest, at)


def test_damage_that_both_checkpoints_share_stops(tmp_path):
    two_checkpoints(tmp_path, binding=False)
    [oldest, _] = data_files(tmp_path)
    flip(oldest, oldest.stat().st_size // 2)
    with pytest.raises(CheckpointError, match="as is the one before"):
        reopen(tmp_path)


@pytest.mark.parametrize("gone", [[".current"], [".data"], [".current", ".data", ".lock"]])
def test_deleted_files_are_noticed(tmp_path, gone):
    two_checkpoints(tmp_path, binding=False)
    for file in tmp_path.iterdir():
        if file.suffix in gone:
            file.unlink()
    with pytest.raises(CheckpointError, match=r"is missing.*from a copy"):
        reopen(tmp_path)


def test_a_folder_with_only_the_lock_left_warns(tmp_path, caplog):
    two_checkpoints(tmp_path, binding=True)
    assert not caplog.text
    for file in tmp_path.glob("flowgraph-*"):
        file.unlink()
    assert reopen(tmp_path) == {} and "starting anew" in caplog.text


@pytest.mark.parametrize("gone", ["*.data", "*"])
def test_nothing_is_built_on_files_deleted_while_running(tmp_path, gone):
    store = opened(tmp_path)
    save(store, part=1)
    for file in tmp_path.glob(gone):
        file.unlink()
    with pytest.raises(CheckpointError, match="while the flow ran"):
        save(store, keep=["part"])


def test_a_newer_format_is_refused_untouched(tmp_path):
    (tmp_path / "flowgraph-format-2.anything.current").touch()
    for read in (peek, reopen):
        with pytest.raises(CheckpointError, match=r"has format 2.*Upgrade"):
            read(tmp_path)
    assert {file.suffix for file in tmp_path.iterdir()} <= {".current", ".lock"}


def test_two_flows_copied_into_one_folder_are_refused(tmp_path):
    for name in "ab":
        two_checkpoints(tmp_path / name, binding=True)
    for file in (tmp_path / "b").iterdir():
        file.replace(tmp_path / "a" / file.name)
    with pytest.raises(CheckpointError, match="more than one flow"):
        reopen(tmp_path / "a")


def test_other_files_are_left_alone(tmp_path):
    theirs = [tmp_path / name for name in ("notes.data", "flowgraph-1.data", "a.current", "lock")]
    for file in theirs:
        file.write_text("mine")
    store = opened(tmp_path)
    for step in range(4):
        save(store, part=step)
    assert [file.read_text() for file in theirs] == ["mine"] * 4
    with pytest.raises(CheckpointError, match="Check that this is a folder"):
        reopen(theirs[0])
    assert peek(tmp_path / "absent") == {} and not (tmp_path / "absent").exists()


def test_peek_outlasts_pruning(tmp_path, monkeypatch):
    store, restore, later = opened(tmp_path), reading.restore, [3, 2]
    save(store, part=1)

    def overtaken(*args):
        while later:
            save(store, part=later.pop())
        return restore(*args)

    monkeypatch.setattr(reading, "restore", overtaken)
    assert peek(tmp_path) == {"part": 3}


def test_a_second_store_waits_and_is_then_refused(tmp_path, monkeypatch):
    first = opened(tmp_path)
    with pytest.raises(CheckpointError, match="another flow is using"):
        reopen(tmp_path)
    save(first, part=1)
    monkeypatch.setattr(store_module, "LOCK_WAIT", 60)
    threading.Timer(0.1, first.close).start()
    assert reopen(tmp_path) == {"part": 1}
    first.close()


WRITER = """
import sys, numpy as np
from flowgraph.checkpoint import Store
store, array = Store(sys.argv[1]), np.zeros(10_000, np.int64)
store.open()
for step in range(1, 10**9):
    array[step * 8 % 10_000] += 1
    draft = store.draft()
    draft.add("part", [step, array])
    draft.commit(True)
    print(step, flush=True)
"""


def test_a_killed_process_frees_the_lock_and_keeps_its_promises(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, tmp_path], stdout=subprocess.PIPE
    ) as child:
        try:
            child.stdout.readline()
            with pytest.raises(CheckpointError, match="another flow is using"):
                reopen(tmp_path)
        finally:
            child.kill()
        promised = 1 + len(child.stdout.readlines())
    step, array = reopen(tmp_path)["part"]
    assert array.sum() == step and step - promised in (0, 1)


def test_closing_during_a_commit_keeps_the_lock_until_that_gives_up(tmp_path):
    store, writing, go_on = opened(tmp_path), threading.Event(), threading.Event()
    save(store, part=1)
    slow = Batch([Deferred(lambda: writing.set() or (go_on.wait() and pa.array([1])))], 1)
    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        stack.callback(go_on.set)
        commit = pool.submit(save, store, part=slow)
        writing.wait()
        store.close()
        with pytest.raises(CheckpointError, match="another flow is using"):
            reopen(tmp_path)
    with pytest.raises(CheckpointError, match="closed"):
        commit.result()
    assert reopen(tmp_path) == {"part": 1}
