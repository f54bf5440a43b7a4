"""How a GeoSet changes: a version at a time, of which its watchers are told."""

import logging
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from flowgraph.core.errors import PlanError
from flowgraph.core.types import sql_name
from flowgraph.spatial.history import History
from flowgraph.spatial.members import Members, make_member
from flowgraph.spatial.snapshot import Snapshot

_log = logging.getLogger("flowgraph")
_NAMED_IN_WARNING = 20


class ChangingSet:
    """Any thread may read or change it."""

    def _begin(self, snapshot: Snapshot) -> None:
        self._now = snapshot
        self._changing = threading.RLock()
        self._watchers: dict[object, Callable[[Snapshot], object]] = {}
        self._loaded = snapshot.members
        self._history: History | None = None
        self._brought_back: set[Any] = set()
        """Ids whose change came from a checkpoint, and which the app may therefore repeat."""

    def __len__(self) -> int:
        return len(self._now)

    def __contains__(self, id: object) -> bool:
        return self._now.number(id) is not None

    def snapshot(self) -> Snapshot:
        """The set as it is now, at no cost. Later changes leave it as it is.

        An analysis or an operator takes one, and reads ids, geometries and index only from it.
        """
        return self._now

    def watch(self, tell: Callable[[Snapshot], object]) -> Callable[[], object]:
        """Call `tell` with each new version, until the function that is returned is called.

        It is called in order, in the thread that makes the change, so it must be quick. Take
        `snapshot()` after this, to miss nothing.
        """
        token = object()
        self._watchers[token] = tell
        return lambda: self._watchers.pop(token, None)

    def history(self) -> History:
        """What a checkpoint holds of the set. It starts at the first call."""
        with self._changing:
            self._history = self._history or History(
                self._loaded, self.snapshot, self._publish, self._changing, self._brought_back
            )
            return self._history

    def add(
        self, id: Any, geometry: shapely.Geometry, attributes: Mapping[str, Any] | None = None
    ) -> None:
        """Add a curve, a region or a point under a new id. An attribute left out is None."""
        with self._changing:
            if id in self and id not in self._brought_back:
                raise PlanError(f"GeoSet: it already has a member {id!r}. Use replace.")
            self._put(id, geometry, attributes or {})

    def replace(
        self, id: Any, geometry: shapely.Geometry, attributes: Mapping[str, Any] | None = None
    ) -> None:
        """Give a member another geometry. An attribute left out keeps its value."""
        with self._changing:
            known = [self._now.attributes_of(number) for number in self._numbers([id])]
            self._put(id, geometry, dict(*known) | dict(attributes or {}))

    def remove(self, *ids: Any) -> None:
        """Remove members, all in one change."""
        with self._changing:
            self._publish(self._now.without(np.array(self._numbers(ids), np.int64)))
            self._brought_back -= set(ids)

    def update(self, other: "ChangingSet") -> None:
        """Add all the members of another set, or replace those with their ids, in one change."""
        with self._changing:
            self._publish(self._now.with_members(other._now.compacted()))

    def _numbers(self, ids: Iterable[Any]) -> list[int]:
        """Of the members. One that a checkpoint has removed is passed over."""
        now, excused = self._now, self._brought_back
        return [
            now.require(id_)
            for id_ in ids
            if id_ in self or not (isinstance(id_, Hashable) and id_ in excused)
        ]

    def _put(self, id: Any, geometry: shapely.Geometry, attributes: Mapping[str, Any]) -> None:
        new = make_member(id, shapes_of([geometry]), attributes)
        self._publish(self._now.with_members(warn_of_repairs(new, "GeoSet")))
        self._brought_back.discard(id)

    def _publish(self, snapshot: Snapshot) -> None:
        if self._watchers and len(self._now.ids):
            _require_same_types(self._now, snapshot)
        self._now = snapshot
        for tell in list(self._watchers.values()):
            tell(snapshot)


def _require_same_types(before: Snapshot, after: Snapshot) -> None:
    pairs = {name: (old, after.attributes[name]) for name, old in before.attributes.items()}
    for name, (old, new) in (pairs | {"id": (before.ids, after.ids)}).items():
        if old.type != new.type:
            raise PlanError(
                f"GeoSet: a running flow reads its {name} as {sql_name(old.type)}, so that cannot "
                f"become {sql_name(new.type)}. Give a value of the set's type."
            )


def warn_of_repairs(members: Members, place: str) -> Members:
    if named := [f"{id_} ({fault})" for id_, fault in members.repaired.items()]:
        more = ", and others: see GeoSet.repaired" if named[_NAMED_IN_WARNING:] else ""
        shown = ", ".join(named[:_NAMED_IN_WARNING])
        _log.warning("%s: repaired invalid regions: %s%s", place, shown, more)
    return members


def shapes_of(geometries: Iterable[Any] | shapely.Geometry) -> NDArray[np.object_]:
    if isinstance(geometries, str | os.PathLike):
        raise PlanError(f"GeoSet takes geometries. For a file, use GeoSet.read({geometries!r}).")
    shapes = np.fromiter(
        [geometries] if isinstance(geometries, shapely.Geometry) else geometries, object
    )
    for position in (~shapely.is_valid_input(shapes)).nonzero()[0]:
        raise PlanError(
            f"GeoSet: item {position} is {shapes[position]!r:.60}, not a shapely geometry."
        )
    return shapes
