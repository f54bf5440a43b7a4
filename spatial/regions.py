"""The table of geometries that an operator consults, as planned. Importing this loads none."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pyarrow as pa

from flowgraph.core.batch import Batch
from flowgraph.core.expr import Column, Expr
from flowgraph.spatial.source import GeoSource

if TYPE_CHECKING:
    from flowgraph.spatial.geoset import GeoSet
    from flowgraph.spatial.roster import Roster
    from flowgraph.spatial.snapshot import Snapshot


class Revision(Batch):
    """Tells an operator, in a step, of a new version of the GeoSet that it follows."""

    __slots__ = ("snapshot",)

    def __init__(self, snapshot: "Snapshot") -> None:
        super().__init__([], 1)
        self.snapshot = snapshot


@dataclass(frozen=True)
class Regions:
    """The members of a source's GeoSet or else, with no source, the rows of an input."""

    schema: pa.Schema
    key: tuple[int, ...]
    """The columns that tell the members apart."""
    geometry: Expr
    source: GeoSource | None = field(default=None, compare=False)
    geoset: "GeoSet | None" = None

    @staticmethod
    def of(source: GeoSource) -> "Regions":
        schema, last = source.schema, len(source.schema) - 1
        key = schema.names.index(name) if (name := source.geoset.id_column) else 0
        geometry = Column(last, schema.types[last], schema.names[last])
        return Regions(schema, (key,), geometry, source, source.geoset)

    @property
    def shown(self) -> list[int]:
        """The id, and then the attributes."""
        [key], hidden = self.key, self.geometry.reads()
        is_named = self.schema.names[key].casefold() != "id"
        if not (is_named if self.geoset is None else self.geoset.id_column):
            hidden.add(key)
        return [key, *(each for each in range(len(self.schema)) if each not in hidden)]

    @property
    def fields(self) -> list[tuple[str, pa.DataType]]:
        """Of what is shown."""
        key, *attributes = map(self.schema.field, self.shown)
        return [("region_id", key.type), *((each.name, each.type) for each in attributes)]

    def describe(self) -> str:
        count = f"{len(self.source.geoset):,} regions" if self.source else "a table's regions"
        return f"{count} (H3 index)"

    def bad_rows(self, batch: Batch) -> list[tuple[int, str]]:
        from flowgraph.spatial.roster import bad_geometries

        return bad_geometries(self.geometry, batch)

    def roster(self) -> "Roster":
        """Slow: it loads the geometry."""
        from flowgraph.spatial.roster import SetRoster, TableRoster

        return SetRoster(self.source) if self.source else TableRoster(self)
