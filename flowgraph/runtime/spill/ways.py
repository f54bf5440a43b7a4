"""For each kind of node, the ways in which its state can leave memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from flowgraph.core.batch import Batch
from flowgraph.core.expr import Expr, compute
from flowgraph.core.operator import Failure
from flowgraph.core.time import END
from flowgraph.core.windows import INSTANT, RowCount, Tumbling
from flowgraph.plan.exchanges import shard_keys
from flowgraph.plan.joining import AsOf, Join
from flowgraph.plan.keyed import Aggregate, Assign, Hold, Over, Top
from flowgraph.plan.lowering.block import reads
from flowgraph.plan.node import Node
from flowgraph.plan.python import Keyed, calls_python
from flowgraph.plan.rules.expressions import exprs_of
from flowgraph.plan.spatial import Crossings

if TYPE_CHECKING:
    from flowgraph.operators.sharded import Sharding


@dataclass(frozen=True)
class Ways:
    times: Sequence[Expr]
    """Of each of the first inputs, whose rows need not be seen until the watermark passes them."""
    window: Tumbling
    """Nor until this has closed."""
    sharding: "Sharding | None"
    """If its shards can take turns in memory."""
    clock: Callable[[Sequence[int]], object]
    """All that a shard can tell from the watermarks. While that stays, one with no rows sleeps."""
    table: int | None
    """The input that is looked up."""
    narrow: Callable[[Batch], tuple[Batch, Sequence[Failure]]]
    """What must be kept of rows that wait, and those that fail."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


def ways_of(node: Node, sharding: "Sharding | None") -> Ways | None:
    sharding = sharding if (keys := shard_keys(node)) and all(keys) else None
    sharding = None if isinstance(node, Crossings) else sharding  # Each would keep the regions.
    times, window = _times(node, bool(sharding)), getattr(node, "window", None)
    if not (times or sharding):
        return None
    window = window if isinstance(window, Tumbling) else INSTANT
    table = node.match.table if isinstance(node, Join) else None
    return Ways(times, window, sharding, _clock(node), table, _narrowing(node))


def _times(node: Node, has_shards: bool) -> Sequence[Expr]:
    columns = node.inputs[0].columns
    match node:
        case Aggregate(time=time) if node.window and time:
            return [time]
        case Top() | Over() | Hold() if node.waits_for:
            return [columns[node.time]]
        case Assign(window=RowCount()):
            return [columns[node.time]]
        case Crossings() if not node.spec.in_order:
            return [columns[node.spec.time]]
        case Keyed() if not node.at_once:
            return [columns[node.inputs[0].times[0]]]
        case AsOf(nearest=nearest):
            return columns[nearest.left_time], node.inputs[1].columns[nearest.right_time]
        # Pairs would come later than they might, so a live table never goes this way, and a live
        # stream only for want of keys.
        case Join(match=match) if match.band and (
            node.finite or (node.of_streams and not has_shards)
        ):
            return (match.band.left, match.band.right) if type(node) is Join else ()
    return ()


def _clock(node: Node) -> Callable[[Sequence[int]], object]:
    match node:
        case Aggregate(window=Tumbling() as w) | Top(window=Tumbling() as w):
            return lambda marks: w.open_from(marks[0])
        case Over(window=Tumbling() as window):
            return lambda marks: window.open_from(marks[0])
        case Join(match=match) if match.band and match.kind not in ("inner", "semi"):
            return tuple
        case Join() | Over():
            return lambda marks: [each == END for each in marks]
    return lambda _: None


def _narrowing(node: Node) -> Callable[[Batch], tuple[Batch, Sequence[Failure]]]:
    if isinstance(node, Aggregate) and not calls_python(node):
        return partial(_only_read, exprs_of(node))
    if isinstance(node, Crossings):
        return partial(_only_on_earth, node)
    return lambda batch: (batch, ())


def _only_read(exprs: Sequence[Expr], batch: Batch) -> tuple[Batch, Sequence[Failure]]:
    """Rows that fail are reported now, while they have all their columns."""
    batch, _, failures = compute(exprs, batch)
    read = reads(exprs)
    picks = (each if each in read else batch.width for each in range(max(read, default=-1) + 1))
    return batch.beside([pa.nulls(batch.size)]).select(picks), failures


def _only_on_earth(node: Crossings, batch: Batch) -> tuple[Batch, Sequence[Failure]]:
    """The time of a bad ping must not become a watermark, by which other keys would be lost."""
    if not (bad := node.spec.bad_pings(batch)):
        return batch, ()
    failures = [Failure(batch.take(np.array([row])), reason) for row, reason in bad]
    return batch.take(np.delete(np.arange(batch.size), [row for row, _ in bad])), failures
