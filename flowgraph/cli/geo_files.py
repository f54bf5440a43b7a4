"""What `flowgraph geo` reads besides the set, and how it writes its tables."""

import asyncio
import codecs
import io
import itertools
import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import shapely

from flowgraph.cli.outputs import STANDARD_STREAM
from flowgraph.connectors.formats import EXTENSIONS
from flowgraph.connectors.registry import open_sink
from flowgraph.connectors.urls import parse_url, scheme_of
from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError, SchemaError
from flowgraph.core.text import inert
from flowgraph.spatial.coordinates import to_lon_lat
from flowgraph.spatial.curves import asked
from flowgraph.spatial.geoset import GeoSet
from flowgraph.spatial.listing import write_lines, write_tables

_KINDS = r"(multi)?(point|linestring|polygon|geometrycollection)"
_TYPED = re.compile(rf'(?i)\s*(\{{\s*"|(srid=\d+;)?{_KINDS}[\szm]*(\(|empty$))')
_NAMED = 5


class LeftOut:
    """Counts the rows that are left out, and names the first few on standard error."""

    count = 0

    def add(self, problem: str) -> None:
        self.count += 1
        if self.count <= _NAMED:
            problem = problem.replace("system with crs", "system with --their-crs")
            print(inert(f"left out: {problem}"), file=sys.stderr)

    def add_rows(self, *reports: pa.Table) -> None:
        """From `flow.rejected` and `flow.errors`."""
        for report in reports:
            for row in report[:_NAMED].to_pylist():
                self.add(f"{row.get('position') or row['content']}: {row['reason']}")
            self.count += len(report[_NAMED:])


def is_typed(text: str) -> bool:
    """Whether it is WKT or GeoJSON itself, and not a file's name."""
    return bool(_TYPED.match(text))


def read_geometries(args: Namespace, left_out: LeftOut) -> Any:
    """As the analyses take them. Lines of WKT come one at a time."""
    path = Path(args.given)
    if is_typed(args.given):
        return [_parse(args.given, 0, args)]
    if args.given != STANDARD_STREAM and path.suffix.lower() not in (".wkt", ".txt"):
        return GeoSet.read(path, id=args.their_id, crs=args.their_crs)
    if args.given != STANDARD_STREAM and not path.exists():
        raise PlanError(f"{path}: there is no such file. Check the path.")
    return _read_lines(args, left_out)


def _read_lines(args: Namespace, left_out: LeftOut) -> Iterator[shapely.Geometry | None]:
    is_piped = args.given == STANDARD_STREAM
    with open(sys.stdin.fileno() if is_piped else args.given, "rb", closefd=not is_piped) as file:
        is_wide = file.peek().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        lines = io.TextIOWrapper(file, "utf-16" if is_wide else "utf-8-sig", "replace")
        for number, line in enumerate(lines):
            try:
                yield _parse(line.strip(), number, args) if line.strip() else None
            except SchemaError as error:
                left_out.add(f"{args.given}, line {number + 1}: {error}")
                yield None


def _parse(text: str, position: int, args: Namespace) -> shapely.Geometry:
    """Whatever the analysis would refuse is refused here, so that it costs only its own line."""
    one = asked(text, position)
    if project := to_lon_lat(args.their_crs):
        one = one._replace(shapes=shapely.transform(one.shapes, project, interleaved=False))
    one.check(shapely.get_coordinates(one.shapes))
    if args.analysis == "route":
        one.refuse_regions()
    try:
        return (one if one.shapes[0].is_valid else one.repaired()).shapes[0]
    except PlanError as error:
        raise SchemaError(str(error).removeprefix("GeoSet: ")) from error


def write(tables: Iterable[pa.Table], out: str | None, *, header: bool = True) -> int:
    """Write one or more tables as they come. Returns the number of rows."""
    rest = iter(tables)
    first = next(rest)  # Most mistakes show here, while the file is still as it was.
    tables = itertools.chain([first], rest)
    location, options = parse_url(out or STANDARD_STREAM)
    suffixes = {suffix.lower() for suffix in Path(location).suffixes[-2:]}
    if options or scheme_of(location) != "file" or suffixes & EXTENSIONS.keys():
        return asyncio.run(_write_to_sink(tables, first.schema, location, options))
    if suffixes & {".png", ".svg"}:
        raise PlanError(f"{location}: this output is a table. For a picture, use --show.")
    names = [pa.table({name: [name] for name in first.column_names})] * header
    tables = itertools.chain(names, tables)
    if location != STANDARD_STREAM:
        return write_tables(tables, location) - header
    return write_tables(tables, lambda table: write_lines(table, sys.stdout.buffer)) - header


async def _write_to_sink(
    tables: Iterable[pa.Table], schema: pa.Schema, location: str, options: dict[str, str]
) -> int:
    sink, count, complete = open_sink(location, options), 0, False
    await sink.open(schema)
    try:
        for table in tables:
            count += len(table)
            for batch in filter(len, table.to_batches()):
                await sink.write(Batch.from_arrow(batch))
        complete = True
    finally:
        await sink.close(complete=complete)
    return count
