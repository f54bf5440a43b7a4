"""The index of a set in which a few members have changed, made from the one before.

Tiles are grown again only in a window about each change, from the members near it. They are
grafted onto the old tree, so that those who read the index see no difference.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from flowgraph.core.arrays import Indices, Mask
from flowgraph.spatial.index import (
    Borders,
    CellIndex,
    Tree,
    assemble,
    build_index,
    frame_of,
    grow,
    units_of,
)
from flowgraph.spatial.patches import COVERS, PATCH_WIDTH
from flowgraph.spatial.shapes import Shapes, border_edges, is_region
from flowgraph.spatial.tiles import CELL, CHILDREN, COVER, NO_MORE, SHIFT, Numbers

_MOST_CHANGES = 256
_GRID_SLACK = 4
"""A grid may grow this much out of proportion before its squares are made larger."""


def update_index(old: CellIndex, shapes: Shapes, changed: Indices) -> CellIndex:
    """`changed` ascends. Where that is no more work, or clears out waste, all is built anew."""
    before = old.layout
    stale = np.isin(before.owners, changed)
    if not stale.any() and not is_region(shapes[changed]).any():
        return old
    if len(changed) > _MOST_CHANGES or 2 * old.patched > len(before.tiles):
        return build_index(shapes)

    added, places, edges = border_edges(shapes[changed])
    new = Borders(added, changed[places].astype(np.uint32), np.isin(np.arange(len(added)), edges))
    borders, moved = _splice(Borders(before.points, before.owners, old.begins), stale, new)
    points, owners, begins = borders

    sides = _boxes(before.points[stale], before.owners[stale])[1], _boxes(added, new.owners)[1]
    # A tile that holds edges is redone whole or not at all.
    shift = int(before.tiles[:, SHIFT].max(where=before.tiles[:, CELL] > 0, initial=0))
    shift = max(shift, old.patch_shift)
    windows = np.concatenate(sides) >> shift << shift
    windows[:, 2:] += (1 << shift) - 1
    members, boxes = _boxes(points, owners)
    near = members[_meet(boxes, windows)]
    if 2 * len(near) > len(members):
        return build_index(shapes)

    edges = (np.isin(owners, near) & begins).nonzero()[0].astype(np.uint32)
    guide = _Guide(before.tiles, windows, old.patch_shift)
    fresh = grow(points, owners, edges, len(shapes), old.patch_shift, guide.steer)
    tree = _graft(fresh, np.concatenate(guide.kept), old, moved)
    frame, shape = frame_of(points, old.patch_shift, _GRID_SLACK * len(points))
    index = assemble(tree, borders, frame, shape, len(shapes), old.patch_shift)
    return replace(index, patched=old.patched + len(fresh.tiles))


def _splice(old: Borders, stale: Mask, new: Borders) -> tuple[Borders, Numbers]:
    """The borders with new points for the stale ones, and where each old point now is."""
    kept = ~stale
    at = old.owners[kept].searchsorted(new.owners)
    # As one number, a point is moved many times faster than as a row.
    old_points, new_points = (each.points.view(np.complex128).ravel() for each in (old, new))
    points = np.insert(old_points[kept], at, new_points).view(np.float64).reshape(-1, 2)
    owners = np.insert(old.owners[kept], at, new.owners)
    moved = np.full(len(kept), NO_MORE, np.uint32)
    moved[kept] = np.delete(np.arange(len(owners), dtype=np.uint32), at + np.arange(len(at)))
    return Borders(points, owners, np.insert(old.begins[kept], at, new.begins)), moved


class _Guide:
    """Follows the old tree while the new one grows, and stops that outside the windows."""

    def __init__(self, tiles: Numbers, windows: Indices, patch_shift: int) -> None:
        self._tiles, self._windows, self._patch_shift = tiles, windows, patch_shift
        self._olds = np.zeros(1, np.int64)
        """The old tile in the place of each of this level, or -1."""
        self.kept: list[Indices] = []
        """By level: the old tile that stays in the place of each, or -1."""

    def steer(self, level: Indices, shift: int, cut: Mask) -> tuple[Mask, Mask]:
        stays = olds_known = self._olds >= 0
        if olds_known.any():
            boxes = np.hstack([level[:, :2], level[:, :2] + (1 << shift) - 1])
            stays = olds_known & ~_meet(boxes, self._windows)
        self.kept.append(np.where(stays, self._olds, -1))
        followed = olds_known & (shift > self._patch_shift)
        children = np.where(followed, self._tiles[self._olds, CHILDREN], 0)
        cut = (cut | (children > 0)) & ~stays
        firsts = children[cut, None]
        self._olds = np.where(firsts > 0, firsts + np.arange(4), -1).ravel()
        return cut, stays


def _graft(fresh: Tree, kept: Indices, old: CellIndex, moved: Numbers) -> Tree:
    """Each array of the fresh tree, and then the old one's. `moved` renumbers the old edges."""
    before, count, singles = old.layout, len(fresh.tiles), 2 * old.size
    tiles = np.concatenate([fresh.tiles, before.tiles])
    gap = np.zeros((count - len(fresh.patches), PATCH_WIDTH), np.int64)
    patches = np.concatenate([fresh.patches, gap, before.patches])
    tiles[count:, CHILDREN] += (before.tiles[:, CHILDREN] > 0) * np.uint32(count)
    tiles[count:, CELL] += (before.tiles[:, CELL] > 0) * np.uint32(len(fresh.cells))
    # Lists of one member are in the same place in both.
    further = np.uint32(len(fresh.covers) - singles - 1)
    tiles[count:, COVER] += (before.tiles[:, COVER] > singles) * further
    patches[count:, COVERS] += (before.patches[:, COVERS] & NO_MORE > singles) * further
    places = (kept >= 0).nonzero()[0]
    tiles[places], patches[places] = tiles[count + kept[places]], patches[count + kept[places]]

    edges = moved[before.edges]
    gone = (edges == NO_MORE).nonzero()[0]
    starts = before.starts - gone.searchsorted(before.starts) + len(fresh.edges)
    return Tree(
        tiles,
        patches,
        np.concatenate([fresh.covers, before.covers[singles + 1 :]]),
        np.concatenate([fresh.starts[:-1], starts]).astype(np.uint32),
        np.concatenate([fresh.edges, np.delete(edges, gone)]),
        np.concatenate([fresh.cells, old.cells]),
    )


def _boxes(points: NDArray[np.float64], owners: Numbers) -> tuple[Numbers, Indices]:
    """The members that own points, and the box of each in units, with a unit to spare."""
    firsts = np.diff(owners, prepend=np.uint32(NO_MORE)).nonzero()[0]
    sides = [
        ufunc.reduceat(axis, firsts) for ufunc in (np.minimum, np.maximum) for axis in points.T
    ]
    return owners[firsts], units_of(np.column_stack(sides)) + np.array([-1, -1, 1, 1])


def _meet(boxes: Indices, windows: Indices) -> Mask:
    west, south, east, north = np.ascontiguousarray(boxes.T)
    meets = np.zeros(len(boxes), np.bool_)
    for left, bottom, right, top in windows:
        meets |= (west <= right) & (east >= left) & (south <= top) & (north >= bottom)
    return meets
