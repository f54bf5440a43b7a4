"""Reads a Kafka topic: every partition, or those that its group gives a stateless flow."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import (
    AsyncGenerator,
    Callable,
    Collection,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import suppress
from itertools import groupby
from typing import Any, TypeVar

import anyio
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from flowgraph.connectors.broker import Messages, Reader
from flowgraph.connectors.kafka_claim import Claim
from flowgraph.connectors.kafka_client import PATIENCE, Topic
from flowgraph.connectors.kafka_run import DETAILS, Run
from flowgraph.connectors.options import Options
from flowgraph.connectors.resuming import made_anew, witness_of
from flowgraph.core.connector import Terms
from flowgraph.core.errors import ConnectorError
from flowgraph.core.threads import in_thread

_Result = TypeVar("_Result")
_log = logging.getLogger("flowgraph")
_FIXED = {
    "auto.offset.reset": "error",
    "enable.auto.commit": True,  # It commits only what `acknowledge` has stored.
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
}
_OF_THE_GROUP = ("group.id", "group.protocol", "partition.assignment.strategy")
_SETTINGS = {
    "auto.commit.interval.ms": 200,
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 50,  # A fetch that waits for a quiet partition holds up the busy ones.
    "max.poll.interval.ms": 86_400_000,  # A sink that is blocked is no reason to leave the group.
}
_PASSING = {KafkaError._NO_OFFSET, KafkaError._WAIT_COORD, KafkaError.REBALANCE_IN_PROGRESS}
_UNREADABLE = {KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED}
"""The client would skip what it cannot unpack."""
_NOTE = "flowgraph settled="
_SLICE, _SLICES = 500, 64
"""More of the client's objects at a time would set off the garbage collector, which costs as much
as all the rest, and holds the host's loop."""
_WAIT = 0.05
_NEW_PARTITIONS_SECONDS = 10


