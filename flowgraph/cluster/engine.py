"""The Ray engine, as the runtime sees it. Ray is imported only when a flow starts."""

import asyncio
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from flowgraph.cluster.connection import connect, require_ray
from flowgraph.core.operator import Operator
from flowgraph.core.threads import in_thread
from flowgraph.plan.graph import Graph
from flowgraph.plan.node import Node
from flowgraph.plan.origin import Origin
from flowgraph.runtime.feed import Feed
from flowgraph.runtime.pump import Pump
from flowgraph.runtime.remote import Cluster
from flowgraph.runtime.sequencer import Sequencer

if TYPE_CHECKING:
    from flowgraph.cluster.crew import Crew

LOG_BYTES = 64 * 2**20
"""How much the log of calls may hold, beyond the size of the state that would take its place."""


class RayCluster(Cluster):
    def __init__(self, address: str | None, workers: int | None, memory: int | None) -> None:
        require_ray()
        self._address, self._workers, self._memory = address, workers, memory
        self.crew: Crew | None = None

    async def open(self, sequencer: Sequencer, poke: Callable[[], None]) -> None:
        self._poke, self._loop = poke, asyncio.get_running_loop()
        sequencer.most_rows *= 2 * await in_thread(self._start)

    def pump(self, origin: Origin) -> Callable[..., Pump] | None:
        return self._layout.pump(origin)

    def operator(self, node: Node) -> Operator | None:
        return self._layout.operator(node)

    async def wire(
        self, graph: Graph, operators: Mapping[Node, Operator], feeds: Mapping[Origin, Feed]
    ) -> None:
        await in_thread(self._layout.wire, graph, operators, feeds)

    def opened(self) -> None:
        self._layout.opened()

    async def cut(self) -> None:
        await in_thread(self._layout.cut)
        self.is_due = False

    def close(self, is_done: bool) -> None:
        if crew := self.crew:
            self.crew = None
            crew.close(is_done)
            self._layout.forget()

    def _start(self) -> int:
        cpus = connect(self._address)
        from flowgraph.cluster.crew import Crew
        from flowgraph.cluster.layout import Layout

        crew = Crew(self._workers or cpus, self._memory, self._look_at_log)
        self._layout, self.stats, self.crew = Layout(crew), crew.stats, crew
        return crew.workers

    def _look_at_log(self) -> None:
        if self.crew and self.crew.log_bytes > LOG_BYTES and not self.is_due:
            state = sum(part.nbytes for each in self._layout.leaders for part in each.state)
            if self.crew.log_bytes > LOG_BYTES + state:
                self.is_due = True
                self._loop.call_soon_threadsafe(self._poke)
