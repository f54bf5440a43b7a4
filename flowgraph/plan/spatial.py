"""The nodes that consult a set of geometries, and those that read their events."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from flowgraph.core.expr import Expr
from flowgraph.core.names import distinct_fields
from flowgraph.core.types import FLOAT, INTERVAL, TEXT, TIMESTAMP
from flowgraph.plan.joining import Join
from flowgraph.plan.node import Node
from flowgraph.spatial.crossings import KEY, TIME, CrossingsSpec
from flowgraph.spatial.joining import JoinSpec
from flowgraph.spatial.passing import PassesSpec
from flowgraph.spatial.predicates import TAKES_BORDER


@dataclass(frozen=True, eq=False)
class Fenced(Node):
    """It reads what moves and, if they are no GeoSet, the regions."""

    spec: CrossingsSpec | PassesSpec

    @cached_property
    def schema(self) -> pa.Schema:
        return self.spec.schema

    @cached_property
    def grows(self) -> bool:
        return True

    @property
    def clocks(self) -> tuple[Node, ...]:
        return self.inputs[:1]


@dataclass(frozen=True, eq=False)
class Crossings(Fenced):
    spec: CrossingsSpec
    kind = "crossings"

    @cached_property
    def times(self) -> tuple[int, ...]:
        return (TIME,)

    @property
    def waits_for(self) -> str | None:
        return None if self.spec.in_order else "instant"

    @property
    def unbounded(self) -> bool:
        return not self.spec.bounded

    @property
    def detail(self) -> str:
        return self.spec.describe()

    def edge(self, port: int) -> str:
        return "regions" if port else f"key {self.schema.names[KEY]}"


@dataclass(frozen=True, eq=False)
class Passes(Fenced):
    spec: PassesSpec
    kind = "passes"

    @property
    def detail(self) -> str:
        return f"{self.spec.route} through {self.spec.regions.describe()}"


@dataclass(frozen=True, eq=False)
class Visits(Node):
    """A row for each stay of a key in a region, from the events of measured crossings."""

    spec: CrossingsSpec
    kind = "visits"

    @cached_property
    def schema(self) -> pa.Schema:
        named = [(each.name, each.type) for each in map(self.spec.schema.field, (TIME, KEY))]
        region_id, *attributes = self.spec.regions.fields
        measures = [("entered", TIMESTAMP), ("exited", TIMESTAMP), ("duration", INTERVAL)]
        measures += [("distance", FLOAT), ("began", TEXT), ("ended", TEXT)]
        return distinct_fields([*named, region_id, *attributes, *measures])

    @property
    def unbounded(self) -> bool:
        return not self.spec.bounded

    @property
    def detail(self) -> str:
        return f"per {self.schema.names[KEY]} and region"


@dataclass(frozen=True, eq=False)
class Presence(Node):
    """Events that begin a stay as additions, and those that end one as deletions."""

    kind = "presence"

    @cached_property
    def grows(self) -> bool:
        return False

    @cached_property
    def times(self) -> tuple[int, ...]:
        return ()


@dataclass(frozen=True, eq=False, kw_only=True)
class SpatialJoin(Join):
    spec: JoinSpec
    condition: Expr
    """The one that the index answers."""
    kind = "spatial_join"

    @cached_property
    def grows(self) -> bool:
        if not self.spec.revises:
            return self.inputs[1 - self.spec.side].grows
        return self.match.kind in ("inner", "semi") and all(each.grows for each in self.inputs)

    @property
    def detail(self) -> str:
        spec = self.spec
        tests = " AND ".join(map(str, filter(None, (self.condition, spec.residual))))
        index = "H3 index" if spec.makes_points and spec.predicate in TAKES_BORDER else "index"
        return f"{spec.kind} join on {tests}, by an {index} of the {('left', 'right')[spec.side]}"

    def edge(self, port: int) -> str:
        return "indexed" if port == self.spec.side else str(self.spec.geometry)
