"""Brings the changes of a GeoSet to an operator that follows it, each in a step."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from flowgraph.core.time import END
from flowgraph.runtime.channel import Outlet
from flowgraph.runtime.feed import Feed
from flowgraph.runtime.mailbox import Mailbox
from flowgraph.runtime.sequencer import Route, Sequencer
from flowgraph.spatial.regions import Revision

if TYPE_CHECKING:
    from flowgraph.spatial.geoset import GeoSet
    from flowgraph.spatial.snapshot import Snapshot


class Watch:
    """The operator's last input. Its watermark is always END, so that it keeps no flow going."""

    watermark = END

    def __init__(
        self, geoset: "GeoSet", feeds: Sequence[Feed], mailbox: Mailbox, sequencer: Sequencer
    ) -> None:
        """`feeds` are those that the operator reads. Once they have ended, so has it."""
        self.outlet, self.route = Outlet(), Route([])
        self._geoset, self._feeds = geoset, feeds
        self._mailbox, self._sequencer = mailbox, sequencer
        self._last: tuple[int, Revision] | None = None
        self._unwatch: Callable[[], object] | None = None

    def start(self) -> None:
        loop, thread = asyncio.get_running_loop(), threading.get_ident()

        def tell(snapshot: "Snapshot") -> None:
            issue = partial(self._sequencer.when_moving, partial(self._issue, snapshot))
            post = partial(self._mailbox.after_sends, issue)
            if threading.get_ident() == thread:
                post()
            else:
                loop.call_soon_threadsafe(post)

        self._unwatch = self._geoset.watch(tell)
        if (snapshot := self._geoset.snapshot()).version:
            tell(snapshot)

    def stop(self) -> None:
        self._feeds = []
        if self._unwatch:
            self._unwatch()

    def _issue(self, snapshot: "Snapshot") -> None:
        if all(feed.ended for feed in self._feeds):
            return
        [channel] = self.outlet.channels
        if self._last and self._last[0] == self._sequencer.issued and len(channel) > 1:
            waiting = self._last[1]  # A run of changes is one step, and so one index.
            waiting.snapshot = max(waiting.snapshot, snapshot, key=lambda each: each.version)
            return
        self._sequencer.issue(self.route, 0)
        self._last = self._sequencer.issued, Revision(snapshot)
        channel.put(self._last[1])
        self.outlet.end_step(END)
