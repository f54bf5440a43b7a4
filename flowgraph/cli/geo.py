"""`flowgraph geo`: analyses of a set of curves, regions and points."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import shapely

from flowgraph.cli.ending import Status
from flowgraph.cli.geo_files import LeftOut, is_typed, read_geometries, write
from flowgraph.cli.geo_tracks import are_pings, count_flows, read_routes
from flowgraph.connectors.overwriting import refuse_overwriting
from flowgraph.connectors.urls import parse_url
from flowgraph.core.errors import PlanError, SchemaError
from flowgraph.core.text import counted
from flowgraph.spatial.curves import asked, asked_in_turn
from flowgraph.spatial.geoset import GeoSet


def main(args: Namespace) -> Status:
    given = vars(args)
    outputs = [parse_url(given[name])[0] for name in ("out", "events", "show") if given.get(name)]
    inputs = [args.file, *([args.given] if "given" in args and not is_typed(args.given) else [])]
    refuse_overwriting(outputs, [(each, "an input") for each in inputs])
    command = _Command(args)
    try:
        getattr(command, args.analysis)()
    except SchemaError as error:
        raise PlanError(str(error)) from error
    if count := command.left_out.count:
        print(f"{counted(count, 'row')} left out.", file=sys.stderr)
    return Status.ROWS_LEFT_OUT if count else Status.CLEAN


class _Command:
    """A method for each command."""

    def __init__(self, args: Namespace) -> None:
        self.args, self.left_out = args, LeftOut()
        self.set = GeoSet.read(args.file, id=args.id, crs=args.crs, layer=args.layer)

    def report(self) -> None:
        print(self._give([self.set.report(**self._engine())], header=False))

    def intersect(self) -> None:
        from flowgraph.api.analyses import intersect

        curves = self._geometries()
        tables = intersect(self.set.snapshot(), curves, **self._engine())
        print(self._give(tables, curves, header=False))

    def relate(self) -> None:
        shapes = self._geometries()
        self._give(map(self.set.relate, asked_in_turn(shapes)), shapes)

    def route(self) -> None:
        if are_pings(self.args):
            routes, times = read_routes(self.args, self.set, self.left_out)
            self._give([self.set.route(routes, times)], routes)
        else:
            routes = self._geometries()
            self._give(map(self.set.route, asked_in_turn(routes)), routes)

    def flows(self) -> None:
        found = count_flows(self.args, self.set, self._id(self.args.region), self.left_out)
        write([found.totals if found.windows is None else found.windows], self.args.out)
        if self.args.events:
            write([found.events], self.args.events)
        self._draw(found.events, ())

    def locate(self) -> None:
        ids = self.set.locate(self.args.lon, self.args.lat)
        write([pa.table({"id": pa.array(ids, self.set.ids.type)})], None, header=False)

    def get(self) -> None:
        member = self.set.get(self._id(self.args.member))
        feature = {
            "type": "Feature",
            "id": member.id,
            "properties": member.attributes,
            "geometry": member.geometry and shapely.geometry.mapping(member.geometry),
            "cells": member.cells,
        }
        sys.stdout.buffer.write(msgspec.json.encode(feature) + b"\n")

    def show(self) -> None:
        self.set.show(self.args.out, member=self._id(self.args.member))

    def save(self) -> None:
        self.set.save(self.args.out)

    def _engine(self) -> dict[str, Any]:
        return {name: getattr(self.args, name) for name in ("engine", "workers", "address")}

    def _id(self, typed: str | None) -> Any:
        """The id that reads so, of whatever type."""
        ids = [] if typed is None else self.set.ids.to_pylist()
        return next((id_ for id_ in ids if str(id_) == typed), typed)

    def _geometries(self) -> Any:
        geometries = read_geometries(self.args, self.left_out)
        return asked(geometries) if self.args.show else geometries

    def _give(self, tables: Iterable[pa.Table], shapes: Any = (), *, header: bool = True) -> int:
        if self.args.show:
            tables = list(tables)
            self._draw(pa.concat_tables(tables), asked(shapes).shapes)
        return write(tables, self.args.out, header=header)

    def _draw(self, found: pa.Table, shapes: Any) -> None:
        """Mark the places and the members that a table names."""
        if not self.args.show:
            return
        names = found.column_names
        # A ping's own columns follow those of its event, and may be called anything.
        members = ["region_id"] if "region_id" in names else {"id", "other_id"} & {*names}
        places = [
            np.column_stack([found[f"{end}lon"], found[f"{end}lat"]])
            for end in ([""] if "lon" in names else ["entry_", "exit_"])
            if f"{end}lon" in names
        ]
        ids = [id_ for name in sorted(members) for id_ in found[name].unique().to_pylist()]
        points = np.concatenate([np.empty((0, 2)), *places])
        self.set.show(self.args.show, highlight=ids, geometries=shapes, points=points)
