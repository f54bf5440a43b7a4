"""Filesystems with no lock and no rename: S3 is moto's server on loopback."""

import itertools
import os
import uuid

import numpy as np
import pyarrow.fs
import pytest

from flowgraph.checkpoint import Store, peek
from flowgraph.checkpoint import store as store_module
from flowgraph.checkpoint.folder import Folder
from flowgraph.core.errors import CheckpointError
from tests.checkpoint.stores import CHANGES, numbers, opened, plain, reopen, save

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # Read when pyarrow first starts its S3 client.


@pytest.fixture(scope="module")
def endpoint():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def uri(endpoint):
    options = f"scheme=http&region=us-east-1&endpoint_override={endpoint}"
    uri = f"s3://dummy:hidden@{uuid.uuid4().hex}/job?{options}"
    system, path = pyarrow.fs.FileSystem.from_uri(f"{uri}&allow_bucket_creation=true")
    system.create_dir(path.partition("/")[0])
    return uri


def test_s3_keeps_deltas_and_prunes(uri):
    assert peek(uri) == {}
    store, array, batch = opened(uri), np.arange(100_000), numbers(50_000)
    save(store, part=[array, batch])
    for step in range(3):
        array[0] = -step - 1
        assert save(store, part=[array, batch]) < 1000
    store.close()
    system, path = pyarrow.fs.FileSystem.from_uri(uri)
    store = Store((system, path))
    assert plain(store.open()) == plain({"part": [array, batch]})
    save(store, part=1)
    save(store, part=2)
    assert len(system.get_file_info(pyarrow.fs.FileSelector(path))) == 4


def test_on_s3_the_older_writer_stops(uri):
    older = opened(uri)
    save(older, part=1)
    newer = opened(uri)
    with pytest.raises(CheckpointError, match="another flow has taken over") as error:
        save(older, part="lost")
    assert "hidden" not in str(error.value)
    save(newer, keep=["part"])
    assert peek(uri) == {"part": 1}


@pytest.mark.parametrize("wrong", [("s3://", "s4://"), ("scheme=", "shceme="), ("@", "@no-")])
def test_messages_hold_no_secret(uri, wrong):
    with pytest.raises(CheckpointError, match=r"^s.://[\w-]+/job: ") as error:
        reopen(uri.replace(*wrong))
    assert "hidden" not in f"{error.value} {error.value.__cause__}"


@pytest.mark.parametrize("step", CHANGES[1:])
def test_a_takeover_at_any_moment_keeps_what_was_promised(monkeypatch, step):
    change = getattr(Folder, step)
    for at in range(2):
        location = (pyarrow.fs._MockFileSystem(), "job")
        older, calls, taken = opened(location), itertools.count(), []
        for value in range(3):
            save(older, part=value)

        def interrupted(*args, at=at, calls=calls, taken=taken, location=location):
            if next(calls) == at:
                taken.append(reopen(location)["part"])
            return change(*args)

        with monkeypatch.context() as patch:
            patch.setattr(Folder, step, interrupted)
            try:
                save(older, part=3)
                promised = [3]
            except CheckpointError:
                promised = [2, 3]
        found = reopen(location)["part"]
        assert found in promised and taken in ([found], []) and (at or taken)


def test_a_local_folder_is_locked_however_it_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "LOCK_WAIT", 0)
    local, first = pyarrow.fs.LocalFileSystem(), opened(tmp_path / "a b")
    below = pyarrow.fs.SubTreeFileSystem(str(tmp_path), local)
    for location in ((tmp_path / "a b").as_uri(), (local, str(tmp_path / "a b")), (below, "a b")):
        with pytest.raises(CheckpointError, match="another flow is using"):
            reopen(location)
    first.close()
