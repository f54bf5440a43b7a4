"""A sequence of rows for each group, which grows at its end and can be cut at either."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.kernel import IntGrid, Ints, kernel
from flowgraph.core.order import spread
from flowgraph.core.saved import Saved
from flowgraph.core.state.bag import Slots
from flowgraph.core.state.encoding import RowCodec, gather_bytes
from flowgraph.core.state.keys import SlotColumn
from flowgraph.core.state.saving import Kept, fields, rows_like

BASE, ROOM, FIRST, SIZE = range(4)
"""A lane holds the rows numbered FIRST up to SIZE, row i at the place BASE + i % ROOM."""


@dataclass(frozen=True)
class FixedSlots:
    """The slots 0, 1, 2, ... of groups that need no keys."""

    count: int

    def column(self, dtype: DTypeLike, fill: Any = 0, width: int | None = None) -> SlotColumn:
        return SlotColumn(dtype, fill, (self.count,) if width is None else (self.count, width))


class Span(NamedTuple):
    """Consecutive rows of some lanes, lane after lane. Rows are numbered from 0 in each."""

    groups: Indices
    numbers: Indices
    places: Indices


def changes(values: Indices) -> Mask:
    """The first value, and each that differs from the one before it."""
    starts = np.ones(len(values), np.bool_)
    starts[1:] = values[1:] != values[:-1]
    return starts


class Lanes(Kept):
    """Each lane is a ring in one pool. A full one moves to the pool's end, at twice the size, and
    a full pool is laid out afresh. So places hold only until the next `append` or `keep`.
    """

    kept = ("heads", "_end")

    def __init__(self, groups: Slots) -> None:
        self._least_room = 1 if isinstance(groups, FixedSlots) else 2  # Saves most lanes a move.
        self.heads = groups.column(np.int64, width=4)
        self._columns: list[SlotColumn] = []
        self._rows = self._end = self._capacity = 0
        self._used = np.zeros(1, np.int64)  # `_end`, as the columns read it.
        self.cells: list[Cells] = []

    def __len__(self) -> int:
        return self._rows

    @property
    def nbytes(self) -> int:
        text = sum(each.text_bytes for each in self.cells)
        return text + sum(8 * self._end * each.values.shape[1] for each in self._columns)

    def rebuild(self) -> None:
        heads = self.heads.values
        self._rows = int((heads[:, SIZE] - heads[:, FIRST]).sum())
        self._used[0], self._capacity = self._end, 2 * self._end
        for column in self._columns:
            column.resize(self._capacity)

    def column(self, width: int = 1) -> SlotColumn:
        """Add that many integers to every place. Whoever adds them keeps them."""
        self._columns.append(SlotColumn(np.int64, 0, (self._capacity, width), self._used))
        return self._columns[-1]

    def firsts(self, groups: Indices) -> Indices:
        return self.heads.values[:, FIRST][groups]

    def sizes(self, groups: Indices) -> Indices:
        return self.heads.values[:, SIZE][groups]

    def places(self, groups: Indices, numbers: Indices) -> Indices:
        """For a number that the lane does not hold, some place of that lane."""
        return _places(groups, numbers, self.heads.values)

    def span(self, groups: Indices, starts: Indices, stops: Indices) -> Span:
        owners, offsets = spread(stops - starts)
        groups, numbers = groups[owners], starts[owners] + offsets
        return Span(groups, numbers, self.places(groups, numbers))

    def search(self, column: SlotColumn, groups: Indices, targets: Indices) -> Indices:
        """The number of the first row that is not below the target, in a column that ascends."""
        return _search(groups, targets, self.heads.values, column.values)

    def append(self, groups: Indices) -> Span:
        """Make room for a row for each of `groups`, in which equal ones stand together."""
        starts = changes(groups).nonzero()[0]
        self._reserve(groups[starts], np.diff(starts, append=len(groups)))
        self._rows += len(groups)
        numbers = _count_on(groups, self.heads.values)
        return Span(groups, numbers, self.places(groups, numbers))

    def keep(self, groups: Indices, starts: Indices, stops: Indices) -> None:
        """Forget the other rows of these lanes. Empty a lane before its group's slot is freed."""
        self._rows -= int((self.sizes(groups) - self.firsts(groups) - stops + starts).sum())
        self.heads.values[:, FIRST][groups], self.heads.values[:, SIZE][groups] = starts, stops
        if self._end > 8 * (self._rows + BATCH_ROWS) + len(self.heads.values):
            self._lay_out(groups, stops - starts)
            for cells in self.cells:
                cells.tidy(0)

    def _reserve(self, groups: Indices, counts: Indices) -> None:
        heads = self.heads.values
        needs = self.sizes(groups) - self.firsts(groups) + counts
        if not (tight := needs > heads[:, ROOM][groups]).any():
            return
        moving, rooms = groups[tight], _rooms(needs[tight], self._least_room)
        if self._end + rooms.sum() > self._capacity:
            self._lay_out(groups, needs)
        else:
            self._move(moving, rooms, afresh=False)

    def _lay_out(self, groups: Indices, needs: Indices) -> None:
        """Start a new pool, in which these lanes have room for that many rows."""
        heads = self.heads.values
        wanted = heads[:, SIZE] - heads[:, FIRST]
        wanted[groups], heads[wanted == 0, ROOM] = needs, 0
        moving = wanted.nonzero()[0]
        rooms = _rooms(wanted[moving], self._least_room)
        self._end, self._capacity = 0, 3 * int(rooms.sum()) + len(heads)
        self._move(moving, rooms, afresh=True)

    def _move(self, moving: Indices, rooms: Indices, afresh: bool) -> None:
        heads = self.heads.values
        old = self.span(moving, self.firsts(moving), self.sizes(moving))
        heads[:, BASE][moving], heads[:, ROOM][moving] = self._end + rooms.cumsum() - rooms, rooms
        self._used[0] = self._end = self._end + int(rooms.sum())
        places = self.places(old.groups, old.numbers)
        for column in self._columns:
            source = column.values
            if afresh:
                column.values = np.zeros((self._capacity, source.shape[1]), np.int64)
            _copy(source, old.places, column.values, places)


