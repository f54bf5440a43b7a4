"""A finer picture of each square of the index's grid, which answers most questions without edges.

A patch cuts a tile into 8 by 8 spots, and has a bit for each, by row. Nine in ten pings, even of
those in a tile with a border, lie in a spot that no edge reaches.
"""

import numpy as np

from flowgraph.core.kernel import FloatGrid, Floats, IntGrid, OutInts
from flowgraph.spatial.compiling import ZERO, helper, inlined, kernel, prefetch
from flowgraph.spatial.tiles import (
    INSIDE,
    NO_MORE,
    Index,
    Numbers,
    may_reach,
    square_near,
    to_degrees,
    to_units,
    walk,
)

_AHEAD = 12
SPOT_SHIFT = 3
PATCH_WIDTH = 4
REACHED, LIKE_CORNER, LIKE_OTHER, COVERS = range(PATCH_WIDTH)
"""The spots that an edge reaches, those with the tile's cover, those with one other, and the two
covers: the tile's in the low 32 bits."""

_ROWS, _COLUMNS = np.divmod(np.arange(64), 8)
# Item i is the spots from that row, or column, on.
_FROM_ROW, _FROM_COLUMN = (
    np.packbits(each >= np.arange(9)[:, None], bitorder="little").view("<i8")
    for each in (_ROWS, _COLUMNS)
)


@helper
def _spot_of(degrees: float, corner: int, shift: int) -> int:
    return min(max((to_units(degrees) - corner) >> shift, 0), 7)


@helper
def _connected(spots: int, among: int) -> int:
    """Grow `spots` to all that they are joined to, side by side."""
    before = ZERO
    while spots != before:
        before = spots
        sideways = (spots << 1 & _FROM_COLUMN[1]) | (spots >> 1 & ~_FROM_COLUMN[7])
        spots |= (sideways | spots << 8 | (spots >> 8 & ~_FROM_ROW[7])) & among
    return spots


@kernel
def survey(
    points: FloatGrid,
    owners: Numbers,
    edges: Numbers,
    tiles: IntGrid,
    tile_shift: int,
    covers: Numbers,
    patches: IntGrid,
    found: OutInts,
) -> None:
    """Draw the patches of tiles, which are given as `split` makes them."""
    shift = tile_shift - SPOT_SHIFT
    for tile in range(len(tiles)):
        u, v, cover = tiles[tile, 0], tiles[tile, 1], tiles[tile, 2]
        start, stop, reached = tiles[tile, 3], tiles[tile, 4], ZERO
        for at in range(start, stop):
            e = edges[at]
            ax, ay, bx, by = points[e, 0], points[e, 1], points[e + 1, 0], points[e + 1, 1]
            left, right = _spot_of(min(ax, bx), u + 1, shift), _spot_of(max(ax, bx), u, shift)
            bottom, top = _spot_of(min(ay, by), v + 1, shift), _spot_of(max(ay, by), v, shift)
            for row in range(bottom, top + 1):
                for column in range(left, right + 1):
                    hit = may_reach(
                        ax, ay, bx, by, u + (column << shift), v + (row << shift), shift
                    )
                    reached |= hit << (8 * row + column)
        like_corner, like_other, other, unseen = ZERO, ZERO, ZERO, ~reached
        for spot in range(64 if start < stop else 0):
            if not unseen >> spot & 1:
                continue
            spots = _connected(1 << spot, unseen)
            unseen &= ~spots
            x, y = to_degrees(u + ((spot & 7) << shift)), to_degrees(v + (spot >> 3 << shift))
            way = to_degrees(u), to_degrees(v), x, y
            count = walk(points, owners, edges, start, stop, covers, cover, way, found)
            same = 0
            while same < count and found[same] == 4 * np.int64(covers[cover + same]) + INSIDE:
                same += 1
            alone = 2 * (found[0] >> 2) + 1 if count else 0
            if same == count and covers[cover + same] == NO_MORE:
                like_corner |= spots
            elif count < 2 and (alone == other or not like_other):
                like_other, other = like_other | spots, alone
        patches[tile, REACHED], patches[tile, LIKE_CORNER] = reached, like_corner | unseen
        patches[tile, LIKE_OTHER], patches[tile, COVERS] = like_other, other << 32 | cover


@inlined
def look_ahead(index: Index, xs: Floats, ys: Floats, point: int) -> None:
    """Waiting for memory costs more than the rest of a look-up, so fetch for later points."""
    if point + 2 * _AHEAD < len(xs):
        far, near = point + 2 * _AHEAD, point + _AHEAD
        row, column = square_near(index, xs[far], ys[far])
        prefetch(index.grid[row], column)
        prefetch(index.patches, index.grid[square_near(index, xs[near], ys[near])])


@inlined
def known_cover(index: Index, x: float, y: float) -> int:
    """Where a point's members are listed in `index.covers`, or -1 if that takes edges to tell."""
    frame, grid, patches = index.frame, index.grid, index.patches
    u, v = to_units(x) >> (frame[0] - SPOT_SHIFT), to_units(y) >> (frame[0] - SPOT_SHIFT)
    column, row = (u >> SPOT_SHIFT) - frame[1], (v >> SPOT_SHIFT) - frame[2]
    if not (0 <= row < grid.shape[0] and 0 <= column < grid.shape[1]):
        return 0
    tile, spot = grid[row, column], 8 * (v & 7) + (u & 7)
    like_corner = patches[tile, LIKE_CORNER] >> spot & 1
    like_other = patches[tile, LIKE_OTHER] >> spot & 1
    corner, other = patches[tile, COVERS] & NO_MORE, patches[tile, COVERS] >> 32
    return int(like_corner * (corner + 1) + like_other * (other + 1) - 1)


@inlined
def _span(a: float, b: float, shift: int, first: int, squares: int) -> tuple[int, int, int, int]:
    """Along one axis: the first and last square of a move, and its first and last spot in them."""
    u = (to_units(a) >> (shift - SPOT_SHIFT)) - 8 * first
    v = (to_units(b) >> (shift - SPOT_SHIFT)) - 8 * first
    low, high = min(max(min(u, v), 0), 8 * squares - 1), min(max(u, v, 0), 8 * squares - 1)
    return low >> SPOT_SHIFT, high >> SPOT_SHIFT, low & 7, high & 7


@inlined
def is_clear(index: Index, px: float, py: float, qx: float, qy: float) -> bool:
    """True only if p -> q meets no edge. It may be false though it meets none."""
    frame, grid, patches = index.frame, index.grid, index.patches
    left, right, from_column, to_column = _span(px, qx, frame[0], frame[1], grid.shape[1])
    bottom, top, from_row, to_row = _span(py, qy, frame[0], frame[2], grid.shape[0])
    west, east = _FROM_COLUMN[from_column], ~_FROM_COLUMN[to_column + 1]
    south, north = _FROM_ROW[from_row], ~_FROM_ROW[to_row + 1]
    west, east = (west & east, ZERO) if left == right else (west, east)
    south, north = (south & north, ZERO) if bottom == top else (south, north)
    lower = patches[grid[bottom, left], REACHED] & west
    lower |= patches[grid[bottom, right], REACHED] & east
    upper = patches[grid[top, left], REACHED] & west | patches[grid[top, right], REACHED] & east
    is_short = (right - left < 2) & (top - bottom < 2) & (abs(qx - px) <= 180)
    return bool(is_short & (lower & south | upper & north == 0))
