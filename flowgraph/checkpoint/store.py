"""The one writer of a checkpoint folder. `open` and `commit` block, so they belong in a thread."""

import contextlib
import logging
import secrets
import threading
from collections.abc import Iterator

import filelock

from flowgraph.checkpoint import datafile, names
from flowgraph.checkpoint.datafile import Damage, Parts
from flowgraph.checkpoint.folder import Folder, Location, describe, explaining
from flowgraph.checkpoint.names import Listing, Marker
from flowgraph.checkpoint.reading import CHOICES, restore
from flowgraph.checkpoint.tree import Capture, Memory
from flowgraph.core.disk import Disk
from flowgraph.core.errors import CheckpointError
from flowgraph.core.saved import Saved

LOCK_WAIT = 5.0
"""Seconds to wait for another flow to leave the folder, as in a rolling deploy."""

_log = logging.getLogger("flowgraph")


class Store:
    """Named trees of state, replaced together or not at all. It is opened once.

    Invariant: the files of the newest checkpoint and of the one before are all there. After a
    `commit` that fails, the newest is either that one or the last, and both are whole.
    """

    id: str
    """Random, and fixed when the folder is first used. Known once it is open."""

    def __init__(self, location: Location, disk: Disk | None = None) -> None:
        """Batches that lay on a disk are restored to this one."""
        self._location, self.place, self._disk = location, describe(location), disk
        self._lock: filelock.BaseFileLock | None = None
        self._guard = threading.Lock()
        self._busy = self._closed = False
        self._parts: Parts = {}
        self._memories: dict[str, Memory] = {}

    def open(self) -> dict[str, Saved]:
        """Become the folder's writer, and give the newest checkpoint: {} if the folder is new."""
        try:
            with self._working("opened"):
                return self._open()
        except BaseException:
            self.close()
            raise

    def draft(self) -> "Draft":
        """Begin the next checkpoint. An earlier draft must not be used again."""
        return Draft(self)

    def close(self) -> None:
        """Never waits. A call that is still running gives up, and frees the lock as it ends."""
        with self._guard:
            self._closed = True
            self._memories = {}
            if self._lock and not self._busy:
                self._lock.release()

    @contextlib.contextmanager
    def _working(self, action: str) -> Iterator[None]:
        with self._guard:
            self._require_open()
            self._busy = True
        try:
            with explaining(self.place, action):
                yield
        finally:
            self._busy = False
            if self._closed:
                self.close()

    def _require_open(self) -> None:
        if self._closed:
            raise CheckpointError(f"{self.place}: the checkpoint folder has been closed.")

    def _open(self) -> dict[str, Saved]:
        folder = self._folder = Folder(self._location)
        folder.make()
        was_used = names.LOCK in folder.sizes()
        self._take_lock()
        listing = Listing(folder)
        self._require_open()
        if listing.is_empty:
            if was_used:
                _log.warning(
                    "%s was used before, but has no checkpoint: starting anew.", self.place
                )
            # First of all, so that any other file without a marker proves a loss.
            self._touch(Marker(secrets.token_hex(8), names.NOBODY, names.EMPTY).file)
        listing = self._claim(listing.next_writer())
        marker, self._parts, saved, self._memories = restore(folder, listing, self._disk)
        self.id, self._number = marker.id, names.number(marker.newest)
        listing = self._make_current(marker._replace(writer=self._writer))
        self._prune(listing, {each for each in listing.data if names.number(each) <= self._number})
        return saved

    def _claim(self, writer: str) -> Listing:
        """Any commit of an earlier writer is either in the listing that this gives, or fails."""
        self._writer = writer
        self._touch(names.claim_file(writer))
        listing = self._list_as_writer()
        for earlier in set(listing.writers) - {writer}:
            self._folder.delete(names.claim_file(earlier))
        return listing

    def _touch(self, name: str) -> None:
        self._folder.create(name).close()
        self._folder.sync_names()

    def _take_lock(self) -> None:
        if self._folder.local:
            self._lock = filelock.FileLock(self._folder.local / names.LOCK, thread_local=False)
            try:
                self._lock.acquire(LOCK_WAIT)
            except filelock.Timeout:
                raise CheckpointError(
                    f"{self.place}: another flow is using this checkpoint folder, and did not "
                    f"leave it within {LOCK_WAIT:g} s. Stop that flow, or give each its own folder."
                ) from None

    def _list_as_writer(self) -> Listing:
        listing = Listing(self._folder)
        if listing.last_writer > self._writer:
            raise CheckpointError(
                f"{self.place}: another flow has taken over this checkpoint folder, so this one "
                "stops. If both are meant to run, give each its own folder."
            )
        if self._writer not in listing.writers:
            raise CheckpointError(f"{self.place}: files were deleted while the flow ran. {CHOICES}")
        return listing

    def _make_current(self, marker: Marker) -> Listing:
        self._require_open()
        self._touch(marker.file)
        listing = self._list_as_writer()
        self._marker = marker
        return listing

    def _prune(self, listing: Listing, needed: set[str]) -> None:
        for marker in set(listing.markers) - {self._marker}:
            self._folder.delete(marker.file)
        for stamp in listing.data.keys() - needed:
            self._folder.delete(names.data_file(stamp))

    def _commit(self, captures: dict[str, Capture], kept: set[str], binding: bool) -> int:
        self._number += 1
        stamp, last = names.stamp(self._number, self._writer), self._marker.newest
        parts = {name: dict(self._parts[name]) for name in kept}
        for name, capture in captures.items():
            parts[name] = {blob: self._parts[name][blob] for blob in capture.reused}
        try:
            size = self._write(stamp, parts, captures)
        except BaseException:
            with contextlib.suppress(OSError):  # A full disk needs the room. The next open retries.
                self._folder.delete(names.data_file(stamp))
            raise
        needed = {stamp, last, *datafile.live_bytes(parts), *datafile.live_bytes(self._parts)}
        listing = self._make_current(Marker(self.id, self._writer, stamp, last, binding))
        self._parts = parts
        self._memories = {name: each for name, each in self._memories.items() if name in kept}
        self._memories |= {name: capture.memory for name, capture in captures.items()}
        self._prune(listing, needed)
        return size

    def _write(self, stamp: str, parts: Parts, captures: dict[str, Capture]) -> int:
        """Write the data file, and note in `parts` where its blobs are."""
        folder, sizes = self._folder, self._list_as_writer().data
        datafile.require(datafile.places(parts), sizes)
        emptied = datafile.worth_emptying(datafile.live_bytes(parts), sizes)
        moving = {
            place: (blobs, number)
            for blobs in parts.values()
            for number, place in blobs.items()
            if place.file in emptied
        }
        with folder.create(names.data_file(stamp)) as file:
            writer = datafile.Writer(folder, file, stamp)
            for place, blob in datafile.read_blobs(folder, moving):
                blobs, number = moving[place]
                blobs[number] = writer.add([blob], place.is_parked)
            for name, capture in captures.items():
                while capture.fresh:  # Each blob's memory is freed as soon as it is written.
                    self._require_open()
                    number, content = capture.fresh.popitem()
                    parts[name][number] = writer.add(content, number in capture.parked)
            writer.finish(self.id, parts)
        folder.sync_names()
        return writer.size


