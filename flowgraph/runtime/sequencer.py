"""Numbers the steps, tells each task which ones reach it, and publishes them in order."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from flowgraph.core.batch import BATCH_ROWS
from flowgraph.runtime.channel import Signal

_MOST_STEPS = 256
_MOST_ROWS = 3 * BATCH_ROWS


@dataclass(slots=True)
class Step:
    number: int
    rows: int
    views: int
    """How many views have yet to finish it."""
    tasks: int
    """How many tasks of any kind have."""
    commits: list[Callable[[], None]] = field(default_factory=list)

    def extend(self, route: "Route") -> None:
        """Have it reach these tasks too."""
        self.views += route.views
        self.tasks += len(route.stops)
        for follower, ports in route.stops:
            follower.agenda.append((self, ports))


class Follower(Protocol):
    is_view: bool
    agenda: deque[tuple[Step, Sequence[int]]]


class Route:
    """The tasks that one source reaches, each with the ports through which it does."""

    def __init__(self, stops: Sequence[tuple[Follower, Sequence[int]]]) -> None:
        self.stops, self.views = stops, sum(follower.is_view for follower, _ in stops)


class Sequencer:
    """A step is what one source gives at one time. Steps overlap along the graph, but every task
    takes them in order, and all views show a step at the same moment.
    """

    def __init__(self) -> None:
        self.issued = self.published = self.retired = 0
        self.openings = 0
        """How many of the steps were the first of a network, and so brought no new row."""
        self.reports = 0
        """How many of them told only of rows that were rejected, or failed."""
        self.changed = Signal()
        self.publishing = threading.RLock()
        """Held while views change, so that any thread can read them."""
        self.holds: set[object] = set()
        """Whoever is in here, such as a subscriber that is behind, keeps new steps back."""
        self.waiting: dict[object, str | None] = {}
        """The app's tasks that wait for the flow, each with the reason if that is in vain."""
        self.postponed: list[Callable[[], None]] | None = None
        """While the flow stands still: the steps that wait for no room, and are to follow."""
        self.most_rows, self._rows = _MOST_ROWS, 0
        self._unpublished: deque[Step] = deque()
        self._in_flight: deque[Step] = deque()

    @property
    def has_room(self) -> bool:
        return len(self._in_flight) < _MOST_STEPS and self._rows < self.most_rows and not self.holds

    @property
    def is_untouched(self) -> bool:
        return self.issued == self.openings + self.reports

    def when_moving(self, action: Callable[[], None]) -> None:
        if self.postponed is None:
            action()
        else:
            self.postponed.append(action)

    def move_on(self) -> None:
        actions, self.postponed = self.postponed or [], None
        for action in actions:
            action()

    def has_retired(self, step: int) -> bool:
        return self.retired >= step

    def let_go(self, hold: object) -> None:
        if hold in self.holds:
            self.holds.remove(hold)
            self.changed.notify()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.changed.wait()

    def issue(self, route: Route, rows: int) -> None:
        self.issued += 1
        step = Step(self.issued, rows, 0, 0)
        self._rows += rows
        self._unpublished.append(step)
        self._in_flight.append(step)
        step.extend(route)
        if not route.views:
            self._advance()

    def finish(self, step: Step, is_view: bool) -> None:
        step.tasks -= 1
        step.views -= is_view
        if not step.tasks or (is_view and not step.views):
            self._advance()

    def _advance(self) -> None:
        while self._unpublished and not self._unpublished[0].views:
            self.published += 1
            with self.publishing:
                for commit in self._unpublished.popleft().commits:
                    commit()
        while self._in_flight and not self._in_flight[0].tasks:
            step = self._in_flight.popleft()
            self._rows -= step.rows
            self.retired = step.number
        self.changed.notify()
