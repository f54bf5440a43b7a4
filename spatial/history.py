"""What a checkpoint holds of a GeoSet: its members at the start, and the changes since.

After a restart the app makes its set anew. A change comes back into it unless the app now gives
that member otherwise than it did, as after an edit of its file: the newer word counts.
"""

import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from hashlib import blake2b
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import shapely

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.classes import Classes
from flowgraph.core.conform import conform_table
from flowgraph.core.packing import Packer, Unpacker, encode
from flowgraph.core.pyvalues import python_values
from flowgraph.core.saved import Saved
from flowgraph.core.state.journal import Journal
from flowgraph.core.state.saving import fields
from flowgraph.spatial.formats import column_of, from_wkb
from flowgraph.spatial.members import Members
from flowgraph.spatial.shapes import in_slices
from flowgraph.spatial.snapshot import Snapshot

_Entries = dict[bytes, bytes | None]
"""By its packed id, a member's packed geometry and attributes, or None if it was removed."""
_NO_CLASSES = Classes()
_log = logging.getLogger("flowgraph")


class History:
    """Saved members are rows of a number, an id and a content. Numbers differ from run to run."""

    def __init__(
        self,
        loaded: Members,
        now: Callable[[], Snapshot],
        publish: Callable[[Snapshot], None],
        lock: AbstractContextManager[Any],
        brought_back: set[Any],
    ) -> None:
        """It adds to `brought_back` the id of each member that it changes."""
        self._loaded, self._now, self._publish, self._lock = loaded, now, publish, lock
        self._brought_back, self.start = brought_back, now()
        self._changes, self._saved_version = Journal(), self.start.version

    @cached_property
    def _first(self) -> Batch:
        return _numbered(self.start, self.start.present.nonzero()[0])

    @cached_property
    def _given(self) -> _Entries:
        return _entries(self._first)

    @cached_property
    def loaded_digest(self) -> str:
        """Of the members that the set was made with."""
        is_start = self._loaded is self.start.members
        return self.digest(self.start if is_start else Snapshot(self._loaded))

    def digest(self, snapshot: Snapshot) -> str:
        is_start = snapshot is self.start
        rows = self._first if is_start else _numbered(snapshot, snapshot.present.nonzero()[0])
        digest = blake2b(digest_size=16)
        for id_, content in _entries(rows).items():
            digest.update(id_ + (content or b""))
        return digest.hexdigest()

    def changes(self, later: Snapshot, earlier: Snapshot | None = None) -> _Entries:
        """What has changed since an earlier version, or else the start, for a copy to `adopt`."""
        numbers = later.changed_since(self.start if earlier is None else earlier)
        return _entries(_numbered(later, numbers)) if len(numbers) else {}

    def adopt(self, changes: _Entries) -> Snapshot:
        with self._lock:
            now = self._now()
            numbers = [at for each in changes if (at := now.number(_unpacked(each))) is not None]
            has = _entries(_numbered(now, np.array(numbers, np.int64)))
            self._publish(_changed(now, has, changes))
            return self._now()

    def recast(self, saved: Saved, old: "History") -> Saved:
        """What another history saved, with each member that it started with as this one did."""

        def swapped(rows: Batch) -> Batch:
            ids, contents = (each.to_pylist() for each in rows.columns()[-2:])
            contents = [
                self._given.get(id_) if content == old._given.get(id_) else content
                for id_, content in zip(ids, contents, strict=True)
            ]
            return Batch.of([*rows.columns()[:-1], pa.array(contents, pa.large_binary())])

        first, changes, seen, behind = fields(saved, "first", "changes", "seen", "behind")
        first = self._first if first.columns() == old._first.columns() else swapped(first)
        theirs, ours = Journal(), Journal()
        theirs.restore(changes)
        if found := theirs.read():
            ours.put(found[0], swapped(found[1]))
        behind = behind and swapped(behind)
        return {"first": first, "changes": ours.save(), "seen": seen, "behind": behind}

    def save(self, seen: Snapshot) -> Saved:
        """The set as it is now, and the members that an operator has so far `seen` otherwise."""
        first = self._first
        with self._lock:
            now = self._now()
            if len(changed := (now.revisions > self._saved_version).nonzero()[0]):
                self._changes.put(changed, _numbered(now, changed).select([1, 2]))
            self._saved_version, changes = now.version, self._changes.save()
        unseen = now.changed_since(seen)
        unseen = unseen[unseen < len(seen.ids)]
        behind = _numbered(seen, unseen) if len(unseen) else None
        return {"first": first, "changes": changes, "seen": len(seen.ids), "behind": behind}

    def restore(self, saved: Saved) -> tuple[Snapshot, Snapshot, Indices]:
        """Bring the changes back into the set. Returns the version that the operator had seen, the
        set's own, and the number that each saved member has in both.
        """
        first, changes, count, behind = fields(saved, "first", "changes", "seen", "behind")
        (journal := Journal()).restore(changes)
        parts = [first]
        if found := journal.read():
            parts.append(Batch.of([arrays.column(found[0])]).beside(found[1]))
        rows = Batch.concat(parts + ([behind] if behind else []))
        rows = rows.filter(arrays.values(rows.column(0)) < count)
        before, seen, given = _entries(first), _entries(rows), _entries(self._first)
        if first.columns() == self._first.columns():
            self._first = first  # The store knows it.
        elif edited := {id_ for id_, _ in before.items() ^ given.items()}:
            _log.warning(
                "Since the checkpoint, %d regions were added, changed or removed, such as %r. "
                "That counts from now on: earlier results stay as they are.",
                len(edited),
                _unpacked(min(edited)),
            )
        with self._lock:
            now = self._now()
            touched = _entries(_numbered(now, now.changed_since(self.start)))
            returning = {
                id_: content
                for id_, content in (_entries(parts[1]) if found else {}).items()
                if id_ not in touched and before.get(id_) == given.get(id_) != content
            }
            current = given | touched
            wanted = current | returning
            # An operator moves from one version to a later one, so the set passes through its own.
            then = _changed(now, current, seen)
            after = _changed(then, seen, wanted)
            if after is not now:
                self._publish(after)
                self._brought_back.update(map(_unpacked, returning))
        numbers = np.full(count, -1)
        places = (then.number(_unpacked(each)) for each in rows.column(1).to_pylist())
        numbers[arrays.values(rows.column(0))] = [-1 if at is None else at for at in places]
        return then, after, numbers