class Cells:
    """Values of any types at the places of some lanes."""

    def __init__(self, lanes: Lanes, types: Sequence[pa.DataType]) -> None:
        self._codec = RowCodec(types)
        # The codec's words and then, if there is text, where it starts.
        self._words = lanes.column(self._codec.width + bool(self._codec.text_words))
        self._text, self._end = np.zeros(0, np.uint8), 0
        if self._codec.text_words:
            lanes.cells.append(self)

    @property
    def text_bytes(self) -> int:
        return self._end

    def save(self) -> Saved:
        return {"words": self._words.save(), "text": self._text[: self._end]}

    def restore(self, saved: Saved) -> None:
        words, text = fields(saved, "words", "text")
        self._words.restore(words)
        self._text, self._end = rows_like(text, self._text), len(text)

    def put(self, places: Indices, rows: Batch) -> None:
        words, offsets, text = self._codec.encode(rows.columns(), rows.size)
        if len(offsets):
            text = text[offsets[0] : offsets[-1]]
            if self._end + len(text) > len(self._text):
                self.tidy(len(text))
            self._text[self._end : self._end + len(text)] = text
            words = np.vstack([words, offsets[:-1] - offsets[0] + self._end])
            self._end += len(text)
        _scatter(words, self._words.values, places)

    def get(self, places: Indices, present: Mask | None = None) -> Batch:
        """Where a row is not `present`, its columns (up to 63) are NULL."""
        words = _gather(self._words.values, places)
        if present is not None:
            words *= present
            words[0] -= ~present
        return self._codec.decode(words, words[-1], self._text).compact()

    def tidy(self, size: int) -> None:
        """Make room for that many more bytes, leaving behind those that no place refers to."""
        words = self._words.values
        sizes = words[:, self._codec.text_words].sum(axis=1)
        used = sizes.nonzero()[0]
        offsets, live = gather_bytes(words[used, -1], sizes[used], self._text)
        words[used, -1], self._end = offsets[:-1], len(live)
        self._text = np.empty(2 * (len(live) + size) + len(words), np.uint8)
        self._text[: len(live)] = live


