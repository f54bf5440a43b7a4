"""Which nodes of a flow are on the workers, and how they are joined up there."""

from collections.abc import Callable, Container, Mapping
from copy import copy
from functools import partial
from itertools import count
from typing import TYPE_CHECKING

from flowgraph.cluster.crew import Call, Crew
from flowgraph.cluster.messages import Readers
from flowgraph.cluster.proxies import Follower, Leader
from flowgraph.cluster.pump import RemotePump, files_of
from flowgraph.cluster.shipping import dumps
from flowgraph.connectors.files import FileSource
from flowgraph.core.connector import Source, Terms
from flowgraph.core.operator import Operator
from flowgraph.plan.graph import Graph
from flowgraph.plan.node import Node, walk
from flowgraph.plan.origin import Origin
from flowgraph.plan.python import calls_python
from flowgraph.plan.rowwise import Scan
from flowgraph.plan.spatial import Crossings, Visits
from flowgraph.runtime.feed import Feed
from flowgraph.runtime.intake import Intake

if TYPE_CHECKING:
    from flowgraph.cluster.geo import SplitSet
    from flowgraph.spatial.geoset import GeoSet


def is_remote(node: Node, read_remotely: Container[Origin]) -> bool:
    """The app's own code runs in the app. What has no state runs where its rows are."""
    remote: set[Node] = set()
    for each in walk([node], until=lambda each: not each.stateless):
        if isinstance(each, Scan):
            remote.update([each] * (each.origin in read_remotely))
        elif not calls_python(each) and not (each.stateless and remote.isdisjoint(each.inputs)):
            remote.add(each)
    return node in remote


class Layout:
    def __init__(self, crew: Crew) -> None:
        self._crew, self._tokens = crew, count()
        self._sources: dict[Origin, tuple[int, FileSource]] = {}
        self._sets: dict[GeoSet | SplitSet, int] = {}
        self._splits: dict[GeoSet, SplitSet | None] = {}
        self._sharing: list[Call] = []
        self._wiring: list[Call] = []
        self.leaders: list[Leader] = []

    def pump(self, origin: Origin) -> Callable[..., RemotePump] | None:
        if not (files := files_of(origin)):
            return None
        token, _ = self._sources[origin] = next(self._tokens), files
        return partial(RemotePump, crew=self._crew, token=token, files=files)

    def operator(self, node: Node) -> Operator | None:
        if not is_remote(node, self._sources):
            return None
        if node.stateless and len(node.inputs) == 1:
            return Follower(node, next(self._tokens))
        split = self._split(node)
        share, stand_in = partial(self._share, split=split), isinstance(node, Crossings) and split
        leader = Leader(node, next(self._tokens), self._crew, share, stand_in or None)
        self.leaders = [*self.leaders, leader]
        return self.leaders[-1]

    def wire(
        self, graph: Graph, operators: Mapping[Node, Operator], feeds: Mapping[Origin, Feed]
    ) -> None:
        remote = {n: e for n, e in operators.items() if isinstance(e, Leader | Follower)}
        scans = [n for n in graph.nodes if isinstance(n, Scan) and n.origin in self._sources]
        tokens = {node: each.token for node, each in remote.items()}
        tokens |= {each: self._sources[each.origin][0] for each in scans}
        self._sources = {origin: e for origin, e in self._sources.items() if origin in feeds}
        self.leaders = [*dict.fromkeys(e for e in remote.values() if isinstance(e, Leader))]
        readers = _readers(graph, operators, tokens)
        followers = {e.token: dumps(n) for n, e in remote.items() if isinstance(e, Follower)}
        files = {
            token: (
                files.recipe,
                _blank_intake(feeds[origin]),
                Terms(demands=graph.demands.get(origin)),
            )
            for origin, (token, files) in self._sources.items()
        }
        # A source's checks name the regions of its crossings, but never look at them.
        plan = dumps((readers, followers, files), lambda e: self._share(e, self._splits.get(e)))
        hiring = {e: self._crew.send(e.hiring()) for e in self.leaders if not e.is_hired}
        for leader, receipts in hiring.items():
            leader.hired(self._crew.wait(receipts))
        self._wiring = self._crew.to_all("wire", (), plan)
        self._crew.run(self._wiring)

    def opened(self) -> None:
        """The operators that have been dropped have told their past."""
        for each in self.leaders:
            each.gathers_all = False
        self._crew.send(Call(at, "drop_unwired", ()) for at in range(self._crew.workers))

    def cut(self) -> None:
        hired = [each for each in self.leaders if each.is_hired]
        for each in hired:
            each.back_up()
        hiring = [call for each in hired for call in each.hiring()]
        self._crew.cut([*self._sharing, *self._wiring, *hiring])

    def forget(self) -> None:
        """Let Ray free what was kept for new workers."""
        self._sharing, self._wiring = [], []
        for each in self.leaders:
            each.forget()
        for split in filter(None, self._splits.values()):
            split.keepers.close()

    def _split(self, node: Node) -> "SplitSet | None":
        """The shards of a large set that the node follows tracks through."""
        if not isinstance(node, Crossings | Visits) or (geoset := node.spec.regions.geoset) is None:
            return None
        from flowgraph.cluster.geo import SplitSet, is_large

        if geoset not in self._splits:
            start, workers = geoset.history().start, self._crew.workers
            is_split = workers > 1 and is_large(start.geometries)
            self._splits[geoset] = SplitSet(start, workers) if is_split else None
        return self._splits[geoset]

    def _share(self, geoset: "GeoSet", split: "SplitSet | None" = None) -> int:
        """Each worker gets one copy, with the index, or else a stand-in."""
        from flowgraph.spatial.storage import to_bytes

        if (shared := split or geoset) not in self._sets:
            number = self._sets[shared] = len(self._sets)
            snapshot = split.snapshot if split else geoset.history().start
            arguments = number, split and split.keepers.held
            calls = self._crew.to_all("share", arguments, to_bytes(snapshot))
            self._sharing += calls
            self._crew.run(calls)
        return self._sets[shared]


def _readers(
    graph: Graph, operators: Mapping[Node, Operator], tokens: Mapping[Node, int]
) -> dict[int, Readers]:
    readers = {token: Readers() for token in tokens.values()}
    for end in filter(tokens.__contains__, graph.ends.values()):
        readers[tokens[end]].is_gathered = True
    # Twins have one operator, which reads the inputs of the first.
    firsts = {id(operators[node]): node for node in reversed(graph.nodes) if node.inputs}
    for node in firsts.values():
        read = {at: readers[tokens[each]] for at, each in enumerate(node.inputs) if each in tokens}
        if isinstance(operator := operators[node], Leader):
            operator.remote_ports, operator.gathers_all = {*read}, True
        for port, theirs in read.items():
            if isinstance(operator, Leader):
                theirs.inlets[operator.routes[port]].append((operator.token, port))
            elif isinstance(operator, Follower):
                theirs.followers.append(operator.token)
            else:
                theirs.is_gathered = True
    return readers


def _blank_intake(feed: Feed) -> Intake:
    """Without the source, which stays here."""
    intake = feed.intake.afresh()
    intake.origin = copy(feed.origin)
    intake.origin.source = Source()
    return intake
