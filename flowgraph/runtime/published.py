"""A view as its readers see it."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Protocol
from weakref import WeakSet

import pyarrow as pa

from flowgraph.core.batch import Batch
from flowgraph.core.saved import Saved
from flowgraph.runtime.content import Log, Table, consolidated, whole_rows
from flowgraph.runtime.pacer import Pacer


class Listener(Protocol):
    def deliver(self, change: Batch) -> None: ...

    def end(self, error: BaseException | None) -> None: ...


class Published:
    def __init__(self, name: str, schema: pa.Schema, content: Log | Table, pacer: Pacer) -> None:
        self.name, self.schema, self.content, self.pacer = name, schema, content, pacer
        self.listeners: WeakSet[Listener] = WeakSet()
        self.ended = False
        self.error: BaseException | None = None
        self.identity: str | None = None
        """That of the node that it shows, once it runs."""
        self.since: int | None = None
        """The time of day before which it may lack rows, having been added to a running flow."""

    @property
    def is_whole(self) -> bool:
        """Whether it holds all the rows that it has been given."""
        return not (isinstance(self.content, Log) and self.content.dropped)

    def recall(self) -> Callable[[], Iterable[Batch]]:
        return partial(whole_rows, self.content.save()["rows"])

    def save(self) -> Saved:
        return {
            "identity": self.identity,
            "since": self.since,
            "columns": self.schema.to_string(),
            "grows": isinstance(self.content, Log),
            "is_whole": self.is_whole,
            "content": self.content.save(),
        }

    def restore(self, saved: Saved) -> None:
        """Whoever has subscribed already gets a changing view's rows."""
        self.identity, self.since = saved["identity"], saved["since"]
        if isinstance(self.content, Table):
            self.commit(saved["content"]["rows"], 0, None)
        else:
            self.content.restore(saved["content"])

    def end(self, error: BaseException | None) -> None:
        self.ended, self.error = True, error
        for listener in list(self.listeners):
            listener.end(error)

    def drop(self) -> None:
        """It keeps its rows only for as long as the app keeps it."""
        self.end(None)
        if isinstance(self.content, Log):
            self.content.keep.release(self.content)

    def visible(self, batch: Batch) -> Batch:
        return batch if batch.width == len(self.schema) else batch.select(range(len(self.schema)))

    def net(self, batches: Sequence[Batch]) -> Batch:
        """What a step's batches change, in rows of weight +1 and -1."""
        return consolidated([self.visible(batch) for batch in batches]).expanded()

    def commit(self, batches: Sequence[Batch], skipped: int, change: Batch | None) -> None:
        if skipped and isinstance(self.content, Log):
            self.content.skip(skipped)
        elif self.listeners and (change := change or self.net(batches)).size:
            for listener in list(self.listeners):
                listener.deliver(change)
        self.content.add(batches)
