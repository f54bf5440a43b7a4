"""One version of a GeoSet, which never changes."""

import itertools
import threading
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import shapely

from flowgraph.core.arrays import Indices
from flowgraph.core.errors import PlanError, suggest
from flowgraph.spatial.members import Members, merge_members
from flowgraph.spatial.shapes import is_region

if TYPE_CHECKING:
    from flowgraph.spatial.index import CellIndex
    from flowgraph.spatial.linework import Linework
    from flowgraph.spatial.locate import Locator


class _Known(NamedTuple):
    revisions: Indices
    get: "Callable[[], CellIndex]"
    """A call, so that opening a file need not load the kernels."""


_VERSIONS = itertools.count(1)


class Snapshot:
    """The members of a set at one moment, by member number. Any thread may read it.

    An id keeps its number in all later versions, also if it is removed and added again, and a new
    id gets the next number. `ids`, `geometries`, `present`, `revisions` and each of `attributes`
    have an item for each number, and `index` speaks of these numbers. A removed member keeps its id
    and attributes, but its geometry is None and `present` is false.
    """

    def __init__(self, members: Members, index: "Callable[[], CellIndex] | None" = None) -> None:
        self.members = members
        self.ids, self.id_column, self.attributes, self.geometries, self.repaired = members
        self.present = np.ones(len(self.ids), np.bool_)
        self.version = 0
        """Higher in each later version, and never given out twice."""
        self.revisions = np.zeros(len(self.ids), np.int64)
        """The version in which each member last changed."""
        self._known = _Known(self.revisions, index) if index else None
        self._newest = [self._known]
        """Shared by all versions, since an earlier one may get its index after this is made."""
        self._building = threading.Lock()

    def __len__(self) -> int:
        """How many members are present."""
        return int(np.count_nonzero(self.present))

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @cached_property
    def id_list(self) -> list[Any]:
        return list(self.ids.to_pylist())

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        return {id_: number for number, id_ in enumerate(self.id_list)}

    def number(self, id: Any) -> int | None:
        """The number of the member that has this id, if one is present."""
        number = self._numbers.get(id) if isinstance(id, Hashable) else None
        return number if number is not None and self.present[number] else None

    def require(self, id: Any) -> int:
        """As `number`, but an unknown id is an error."""
        if (number := self.number(id)) is None:
            known = self.ids.filter(self.present).to_pylist()
            alike = [each for each in known if str(each) == str(id)]
            hint = f"Did you mean {alike[0]!r}?" if alike else suggest(str(id), map(str, known))
            raise PlanError(f"GeoSet: it has no member {id!r}. {hint}")
        return number

    def attributes_of(self, number: int) -> dict[str, Any]:
        return {name: column[number].as_py() for name, column in self.attributes.items()}

    @property
    def has_regions(self) -> bool:
        return bool(is_region(self.geometries).any())

    @property
    def index(self) -> "CellIndex":
        """Of the regions. Slow the first time, so an event loop should ask from a thread.

        It is made from another version's, where there is one, by redoing what has changed.
        """
        if self._known and self._known.revisions is self.revisions:
            return self._known.get()
        from flowgraph.spatial.index import build_index
        from flowgraph.spatial.reindex import update_index

        with self._building:
            known = (each for each in (*self._newest, self._known) if each)
            # It may be of a later version, or of a history that a restart has left.
            if base := next((each for each in known if len(each.revisions) <= len(self.ids)), None):
                theirs = np.full(len(self.ids), -1)
                theirs[: len(base.revisions)] = base.revisions
                changed = (self.revisions != theirs).nonzero()[0]
                index = update_index(base.get(), self.geometries, changed)
            else:
                index = build_index(self.geometries)
            self._newest[0] = self._known = _Known(self.revisions, lambda: index)
            return index

    @cached_property
    def locator(self) -> "Locator":
        from flowgraph.spatial.locate import Locator

        return Locator(self.index)

    def compacted(self) -> Members:
        """Only the members that are present."""
        attributes = {name: each.filter(self.present) for name, each in self.attributes.items()}
        ids, shapes = self.ids.filter(self.present), self.geometries[self.present]
        return Members(ids, self.id_column, attributes, shapes, self.repaired)

    @cached_property
    def linework(self) -> "Linework":
        from flowgraph.spatial.linework import Linework

        return Linework(self.geometries)

    @cached_property
    def tree(self) -> shapely.STRtree:
        """Of the members' boxes."""
        from flowgraph.spatial.laps import every_lap

        return shapely.STRtree(every_lap(self.geometries))

    def changed_since(self, older: "Snapshot") -> Indices:
        """The ascending numbers of the members added, replaced or removed since an older version.

        Those that are new may lie past the end of the older version's arrays.
        """
        return (self.revisions > older.version).nonzero()[0]

    def with_members(self, new: Members) -> "Snapshot":
        """The next version, in which these are added or replace those that have their ids."""
        members, numbers = merge_members(self.members, new)
        return self._next(members, numbers, True)

    def without(self, numbers: Indices) -> "Snapshot":
        shapes, gone = self.geometries.copy(), self.ids.take(pa.array(numbers)).to_pylist()
        shapes[numbers] = None
        repaired = {id_: self.repaired[id_] for id_ in self.repaired.keys() - gone}
        return self._next(self.members._replace(shapes=shapes, repaired=repaired), numbers, False)

    def _next(self, members: Members, changed: Indices, are_present: bool) -> "Snapshot":
        after = Snapshot(members)
        after.version, after._known, after._newest = next(_VERSIONS), *self._newest, self._newest
        after.present[: len(self.ids)] = self.present
        after.revisions[: len(self.ids)] = self.revisions
        after.present[changed], after.revisions[changed] = are_present, after.version
        return after
