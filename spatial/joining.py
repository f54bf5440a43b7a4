"""A join on ST_Contains or its kin, as planned."""

from dataclasses import dataclass

import pyarrow as pa

from flowgraph.core.expr import Call, Expr
from flowgraph.core.operator import Operator
from flowgraph.core.specs import JoinKind
from flowgraph.spatial.regions import Regions


@dataclass(frozen=True)
class JoinSpec:
    """The rows of one input look for partners in the other, the table, which is input `side`."""

    kind: JoinKind
    side: int
    names: tuple[str, ...]
    """Of the left columns, and then of the right."""
    rows: pa.Schema
    geometry: Expr
    """Of a row."""
    regions: Regions
    columns: tuple[Expr, ...]
    conditions: tuple[Expr, ...]
    """With `columns`, how the table is made from the regions."""
    predicate: str
    """It holds of a region and a row's geometry, in that order."""
    reach: Expr | None
    table_reach: Expr | None
    """For dwithin, one of these is the distance: as a row gives it, or as the table does."""
    residual: Expr | None
    table_ends: bool
    revises: bool
    """Whether a change of the table changes what was emitted."""

    @property
    def makes_points(self) -> bool:
        return isinstance(self.geometry, Call) and self.geometry.name == "st_point"

    def operator(self) -> Operator:
        from flowgraph.spatial.join import SpatialJoin

        return SpatialJoin(self)
