"""The file that `flowgraph repro` writes, and the flow that is made from it with no data."""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import pyarrow as pa

from flowgraph.api import Flow
from flowgraph.cli.script import Value, read
from flowgraph.connectors import open_source
from flowgraph.core.connector import Source
from flowgraph.core.errors import PlanError
from flowgraph.plan.catalog import Declaration
from flowgraph.plan.origin import make_origin
from flowgraph.plan.rowwise import Scan
from flowgraph.spatial.source import GeoSource


@dataclass(frozen=True)
class Outline:
    """All that planning asks of a GeoSet."""

    id_column: str | None
    has_regions: bool
    size: int

    def __len__(self) -> int:
        return self.size


class Table(msgspec.Struct, omit_defaults=True):
    columns: dict[str, str]
    """For people to read."""
    arrow: bytes
    """The same columns as an Arrow stream, with the rows if those were asked for."""
    kind: Literal["input", "finite", "live"]
    connector: str
    options: dict[str, str]
    """Only those that are the flow's own, such as `lateness`."""
    loads_first: bool = False
    geoset: Outline | None = None


class Settings(msgspec.Struct):
    """Those that bear on a plan."""

    workers: int | None


class Repro(msgspec.Struct, tag_field="format", tag="flowgraph repro 1"):
    versions: dict[str, str]
    script: str
    params: dict[str, Value]
    settings: Settings
    tables: dict[str, Table]
    statistics: dict[str, float]
    notes: dict[str, Any]
    """From a checkpoint: the join orders in use, and what the joins have counted."""
    has_rows: bool
    plan: list[str]


def load(path: str, workers: int | None, runs: bool) -> Flow:
    try:
        repro = msgspec.json.decode(read(path), type=Repro)
        if runs and not repro.has_rows:
            raise PlanError(f"{path} has no rows to run on. Write it again with --rows N.")
        return _define(Flow(workers=workers or repro.settings.workers), repro)
    except (msgspec.DecodeError, pa.ArrowException, OSError) as error:
        raise PlanError(f"{path} is not a file of flowgraph repro: {error}.") from None


def _define(flow: Flow, repro: Repro) -> Flow:
    for name, table in repro.tables.items():
        rows = pa.ipc.open_stream(table.arrow).read_all()
        rows.validate(full=True)
        if table.kind == "input":
            flow.input(name, rows.schema, **table.options)
            continue
        source = _geoset(name, rows, table.geoset) if table.geoset else open_source(rows)
        source.finite, source.loads_first = table.kind == "finite", table.loads_first
        vars(source).update(can_gain_columns=True, widen=lambda _: None)  # For ALTER TABLE.
        declared = Declaration(name, source)
        vars(declared)["scan"] = Scan((), make_origin(name, rows.schema, source, table.options))
        flow._declare(declared)
    flow._figures.update(repro.statistics)
    flow._notes.update(repro.notes)
    flow.sql(repro.script, params=repro.params)
    return flow


def _geoset(name: str, rows: pa.Table, outline: Outline) -> Source:
    if len(rows):
        import shapely

        from flowgraph.spatial.geoset import GeoSet

        *attributes, geometry = rows.column_names
        shapes = shapely.from_wkb(rows[geometry].to_pylist())
        given = outline.id_column or attributes[0]
        source = GeoSource(GeoSet(shapes, id=given, attributes=rows.select(attributes)))
    else:
        source = GeoSource.__new__(GeoSource)
        vars(source).update(geoset=outline, schema=rows.schema, again=lambda: None)
    source.name = name
    return source
