"""For how long a source's row bears on a flow's state."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.expr import Call, Column, Expr
from flowgraph.core.types import TIMESTAMP
from flowgraph.core.windows import Hopping, Sessions, Tumbling
from flowgraph.plan import joining, keyed, python, rowwise, spatial
from flowgraph.plan.graph import Graph
from flowgraph.plan.node import Node
from flowgraph.plan.origin import Origin

Latest = Mapping[int, Indices]
"""For some time columns of a node: the latest value there of what stems from each source row."""


class _ForGoodError(Exception):
    """No watermark is known to free the row."""


@dataclass(frozen=True)
class _Effect:
    latest: Latest
    due: Indices | None = None
    """The watermark at which the node is done with each row, if it holds rows at all."""


class Retention:
    """Whatever it has no rule for is taken to hold a row for good, which is the safe side."""

    def __init__(self, graph: Graph, origin: Origin) -> None:
        self._nodes = [node for node in graph.nodes if origin in node.origins]
        self.holders: list[Node] = []
        """The nodes that hold a row until a watermark."""
        self.for_good = any(origin in q.node.origins and not q.grows for q in graph.queries)
        try:
            self.holders = list(dict(self._dues(np.zeros(1, np.int64))))
        except _ForGoodError:
            self.for_good = True

    def due(self, times: Indices) -> Indices:
        """For each event time, the watermark that every holder must reach to be done with it."""
        latest: Indices = np.maximum.reduce([due for _, due in self._dues(times)])
        return latest

    def _dues(self, times: Indices) -> Iterator[tuple[Node, Indices]]:
        scan, *others = self._nodes
        latest: dict[Node, Latest] = {scan: dict.fromkeys(scan.times, times)}
        for node in others:
            ports = [port for port, each in enumerate(node.inputs) if each in latest]
            effects = [_effect(node, port, latest[node.inputs[port]]) for port in ports]
            yield from ((node, each.due) for each in effects if each.due is not None)
            latest[node] = {
                column: np.maximum.reduce([each.latest[column] for each in effects])
                for column in node.times
                if all(column in each.latest for each in effects)
            }


def goes_by_output(node: Node) -> bool:
    """Whether a holder's own watermark, rather than that of its input, tells what it still has."""
    is_sessions = isinstance(node, keyed.Aggregate) and isinstance(node.window, Sessions)
    return is_sessions or isinstance(node, spatial.Crossings)


def _effect(node: Node, port: int, latest: Latest) -> _Effect:
    def time(expr: Expr | int | None) -> Indices:
        if (found := latest.get(expr) if isinstance(expr, int) else _value(expr, latest)) is None:
            raise _ForGoodError
        return found

    match node:
        case joining.Join() if node.match.table == 1 - port:
            return _Effect(_shifted(latest, port * len(node.inputs[0].schema)))
        case joining.AsOf() if port == 0 and node.nearest.backward:
            return _Effect(latest, time(node.nearest.left_time) + 1)
        case _ if node.unbounded:
            pass
        case rowwise.Passing() | rowwise.Union() | rowwise.Unnest() | rowwise.Repeat():
            return _Effect(latest)
        case python.Keep():
            return _Effect(latest)
        case python.Map() | python.MapBatches():
            return _Effect({})  # The function may have moved the time.
        case rowwise.Project():
            return _Effect(_values(node.exprs, latest))
        case keyed.Assign(window=Hopping(size, slide)):
            start, width = time(node.time) // slide * slide, len(node.inputs[0].schema)
            return _Effect({**latest, width: start, width + 1: start + size})
        case keyed.Aggregate(window=Tumbling() as window):
            keys, at = _shifted(_values(node.keys, latest), 1), time(node.time)
            return _Effect({0: window.starts(at), **keys}, window.starts(at, 1))
        case keyed.Aggregate(window=Hopping(size, slide)):
            start = time(node.time) // slide * slide
            return _Effect({0: start}, start + size)
        case keyed.Aggregate(window=Sessions()):
            return _Effect({0: time(node.time)}, time(node.time) + 1)
        case keyed.Top() | keyed.Hold() | keyed.Over() if node.window:
            return _Effect(latest, node.window.starts(time(node.time), 1))
        case keyed.Over(along_time=True):
            frames = [each.frame for each in node.analytics]
            if not any(each.by_rows or each.start is None for each in frames):
                reach = max(int(abs(each.start or 0)) for each in frames)
                return _Effect({node.time: time(node.time) + reach}, time(node.time) + reach + 1)
        case joining.Join() if (band := node.match.band) and node.match.table is None:
            bounds, width = (band.left, band.right), len(node.inputs[0].schema)
            own, other = bounds[port], bounds[1 - port]
            if isinstance(own, Column) and isinstance(other, Column):
                partner = time(own) + (-band.low if port else band.high)
                met = {other.index + (1 - port) * width: partner}
                due = np.maximum(time(own), partner) + 1
                return _Effect({**_shifted(latest, port * width), **met}, due)
        case spatial.Crossings() if port == 0 and node.inputs[0].times:
            return _Effect({}, time(node.inputs[0].times[0]) + 1)
    raise _ForGoodError


def _value(expr: Expr | None, latest: Latest) -> Indices | None:
    if isinstance(expr, Column):
        return latest.get(expr.index)
    is_edge = isinstance(expr, Call) and expr.name.startswith(("window_start ", "window_end "))
    if is_edge and isinstance(expr, Call) and (times := _value(expr.args[0], latest)) is not None:
        return arrays.values(expr.function(arrays.column(times, TIMESTAMP)))
    return None


def _values(exprs: tuple[Expr, ...], latest: Latest) -> Latest:
    found = {column: _value(expr, latest) for column, expr in enumerate(exprs)}
    return {column: times for column, times in found.items() if times is not None}


def _shifted(latest: Latest, by: int) -> Latest:
    return {column + by: times for column, times in latest.items()}
