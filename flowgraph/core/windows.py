"""The ways of cutting a stream into windows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays, zones
from flowgraph.core.arrays import Indices
from flowgraph.core.expr import Call, Expr
from flowgraph.core.time import BEGINNING, END, MILLISECOND, MINUTE, format_duration
from flowgraph.core.types import TIMESTAMP


def _length(micros: int) -> str:
    short = micros < MINUTE and micros % MILLISECOND == 0
    return f"{micros // MILLISECOND} ms" if short else format_duration(micros)


def after(start: Expr, micros: int, name: str = "window_end") -> Expr:
    """A time in a window that begins at `start`. As with an end, the watermark holds for it."""

    def moved(times: Any) -> pa.Array:
        return arrays.column(arrays.values(times) + micros, TIMESTAMP, arrays.validity(times))

    return Call(f"window_end +{micros}", (start,), TIMESTAMP, moved, template=name + "({})")


@dataclass(frozen=True)
class Tumbling:
    """Windows of one size, aligned to the epoch or, with a zone, to the days on its clocks."""

    size: int
    zone: str | None = None

    def starts(self, times: Indices, later: int = 0) -> Indices:
        """The start of each time's window, or of the window that many after it."""
        if self.size == 1:
            return times + later if later else times
        if self.zone is None:
            numbers = times // self.size
            if later:
                numbers += later
            numbers *= self.size
            return numbers
        midnights = (zones.to_clock(self.zone, times) // self.size + later) * self.size
        coded = pc.dictionary_encode(arrays.column(midnights))
        starts = zones.to_instant(self.zone, arrays.values(coded.dictionary))
        return starts.take(arrays.buffer(coded.indices, np.int32))

    def open_from(self, watermark: int) -> int:
        """The start of the first window that may still get rows."""
        if watermark in (BEGINNING, END):
            return watermark
        if self.zone is None:
            return watermark - watermark % self.size
        return int(self.starts(np.array([watermark]))[0])

    def start(self, time: Expr) -> Expr:
        return time if self.size == 1 else self._edge("window_start", time, 0)

    def end(self, time: Expr) -> Expr:
        return self._edge("window_end", time, 1)

    def _edge(self, name: str, time: Expr, later: int) -> Expr:
        def edge(times: Any) -> pa.Array:
            edges = self.starts(arrays.values(times), later)
            return arrays.column(edges, TIMESTAMP, arrays.validity(times))

        return Call(f"{name} {self!r}", (time,), TIMESTAMP, edge, template=name + "({})")

    def __str__(self) -> str:
        if self.size == 1:
            return "instant"
        return f"window of {_length(self.size)}" + (f" in {self.zone}" if self.zone else "")


INSTANT = Tumbling(1)


@dataclass(frozen=True)
class Hopping:
    size: int
    slide: int

    @property
    def pane(self) -> int:
        return int(np.gcd(self.size, self.slide))

    def first_start(self, time: Any) -> Any:
        """The start of the first window that ends after `time`."""
        return ((time - self.size) // self.slide + 1) * self.slide

    def open_from(self, watermark: int) -> int:
        return watermark if watermark in (BEGINNING, END) else int(self.first_start(watermark))

    def __str__(self) -> str:
        return f"window of {_length(self.size)} every {_length(self.slide)}"


@dataclass(frozen=True)
class Sessions:
    gap: int

    def __str__(self) -> str:
        return f"session (gap {_length(self.gap)})"


@dataclass(frozen=True)
class RowCount:
    rows: int

    def __str__(self) -> str:
        return f"window of {self.rows} rows"


Window = Tumbling | Hopping | Sessions | RowCount