def _packed(value: Any) -> bytes:
    return encode(Packer(_NO_CLASSES).pack(value))


def _unpacked(content: bytes) -> Any:
    return Unpacker(_NO_CLASSES).unpack(msgspec.msgpack.decode(content))


def _numbered(snapshot: Snapshot, numbers: Indices) -> Batch:
    """Equal members have equal contents, whatever other attributes their sets have."""
    taken, names = arrays.column(numbers), sorted(snapshot.attributes)
    columns = (snapshot.ids, *(snapshot.attributes[name] for name in names))
    ids, *values = (python_values(each.type)(each.take(taken)) for each in columns)
    shapes = in_slices(shapely.to_wkb, snapshot.geometries[numbers]) if len(numbers) else ()
    contents = [
        _packed((wkb, {n: each for n, each in zip(names, own, strict=True) if each is not None}))
        if is_present
        else None
        for is_present, wkb, *own in zip(snapshot.present[numbers], shapes, *values, strict=True)
    ]
    packed = (pa.array(each, pa.large_binary()) for each in (map(_packed, ids), contents))
    return Batch.of([taken, *packed])


def _entries(rows: Batch) -> _Entries:
    return dict(zip(rows.column(1).to_pylist(), rows.column(2).to_pylist(), strict=True))


def _changed(snapshot: Snapshot, has: _Entries, wanted: _Entries) -> Snapshot:
    """A later version with the members that are wanted, or this one if it has them."""
    if new := {id_: each for id_, each in wanted.items() if each and each != has.get(id_)}:
        snapshot = snapshot.with_members(_members(new))
    if gone := [id_ for id_, each in has.items() if each and not wanted.get(id_)]:
        snapshot = snapshot.without(np.array([snapshot.require(_unpacked(id_)) for id_ in gone]))
    return snapshot


def _members(entries: Mapping[bytes, bytes]) -> Members:
    wkbs, attributes = zip(*map(_unpacked, entries.values()), strict=True)
    names = list({name: None for each in attributes for name in each})
    columns = [list(map(_unpacked, entries)), *([e.get(n) for e in attributes] for n in names)]
    table = conform_table(pa.table([*map(column_of, columns)], [*map(str, range(len(columns)))]))
    ids, *values = (each.combine_chunks() for each in table.columns)
    shapes = from_wkb(pa.array(wkbs, pa.large_binary()))
    return Members(ids, None, dict(zip(names, values, strict=True)), shapes, {})
