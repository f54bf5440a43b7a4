"""The regions that hold given points."""

from typing import Any

import numpy as np

from flowgraph.core.arrays import Indices
from flowgraph.core.errors import SchemaError
from flowgraph.core.kernel import Floats, IntGrid, OutInts
from flowgraph.spatial.compiling import kernel
from flowgraph.spatial.coordinates import Degrees, is_on_earth, why_off_earth
from flowgraph.spatial.index import CellIndex
from flowgraph.spatial.patches import known_cover, look_ahead
from flowgraph.spatial.tiles import BORDER, NO_MORE, Index, find


def _direct(compiled: Any) -> Any:
    """A kernel without Numba's check of the arguments' types, which costs more than a look-up."""
    return compiled.get_overload(compiled.signatures[0])


class Locator:
    def __init__(self, index: CellIndex) -> None:
        self._layout, self._depth = index.layout, index.depth
        self._one, self._many = _direct(_locate_one), _direct(_locate)

    def one(self, x: float, y: float, border: bool) -> list[int]:
        if not is_on_earth(x, y):
            raise SchemaError(why_off_earth(x, y))
        found = np.empty(self._depth, np.int64)
        count = self._one(self._layout, x, y, found)
        return [each >> 2 for each in found[:count].tolist() if border or not each & BORDER]

    def many(self, xs: Degrees, ys: Degrees, border: bool) -> Indices:
        """Two rows: points, and the members that hold them."""
        found, parts, done = np.empty(self._depth, np.int64), list[Indices](), 0
        while done < len(xs) or not parts:
            pairs = np.empty((2, len(xs) + self._depth), np.int64)
            done, size = self._many(self._layout, xs, ys, done, border, found, pairs)
            parts.append(pairs[:, :size])
            if done < len(xs) and not is_on_earth(xs[done], ys[done]):
                raise SchemaError(f"point {done}: {why_off_earth(xs[done], ys[done])}")
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


@kernel
def _locate_one(index: Index, x: float, y: float, found: OutInts) -> int:
    return find(index, x, y, found)


@kernel
def _locate(
    index: Index, xs: Floats, ys: Floats, first: int, border: bool, found: OutInts, pairs: IntGrid
) -> tuple[int, int]:
    """Fill the two rows of `pairs` with points and their members, from point `first` on.

    Stops when it is full, or at a point that is not on Earth. Returns that point and the count.
    """
    size = 0
    for point in range(first, len(xs)):
        if not (abs(xs[point]) <= 180 and abs(ys[point]) <= 90):
            return point, size
        if size + len(found) > pairs.shape[1]:
            return point, size
        look_ahead(index, xs, ys, point)
        cover = known_cover(index, xs[point], ys[point])
        if cover >= 0:
            while index.covers[cover] != NO_MORE:
                pairs[0, size], pairs[1, size] = point, index.covers[cover]
                size, cover = size + 1, cover + 1
            continue
        count = find(index, xs[point], ys[point], found)
        for i in range(count):
            pairs[0, size], pairs[1, size] = point, found[i] >> 2
            size += border or not found[i] & BORDER
    return len(xs), size
