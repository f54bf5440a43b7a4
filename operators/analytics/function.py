"""What every function with OVER does, and those that only number rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices, Mask
from flowgraph.core.batch import Batch
from flowgraph.core.operator import State
from flowgraph.core.specs import Analytic
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.marks import Marks
from flowgraph.core.state.saving import Kept
from flowgraph.core.types import INTEGER
from flowgraph.operators.analytics.frames import Frames
from flowgraph.operators.analytics.lanes import Lanes, Span

NUMBERINGS = ("row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile")


@dataclass(frozen=True)
class Question:
    """The rows whose results are wanted."""

    span: Span
    bounds: Callable[[], tuple[Indices, Indices]]
    """As `Frames.bounds`."""
    fail: Callable[[Mask, str], None]
    """Says that these rows have no result, and why."""


class Function(Kept):
    """It keeps what it needs of each row in columns of the lanes."""

    state: Sequence[State] = ()
    """What it keeps outside the lanes."""
    needs_all_rows = False
    """Whether it reads the rows of an unbounded frame, rather than a summary in the last one."""

    def __init__(self, lanes: Lanes, analytic: Analytic) -> None:
        self._lanes, self._call, self._frame = lanes, analytic.call, analytic.frame
        self.reads_row_before = analytic.frame.start is None
        """Whether it needs the totals in the row before a frame's edge."""

    def append(self, span: Span, args: Batch, counted: Mask) -> None:
        """Take the arguments of new rows. Those that a NULL or a FILTER excludes do not count."""

    def retract(self, span: Span) -> None:
        """These rows, the last of their lanes, are about to go."""

    def result(self, question: Question) -> Batch:
        """One column."""
        raise NotImplementedError


class Numbering(Function):
    def __init__(self, lanes: Lanes, analytic: Analytic, frames: Frames) -> None:
        super().__init__(lanes, analytic)
        self._frames = frames

    def result(self, question: Question) -> Batch:
        span, frames = question.span, self._frames
        values: np.typing.NDArray[np.number]
        match self._call.function:
            case "row_number":
                values = span.numbers + 1
            case "rank":
                values = frames.peers(span, False) + 1
            case "dense_rank":
                values = frames.dense_ranks(span)
            case "percent_rank":
                others = np.maximum(self._lanes.sizes(span.groups) - 1, 1)
                values = frames.peers(span, False) / others
            case "cume_dist":
                values = frames.peers(span, True) / self._lanes.sizes(span.groups)
            case _:
                assert isinstance(self._call.parameter, int)
                small, large = np.divmod(self._lanes.sizes(span.groups), self._call.parameter)
                among_small = (span.numbers - large) // np.maximum(small, 1)
                values = np.maximum(span.numbers // (small + 1), among_small) + 1
        return Batch.of([arrays.column(values, self._call.type)])


class FirstSeen(Function):
    """DISTINCT in a frame with no start: only the first row with each value counts."""

    kept = ("_seen", "_slots", "_inner")

    def __init__(self, lanes: Lanes, analytic: Analytic, inner: Function) -> None:
        super().__init__(lanes, analytic)
        self._inner = inner
        self._seen = KeyTable([*(arg.type for arg in analytic.call.args), INTEGER])
        self._marks, self._slots = Marks(self._seen), lanes.column()  # A slot + 1, or 0.
        self.state = (self._seen,)

    def rebuild(self) -> None:
        self._marks.mark(self._seen.slots())

    def append(self, span: Span, args: Batch, counted: Mask) -> None:
        slots = self._seen.intern(args.beside([arrays.column(span.groups)]).filter(counted))
        new, own = self._marks.first_rows(slots), np.zeros(args.size, np.int64)
        own[counted.nonzero()[0][new]] = slots[new] + 1
        self._slots.values[:, 0][span.places] = own
        self._inner.append(span, args, own > 0)

    def retract(self, span: Span) -> None:
        own = self._slots.values.take(span.places)
        self._seen.free(own[own > 0] - 1)

    def result(self, question: Question) -> Batch:
        return self._inner.result(question)
