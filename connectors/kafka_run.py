"""Gathers one partition's messages, without keeping the client's objects for them."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from confluent_kafka import Message

from flowgraph.connectors.broker import Messages
from flowgraph.connectors.resuming import witness_of


def _timestamp(message: Any) -> int | None:
    kind, at = message.timestamp()
    return at if kind else None


DETAILS: dict[str, Callable[[Any], Any]] = {
    "key": Message.key,
    "headers": Message.headers,
    "timestamp": _timestamp,
}


class Run:
    def __init__(self, details: Collection[str]) -> None:
        """`details` are those of DETAILS that the user wants."""
        self.backlog = True
        """A partition counts as having more until the client signals its end."""
        self._offsets: Sequence[int] = ()
        self._payloads: list[Any] = []
        self._details: dict[str, list[Any]] = {name: [] for name in details}

    def add(self, messages: Sequence[Any]) -> None:
        first = self._offsets[0] if self._offsets else messages[0].offset()
        self._payloads += map(Message.value, messages)
        whole = range(first, messages[-1].offset() + 1)
        if len(whole) == len(self._payloads):
            self._offsets = whole
        else:  # Compaction and transactions leave gaps.
            self._offsets = [*self._offsets, *(each.offset() for each in messages)]
        for name, values in self._details.items():
            values += map(DETAILS[name], messages)
        self.backlog = True

    def messages(self, partition: int) -> Messages:
        keys, headers, stamps = map(self._details.get, DETAILS)
        witness = witness_of(self._payloads[-1]) if self._payloads else None
        details = keys, headers, stamps, None, witness
        return Messages(str(partition), self._offsets, self._payloads, self.backlog, (), *details)
