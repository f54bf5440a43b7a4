"""The task of a split. Its branches have none, and what is behind one sleeps until it has work."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.time import END
from flowgraph.core.workers import in_worker
from flowgraph.runtime.channel import Outlet
from flowgraph.runtime.driver import Driver
from flowgraph.runtime.sequencer import Route, Step
from flowgraph.runtime.station import Station

if TYPE_CHECKING:
    from flowgraph.operators.split import Split

GATHERED_ROWS = 4 * BATCH_ROWS
"""How many are best split at a time, as a branch costs much the same for few rows as for many."""
_FEW_ROWS = 8192


class _Calling(Outlet):
    """Also hands each batch to readers that have no task."""

    __slots__ = ("calls",)

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Callable[[Batch], Awaitable[None]]] = []

    async def send(self, batch: Batch) -> None:
        if self.listening:
            await super().send(batch)
        for call in self.calls:
            await call(batch)


class Tap(Driver):
    """A branch, or a choice of its columns. The split does its work."""

    outlet: _Calling

    def __init__(self, name: str, _: object, *arguments: Any, columns: Sequence[int] = ()) -> None:
        super().__init__(name, [Outlet()], *arguments)
        self.outlet, self._columns = _Calling(), columns

    async def give(self, batch: Batch) -> None:
        if not self.stand_in:
            self._meter.rows_in += batch.size
            self._meter.rows_out += batch.size
            await self.outlet.send(batch.select(self._columns) if self._columns else batch)


@dataclass(eq=False)
class Lane:
    """A branch with all that lies behind it."""

    taps: list[Tap] = field(default_factory=list)
    stations: list[Station] = field(default_factory=list)
    route: Route | None = None
    """Its tasks, if steps reach them through the branch alone and so can pass them by."""
    heeds_time: bool = False
    step: Step | None = None
    """The last that it has taken part in."""

    def add(self, tap: Tap, source: Driver) -> None:
        self.taps.append(tap)
        if isinstance(source, Tap):
            source.outlet.calls.append(tap.give)


class SplitDriver(Driver):
    is_view = True  # A step cannot be published until it is known which views it reaches.
    operator: "Split"

    def __init__(self, *arguments: Any, branches: int) -> None:
        super().__init__(*arguments)
        self.lanes = [Lane() for _ in range(branches)]
        self.outlet = outlet = _Calling()
        outlet.calls.append(self._gather)
        self._gathered: list[Batch] = []
        self._busy: list[Lane] = []
        self._always: list[Lane] = []
        self._timed: list[Lane] = []
        self._watermark: int | None = None

    def sort_lanes(self) -> None:
        self._always = [each for each in self.lanes if not each.route]
        self._timed = [each for each in self.lanes if each.heeds_time or not each.route]
        self.reaches = [tap.outlet for lane in self._always for tap in lane.taps]

    async def on_step(self, step: Step) -> None:
        step.tasks += 1
        await super().on_step(step)
        await self._split(ends=True)
        before, self._watermark = self._watermark, self.running.watermark
        due = self._always if self._watermark == before else self._timed
        for lane in self.lanes if before is None or self._watermark == END else due:
            if lane.step is not step:
                self._wake(lane)
                self._busy.append(lane)
        while self._busy:
            await self._end(self._busy.pop())
        self.sequencer.finish(step, True)

    async def _gather(self, batch: Batch) -> None:
        self._gathered.append(batch)
        if sum(each.size for each in self._gathered) > GATHERED_ROWS:
            await self._split(ends=False)

    async def _split(self, ends: bool) -> None:
        if not self._gathered:
            return
        batch, self._gathered = Batch.lazily_concat(self._gathered), []
        search = partial(next, parts := self.operator.parts(batch), None)
        part = await in_worker(search) if batch.size > _FEW_ROWS else search()
        while part:
            if is_new := (lane := self.lanes[part[0]]).step is not self.step:
                self._wake(lane)
            await lane.taps[0].give(part[1])
            if is_new and ends:  # Its tasks then wake only once.
                await self._end(lane)
            elif is_new:
                self._busy.append(lane)
            part = next(parts, None)

    def _wake(self, lane: Lane) -> None:
        lane.step = self.step
        self.step.tasks += len(lane.taps)
        if lane.route:
            self.step.extend(lane.route)

    async def _end(self, lane: Lane) -> None:
        for tap in lane.taps:
            tap.sequencer, tap.watermarks[0] = self.sequencer, self.running.watermark
            await tap.on_step(self.step)
        if self.pacer.overdue:
            await self.pacer.take_turn()


def lay_lanes(stations: Sequence[Station], timed: Collection[Station]) -> None:
    """`stations` come after those that they read. The `timed` must hear of every watermark."""
    within: dict[Outlet, tuple[Lane, ...]] = {}
    shared: set[Lane] = set()
    for station in stations:
        lanes = tuple(lane for each in station.inputs for lane in within.get(each, ()))
        within[station.outlet] = lanes = tuple(dict.fromkeys(lanes))
        shared.update(lanes if len(station.inputs) > 1 else ())
        for lane in lanes:
            lane.heeds_time |= station in timed
        if lanes:
            lanes[-1].stations.append(station)
        for lane in station.lanes if isinstance(station, SplitDriver) else ():
            within |= {tap.outlet: (*lanes, lane) for tap in lane.taps}
    for split in (each for each in stations if isinstance(each, SplitDriver)):
        for lane in set(split.lanes) - shared:
            lane.route = Route([(station, (0,)) for station in lane.stations])
        split.sort_lanes()
