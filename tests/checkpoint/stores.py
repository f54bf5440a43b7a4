"""What the tests of the store share, and the means to fail its writes from any test."""

import errno

import numpy as np
import pyarrow as pa

from flowgraph.checkpoint import Store
from flowgraph.checkpoint.folder import Folder
from flowgraph.core.batch import Batch

CHANGES = ["make", "create", "write", "sync_file", "sync_names", "delete"]


class Faults:
    """Logs each change to any checkpoint folder, and fails the one numbered `at` as a full disk.

    With `lasting`, all later ones fail too, which leaves the folder as a crash would.
    """

    def __init__(self, monkeypatch, at=None, lasting=False):
        self.log, self.at, self.lasting = [], at, lasting
        for name in CHANGES:
            monkeypatch.setattr(Folder, name, self._watching(name, getattr(Folder, name)))

    def _watching(self, name, change):
        def watched(folder, *args):
            number = len(self.log)
            self.log.append(name)
            if self.at is not None and (number >= self.at if self.lasting else number == self.at):
                if name == "write":
                    change(folder, args[0], args[1][: len(args[1]) // 2])
                raise OSError(errno.ENOSPC, "No space left on device")
            return change(folder, *args)

        return watched


def plain(node):
    """A deep copy that `==` compares exactly."""
    match node:
        case dict():
            return {key: plain(each) for key, each in node.items()}
        case list():
            return [plain(each) for each in node]
        case np.ndarray():
            return (node.dtype, node.shape, node.tobytes())
        case Batch():
            columns = [(each.type, each.to_pylist()) for each in node.columns()]
            return (node.size, columns, plain(node.weights))
    return (type(node), node)


def save(store, binding=True, keep=(), **parts):
    draft = store.draft()
    for name, saved in parts.items():
        draft.add(name, saved)
    for name in keep:
        draft.keep(name)
    return draft.commit(binding)


def opened(location):
    store = Store(location)
    store.open()
    return store


def reopen(location):
    store = Store(location)
    try:
        return store.open()
    finally:
        store.close()


def numbers(count, start=0):
    return Batch.of([pa.array(np.arange(start, start + count))])


def data_files(folder):
    return sorted(folder.glob("*.data"))
