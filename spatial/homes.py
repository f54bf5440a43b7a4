"""Which shard of a split set answers for each member, and which shards a segment can meet.

A member is never cut. It is at home where the H3 cell of its middle is, and a shard is a run of
cells. Only boxes route, so no answer depends on a cell's shape.
"""

from collections.abc import Iterator

import h3.api.basic_int as h3
import numpy as np
import shapely

from flowgraph.core.arrays import Indices
from flowgraph.core.kernel import FloatGrid, OutInts, kernel
from flowgraph.spatial.shapes import Shapes, laid_flat

NOWHERE = -1
"""The home of a member that has no geometry."""

_RESOLUTION = 12
_FAN = 16
_MARGIN = 1e-9


class Homes:
    """A set in shards that are alike in members and in vertices."""

    def __init__(self, shapes: Shapes, count: int) -> None:
        self.count, self._boxes = count, _boxes_of(shapes)
        placed = (~np.isnan(self._boxes[:, 0])).nonzero()[0]
        lon, lat = (self._boxes[placed, :2] + self._boxes[placed, 2:]).T / 2
        self._cells = np.zeros(len(shapes), np.int64)
        self._cells[placed] = list(
            map(h3.latlng_to_cell, lat.tolist(), lon.tolist(), [_RESOLUTION] * len(placed))
        )
        self._order = placed[self._cells[placed].argsort(kind="stable")]
        vertices = shapely.get_num_coordinates(shapes[self._order])
        weights = vertices + vertices.sum() / max(2 * len(placed), 1)
        self.of = np.full(len(shapes), NOWHERE)
        """The shard of each member."""
        self.of[self._order] = count * (weights.cumsum() - weights / 2) / weights.sum()

    def members(self, shard: int) -> Indices:
        return np.flatnonzero(self.of == shard)

    def router(self, among: Indices | slice = slice(None)) -> "Router":
        order = self._order[among]
        runs = np.split(order, self.of[order].searchsorted(np.arange(1, self.count)))
        return Router([_box_tree(self._boxes[run], self._cells[run]) for run in runs])

    def with_guests(self) -> tuple[list[Indices], Indices]:
        """Each shard's members, with those that may meet them; and a rank for each member.

        Two members that meet are both in the home of the one of lower rank. That is the smaller,
        so a motorway visits the towns' shards, and does not draw the towns to its own.
        """
        sides = np.nan_to_num(self._boxes[:, 2:] - self._boxes[:, :2]).max(axis=1)
        ranks = np.frexp(sides**2)[1].astype(np.int64)
        held = [self.of == shard for shard in range(self.count)]
        for rank in np.unique(ranks):
            larger = (ranks >= rank).nonzero()[0]
            router = self.router((ranks[self._order] == rank).nonzero()[0])
            for shard, rows in router.reached(self._boxes[larger]):
                held[shard][larger[rows]] = True
        return [each.nonzero()[0] for each in held], ranks


class Router:
    """Some hundred boxes a shard, which between them hold its members."""

    def __init__(self, trees: list[FloatGrid]) -> None:
        self._trees = trees

    def reached(self, ways: FloatGrid) -> Iterator[tuple[int, Indices]]:
        """Each shard that may meet some of these segments, or boxes, and which."""
        for shard, tree in enumerate(self._trees):
            rows = np.empty(len(ways), np.int64)
            if count := _reach(np.require(tree, requirements="W"), ways, rows):
                yield shard, rows[:count]


def _boxes_of(shapes: Shapes) -> FloatGrid:
    """On the map. One that reaches the antimeridian goes all round the world."""
    boxes: FloatGrid = shapely.bounds(shapes)
    for member in (boxes[:, 2] - boxes[:, 0] > 180).nonzero()[0]:
        _, south, _, north = laid_flat(shapes[member]).bounds  # A ring may hold a pole.
        boxes[member] = -180, min(boxes[member, 1], south), 180, max(boxes[member, 3], north)
    boxes[:, ::2] -= 360 * np.round(boxes[:, ::2].mean(axis=1, keepdims=True) / 360)
    boxes += np.array([-1, -1, 1, 1]) * _MARGIN
    boxes[abs(boxes[:, ::2]).max(axis=1) >= 180, ::2] = -360, 360
    return boxes


def _box_tree(boxes: FloatGrid, cells: Indices) -> FloatGrid:
    """The box of them all, `_FAN` that make it up, and `_FAN` for each of those. NaN fills it.

    A leaf ends where the ascending cells differ most, and so is an H3 cell or a few siblings.
    """
    leaves = np.full((_FAN**2, 4), np.nan)
    if len(boxes):
        cuts = np.sort((cells[1:] ^ cells[:-1]).argsort()[::-1][: len(leaves) - 1]) + 1
        leaves[: len(cuts) + 1] = _hulls(boxes, np.append(0, cuts))
    branches = _hulls(leaves, np.arange(0, len(leaves), _FAN))
    return np.vstack([_hulls(branches, np.array([0])), branches, leaves])


def _hulls(boxes: FloatGrid, starts: Indices) -> FloatGrid:
    corners = np.fmin.reduceat(boxes[:, :2], starts), np.fmax.reduceat(boxes[:, 2:], starts)
    return np.hstack(corners)


@kernel
def _reach(tree: FloatGrid, ways: FloatGrid, rows: OutInts) -> int:
    count = 0
    for row in range(len(ways)):
        px, py, qx, qy = ways[row, 0], ways[row, 1], ways[row, 2], ways[row, 3]
        west, south, east, north = min(px, qx), min(py, qy), max(px, qx), max(py, qy)
        if east - west > 180 or west <= -180 or east >= 180:
            west, east = -360.0, 360.0
        node = 0
        while True:  # The children of a node are the `_FAN` that follow `_FAN * node`.
            meets = (tree[node, 0] <= east) & (tree[node, 2] >= west)
            if meets & (tree[node, 1] <= north) & (tree[node, 3] >= south):
                if node > _FAN:
                    rows[count] = row
                    count += 1
                    break
                node = _FAN * node + 1
                continue
            while node and node % _FAN == 0:
                node = node // _FAN - 1
            if not node:
                break
            node += 1
    return count
