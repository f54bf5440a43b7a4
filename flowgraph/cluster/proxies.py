"""The operators that the driver runs in place of those that are on the workers."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import ray

from flowgraph.cluster.crew import Call, Crew, Receipt
from flowgraph.cluster.messages import Changes, Parcel, Piece, Route, Shards, Standing
from flowgraph.cluster.shipment import Round, Shipment
from flowgraph.cluster.shipping import dumps, loads, pack, unpack_all
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.errors import CheckpointError
from flowgraph.core.operator import Operator, Output
from flowgraph.core.saved import Saved
from flowgraph.plan.exchanges import emitted_by, is_summarized, shard_keys
from flowgraph.plan.keyed import Aggregate
from flowgraph.plan.lowering.block import reads
from flowgraph.plan.node import Node
from flowgraph.plan.partitioning import Spread, splits_of
from flowgraph.plan.rules.expressions import exprs_of
from flowgraph.plan.spatial import Crossings
from flowgraph.runtime import wiring
from flowgraph.runtime.build import build
from flowgraph.runtime.spill.wrapper import is_spilled
from flowgraph.spatial.regions import Revision

if TYPE_CHECKING:
    from flowgraph.spatial.stand_in import StandIn

_FEW_ROWS = 8192
_MOST_SHARDS_A_WORKER = 4


class Follower(Operator):
    """It has no state, and the workers have run it on each batch as they made that."""

    is_remote = True

    def __init__(self, node: Node, token: int) -> None:
        self.node, self.token, self._own = node, token, build(node)

    def on_batch(self, port: int, batch: Batch) -> Output:
        if not isinstance(batch, Shipment):  # The past, for a query that is added.
            return self._own.on_batch(port, batch)
        time = self.node.columns[self.node.times[0]] if self.node.times else None
        return batch.round.outputs(self.token, time) if batch.round else ()


@dataclass
class _Size:
    rows: int = 0
    nbytes: int = 0

    def __len__(self) -> int:
        return self.rows


class Leader(Operator):
    """Each of its steps is a call to each worker that has a shard of it, which waits for them."""

    is_remote = True

    def __init__(
        self,
        node: Node,
        token: int,
        crew: Crew,
        share: Callable[[Any], int],
        stand_in: "StandIn | None",
    ) -> None:
        """`stand_in` is what the workers have of its regions, if those are split."""
        self._stand_in = stand_in
        self.node, self.token, self._crew = node, token, crew
        self.remote_ports: set[int] = set()
        self.gathers_all = False
        """In a network's first step, any node may have a reader on the driver."""
        regions = wiring.regions(node)
        self._regions = regions if regions and regions.source else None
        self._seen = regions.source.geoset.snapshot() if regions and regions.source else None
        self._pickled = ray.put(dumps(node, share))
        self._splits = splits_of(node)
        self._lay_out(1 if Spread.WHOLE in self._splits else crew.workers)
        self._saved: list[Any] = []
        self._factor, self._is_saved, self._size = 1, True, _Size()
        self.state = (self._size,)
        self._standings: dict[int, Standing] = {}
        self._marks: Sequence[int] = ()
        self._was_fed = False
        """Whether some workers have had rows of the present step."""
        self._begin_call()

    @property
    def is_hired(self) -> bool:
        return bool(self._standings)

    def hiring(self) -> list[Call]:
        """The calls that give new workers its state, as it was last saved."""
        changes, shards, calls = self._changes_since(None), self._shards, []
        for worker in range(self._crew.workers):
            saved = [self._saved[at // self._factor] for at in shards.of(worker) if self._saved]
            given = [self._pickled, changes, *saved]
            calls.append(Call(worker, "hire", (self.token, shards, self._factor), given))
        return calls

    def hired(self, standings: Sequence[Standing]) -> None:
        self._note({at: each for at, each in enumerate(standings) if self._shards.of(at)})

    def forget(self) -> None:
        self._saved = []

    def is_slow(self, rows: int) -> bool:
        return True

    def on_batch(self, port: int, batch: Batch) -> Output:
        if isinstance(batch, Revision):
            self._revise(port, batch)
        elif not (isinstance(batch, Shipment) and port in self.remote_ports):
            self._deal(port, batch)
        elif round_ := batch.round:
            for worker in self._standings:
                for receipt in round_.senders((self.token, port), worker):
                    self._inputs[worker].append((port, receipt))
        return self._call(None) if self._rows > self._crew.workers * BATCH_ROWS else ()

    def on_step(self, watermarks: Sequence[int]) -> Output:
        if isinstance(self.node, Crossings) and self.node.spec.max_gap:
            yield from self._call(None)  # Each shard must first learn the others' newest time.
        yield from self._call([*watermarks])

    def watermark(self, watermarks: Sequence[int]) -> int:
        return min(each.watermark for each in self._standings.values())

    def save(self) -> Saved:
        saved = [loads(each) for each in self._fetch_state()]
        saved = [*map(self._stand_in.to_checkpoint, saved)] if self._stand_in else saved
        return {"shards": saved} if len(saved) > 1 else saved[0]

    def back_up(self) -> None:
        """Have `hiring` give the state as it is now."""
        if not (self._is_saved or self.node.stateless):
            self._fetch_state()

    def restore(self, saved: Saved) -> None:
        """For another number of workers, shards are divided if they can be, and never merged."""
        if is_spilled(saved):
            raise CheckpointError(
                f"The state of a {self.node.kind} was on disk at the checkpoint, and Ray's workers "
                "keep theirs in memory. Carry on with the local engine, or start with an empty "
                "checkpoint folder."
            )
        is_sharded = isinstance(saved, dict) and saved.keys() == {"shards"}
        shards, workers = saved["shards"] if is_sharded else [saved], self._crew.workers
        count = len(shards)
        if (
            count % workers
            and shard_keys(self.node)
            and (self._stand_in or build(self.node).divides)
        ):
            even = math.lcm(count, workers)
            is_few = even <= _MOST_SHARDS_A_WORKER * workers
            self._factor = even // count if is_few else math.ceil(workers / count)
        self._lay_out(count * self._factor)
        theirs = map(self._stand_in.from_checkpoint, shards) if self._stand_in else shards
        self._saved = [ray.put(dumps(each)) for each in theirs]
        self.hired(self._crew.run(self.hiring()))
        if (
            self._regions and self._regions.source
        ):  # So that the app's own set gets its changes back too.
            from flowgraph.spatial.roster import SetRoster

            SetRoster(self._regions.source).restore(shards[0]["roster"])

    @property
    def recalls(self) -> bool:
        return all(each.recalls for each in self._standings.values())

    def contents(self) -> Iterator[Batch]:
        return self._contents(None, self._shards.total)

    def recalls_input(self, port: int) -> bool:
        return all(port in each.recalled_ports for each in self._standings.values())

    def input_contents(self, port: int) -> Iterator[Batch]:
        return self._contents(port, 1 if port in self._copied else self._shards.total)

    @property
    def counts(self) -> Any:
        """A join's, by which its order is judged."""
        own = (counts for each in self._standings.values() for counts in each.counts)
        return np.sum([(0, 0, 0), *own], axis=0)

    def _lay_out(self, total: int) -> None:
        node, workers = self.node, self._crew.workers
        self._shards = shards = Shards(total, self.token % workers if total == 1 else 0, workers)
        self._copied = [port for port, each in enumerate(self._splits) if each is Spread.COPY]
        self.routes = [Route(each, shards) for each in self._splits]
        # A row that fails is reported with all its columns.
        if isinstance(node, Aggregate) and not any(each.can_fail for each in exprs_of(node)):
            read, summarizer = reads(exprs_of(node)), self.token if is_summarized(node) else None
            self.routes = [Route(self._splits[0], shards, frozenset(read), summarizer)]

    def _begin_call(self) -> None:
        self._inputs: dict[int, list[tuple[int, Receipt | Parcel]]] = defaultdict(list)
        self._nbytes: dict[int, int] = defaultdict(int)
        self._rows = 0

    def _deal(self, port: int, batch: Batch) -> None:
        route, parts = self.routes[port], [batch]
        if route.split is Spread.ANY and self.node.inputs[port].grows:
            parts = [*batch.pieces(max(_FEW_ROWS, -(-batch.size // self._shards.total)))]
        self._rows += batch.size
        for home, part in enumerate(parts):
            for shard, rows in route.deal(part, home):
                self._give(port, shard, piece := pack(rows, route.columns), piece.nbytes)

    def _revise(self, port: int, revision: Revision) -> None:
        if (before := self._seen) is not None and revision.snapshot.version > before.version:
            self._seen = revision.snapshot
            changes = self._changes_since(before)
            for shard in range(self._shards.total):
                self._give(port, shard, changes, sum(len(e or b"") for e in changes.values()))

    def _changes_since(self, before: Any) -> Changes:
        if self._regions and self._regions.geoset is not None and self._seen is not None:
            return self._regions.geoset.history().changes(self._seen, before)
        return {}

    def _give(self, port: int, shard: int, piece: Piece, nbytes: int) -> None:
        worker = self._shards.owner(shard)
        self._inputs[worker].append((port, {(self.token, port): [(shard, piece)]}))
        self._nbytes[worker] += nbytes
        self._crew.stats.driver_bytes += nbytes

    def _call(self, marks: Sequence[int] | None) -> Output:
        """Without `marks`, the step goes on."""
        crew, inputs, calls = self._crew, self._inputs, []
        is_due = marks is not None and (marks != self._marks or self._was_fed)
        ending = marks and (marks, max(each.clock for each in self._standings.values()))
        for worker in (each for each in self._standings if is_due or inputs[each]):
            ports = [port for port, _ in inputs[worker]]
            given = [e.call if isinstance(e, Receipt) else e for _, e in inputs[worker]]
            arguments = self.token, ending, self._copied, self.gathers_all, ports
            calls.append(Call(worker, "step", arguments, given, self._nbytes[worker]))
        self._marks, self._was_fed = (
            marks or self._marks,
            not marks and (self._was_fed or bool(calls)),
        )
        if not calls:
            return ()
        receipts, self._is_saved = crew.send(calls), False
        self._begin_call()
        reports = crew.wait(receipts)
        self._note({c.worker: e.standing for c, e in zip(calls, reports, strict=True)})
        time = emitted_by(self.node)
        return Round(crew, receipts, reports, time is not None).outputs(self.token, time)

    def _note(self, standings: dict[int, Standing]) -> None:
        self._standings = self._standings | standings
        self._size.rows = sum(each.rows for each in self._standings.values())
        self._size.nbytes = sum(each.nbytes for each in self._standings.values())

    def _fetch_state(self) -> list[bytes]:
        answers = self._crew.run(Call(at, "save", (self.token,)) for at in self._standings)
        saved = [state for _, state in sorted(pair for e in answers for pair in e.items())]
        self._saved, self._factor, self._is_saved = [*map(ray.put, saved)], 1, True
        return saved

    def _contents(self, port: int | None, shards: int) -> Iterator[Batch]:
        for at in range(shards):
            call = Call(self._shards.owner(at), "contents", (self.token, at, port))
            yield from unpack_all(self._crew.run([call])[0])
