"""What runs in a Ray actor: some shards of every operator, and readers of the files."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

from flowgraph.cluster.dispatch import Dispatch
from flowgraph.cluster.messages import Changes, Parcel, Piece, Readers, Shards, Span, Standing
from flowgraph.cluster.reader import Reader
from flowgraph.cluster.shipping import Packed, dumps, loads, pack, unpack_all
from flowgraph.connectors.files import FileSource
from flowgraph.core.batch import Batch
from flowgraph.core.errors import FlowgraphError
from flowgraph.core.operator import Operator
from flowgraph.core.saved import Saved
from flowgraph.core.sharding import Heirs
from flowgraph.core.time import BEGINNING, END
from flowgraph.operators.aggregates.summary import Summary
from flowgraph.plan.node import Node
from flowgraph.runtime import wiring
from flowgraph.runtime.build import build
from flowgraph.runtime.memory import Budget
from flowgraph.spatial.regions import Revision

if TYPE_CHECKING:
    from flowgraph.spatial.geoset import GeoSet
    from flowgraph.spatial.shards import Held


class _Shard:
    def __init__(self, node: Node, changes: Changes) -> None:
        """Each has its own copy of a GeoSet, since they take its changes at different times."""
        regions = wiring.regions(node)
        self.node, self.geoset = node, regions.geoset if regions else None
        if changes:
            self.revision(changes)
        self.operator = build(node)

    def revision(self, changes: Changes) -> Revision:
        assert self.geoset is not None
        return Revision(self.geoset.history().adopt(changes))

    def batches(self, pieces: Sequence[tuple[int, Any]]) -> Iterator[tuple[int, Batch]]:
        for (port, kind), alike in groupby(pieces, lambda each: (each[0], type(each[1]))):
            run = [piece for _, piece in alike]
            if kind is Packed:
                yield from ((port, each) for each in unpack_all(run))
            elif kind is bytes:
                yield from ((port, Summary(*loads(each))) for each in run)
            else:
                yield from ((port, self.revision(each)) for each in run)


class Worker:
    """It serves one flow at a time, from `begin` on, and takes the calls in order."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner()
        self._files: dict[int, Reader] = {}

    def call(self, method: str, arguments: Sequence[Any], *inputs: Any) -> Any:
        """Ray fetches the `inputs`."""
        return getattr(self, method)(*arguments, *inputs)

    def begin(self, number: int, workers: int, memory: int | None) -> None:
        for each in self._files.values():
            each.close()
        self._number, self._workers, self._memory, self._files = number, workers, memory, {}
        self._sets: dict[int, Callable[[], GeoSet]] = {}
        self._nodes: dict[int, bytes] = {}
        self._shards: dict[int, dict[int, _Shard]] = {}
        self._spares: dict[int, Operator] = {}

    def share(self, number: int, held: "Held | None", saved_set: bytes) -> None:
        from flowgraph.spatial import geoset, storage

        snapshot = storage.from_bytes(saved_set)
        self._sets[number] = partial(geoset.GeoSet.of_snapshot, snapshot, held)

    def hire(
        self, token: int, shards: Shards, factor: int, node: bytes, changes: Changes, *saved: bytes
    ) -> Standing:
        """`saved` has the state of each of its shards or, with a `factor`, of each one's parent."""

        def make() -> _Shard:
            return _Shard(self._load(node), changes)

        self._nodes[token], mine = node, shards.of(self._number)
        own = self._shards[token] = {number: make() for number in mine}
        for number, state in zip(mine, saved, strict=False):
            own[number].operator.restore(loads(state))
            if factor > 1:
                heirs = [build(own[number].node) for _ in range(factor)]
                first = number - number % factor
                own[number].operator.divide(Heirs(heirs, first, shards.total))
                own[number].operator = heirs[number - first]
        return self._standing(token, None)

    def wire(self, plan: bytes) -> None:
        self._readers: Mapping[int, Readers]
        self._readers, followers, files = self._load(plan)
        self._nodes |= followers
        self._spares, self._budget = {}, Budget(self._memory)
        for token in self._files.keys() - files.keys():
            self._files.pop(token).close()
        for token, (recipe, intake, terms) in files.items():
            if token not in self._files:
                self._files[token] = Reader(FileSource(*recipe), self._runner)
            self._files[token].serve(intake, terms)

    def drop_unwired(self) -> None:
        for each in (self._nodes, self._shards):
            for token in each.keys() - self._readers.keys():
                del each[token]

    def step(
        self,
        token: int,
        ending: tuple[Sequence[int], int] | None,
        copied: Sequence[int],
        gathers_all: bool,
        ports: Sequence[int],
        *parcels: Parcel,
    ) -> tuple[Any, ...]:
        """Take what each parcel has for its port. `ending` has the watermarks and the newest time,
        if the step ends here. Returns a report, and a parcel for each worker.
        """
        dispatch = self._dispatch(gathers_all)
        pieces: dict[int, list[tuple[int, Piece]]] = defaultdict(list)
        for port, parcel in zip(ports, parcels, strict=True):
            for number, piece in parcel.get((token, port), ()):
                pieces[number].append((port, piece))
        for number, shard in self._shards[token].items():
            operator = shard.operator
            for port, batch in shard.batches(pieces[number]):
                outputs = operator.on_batch(port, batch)
                if number and port in copied:  # The first shard tells of these rows' failures.
                    outputs = (each for each in outputs if isinstance(each, Batch))
                dispatch.add(token, outputs)
            if ending:
                operator.clock = max(operator.clock, ending[1])
                dispatch.add(token, operator.on_step(ending[0]))
        standing = dispatch.report.standing = self._standing(token, ending and ending[0])
        if shards := [*self._shards[token].values()]:
            self._budget.update(f"a worker's {shards[0].node.kind}", token, standing.nbytes)
        return dispatch.report, *dispatch.parcels

    def read(self, token: int, span: Span, intake: bytes, rows: int | None) -> tuple[Any, ...]:
        dispatch = self._dispatch(False)
        batches, dispatch.report.reading = self._files[token].read(span, intake, rows)
        dispatch.add(token, batches)
        return dispatch.report, *dispatch.parcels

    def admit_ahead(self, token: int, span: Span, intake: bytes) -> bytes:
        return self._files[token].admit_ahead(span, intake)

    def decode_ahead(self, token: int, span: Span) -> None:
        with contextlib.suppress(FlowgraphError):  # It comes again when the span is read.
            self._files[token].decode_ahead(span)

    def save(self, token: int) -> dict[int, bytes]:
        return {at: dumps(each.operator.save()) for at, each in self._shards[token].items()}

    def contents(self, token: int, number: int, port: int | None) -> list[Packed]:
        operator = self._shards[token][number].operator
        batches = operator.contents() if port is None else operator.input_contents(port)
        return [pack(each) for each in batches if each.size]

    def _load(self, data: bytes) -> Saved:
        return loads(data, lambda number: self._sets[number]())

    def _dispatch(self, gathers_all: bool) -> Dispatch:
        return Dispatch((self._number, self._workers), self._readers, self._spare, gathers_all)

    def _spare(self, token: int) -> Operator:
        if token not in self._spares:
            self._spares[token] = build(self._load(self._nodes[token]))
        return self._spares[token]

    def _standing(self, token: int, marks: Sequence[int] | None) -> Standing:
        shards = self._shards[token].values()
        own, ports = (
            [e.operator for e in shards],
            max((len(e.node.inputs) for e in shards), default=0),
        )
        state = [part for each in own for part in each.state]
        return Standing(
            min((each.watermark(marks) for each in own), default=END) if marks else BEGINNING,
            max((each.clock for each in own), default=BEGINNING),
            sum(map(len, state)),
            sum(part.nbytes for part in state),
            all(each.recalls for each in own),
            {port for port in range(ports) if all(each.recalls_input(port) for each in own)},
            [[*each.counts] for each in own if hasattr(each, "counts")],
        )
