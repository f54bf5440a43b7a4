"""`find_hits` over a split set.

The shards return the edges that moves meet, and judge nothing. So a border that two shards share is
crossed at one place and time, and the exit still comes first.
"""

from typing import NamedTuple

import numpy as np
import shapely

from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.kernel import FloatGrid, IntGrid, OutFloats, OutInts
from flowgraph.spatial.borders import Borders
from flowgraph.spatial.compiling import kernel
from flowgraph.spatial.hits import STEP, Hits, find_hits
from flowgraph.spatial.index import CellIndex
from flowgraph.spatial.patches import REACHED, is_clear
from flowgraph.spatial.shards import Held, Shard
from flowgraph.spatial.snapshot import Snapshot
from flowgraph.spatial.stand_in import FAR
from flowgraph.spatial.tiles import Index


class _Found(NamedTuple):
    """Hits that need no index to be read."""

    legs: Indices
    members: Indices
    edges: Indices
    """They keep the order of a member's edges. For a point, it is the side."""
    fractions: OutFloats
    ends: FloatGrid

    def take(self, rows: Indices | Mask) -> "_Found":
        return _Found._make(each[rows] for each in self)


class SplitBorders(Borders):
    """Of a stand-in, whose own index has only the members that changed after the split."""

    def __init__(self, now: Snapshot, held: Held) -> None:
        super().__init__(now.index)
        self._held, self._is_far = held, shapely.get_x(now.geometries) == FAR.x
        patches = self.screen.patches.copy()
        patches[:, REACHED] = -1
        self.screen = self.screen._replace(patches=patches)

    def find_hits(self, moves: IntGrid, ways: FloatGrid) -> tuple[int, Hits]:
        kinds, ways = moves[:, :1].copy(), ways[: len(moves)].copy()
        is_point = kinds[:, 0] != STEP
        ways[is_point, :2] = ways[is_point, 2:]
        begun = [
            (rows, self._held.ask(shard, _find_in_shard, kinds[rows], ways[rows]))
            for shard, rows in self._held.router.reached(ways)
        ]
        done, changed = _find(self._index, kinds, ways)
        parts = []
        for rows, wait in begun:
            theirs, found = _among(rows, len(moves), *wait())
            done, is_current = min(done, theirs), self._is_far[found.members]
            parts.append(found.take(is_current))
        found = _Found(*map(np.concatenate, zip(changed, *parts, strict=True)))
        order = np.lexsort((found.edges, found.members, found.legs))
        order = order[: np.count_nonzero(found.legs < 2 * done)]
        legs, members, edges, fractions, ends = found.take(order)
        edges = np.where(is_point[legs >> 1], 4 * members + edges, 2 * np.arange(len(legs)))
        owners = members.repeat(2).astype(np.uint32)
        return done, Hits(legs, edges, fractions, ends.reshape(-1, 2), owners)


def _find_in_shard(shard: Shard, kinds: IntGrid, ways: FloatGrid) -> tuple[int, _Found]:
    done, found = _find(shard.snapshot.index, kinds.copy(), ways.copy())
    return done, found._replace(members=shard.numbers[found.members])


def _find(index: CellIndex, kinds: IntGrid, ways: FloatGrid) -> tuple[int, _Found]:
    rows = np.empty(len(kinds), np.int64)
    rows = rows[: _unclear(index.layout, kinds, ways, rows)]
    done, (legs, edges, fractions, points, owners) = find_hits(index, kinds[rows], ways[rows])
    is_edge = kinds[rows[legs >> 1], 0] == STEP
    members, ends, met = edges >> 2, np.zeros((len(legs), 4)), edges[is_edge]
    members[is_edge], ends[is_edge] = owners[met], np.hstack([points[met], points[met + 1]])
    found = _Found(legs, members, np.where(is_edge, edges, edges & 3), fractions, ends)
    return _among(rows, len(kinds), done, found)


def _among(rows: Indices, count: int, done: int, found: _Found) -> tuple[int, _Found]:
    """From an answer about some rows of `count` moves, that about them all."""
    legs = 2 * rows[found.legs >> 1] + (found.legs & 1)
    return int(rows[done]) if done < len(rows) else count, found._replace(legs=legs)


@kernel
def _unclear(index: Index, kinds: IntGrid, ways: FloatGrid, rows: OutInts) -> int:
    count = 0
    for row in range(len(kinds)):
        rows[count] = row
        clear = is_clear(index, ways[row, 0], ways[row, 1], ways[row, 2], ways[row, 3])
        count += kinds[row, 0] != STEP or not clear
    return count
