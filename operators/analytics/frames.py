"""Where each row's frame starts and stops."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import Batch
from flowgraph.core.order import GREATEST, SortKey, from_words, rough_words
from flowgraph.core.specs import Analytic, Frame
from flowgraph.core.state.saving import Kept
from flowgraph.core.types import FLOAT
from flowgraph.operators.analytics.lanes import Lanes, Span, Tally

_FAR = 2**61
_COUNT_PEERS = ("rank", "dense_rank", "percent_rank", "cume_dist")


class Frames(Kept):
    """Rows that tie in the ORDER BY are peers. They must be appended together."""

    kept = ("_peers", "_words")

    def __init__(
        self,
        lanes: Lanes,
        types: Sequence[pa.DataType],
        order: Sequence[SortKey],
        analytics: Sequence[Analytic],
        revised: bool,
    ) -> None:
        self._lanes, self._frames = lanes, [each.frame for each in analytics]
        self._key = order[0] if order else None
        self._floats = bool(order) and types[order[0].column] == FLOAT
        reaches = [end for f in self._frames if not f.by_rows for end in (f.start, f.stop)]
        ranks = any(each.call.function in _COUNT_PEERS for each in analytics)
        # A range with a length has one number or time as its order, so the words tell the peers.
        self._peers = Tally(lanes) if ranks or (0 in reaches and not any(reaches)) else None
        self._words = lanes.column() if revised or any(reaches) else None

    def words(self, rows: Batch) -> Indices:
        """Integers that ascend along a lane, from the first key of the order."""
        if self._key is None:
            return np.zeros(rows.size, np.int64)
        return rough_words(rows.column(self._key.column), self._key)

    def append(self, span: Span, rows: Batch, peer_starts: Mask) -> None:
        if self._peers is not None:
            self._peers.append(span, peer_starts)
        if self._words is not None:
            self._words.values[:, 0][span.places] = self.words(rows)

    def find(self, groups: Indices, words: Indices) -> Indices:
        """The number of the first row whose word is not below the given one."""
        assert self._words is not None
        return self._lanes.search(self._words, groups, words)

    def words_at(self, places: Indices) -> Indices:
        assert self._words is not None
        return self._words.values.take(places)

    def dense_ranks(self, span: Span) -> Indices:
        assert self._peers is not None
        return self._peers.at(span)

    def peers(self, span: Span, after: bool) -> Indices:
        """The number of each row's first peer, or of the row after its last."""
        assert self._peers is not None
        return self._peers.reaching(span.groups, self._peers.at(span) + after)

    def bounds(self, frame: Frame, span: Span) -> tuple[Indices, Indices]:
        """The number of each frame's first row and of the row after it. Both ascend in a lane."""
        sizes = self._lanes.sizes(span.groups)

        def edge(reach: int | float | None, after: bool) -> Indices:
            if reach is None:
                return sizes if after else np.zeros_like(sizes)
            if frame.by_rows:
                return np.maximum(0, np.minimum(span.numbers + (_rows(reach) + after), sizes))
            if not reach and self._peers:
                return self.peers(span, after)
            words = self.words_at(span.places)
            words = self._moved(words, reach) if reach else words
            if not after:
                return self.find(span.groups, words)
            return np.where(words == GREATEST, sizes, self.find(span.groups, words + 1))

        starts = edge(frame.start, False)
        return starts, np.maximum(starts, edge(frame.stop, True))

    def first_reaching(self, groups: Indices, words: Indices, numbers: Indices) -> Indices:
        """The first row that a change can affect, if that has these words at these numbers."""
        found = numbers
        for frame in self._frames:
            if frame.stop is None:
                return np.zeros_like(numbers)
            if frame.stop > 0 and frame.by_rows:
                found = np.minimum(found, numbers - _rows(frame.stop))
            elif frame.stop > 0:
                # Twice as far, as with floats a + b >= c does not say that a >= c - b.
                reach = -frame.stop * (1 + self._floats)
                found = np.minimum(found, self.find(groups, self._moved(words, reach)))
        return np.maximum(found, 0)

    def first_needed(self, groups: Indices, time: int) -> Indices:
        """The earliest edge of the frame of any row yet to come, none of them before `time`."""
        found = sizes = self._lanes.sizes(groups)
        for frame in self._frames:
            assert frame.stop is not None
            reach = min(frame.stop, frame.start or 0)
            if frame.by_rows:
                found = np.minimum(found, sizes + _rows(reach))
            elif reach:
                found = np.minimum(found, self.find(groups, np.full_like(groups, time + reach)))
        return found

    def _moved(self, words: Indices, reach: int | float) -> Indices:
        """The words of values that much further along. A NULL stays, and no value reaches one."""
        assert self._key is not None
        valid = words != (~GREATEST if self._key.nulls_first else GREATEST)
        if self._floats:
            down = self._key.descending
            values = arrays.values(from_words(~words if down else words, FLOAT, valid))
            with np.errstate(invalid="ignore"):
                moved = values + (-reach if down else reach)
            return rough_words(arrays.column(moved, FLOAT, valid), self._key)
        step = int(reach)
        room = words.clip(~GREATEST + 1 - min(step, 0), GREATEST - 1 - max(step, 0))
        return np.where(valid, room + step, words)


def _rows(reach: int | float) -> int:
    return max(-_FAR, min(int(reach), _FAR))