class KafkaReader(Reader):
    def __init__(self, location: str, options: Options) -> None:
        self._topic = Topic(location, options, [*_FIXED, *_OF_THE_GROUP])
        self._group = options.text("group")
        self._from_latest = options.choice("start", ("earliest", "latest")) == "latest"
        self.finite = options.choice("stop", ("latest",)) is not None
        self.resumes = bool(self._group) or self._from_latest
        self._ends: dict[int, int] | None = None
        """Where each partition ended when the flow first reached the cluster."""
        self._firsts: dict[int, int] = {}
        self._sought: dict[int, int] = {}
        self._done: dict[int, TopicPartition] = {}
        self._details = [name for name in DETAILS if options.text(name)]
        self._clients: list[Consumer] = []
        self._in_use = threading.Lock()

    def seek(self, positions: Mapping[str, int]) -> None:
        self._sought = {int(partition): offset + 1 for partition, offset in positions.items()}

    async def open(self, terms: Terms) -> None:
        self._terms = terms
        self._shares = bool(self._group) and not (terms.stateful or self.finite)
        self._claims = bool(self._group) and terms.stateful
        own = {**_SETTINGS, **_FIXED, "on_commit": self._on_commit}
        own["group.id"] = (
            self._group or "flowgraph"
        )  # The client wants one, even to commit nothing.
        self._consumer = Consumer(self._topic.settings(own))
        self._clients.append(self._consumer)
        self._reading, self._next = set[int](), dict(self._sought)
        self._runs = defaultdict[int, Run](lambda: Run(self._details))
        self._news: list[Messages] = []
        self._passed: dict[int, int] = {}
        """Where partitions have just been seen to end, which may be past a transaction's marker."""
        self._claim: Claim | None = None
        await self._call(self._survey)

    async def read(self) -> AsyncGenerator[Messages, None]:
        if self._group and self._claims:
            self._claim = claim = Claim(self._topic, self._group, self.link.where)
            self._clients.append(claim.consumer)
            while not await self._call(claim.check, _WAIT):
                await self._await_cluster()
        if self._shares:
            self._consumer.subscribe([self._topic.name], self._on_assign, self._on_revoke)
        else:
            await self._call(self._take, self._all)
        looked = time.monotonic()
        while self._reading or self._news or not self.finite:
            for messages in await self._call(self._fetch):
                yield messages
            if self._topic.trouble or time.monotonic() > looked + _NEW_PARTITIONS_SECONDS:
                await self._await_cluster(ask=True)
                looked = time.monotonic()
                if not (self._shares or self.finite) and (new := set(self._all) - self._reading):
                    await self._call(self._take, new)

    async def acknowledge(self, partition: str, position: int, receipts: Sequence[Any]) -> None:
        if self._group:
            note = f"{_NOTE}{self._terms.settled}" if self._terms.stateful else ""
            number = int(partition)
            self._done[number] = TopicPartition(self._topic.name, number, position + 1, note)
            self._store(number)

    async def close(self) -> None:
        """Closing commits, which with the cluster down takes long, so nothing may wait for it."""
        clients, self._clients, in_use = self._clients, [], self._in_use
        self._in_use = threading.Lock()

        def close_all() -> None:
            with in_use:
                for each in clients:
                    with suppress(KafkaException):
                        each.close()

        closing = threading.Thread(target=close_all, name="flowgraph-kafka", daemon=True)
        closing.start()
        with anyio.move_on_after(_WAIT * 4 if self.link.status.error else None):
            while closing.is_alive():
                await anyio.sleep(0.002)

    async def _call(self, work: Callable[..., _Result], *arguments: object) -> _Result:
        in_use = self._in_use

        def locked() -> _Result:
            with in_use:
                try:
                    return work(*arguments)
                except KafkaException as error:
                    raise self._topic.failure(error.args[0]) from None

        return await in_thread(locked)

    async def _await_cluster(self, ask: bool = False) -> None:
        """The client reconnects by itself, and keeps its place in the group meanwhile."""
        while ask or self._topic.trouble:
            try:
                self._all, ask = await self._call(self._topic.partitions, self._consumer), False
            except ConnectionError as error:
                await self.link.back_off(error)
        self.link.up()

    def _survey(self) -> None:
        self._all = self._topic.partitions(self._consumer, is_new=True)
        is_first = self._ends is None
        if self._terms.checkpointed or (is_first and (self.finite or self._from_latest)):
            spans = {
                each.partition: self._consumer.get_watermark_offsets(each, PATIENCE)
                for each in self._named(dict.fromkeys(self._all, 0))
            }
            self._firsts = {number: first for number, (first, _) in spans.items()}
            ends = {number: end for number, (_, end) in spans.items()}
            if not is_first:
                return
            for number, offset in self._sought.items():
                if offset > ends.get(number, -1):
                    raise made_anew(f"{self.link.where}: partition {number}")
            if self._group and self._from_latest:  # Else a restart would skip what came between.
                committed = self._committed(self._all)
                if new := {number: end for number, end in ends.items() if number not in committed}:
                    self._consumer.commit(offsets=self._named(new), asynchronous=True)
            self._ends = ends

    def _committed(self, numbers: Iterable[int]) -> dict[int, int]:
        asked = self._named(dict.fromkeys(numbers, 0))
        found = self._consumer.committed(asked, PATIENCE) if self._group and asked else []
        for error in filter(None, (each.error for each in found)):
            raise KafkaException(error)
        for note in (each.metadata or "" for each in found):
            if note.startswith(_NOTE):
                self._terms.settled = max(self._terms.settled, int(note.removeprefix(_NOTE)))
        return {each.partition: each.offset for each in found if each.offset >= 0}

    def _take(self, numbers: Collection[int]) -> None:
        committed, starts, tells_all = self._committed(numbers), {}, self._terms.checkpointed
        for number in sorted(numbers, reverse=tells_all):
            start, witness = self._start_of(number, committed), self.witnesses.get(str(number))
            has_more = not self.finite or max(start, 0) < (self._ends or {}).get(number, 0)
            if has_more:
                can_compare = witness is not None and start > self._firsts.get(number, 0)
                starts[number] = start - can_compare
            if has_more or tells_all:
                news = Messages(str(number), backlog=has_more, after=start - 1, witness=witness)
                self._news.append(news)
        self._reading |= starts.keys()
        assign = self._consumer.assign if self._shares else self._consumer.incremental_assign
        assign(self._named(starts))
        for number in starts.keys() & self._done.keys():  # A rebalance can undo a commit.
            if self._done[number].offset > committed.get(number, 0):
                self._store(number)

    def _start_of(self, number: int, committed: Mapping[int, int]) -> int:
        first = self._firsts.get(number, 0) if self._terms.checkpointed else OFFSET_BEGINNING
        # A checkpoint is told of the highest partition first, so any above those it has is new.
        if not (self._terms.checkpointed and number > max(self._sought, default=number)):
            latest = (self._ends or {}).get(number, first)
            first = committed.get(number, latest if self._from_latest else first)
        start = self._next.get(number, first)
        # In a shared group, another member may have got further meanwhile.
        return max(start, committed.get(number, start)) if self._shares else start

    def _store(self, number: int) -> None:
        with suppress(KafkaException):  # It has gone to another member, which reads it again.
            self._consumer.store_offsets(offsets=[self._done[number]])

    def _on_assign(self, _: Consumer, given: list[TopicPartition]) -> None:
        self._take([each.partition for each in given])

    def _on_revoke(self, _: Consumer, taken: list[TopicPartition]) -> None:
        for each in taken:
            self._runs[each.partition].backlog = False

    def _on_commit(self, error: KafkaError | None, _: object) -> None:
        if error and error.code() not in _PASSING and not self.link.status.error:
            _log.warning("%s: offsets were not committed: %s", self.link.where, error.str())

    def _fetch(self) -> list[Messages]:
        if self._claim:
            self._claim.check()
        if self._gather(_SLICE, 0) or self._gather(1, _WAIT):
            for _ in range(_SLICES):
                if not self._gather(_SLICE, 0):
                    break
        news, self._news = self._news, []
        news += [self._runs.pop(number).messages(number) for number in list(self._runs)]
        for number, end in self._passed.items():
            if end > self._next.get(number, end):
                news.append(Messages(str(number), after=end - 1))
        self._passed = {}
        return news

    def _gather(self, most: int, seconds: float) -> int:
        events, start = self._consumer.consume(most, seconds), 0
        for signal in filter(Message.error, events):
            stop = next(at for at, each in enumerate(events) if each is signal)
            self._add(events[start:stop])
            self._on_signal(signal)
            start = stop + 1
        self._add(events[start:])
        return len(events)

    def _add(self, events: list[Any]) -> None:
        for number, group in groupby(events, Message.partition):
            if number in self._reading:
                messages: list[Any] = list(group)
                witness = self.witnesses.get(str(number))
                if witness is not None and messages[0].offset() < self._next[number]:
                    if witness_of(messages.pop(0).value()) != witness:
                        raise made_anew(f"{self.link.where}: partition {number}")
                    if not messages:
                        continue
                if self.finite and self._ends and messages[-1].offset() + 1 >= self._ends[number]:
                    messages = [each for each in messages if each.offset() < self._ends[number]]
                    self._finish(number)
                if messages:
                    self._next[number] = messages[-1].offset() + 1
                    self._runs[number].add(messages)

    def _on_signal(self, signal: Any) -> None:
        error, number = signal.error(), signal.partition()
        if error.code() == KafkaError._PARTITION_EOF:
            if self.finite and number in self._reading:
                self._finish(number)
            elif self._terms.checkpointed and not self.finite:
                self._passed[number] = signal.offset()
            self._runs[number].backlog = False
        elif error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE):
            raise ConnectorError(
                f"{self.link.where}: partition {number} no longer has the offset to go on from, "
                f"so messages were lost to retention ({error.str()}). To go on without them, "
                + (
                    "start again with a new checkpoint folder and, if it has one, another group=."
                    if self._terms.checkpointed
                    else "reset the group's offsets, or choose another group=."
                )
            )
        elif error.code() in _UNREADABLE:
            raise ConnectorError(f"{self.link.where}: partition {number}: {error.str()}")
        elif self._group or error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
            self._topic.note(error)

    def _finish(self, number: int) -> None:
        self._reading.discard(number)
        self._consumer.pause(self._named({number: 0}))

    def _named(self, offsets: Mapping[int, int]) -> list[TopicPartition]:
        return [TopicPartition(self._topic.name, *each) for each in offsets.items()]
