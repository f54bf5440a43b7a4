"""The one loop that drives every task of the graph."""

from collections import deque
from collections.abc import Sequence

from flowgraph.core.batch import Batch
from flowgraph.core.time import BEGINNING, END
from flowgraph.runtime.channel import Channel, Outlet, Signal
from flowgraph.runtime.pacer import Pacer
from flowgraph.runtime.sequencer import Sequencer, Step


class Station:
    """Takes the pieces of one step from whichever input is ready, until each has ended it.

    A channel's steps come in the order of the agenda, so its head belongs to the current one.
    """

    is_view = False
    reaches: Sequence[Outlet] = ()
    """Outlets besides its own, on which it ends every step."""

    def __init__(self, name: str, inputs: Sequence[Outlet]) -> None:
        self.name, self.inputs, self.outlet = name, inputs, Outlet()
        self.agenda: deque[tuple[Step, Sequence[int]]] = deque()
        self.watermarks = [BEGINNING] * len(inputs)
        self._arrived = Signal()
        self._channels = [Channel(self._arrived) for _ in inputs]
        for outlet, channel in zip(inputs, self._channels, strict=True):
            outlet.channels.append(channel)

    @property
    def queue_fill(self) -> float:
        return max(channel.fill for channel in self._channels)

    def ask_for_past(self) -> None:
        """Have the inputs give, in the first step, all that they emitted before."""
        for outlet, channel in zip(self.inputs, self._channels, strict=True):
            outlet.listening.append(channel)

    async def run(self, sequencer: Sequencer, pacer: Pacer) -> None:
        self.sequencer, self.pacer = sequencer, pacer
        try:
            while min(self.watermarks) < END:
                await self._take_step()
        except Exception as error:
            error.add_note(f"in {self.name}")
            raise

    async def _take_step(self) -> None:
        while not self.agenda:
            await self._arrived.wait()
        self.step, ports = self.agenda.popleft()
        unended = list(ports)
        while unended:
            for port in unended:
                if len(self._channels[port]):
                    break
            else:
                await self._arrived.wait()
                continue
            if self.pacer.overdue:
                await self.pacer.take_turn()
            if isinstance(message := self._channels[port].get(), int):
                self.watermarks[port] = message
                unended.remove(port)
            else:
                await self.on_batch(port, message)
        await self.on_step(self.step)

    async def on_batch(self, port: int, batch: Batch) -> None:
        raise NotImplementedError

    async def on_step(self, step: Step) -> None:
        """Must see to it that the sequencer hears of the step being finished."""
        raise NotImplementedError
