"""How many rows each node of a plan will give. Nothing is looked at until it is asked for."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, reduce
from math import inf
from typing import Any

import numpy as np

from flowgraph.plan.cost.estimate import KEPT_BY_A_CONDITION, Estimate
from flowgraph.plan.cost.region import Region, take_apart
from flowgraph.plan.cost.sampling import Glimpse, glimpse
from flowgraph.plan.cost.trial import Trial
from flowgraph.plan.identity import Identities
from flowgraph.plan.joining import Join
from flowgraph.plan.keyed import Aggregate, Top
from flowgraph.plan.node import Node, walk
from flowgraph.plan.origin import Origin
from flowgraph.plan.python import Keep
from flowgraph.plan.rowwise import Filter, Project, Scan, Union
from flowgraph.plan.spatial import SpatialJoin

UNKNOWN_ROWS = 1e6
"""The guess for a source that is live, or cannot be read twice."""
_SECONDS = 3.0
"""After this long, all that is left is guessed."""


class Statistics:
    """It holds samples, so keep it only while planning."""

    def __init__(self, figures: dict[str, Any] | None = None, sampling: bool = True) -> None:
        """Without `sampling` it never blocks, and guesses what is not among the figures."""
        self.figures = {} if figures is None else figures if sampling else dict(figures)
        """Every answer given, by identity. They are counts, and hold no value of any row."""
        self._deadline = time.monotonic() + _SECONDS * sampling
        self._identities = Identities()
        self._estimates: dict[tuple[Node, int], Estimate] = {}
        self._glimpse, self._trial = cache(self._look_at), cache(self._try)

    def rows(self, node: Node) -> float:
        return self._figure(self._identities[node], lambda: self._of(node).rows)

    def is_guessed(self, node: Node) -> bool:
        return bool(self._figure(f"{self._identities[node]}?", lambda: self._of(node).guessed))

    def may_load(self, node: Node) -> bool:
        """All else waits for a resident side, so it must be known to end, and keep no pace."""
        paced = any(each.replay or each.lateness is not None for each in node.origins)
        return node.finite and not paced and not self.is_guessed(node)

    def length(self, node: Node) -> float:
        """The rows of its longest source, or infinity if that is unknown."""
        if self.is_guessed(node):
            return inf
        return max(self.rows(Scan((), origin)) for origin in node.origins)

    def joined(self, region: Region, inputs: int, untested: frozenset[int] = frozenset()) -> float:
        key = " ".join(map(str, (region.key, inputs, *sorted(untested))))
        return self._figure(key, lambda: self._trial(region).rows(inputs, untested))

    def _figure(self, key: str, find: Callable[[], float]) -> float:
        if key not in self.figures:
            self.figures[key] = float(find())
        return float(self.figures[key])

    def _look_at(self, origin: Origin) -> Glimpse:
        return glimpse(origin) if time.monotonic() < self._deadline else Glimpse()

    def _try(self, region: Region) -> Trial:
        # Two inputs give the same pairs whichever is resident, so a guess at those will do.
        deadline = self._deadline if len(region.inputs) > 2 else -inf
        return Trial(region, self._of_inputs(region), deadline)

    def _of_inputs(self, region: Region) -> list[Estimate]:
        # A table that is joined with itself needs two samples, or each row would find itself.
        inputs = region.inputs
        draws = (
            sum(bool(e.origins & n.origins) for e in inputs[:at]) for at, n in enumerate(inputs)
        )
        return list(map(self._of, inputs, draws))

    def _of(self, root: Node, draw: int = 0) -> Estimate:
        known = self._estimates
        for node in walk([root], until=lambda each: (each, draw) in known):
            if (node, draw) not in known:
                known[node, draw] = self._derive(node, [known[e, draw] for e in node.inputs], draw)
        return known[root, draw]

    def _derive(self, node: Node, inputs: list[Estimate], draw: int) -> Estimate:
        guessed, late = any(each.guessed for each in inputs), time.monotonic() > self._deadline
        if late:
            pairs = zip(node.inputs, inputs, strict=True)
            inputs = [Estimate.blind(below.schema, each.rows, guessed) for below, each in pairs]
        match node:
            case Scan():
                return self._of_scan(node, draw)
            case Filter():
                return reduce(Estimate.where, node.conditions, inputs[0])
            case Keep():
                return replace(inputs[0], rows=inputs[0].rows * KEPT_BY_A_CONDITION)
            case Project():
                return inputs[0].select(node.exprs)
            case Aggregate():
                return _of_aggregate(node, inputs[0])
            case SpatialJoin():
                rows = inputs[1 - node.spec.side].rows
            case Join():
                return self._of_join(node, *inputs)
            case Union():
                rows = sum(each.rows for each in inputs)
            case Top(window=None):
                parts = inputs[0].groups([node.columns[each] for each in node.cut.partition])
                rows = min(inputs[0].rows, parts.rows * node.cut.last)
            case _ if len(inputs) == 1 and node.schema is node.inputs[0].schema:
                return inputs[0]
            case _:
                rows = inputs[0].rows
        return Estimate.blind(node.schema, rows, guessed)

    def _of_scan(self, scan: Scan, draw: int) -> Estimate:
        seen = self._glimpse(scan.origin)
        rows, guessed = (UNKNOWN_ROWS, True) if seen.rows is None else (seen.rows, False)
        sample = seen.sample(np.random.default_rng([draw, *scan.origin.name.encode()]))
        if sample is None:
            return Estimate.blind(scan.schema, rows, guessed)
        types = zip(scan.schema.types, scan.origin.columns.types, strict=True)
        unconverted = frozenset(at for at, (ours, theirs) in enumerate(types) if ours != theirs)
        unread = max(0, 1 - sum(each.size for each in seen.batches) / rows)
        return Estimate(rows, rows, sample, unconverted, guessed, unread)

    def _of_join(self, join: Join, left: Estimate, right: Estimate) -> Estimate:
        kind = join.match.kind
        as_inner = Join(join.inputs, replace(join.match, kind="inner"))
        region, columns = take_apart(as_inner, self._identities, alone=True)
        inner = Trial(region, self._of_inputs(region), self._deadline).result().select(columns)
        if kind == "inner":
            return inner
        matched = min(left.rows, inner.rows)
        if kind in ("semi", "anti"):
            return replace(left, rows=matched if kind == "semi" else max(1, left.rows - matched))
        least = {"left": left.rows, "right": right.rows}.get(kind, max(left.rows, right.rows))
        rows = left.rows if kind == "mark" else max(inner.rows, least)
        return Estimate.blind(join.schema, rows, inner.guessed)


def _of_aggregate(node: Aggregate, source: Estimate) -> Estimate:
    if node.window or not node.keys:
        return Estimate.blind(node.schema, source.rows / 10 if node.window else 1, source.guessed)
    groups = source.groups(node.keys)
    blind = Estimate.blind(node.schema, groups.rows, source.guessed)
    results = range(len(node.keys), len(node.schema))
    padding = blind.sample.select(results).take(np.zeros(groups.sample.size, np.int64))
    unknown = groups.unknown | frozenset(results)
    return replace(groups, sample=groups.sample.beside(padding), unknown=unknown)
