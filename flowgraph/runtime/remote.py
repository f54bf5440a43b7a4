"""What the runtime asks of an engine that has workers elsewhere."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from flowgraph.core.operator import Operator
from flowgraph.plan.graph import Graph
from flowgraph.plan.node import Node
from flowgraph.plan.origin import Origin
from flowgraph.runtime.sequencer import Sequencer

if TYPE_CHECKING:
    from flowgraph.runtime.feed import Feed
    from flowgraph.runtime.pump import Pump


@dataclass
class ClusterStats:
    workers: int
    exchanged_bytes: int = 0
    """Of the rows that went from one worker to another."""
    driver_bytes: int = 0
    """Of those that went to a worker from the flow's own process, or back."""
    recoveries: int = 0
    """How often lost workers have been replaced."""


class Cluster:
    """The local engine's, which has no such workers."""

    stats: ClusterStats | None = None
    is_due = False
    """Whether it wants `cut` to be called."""

    async def open(self, sequencer: Sequencer, poke: Callable[[], None]) -> None:
        """`poke` has the flow look at `is_due`."""

    def pump(self, origin: Origin) -> "Callable[..., Pump] | None":
        """What stands in for the source's pump, if the workers read it."""
        return None

    def operator(self, node: Node) -> Operator | None:
        """Slow. What stands in for the node's operator, if the workers run it."""
        return None

    async def wire(
        self, graph: Graph, operators: Mapping[Node, Operator], feeds: "Mapping[Origin, Feed]"
    ) -> None:
        """The flow stands still, and a new network's first step follows."""

    def opened(self) -> None:
        """That step has ended."""

    async def cut(self) -> None:
        """The flow stands still. From now on, a lost worker is replaced from here."""

    def close(self, is_done: bool) -> None:
        """`is_done` is false after an error or a cancellation."""
