"""Replacing a join order that proves far off, between two steps. No result changes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple

from flowgraph.core.errors import ConnectorError
from flowgraph.core.time import END
from flowgraph.plan.cost.arranged import Arranged
from flowgraph.plan.cost.chooser import ORDERS, Chooser
from flowgraph.plan.cost.measured import Measured
from flowgraph.plan.cost.region import Order, Region, joins, members
from flowgraph.plan.cost.statistics import Statistics
from flowgraph.plan.graph import Graph
from flowgraph.plan.node import walk
from flowgraph.plan.python import calls_python
from flowgraph.plan.rowwise import Scan
from flowgraph.runtime.driver import Driver
from flowgraph.runtime.history import History
from flowgraph.runtime.job import Job, Settings
from flowgraph.runtime.network import Network
from flowgraph.runtime.spill.wrapper import Wrapper
from flowgraph.runtime.workforce import Workforce

FIRST_LOOK: float = 50_000
"""The rows that pass a join before its order is first judged. It is judged again at each doubling,
so that all the changes together cost no more than a few runs of one order.
"""


class Counted(NamedTuple):
    left: int
    right: int
    driver: Driver
    rows: tuple[float, float, float]
    """Of the two sides, and of the result."""


def regions(network: Network) -> Iterator[tuple[Arranged, Region]]:
    nodes = network.job.graph.nodes
    return ((top, top.region) for top in nodes if isinstance(top, Arranged) and top.region)


def counted(network: Network, top: Arranged) -> Iterator[Counted]:
    for (join, *after), left, right in top.joins():
        driver = network.drivers[join]
        counts = (map(float, getattr(e, "counts", (0, 0, 0))) for e in driver.operator.shards)
        a, b, pairs = map(sum, zip(*counts, strict=True))
        filters = (network.drivers[each].running.meter for each in after if each.kind == "filter")
        kept = prod(each.rows_out / each.rows_in for each in filters if each.rows_in)
        yield Counted(left, right, driver, (a, b, pairs * kept))


class Replanner:
    def __init__(self, settings: Settings, poke: Callable[[], None]) -> None:
        self._settings, self._notes, self._poke = settings, settings.notes, poke
        self.is_due, self.made = False, 0
        self._next_look: dict[str, float] = {}
        self._candidates: list[tuple[Region, Order, int]] = []
        self._proposed: dict[str, Order] = {}

    def watch(self, network: Network) -> None:
        for top, region in regions(network):
            for each in counted(network, top) if len(region.inputs) > 2 else ():
                each.driver.watchers.append(partial(self._after_step, top.key, each.driver))

    def _after_step(self, key: str, driver: Driver, *_: int) -> None:
        rows = driver.running.meter.rows_in + driver.running.meter.rows_out
        if rows >= self._next_look.get(key, FIRST_LOOK):
            self._next_look[key], self.is_due = 2 * rows, True
            self._poke()

    def note(self, network: Network) -> None:
        """Write down what the joins have counted. No step may be under way."""
        self._candidates = []
        for top, region in regions(network):
            if any(isinstance(each.driver.operator, Wrapper) for each in counted(network, top)):
                continue  # Its counts are on disk.
            measured, ended, is_whole = Measured(region, self._notes), 0, True
            for left, right, driver, rows in counted(network, top):
                for port, side in enumerate((left, right)):
                    if side.bit_count() == 1:
                        [number] = members(side)
                        is_over = driver.watermarks[port] == END and region.inputs[number].finite
                        measured.note_input(number, rows[port], is_over)
                        ended |= side * is_over
                measured.note_join(left, right, rows)
                is_whole &= driver.running.since is None
            # While a resident side loads, rows wait whose results no other order would give.
            is_loaded = not any(side & ~ended for _, side, resident in joins(top.order) if resident)
            if is_whole and is_loaded and len(region.inputs) > 2:
                self._candidates.append((region, top.order, ended))

    def propose(self, job: Job) -> Job | None:
        """Slow: the job with better orders, if there are any."""
        statistics = Statistics(self._settings.figures)
        judge = Chooser(self._notes, statistics)
        better = ((each[0].key, judge.better(*each)) for each in self._candidates)
        self._proposed = {key: order for key, order in better if order is not None}
        if not self._proposed:
            return None
        notes = {**self._notes, ORDERS: {**self._notes[ORDERS], **self._proposed}}
        inputs = (n for n in job.graph.nodes if isinstance(n, Scan) and n.origin in job.inputs)
        by_cost = Chooser(notes, statistics).order_joins
        return replace(job, graph=Graph(job.graph.queries, inputs, by_cost=by_cost))

    def adopt(self, job: Job, workforce: Workforce) -> History | None:
        """Unless new joins would lack some rows, or a user's function be called on them again.

        The regions of the other queries are then left for the next proposal.
        """
        candidates, self._candidates = self._candidates, []
        try:
            history = workforce.history(job.graph)
        except ConnectorError:  # A file has changed since it was read.
            return None
        unsafe = [end for query, end in job.graph.ends.items() if not history.loses_nothing(query)]
        _, fed = history.tellers(())
        if called := {*filter(calls_python, fed)}:
            unsafe += (end for end in job.graph.ends.values() if called.intersection(walk([end])))
        if unsafe:
            kept = {each.key for each in walk(unsafe) if isinstance(each, Arranged)}
            if not kept.isdisjoint(self._proposed):
                self._candidates = [each for each in candidates if each[0].key not in kept]
            return None
        self._notes[ORDERS].update(self._proposed)
        self.made += len(self._proposed)
        return history
