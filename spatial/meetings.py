"""From the contacts of edges to the points that are reported: lone ones, and ends of stretches."""

from collections.abc import Iterator

import numpy as np

from flowgraph.core.arrays import Indices, Mask
from flowgraph.spatial import contacts
from flowgraph.spatial.contacts import FIRST, LINK, RAYS, X, Y
from flowgraph.spatial.coordinates import Degrees
from flowgraph.spatial.linework import Edges, first_alike
from flowgraph.spatial.pieces import EDGE, SAMPLE

_SPARE_ROWS = 2**19


def find_meetings(edges: Edges, first_asked: int = 0) -> tuple[Indices, Degrees]:
    """Pairs of edges, the lower first, and their points: each point once for each pair of owners.

    A stretch gives its ends, and a closed one its vertex of least longitude. With `first_asked`,
    only the owners below it are compared with the others.
    """
    owners = edges.owners[np.diff(edges.owners, prepend=-1) > 0]
    found = _find_contacts(edges, first_asked, len(owners) > 2)
    if found is not None:
        return _merge(edges, found)
    # A fleet on one road has a contact for each pair and vertex. Fewer at a time need less memory.
    met, points = [], []
    for which, first in _fewer_owners(edges.owners, owners, first_asked):
        pairs, places = find_meetings(edges.take(which), first)
        met.append(which.nonzero()[0][pairs])
        points.append(places)
    return np.concatenate(met), np.concatenate(points)


def _fewer_owners(of: Indices, owners: Indices, first_asked: int) -> Iterator[tuple[Mask, int]]:
    """Smaller searches, which between them compare each pair of owners once."""
    if not first_asked:
        middle = int(owners[len(owners) // 2])
        yield from ((of < middle, 0), (of >= middle, 0), (of >= 0, middle))
        return
    side = max(owners[owners < first_asked], owners[owners >= first_asked], key=len)
    for half in np.array_split(side, 2):
        yield (of < half[0]) | (of > half[-1]), first_asked


def _find_contacts(edges: Edges, first_asked: int, may_give_up: bool) -> Degrees | None:
    count = len(edges.owners)
    pieces, found = np.empty((3 * count, EDGE + 1)), np.empty((2 * count + 64, contacts.WIDTH))
    pieces[:count, :EDGE], pieces[:count, EDGE] = edges.ends, np.arange(count)
    cells, middles = np.empty((contacts.DEEPEST + 1, 2), np.int64), np.empty(SAMPLE)
    cells[0], depth, size = (0, count), int(count > 0), 0
    while depth:
        working = cells, depth, pieces, middles, found, size
        need, depth, size = contacts.search(edges.ends, edges.owners, first_asked, *working)
        if need == contacts.MORE_PIECES:
            pieces = np.concatenate([pieces, pieces])
        elif need == contacts.MORE_ROWS:
            if may_give_up and len(found) > 2 * count + _SPARE_ROWS:
                return None
            found = np.concatenate([found, found])
    return found[:size]


def _merge(edges: Edges, found: Degrees) -> tuple[Indices, Degrees]:
    met, x, y = found[:, :X].astype(np.int64), found[:, X], found[:, Y] + 0.0
    # A copy of an edge beyond the antimeridian joins stretches up, but lacks its neighbours.
    is_real = (x > -180) & (x <= 180)
    x = x - 360 * (x > 180) + 360 * (x <= -180)
    node = first_alike(edges.owners[met[:, 0]] << 32 | edges.owners[met[:, 1]], x, y)
    # Only the cell that a contact lies in is sure to see all its stretches.
    rays = np.full(len(node), -1.0)
    np.maximum.at(rays, node, np.where(is_real, found[:, RAYS], -1))
    # A curve that comes to a point twice meets it the first time, however the cells were cut.
    earliest = np.full(len(node), np.inf)
    np.minimum.at(earliest, node, np.where(is_real, found[:, FIRST], np.inf))
    contacts.join_nodes(found, node)
    is_kept, stretch = (rays >= 0) & (rays != 2), found[:, LINK].astype(np.int64)
    has_end = np.zeros(len(node), np.bool_)
    has_end[stretch[is_kept]] = True
    looped = ((rays == 2) & ~has_end[stretch]).nonzero()[0]
    looped = looped[np.lexsort((y[looped], x[looped]))]
    is_kept[looped[np.unique(stretch[looped], return_index=True)[1]]] = True
    met = np.column_stack([met[is_kept, 0], earliest[is_kept].astype(np.int64)])
    return met, np.column_stack([x[is_kept], y[is_kept]])
