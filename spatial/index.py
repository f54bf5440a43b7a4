"""Build the index that `tiles` describes, a level of the quadtree at a time.

Every long call here is free of the GIL, or is made in slices.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import h3.api.basic_int as h3
import numpy as np
from numpy.typing import NDArray

from flowgraph.core.arrays import Indices, Mask
from flowgraph.spatial.patches import COVERS, LIKE_CORNER, PATCH_WIDTH, REACHED, SPOT_SHIFT, survey
from flowgraph.spatial.shapes import Shapes, border_edges
from flowgraph.spatial.tiles import (
    CELL,
    CHILDREN,
    COVER,
    NO_MORE,
    ORIGIN,
    ROOT_SHIFT,
    SHIFT,
    UNITS,
    Layout,
    Numbers,
    split,
)

_TILE_EDGES = 12
_SQUARES_PER_EDGE = 4
_COPIES_PER_EDGE = 4
_SPARE = 2**16
_SLICE = 4096
_KM_PER_DEGREE = 111.2
_CELL_AREAS = np.array([h3.average_hexagon_area(resolution) for resolution in range(16)])
_WORLD = np.array([180.0, 90.0])


@dataclass(frozen=True)
class CellIndex:
    layout: Layout
    cells: Indices
    """The H3 index of each of the layout's cells. Cell 0 stands for none."""
    begins: Mask
    """For each of the layout's points, whether an edge begins at it."""
    depth: int
    """No point is in more members than this."""
    size: int
    """How many members `covers` has room for."""
    patch_shift: int
    """The shift of the tiles whose patches are drawn. After an update the grid's may be larger."""
    patched: int = 0
    """How many tiles updates have added, and so about how many are no longer used."""

    @property
    def nbytes(self) -> int:
        return self.cells.nbytes + sum(array.nbytes for array in self.layout)


class Borders(NamedTuple):
    points: NDArray[np.float64]
    owners: Numbers
    begins: Mask


class Tree(NamedTuple):
    """The parts of an index that `Layout` and `CellIndex` describe under these names."""

    tiles: Numbers
    patches: Indices
    covers: Numbers
    starts: Numbers
    edges: Numbers
    cells: Indices


Steer = Callable[[Indices, int, Mask], tuple[Mask, Mask]]
"""From a level, its shift and the tiles that need a cut: those to cut, and those to leave blank."""


def build_index(shapes: Shapes) -> CellIndex:
    """Index the regions among `shapes`, which are valid, under their positions."""
    points, owners, edges = border_edges(shapes)
    borders = Borders(points, owners, np.bincount(edges, minlength=len(points)) > 0)
    frame, shape = frame_of(points, SPOT_SHIFT, len(points))
    tree = grow(points, owners, edges, len(shapes), frame[0])
    return assemble(tree, borders, frame, shape, len(shapes), frame[0])


def grow(
    points: NDArray[np.float64],
    owners: Numbers,
    edges: Numbers,
    size: int,
    patch_shift: int,
    steer: Steer = lambda level, shift, cut: (cut, np.zeros_like(cut)),
) -> Tree:
    """Cut the plane into tiles about these edges, which belong to `size` members."""
    covers = np.full(2 * size + 1, NO_MORE, np.uint32)
    covers[1::2] = np.arange(size)
    budget = _COPIES_PER_EDGE * len(edges) + _SPARE + len(covers)
    level = np.array([[0, 0, 0, 0, len(edges), len(edges)]])
    levels, patches, cell_ids, held, made = [], [], [], [], 0
    for shift in range(ROOT_SHIFT, -1, -1):
        sizes = level[:, 4] - level[:, 3]
        # Edges that run side by side never come apart. Past the budget, only corners count.
        roomy = 2 * (len(edges) + len(level)) + len(covers) < budget
        crowded = (sizes if roomy else level[:, 5]) > _TILE_EDGES
        coarse = (sizes > 0) & (roomy and shift > patch_shift)
        centres = (level[:, :2] - ORIGIN + 2.0 ** (shift - 1)) / UNITS
        on_earth = (np.abs(centres) <= _WORLD + 2.0 ** (shift - 1) / UNITS).all(axis=1)
        cut, blank = steer(level, shift, (crowded | coarse) & on_earth & (shift > 0))
        bordered = ~cut & ~blank & on_earth & (sizes > 0)

        made += len(level)
        tiles = np.zeros((len(level), 4), np.uint32)
        tiles[cut, CHILDREN] = made + 4 * np.arange(cut.sum())
        tiles[:, CELL], tiles[:, COVER], tiles[:, SHIFT] = bordered, level[:, 2], shift
        levels.append(tiles)
        if shift > patch_shift:
            patches.append(_plain_patches(level, cut | (sizes > 0)))
        elif shift == patch_shift:
            patches.append(np.zeros((len(level), PATCH_WIDTH), np.int64))
            found = np.empty(len(covers) + sizes.max(), np.int64)
            survey(points, owners, edges, level, shift, covers, patches[-1], found)
        cell_ids.append(_cells_at(centres[bordered], shift))
        held.append((sizes[bordered], edges[_spread(bordered, sizes)]))
        budget -= len(held[-1][1])
        if not cut.any():
            break
        level, edges, covers = _split(points, owners, edges, level[cut], shift - 1, covers)

    tiles = np.concatenate(levels)
    ids = np.concatenate(cell_ids)
    cells = _distinct(np.append(ids, 0))
    numbers = cells.searchsorted(ids)
    tiles[tiles[:, CELL] > 0, CELL] = numbers
    sizes, edges = (np.concatenate(parts) for parts in zip(*held, strict=True))
    filed = _distinct(_spread(numbers << 32, sizes) | edges)
    starts = filed.searchsorted(np.arange(len(cells) + 1) << 32).astype(np.uint32)
    return Tree(tiles, np.concatenate(patches), covers, starts, filed.astype(np.uint32), cells)