class Draft:
    """The next checkpoint. A name that is neither added nor kept is dropped."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._captures: dict[str, Capture] = {}
        self._kept: set[str] = set()

    def add(self, name: str, saved: Saved) -> None:
        """Copy what changed, without I/O. Different names may be added from threads at once."""
        store = self._store
        # Taken away, so that a draft which is never committed leaves no false memory.
        before = store._memories.pop(name, None) or Memory()
        try:
            self._captures[name] = Capture(saved, before, max(store._parts.get(name, [-1])) + 1)
        except (TypeError, OverflowError, UnicodeError) as error:
            raise CheckpointError(
                f"{store.place}: the state of {name} cannot be saved: {error}. Use lists, dicts "
                "with text keys, text, bytes, numbers of up to 64 bits and arrays of numbers."
            ) from error

    def keep(self, name: str) -> None:
        """Carry a part over from the last checkpoint."""
        if name not in self._store._parts:
            raise KeyError(f"{name} is not in the last checkpoint")
        self._kept.add(name)

    def commit(self, binding: bool) -> int:
        """Make it durable and current, and give the bytes written.

        `binding` says that output or promises follow from it, so that no restart may skip it.
        """
        store = self._store
        with store._working("written"):
            try:
                return store._commit(self._captures, self._kept, binding)
            except Damage as damage:
                raise CheckpointError(
                    f"{store.place}: the checkpoint was damaged while the flow ran ({damage}). "
                    f"{CHOICES}"
                ) from None
