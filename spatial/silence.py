"""Which keys have been silent for too long, without looking at every key in every step."""

import numpy as np

from flowgraph.core.arrays import Indices
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.time import BEGINNING


class Silence:
    """Once in each `gap` of event time it lists all keys, by when they were last heard.

    No key is heard before the watermark, so until the next listing only listed keys can fall due.
    """

    def __init__(self, keys: KeyTable, gap: int) -> None:
        self._keys, self._gap, self._listed_at = keys, gap, BEGINNING
        self._slots = self._times = np.zeros(0, np.int64)

    def due(self, heard: Indices, watermark: int) -> Indices:
        """The slots last `heard` over a gap before the watermark. They must then be freed."""
        limit = watermark - self._gap
        if limit > self._listed_at:
            slots = self._keys.slots()
            self._slots = slots[heard[slots].argsort()]
            self._times, self._listed_at = heard[self._slots], watermark
        if not len(self._times) or self._times[0] >= limit:
            return self._slots[:0]
        cut = self._times.searchsorted(limit)
        slots, self._slots, self._times = self._slots[:cut], self._slots[cut:], self._times[cut:]
        return slots[heard[slots] < limit]
