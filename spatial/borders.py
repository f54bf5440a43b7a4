"""The borders of one version of a set, as tracing consults them."""

import numpy as np

from flowgraph.core.kernel import FloatGrid, IntGrid
from flowgraph.spatial.hits import Hits, find_hits
from flowgraph.spatial.index import CellIndex
from flowgraph.spatial.trace import MOVE, trace


class Borders:
    def __init__(self, index: CellIndex) -> None:
        self._index = index
        self.screen = index.layout
        """A segment that this shows to be clear meets no border."""

    def find_hits(self, moves: IntGrid, ways: FloatGrid) -> tuple[int, Hits]:
        return find_hits(self._index, moves, ways)

    def marks(self, moves: IntGrid, ways: FloatGrid) -> tuple[IntGrid, FloatGrid]:
        """What `trace` gives, for all the moves at once."""
        done, hits = self.find_hits(moves, ways)
        parts = [trace(moves, ways, hits)]
        while (first := done) < len(moves):
            more, hits = self.find_hits(moves[first:], ways[first:])
            parts.append(trace(moves[first:], ways[first:], hits))
            parts[-1][0][:, MOVE] += first
            done += more
        ints, floats = map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]
        return ints, floats
