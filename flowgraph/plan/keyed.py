"""The nodes that group, rank and window the rows of one input."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from flowgraph.core.expr import Expr
from flowgraph.core.order import GREATEST, SortKey
from flowgraph.core.specs import Aggregation, Analytic, Cut
from flowgraph.core.types import INTEGER, TIMESTAMP
from flowgraph.core.windows import INSTANT, Hopping, RowCount, Sessions, Tumbling
from flowgraph.plan.node import Node, listed
from flowgraph.plan.rowwise import Project, time_columns

ALL_ROWS = GREATEST // 8
"""The limit of an ORDER BY that has none."""
_EDGES = [pa.field("window_start", TIMESTAMP), pa.field("window_end", TIMESTAMP)]


@dataclass(frozen=True, eq=False)
class Aggregate(Node):
    """The keys, then the aggregates. With a window, its start comes first and, for sessions, its
    end second; a row is emitted once, when the window closes.
    """

    keys: tuple[Expr, ...]
    calls: tuple[Aggregation, ...]
    window: Tumbling | Hopping | Sessions | None = None
    time: Expr | None = None
    kind = "aggregate"

    @cached_property
    def schema(self) -> pa.Schema:
        results: list[Expr | Aggregation] = [*self.keys, *self.calls]
        return pa.schema([*_EDGES[: self.first_key], *((str(each), each.type) for each in results)])

    @property
    def first_key(self) -> int:
        return 0 if self.window is None else 1 + isinstance(self.window, Sessions)

    @cached_property
    def grows(self) -> bool:
        return self.window is not None or (self.inputs[0].grows and not self.calls)

    @cached_property
    def times(self) -> tuple[int, ...]:
        if isinstance(self.window, Sessions):
            return 0, 1
        if self.time is None:
            return time_columns(self.keys, self.inputs[0].times) if self.grows else ()
        # A group waits by this time alone: another of its times may be passed meanwhile.
        settled = self.window == INSTANT and self.time.reads() <= set(self.inputs[0].settled)
        valid = self.inputs[0].times if settled else tuple(self.time.reads())
        among_keys = [each + 1 for each in time_columns(self.keys, valid)]
        own = [each for each in among_keys if self.keys[each - 1] == self.time]
        return tuple(dict.fromkeys([*own, 0, *among_keys]))

    @cached_property
    def settled(self) -> tuple[int, ...]:
        return (0,) if isinstance(self.window, Tumbling | Hopping) else ()

    @property
    def waits_for(self) -> str | None:
        return str(self.window) if self.window else None

    @property
    def unbounded(self) -> bool:
        keeps_rows = any(each.keeps_rows(not self.inputs[0].grows) for each in self.calls)
        return self.window is None and (bool(self.keys) or keeps_rows)

    @property
    def detail(self) -> str:
        by = f" by {listed(self.keys)}" * bool(self.keys)
        return (listed(self.calls) or "distinct") + by + f" per {self.window}" * bool(self.window)

    def edge(self, port: int) -> str:
        return f"key {listed([*filter(None, [self.window]), *self.keys]) or 'none'}"


@dataclass(frozen=True, eq=False)
class Top(Node):
    """ORDER BY with LIMIT, overall or for each partition, and perhaps for each window."""

    cut: Cut
    window: Tumbling | None = None
    time: int = 0
    kind = "top_k"

    @cached_property
    def schema(self) -> pa.Schema:
        schema = self.inputs[0].schema
        return schema.append(pa.field(self.cut.numbering, INTEGER)) if self.cut.numbered else schema

    @cached_property
    def grows(self) -> bool:
        return self.window is not None

    @cached_property
    def times(self) -> tuple[int, ...]:
        if self.window and self.window.size == 1 and self.time in self.inputs[0].settled:
            return tuple(dict.fromkeys([self.time, *self.inputs[0].times]))  # No row waits here.
        if not self.window or self.window.size == 1:
            return self.settled
        if not isinstance(source := self.inputs[0], Project):
            return (self.time,)
        # A row waits by this time alone: another of its times may be passed meanwhile.
        time = source.exprs[self.time]
        own = time, self.window.start(time), self.window.end(time)
        return tuple(at for expr in own for at, each in enumerate(source.exprs) if each == expr)

    @property
    def aligned_to(self) -> Tumbling | None:
        return self.window

    @cached_property
    def settled(self) -> tuple[int, ...]:
        return (self.time,) if self.window and self.window.size == 1 else ()

    @property
    def waits_for(self) -> str | None:
        return str(self.window) if self.window else None

    @property
    def unbounded(self) -> bool:
        return self.window is None and (bool(self.cut.partition) or not self.inputs[0].grows)

    @property
    def detail(self) -> str:
        cut, names = self.cut, self.schema.names
        per = [*filter(None, [self.window]), *(names[each] for each in cut.partition)]
        parts = [
            "sort" if cut.last >= ALL_ROWS else f"limit {cut.last - cut.offset}",
            cut.offset and f"offset {cut.offset}",
            per and f"per {listed(per)}",
            cut.numbering != "row_number" and f"({cut.numbering})",
            cut.order and self.edge(0),
        ]
        return " ".join(str(part) for part in parts if part)

    def edge(self, port: int) -> str:
        return f"by {listed(key.describe(self.schema.names) for key in self.cut.order) or 'row'}"


@dataclass(frozen=True, eq=False)
class Hold(Node):
    """Rows wait until their window has closed."""

    window: Tumbling
    time: int
    kind = "hold"

    @cached_property
    def times(self) -> tuple[int, ...]:
        return (self.time,)

    @property
    def waits_for(self) -> str | None:
        return str(self.window)

    @property
    def detail(self) -> str:
        return f"until the {self.window} is complete"

    def edge(self, port: int) -> str:
        return f"key {self.schema.names[self.time]}"


@dataclass(frozen=True, eq=False)
class Assign(Node):
    """Adds the start, the end and, for a count of rows, the number of each row's windows."""

    window: Hopping | RowCount
    time: int
    kind = "window"

    @cached_property
    def schema(self) -> pa.Schema:
        number = [pa.field("window_number", INTEGER)] * isinstance(self.window, RowCount)
        return pa.schema([*self.inputs[0].schema, *_EDGES, *number])

    @cached_property
    def times(self) -> tuple[int, ...]:
        width = len(self.inputs[0].schema)
        return self.time, width, width + 1

    @property
    def waits_for(self) -> str | None:
        return str(self.window) if isinstance(self.window, RowCount) else None

    @property
    def detail(self) -> str:
        return str(self.window)


