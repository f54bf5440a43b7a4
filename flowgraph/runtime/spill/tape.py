"""A merge sort by time, of more rows than memory holds."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.disk import Disk
from flowgraph.core.saved import Saved
from flowgraph.core.state.pile import Pile, Run
from flowgraph.core.state.saving import fields
from flowgraph.core.time import END
from flowgraph.runtime.memory import LIMITS


@dataclass(slots=True)
class _Block:
    rows: Batch
    """On disk, with their times as a last column."""
    left: int
    first: int
    """How many of them have not been taken, and the time of the first such."""
    loaded: Run | None = None


@dataclass(slots=True)
class _Reel:
    """A sorted run on disk."""

    merges: int
    blocks: deque[_Block] = field(default_factory=deque)

    def unread(self, place: int) -> Iterator[tuple[int, int]]:
        return ((block.first, place) for block in self.blocks if not block.loaded)

    def take(self, before: int, most: int) -> Iterator[Run]:
        """It reads no more than `most` further blocks."""
        while self.blocks and (block := self.blocks[0]).first < before:
            if not (run := block.loaded):
                if (most := most - 1) < 0:
                    return
                run = Run.restored({"rows": block.rows.compact(), "left": block.left})
            cut = int(run.times.searchsorted(before))
            yield run.slice(0, cut) if cut < block.left else run
            if cut == block.left:
                self.blocks.popleft()
            else:
                block.loaded, block.first = run.slice(cut, block.left), int(run.times[cut])
                block.left -= cut


class Tape:
    """Hold rows, and give them back in order of time, then of arrival.

    State: a pile of the newest rows, of at most half of `disk.piece`, and one block of each run.
    Runs merge once there are `LIMITS.fan` of a kind, so those blocks take about as much again.
    """

    def __init__(self, disk: Disk) -> None:
        self._disk, self._pile = disk, Pile()
        self._reels: list[_Reel] = []
        self._rows, self.earliest = 0, END

    def __len__(self) -> int:
        return self._rows

    @property
    def nbytes(self) -> int:
        heads = (reel.blocks[0].loaded for reel in self._reels if reel.blocks)
        return self._pile.nbytes + sum(each.nbytes for each in heads if each)

    def save(self) -> Saved:
        runs = [
            {"merges": reel.merges, "blocks": [[e.rows, e.left, e.first] for e in reel.blocks]}
            for reel in self._reels
        ]
        return {"pile": self._pile.save(), "runs": runs}

    def restore(self, saved: Saved) -> None:
        pile, runs = fields(saved, "pile", "runs")
        self._pile.restore(pile)
        for merges, blocks in (fields(each, "merges", "blocks") for each in runs):
            self._reels.append(_Reel(merges, deque(_Block(*each) for each in blocks)))
        self._rows = len(self._pile) + sum(e.left for reel in self._reels for e in reel.blocks)
        self._find_earliest()

    def add(self, rows: Batch, times: Indices) -> None:
        self._pile.add(rows, times)
        self._rows, self.earliest = self._rows + rows.size, min(self.earliest, self._pile.earliest)
        if 2 * self._pile.nbytes > self._disk.piece:
            self._write(self._pile.release(END), 0)
            while len(last := self._reels[-LIMITS.fan :]) == LIMITS.fan:
                if last[0].merges != last[-1].merges:
                    break
                merging = Tape(self._disk)
                merging._reels, merging.earliest = last, self.earliest
                del self._reels[-LIMITS.fan :]
                self._write(merging.release(END), last[0].merges + 1)

    def release(self, before: int) -> Iterator[tuple[Batch, Indices]]:
        """Take out the rows earlier than `before`, with their times, a few blocks at a time.

        Rows of one time may lie in several pieces.
        """
        while self.earliest < before:
            unread = heapq.merge(*(reel.unread(at) for at, reel in enumerate(self._reels)))
            chosen = list(islice(unread, count := 1 + LIMITS.fan // 4))
            # It stops at the first block that it does not read. Of its time, earlier runs go first.
            until, last = min(chosen.pop() if len(chosen) == count else (END, -1), (before, -1))
            places, due = [place for _, place in chosen], list[Run]()
            for place, reel in enumerate(self._reels):
                due += reel.take(until + (place <= last), places.count(place))
            due += (Run(rows, times, 0) for rows, times in self._pile.release(until))
            self._reels = [each for each in self._reels if each.blocks]
            self._find_earliest()
            self._disk.trim()
            piece = Run.sorted(due)
            self._rows -= piece.rows.size
            yield piece.rows, piece.times

    def _find_earliest(self) -> None:
        self.earliest = min([self._pile.earliest, *(e.blocks[0].first for e in self._reels)])

    def _write(self, pieces: Iterable[tuple[Batch, Indices]], merges: int) -> None:
        reel, fan = _Reel(merges), LIMITS.fan
        for rows, times in pieces:
            rows = rows.beside([arrays.column(times)])
            size = -(-rows.size // min(fan, 1 + 2 * rows.nbytes * fan // self._disk.piece))
            for block, first in zip(rows.pieces(size), times[::size].tolist(), strict=True):
                reel.blocks.append(_Block(self._disk.park(block), block.size, first))
        self._reels.append(reel)
