"""`passes(routes, regions)` as planned: the regions that each whole route goes through."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from flowgraph.core.expr import Column
from flowgraph.core.names import distinct_fields
from flowgraph.core.operator import Operator
from flowgraph.core.types import FLOAT, INTEGER
from flowgraph.spatial.regions import Regions

FIGURES = ("distance", "entry_lon", "entry_lat", "exit_lon", "exit_lat")


@dataclass(frozen=True)
class PassesSpec:
    routes: pa.Schema
    route: Column
    regions: Regions

    @cached_property
    def schema(self) -> pa.Schema:
        own = [(each.name, each.type) for each in self.routes]
        figures = [(name, FLOAT) for name in FIGURES]
        return distinct_fields([*own, ("step", INTEGER), *self.regions.fields, *figures])

    def operator(self) -> Operator:
        from flowgraph.spatial.passes import Passes

        return Passes(self)
