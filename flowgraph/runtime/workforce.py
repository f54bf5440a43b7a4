"""A flow's operators, which go on from one network to the next."""

from functools import partial

from flowgraph.plan.exchanges import emitted_by, inherited_keys, shard_keys
from flowgraph.plan.graph import Graph
from flowgraph.plan.node import Node
from flowgraph.runtime.build import build, load_kernels
from flowgraph.runtime.driver import Running
from flowgraph.runtime.history import History, Past
from flowgraph.runtime.job import Job, Settings
from flowgraph.runtime.resuming import Resumption
from flowgraph.runtime.sources import Sources
from flowgraph.runtime.spill.ways import ways_of
from flowgraph.runtime.spill.wrapper import Room
from flowgraph.runtime.spreading import Load
from flowgraph.runtime.widening import earlier_tables, lend_narrower


class Workforce:
    def __init__(self, settings: Settings, sources: Sources) -> None:
        self._settings, self._identities, self._sources = settings, settings.identities, sources
        self.stateful: dict[str, Running] = {}
        """By identity."""
        self._job: Job | None = None
        self._running: dict[Node, Running] = {}
        self._made: dict[Node, Running] = {}

    def prepare(self, job: Job, resumption: Resumption | None) -> None:
        """Slow: make the operators that the job lacks, with their state if a checkpoint has it."""
        load_kernels(job.graph)
        for node in (*(e for e in job.graph.nodes if e.inputs), *earlier_tables(job.graph)):
            identity = self._identities[node]
            is_old = not node.stateless and self._past.has_seen(node)
            if not (is_old and identity in self.stateful):
                remote = self._settings.cluster.operator(node)
                made = self._made[node] = Running(remote) if remote else _running(node, resumption)
                if not remote and (ways := ways_of(node, made.sharding)):
                    made.room = Room(f"{node.kind} {node.detail:.200}", ways, self._settings.budget)
                if is_old and resumption and resumption.revive(identity, made):
                    self.stateful = {**self.stateful, identity: made}

    def history(self, graph: Graph, resumption: Resumption | None = None) -> History:
        past = self._past
        for view in self._job.views.values() if self._job else ():
            if view.identity and view.is_whole:
                past.outputs[view.identity][view.since] = view.recall()
        for node, running in self._running.items():
            for port, source in enumerate(node.inputs):
                if running.operator.recalls_input(port) and past.has_seen(node):
                    recall = partial(running.operator.input_contents, port)
                    past.outputs[self._identities[source]].setdefault(running.since, recall)
        if resumption:
            resumption.lend(past)
        lend_narrower(graph, self._identities, past)
        return History(graph, self._identities, past, self._settings.wall.now())

    def employ(self, job: Job, history: History) -> dict[Node, Running]:
        """The job's operators. All others are let go."""
        meters = {self._label(node): each.meter for node, each in self._running.items()}
        running = {}
        for node in (each for each in job.graph.nodes if each.inputs and each not in history.twins):
            each = running[node] = history.running.get(node) or self._made[node]
            each.since, each.meter = history.since[node], meters.get(self._label(node), each.meter)
        self.stateful = {
            self._identities[n]: each for n, each in running.items() if not n.stateless
        }
        self._job, self._running, self._made = job, running, {}
        return running

    @property
    def _past(self) -> Past:
        return Past(self._sources.seasoned, self.stateful)

    def _label(self, node: Node) -> tuple[str, str]:
        return self._identities[node], node.detail


def _running(node: Node, resumption: Resumption | None) -> Running:
    if not (keys := shard_keys(node) or (resumption and inherited_keys(node))):
        return Running(build(node))
    from flowgraph.operators.sharded import Sharding  # It loads kernels.

    return Running(build(node), Sharding(partial(build, node), keys, emitted_by(node)), Load(node))