@dataclass(frozen=True, eq=False)
class Over(Node):
    """Adds a column for each function with an OVER clause of this partition and order.

    It runs along event time, within each window, or else over all rows so far, with revisions.
    """

    partition: tuple[int, ...]
    order: tuple[SortKey, ...]
    analytics: tuple[Analytic, ...]
    along_time: bool = False
    window: Tumbling | None = None
    time: int = 0
    kind = "over"

    @cached_property
    def schema(self) -> pa.Schema:
        added = ((str(each.call), each.call.type) for each in self.analytics)
        return pa.schema([*self.inputs[0].schema, *added])

    @cached_property
    def grows(self) -> bool:
        return self.along_time or self.window is not None

    @cached_property
    def times(self) -> tuple[int, ...]:
        return (self.time,) if self.grows else ()

    @property
    def aligned_to(self) -> Tumbling | None:
        return self.window

    @cached_property
    def settled(self) -> tuple[int, ...]:
        return tuple(each for each in self.times if each in self.inputs[0].settled)

    @cached_property
    def at_once(self) -> bool:
        """Whether each partition's rows come in order, and no frame needs rows of the same time."""
        source = self.inputs[0]
        ordered = source.in_order_per and set(source.in_order_per) <= set(self.partition)
        by_rows = all(each.frame.by_rows for each in self.analytics) and len(self.order) == 1
        return bool(self.along_time and ordered and by_rows and source.times[0] == self.time)

    @cached_property
    def in_order_per(self) -> tuple[int, ...]:
        return self.inputs[0].in_order_per if self.at_once else ()

    @property
    def waits_for(self) -> str | None:
        return str(self.window or "instant") if self.grows and not self.at_once else None

    @property
    def unbounded(self) -> bool:
        if not self.along_time:
            return self.window is None
        frames = [(each.frame, each.call) for each in self.analytics]
        keeps_keys = any(frame.by_rows or frame.start is None for frame, _ in frames)
        keeps_rows = any(
            frame.start is None and call.args and call.keeps_rows(False) for frame, call in frames
        )
        return keeps_rows or (keeps_keys and bool(self.partition))

    @property
    def detail(self) -> str:
        order = listed(key.describe(self.schema.names) for key in self.order)
        how = f" per {self.window}" if self.window else " along event time" * self.along_time
        how = how or ", once the input has ended" * self.finite
        calls = listed(each.call for each in self.analytics)
        return f"{calls} over {self.edge(0)}" + f" by {order}" * bool(order) + how

    def edge(self, port: int) -> str:
        return f"key {listed(self.schema.names[each] for each in self.partition) or 'none'}"


def heeds_time(node: Node) -> bool:
    """Whether a step with no rows can make a difference to it."""
    return not (node.stateless or (isinstance(node, Aggregate | Top) and node.window is None))