def assemble(
    tree: Tree,
    borders: Borders,
    frame: Indices,
    shape: Indices,
    size: int,
    patch_shift: int,
) -> CellIndex:
    tiles, patches, covers, starts, edges, cells = tree
    points, owners, begins = borders
    longest_cover = np.diff((covers == NO_MORE).nonzero()[0]).max(initial=0)
    depth = int(longest_cover + np.diff(starts).max())
    grid = _grid(tiles, frame, shape)
    layout = Layout(frame, grid, tiles, patches, covers, starts, edges, points, owners)
    return CellIndex(layout, cells, begins, depth, size, int(patch_shift))


def frame_of(points: NDArray[np.float64], shift: int, edges: int) -> tuple[Indices, Indices]:
    """The finest grid, from `shift` up, in proportion to so many edges; its columns and rows."""
    spans = [(each.min(), each.max()) if len(each) else (0, 0) for each in points.T]
    box = units_of(np.clip(np.transpose(spans), -_WORLD, _WORLD))
    while (shape := (box[1] >> shift) - (box[0] >> shift) + 1).prod() > (
        _SQUARES_PER_EDGE * edges + _SPARE
    ):
        shift += 1
    return np.array([shift, *box[0] >> shift]), shape


def units_of(degrees: NDArray[np.float64]) -> Indices:
    return np.floor(degrees * UNITS).astype(np.int64) + ORIGIN


def _split(
    points: NDArray[np.float64],
    owners: Numbers,
    edges: Numbers,
    parents: Indices,
    shift: int,
    covers: Numbers,
) -> tuple[Indices, Numbers, Numbers]:
    """The parents' children, their edges, and the covers with theirs added."""
    ends = (covers == NO_MORE).nonzero()[0]
    covering = ends[ends.searchsorted(parents[:, 2])] - parents[:, 2]
    sizes = parents[:, 4] - parents[:, 3]
    # Room for the worst case costs nothing until it is written to.
    more = np.empty(len(covers) + 4 * (covering + sizes + 1).sum(), np.uint32)
    more[: len(covers)] = covers
    children, kept = np.empty((4 * len(parents), 6), np.int64), np.empty(4 * sizes.sum(), np.uint32)
    found = np.empty((covering + sizes).max(), np.int64)
    used = split(points, owners, edges, parents, shift, more, len(covers), children, kept, found)
    return children, kept[: children[-1, 4]], more[:used].copy()


def _plain_patches(level: Indices, reached: Mask) -> Indices:
    """A tile that is larger than the grid's squares is reached everywhere, or nowhere."""
    patches = np.zeros((len(level), PATCH_WIDTH), np.int64)
    patches[reached, REACHED] = patches[~reached, LIKE_CORNER] = -1
    patches[:, COVERS] = level[:, 2]
    return patches


def _cells_at(centres: NDArray[np.float64], shift: int) -> Indices:
    """The H3 cells of tiles, at the resolution at which a cell is one to a few of them."""
    lon, lat = np.clip(centres, -_WORLD, _WORLD).T
    areas = (2**shift / UNITS * _KM_PER_DEGREE) ** 2 * np.cos(np.radians(lat))
    resolutions = np.maximum((-_CELL_AREAS).searchsorted(-areas / 2) - 1, 0)
    cells = np.empty(len(centres), np.int64)
    for start in range(0, len(cells), _SLICE):
        part = slice(start, start + _SLICE)
        places = lat[part].tolist(), lon[part].tolist(), resolutions[part].tolist()
        cells[part] = list(map(h3.latlng_to_cell, *places))
    return cells


def _grid(tiles: Numbers, frame: Indices, shape: Indices) -> Numbers:
    grid = np.zeros((1, 1), np.uint32)
    children = np.ascontiguousarray(tiles[:, CHILDREN])
    for finer in range(ROOT_SHIFT - frame[0] - 1, -1, -1):
        low, high = frame[1:] >> finer, (frame[1:] + shape - 1) >> finer
        columns, rows = np.arange(low[0], high[0] + 1), np.arange(low[1], high[1] + 1)
        grid = grid.take((rows >> 1) - (low[1] >> 1), 0).take((columns >> 1) - (low[0] >> 1), 1)
        quarter = (columns & 1).astype(np.uint8) + 2 * (rows[:, None] & 1).astype(np.uint8)
        first = children[grid]
        np.add(first, quarter, out=grid, where=first > 0)
    return grid


def _spread(values: NDArray[Any], counts: Indices) -> NDArray[Any]:
    """`np.repeat`, which holds the GIL, in slices."""
    parts = (slice(start, start + _SPARE) for start in range(0, len(values) + 1, _SPARE))
    return np.concatenate([values[part].repeat(counts[part]) for part in parts])


def _distinct(values: Indices) -> Indices:
    values.sort()
    is_new = np.ones(len(values), np.bool_)
    is_new[1:] = values[1:] != values[:-1]
    return values[is_new]