class Tally(Kept):
    """For each row, how many rows of its lane count, up to and with it."""

    kept = ("_totals",)

    def __init__(self, lanes: Lanes) -> None:
        self._lanes, self._totals = lanes, lanes.column()

    def append(self, span: Span, counted: Mask) -> None:
        _tally(*span, counted.astype(np.int64), self._lanes.heads.values, self._totals.values)

    def at(self, span: Span) -> Indices:
        return self._totals.values.take(span.places)

    def before(self, groups: Indices, numbers: Indices) -> Indices:
        totals: Indices = self._totals.values.take(self._lanes.places(groups, numbers - 1))
        return np.where(numbers > 0, totals, 0)

    def reaching(self, groups: Indices, totals: Indices) -> Indices:
        """The number of the row with which each total is reached, or else its lane's size."""
        return self._lanes.search(self._totals, groups, totals)


@kernel
def _rooms(needs: Ints, least: int) -> Indices:
    """The next powers of two."""
    rooms = np.full(len(needs), least)
    for lane, need in enumerate(needs):
        while rooms[lane] < need:
            rooms[lane] *= 2
    return rooms


@kernel
def _places(groups: Ints, numbers: Ints, heads: IntGrid) -> Indices:
    places = np.empty(len(groups), np.int64)
    for row, group in enumerate(groups):
        places[row] = heads[group, BASE] + (numbers[row] & heads[group, ROOM] - 1)
    return places


@kernel
def _count_on(groups: Ints, heads: IntGrid) -> Indices:
    numbers = np.empty(len(groups), np.int64)
    for row, group in enumerate(groups):
        numbers[row] = heads[group, SIZE]
        heads[group, SIZE] += 1
    return numbers


@kernel
def _tally(
    groups: Ints, numbers: Ints, places: Ints, counts: Ints, heads: IntGrid, totals: IntGrid
) -> None:
    for row, group in enumerate(groups):
        previous = heads[group, BASE] + (numbers[row] - 1 & heads[group, ROOM] - 1)
        totals[places[row], 0] = counts[row] + (totals[previous, 0] if numbers[row] else 0)


@kernel
def _search(groups: Ints, targets: Ints, heads: IntGrid, words: IntGrid) -> Indices:
    """While a lane's targets ascend, each search gallops on from where the last one ended."""
    found = np.empty(len(groups), np.int64)
    for row, group in enumerate(groups):
        base, mask, target = heads[group, BASE], heads[group, ROOM] - 1, targets[row]
        low, high = heads[group, FIRST], heads[group, SIZE]
        if row and group == groups[row - 1] and target >= targets[row - 1]:
            low, stride = found[row - 1], 1
            while low + stride < high and words[base + (low + stride & mask), 0] < target:
                low, stride = low + stride, 2 * stride
            high = min(high, low + stride)
        while low < high:
            middle = (low + high) >> 1
            if words[base + (middle & mask), 0] < target:
                low = middle + 1
            else:
                high = middle
        found[row] = low
    return found


@kernel
def _copy(source: IntGrid, old: Ints, target: IntGrid, new: Ints) -> None:
    for row in range(len(old)):
        for word in range(source.shape[1]):
            target[new[row], word] = source[old[row], word]


@kernel
def _scatter(words: IntGrid, cells: IntGrid, places: Ints) -> None:
    for row, place in enumerate(places):
        for word in range(cells.shape[1]):
            cells[place, word] = words[word, row]


@kernel
def _gather(cells: IntGrid, places: Ints) -> Indices:
    words = np.empty((cells.shape[1], len(places)), np.int64)
    for row, place in enumerate(places):
        for word in range(cells.shape[1]):
            words[word, row] = cells[place, word]
    return words
