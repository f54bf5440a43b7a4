"""`crossings(pings, regions, key => ...)` as planned: its options checked, and its columns."""

import contextlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.names import distinct_fields
from flowgraph.core.operator import Operator
from flowgraph.core.time import format_duration, parse_duration
from flowgraph.core.types import FLOAT, NULL, TEXT, TIMESTAMP, is_number, sql_name
from flowgraph.spatial.coordinates import Degrees, is_on_earth, to_lon_lat, why_off_earth
from flowgraph.spatial.regions import Regions
from flowgraph.spatial.source import GeoSource

if TYPE_CHECKING:
    from flowgraph.spatial.geoset import GeoSet

TIME, KEY, EVENT, LON, LAT, REGION = range(6)
"""The first columns of an event."""
_MEASURES = [("ping_time", TIMESTAMP), ("ping_lon", FLOAT), ("ping_lat", FLOAT), ("driven", FLOAT)]
_OPTIONS = ("lon", "lat", "crs", "max_gap", "max_speed", "dwell")
DEGREE_NAMES = {"lon": ("lon", "lng", "long", "longitude"), "lat": ("lat", "latitude")}
_PROJECTED = {"lon": ("x", "easting"), "lat": ("y", "northing")}
_SPEEDS = {"": 1.0, "m/s": 1.0, "km/h": 1 / 3.6, "kmh": 1 / 3.6, "kph": 1 / 3.6, "mph": 0.44704}
_SPEEDS |= dict.fromkeys(("kn", "kt", "knots"), 1852 / 3600)


@dataclass(frozen=True)
class CrossingsSpec:
    """Columns are given by position in `pings`, durations in microseconds, and speed in m/s."""

    pings: pa.Schema
    time: int
    key: int
    position: tuple[int, int]
    regions: Regions
    in_order: bool
    crs: str | None = None
    max_gap: int | None = None
    max_speed: float | None = None
    dwell: int = 0
    measured: bool = False
    """For visits. In place of the ping's other columns, an event has its time and place and the
    metres driven up to it; and where the data ends inside a region, there is an event `end`."""

    @cached_property
    def carried(self) -> list[int]:
        """The pings' other columns."""
        used = (self.time, self.key, *self.position)
        return [column for column in range(len(self.pings)) if column not in used]

    @cached_property
    def schema(self) -> pa.Schema:
        key, *carried = (self.pings.field(column) for column in (self.key, *self.carried))
        columns = [
            (self.pings.names[self.time], TIMESTAMP),
            (key.name, key.type),
            *(("event", TEXT), ("lon", FLOAT), ("lat", FLOAT)),
            *self.regions.fields,
            *(_MEASURES if self.measured else ((field.name, field.type) for field in carried)),
        ]
        return distinct_fields(columns)

    @property
    def bounded(self) -> bool:
        """Whether the output's watermark can advance before the end."""
        return self.max_gap is not None

    def describe(self) -> str:
        key, lon, lat = (self.pings.names[column] for column in (self.key, *self.position))
        parts = [
            f"{lon}, {lat}{f' in {self.crs}' if self.crs else ''} per {key}",
            f"against {self.regions.describe()}",
            "at once" if self.in_order else "in event-time order",
            self.max_gap and f"max_gap {format_duration(self.max_gap)}",
            self.max_speed and f"max_speed {self.max_speed:.4g} m/s",
            self.dwell and f"dwell {format_duration(self.dwell)}",
        ]
        return ", ".join(str(part) for part in parts if part)

    def operator(self) -> Operator:
        """Slow: it loads the kernels and builds the index."""
        from flowgraph.spatial.tracker import Crossings

        return Crossings(self)

    def coordinates(self, batch: Batch) -> tuple[Degrees, Degrees]:
        """As the pings give them. A NULL is NaN."""
        return _floats(batch.column(self.position[0])), _floats(batch.column(self.position[1]))

    def positions(self, batch: Batch) -> tuple[Degrees, Degrees]:
        """Each ping's lon and lat."""
        project = to_lon_lat(self.crs)
        return project(*self.coordinates(batch)) if project else self.coordinates(batch)

    def bad_pings(self, batch: Batch) -> list[tuple[int, str]]:
        """The rows that have no key or no place on Earth, each with the reason."""
        from flowgraph.spatial.tracks import are_on_earth  # The operator has loaded it.

        (lon, lat), keys = self.positions(batch), batch.column(self.key)
        if not keys.null_count and are_on_earth(lon, lat):
            return []
        (xs, ys), project = self.coordinates(batch), to_lon_lat(self.crs)
        good, has_key = is_on_earth(lon, lat), arrays.validity(keys)
        bad = []
        for row in (~(good if has_key is None else good & has_key)).nonzero()[0].tolist():
            x, y = float(xs[row]), float(ys[row])
            if good[row]:
                reason = f"{self.pings.names[self.key]} is NULL. Give every ping its key."
            elif project and math.isfinite(x + y):
                reason = f"x {x}, y {y} is no position in {self.crs}. Check crs, and their order."
            else:
                reason = why_off_earth(x, y)
            bad.append((row, reason))
        return bad


def _floats(column: pa.Array) -> Degrees:
    if column.type != FLOAT:
        # Arrow rounds a decimal correctly only from text.
        exact = column.cast(TEXT) if pa.types.is_decimal(column.type) else column
        column = exact.cast(FLOAT, safe=False)
    return arrays.buffer(column.fill_null(math.nan) if column.null_count else column, np.float64)


def plan_crossings(
    pings: pa.Schema,
    time: int,
    key: int,
    regions: "GeoSet | Regions",
    in_order: bool,
    options: Mapping[str, object],
) -> CrossingsSpec:
    given = {name.lower(): value for name, value in options.items() if value is not None}
    for name in (name for name in given if name not in _OPTIONS):
        raise PlanError(f"crossings has no option {name}. {suggest(name, _OPTIONS)}")
    regions = regions if isinstance(regions, Regions) else Regions.of(GeoSource(regions))
    if regions.geoset and not regions.geoset.has_regions:
        raise PlanError("crossings needs polygons, but its second table has only points or lines.")
    crs = str(given["crs"]) if "crs" in given else None
    projected = to_lon_lat(crs) is not None
    lon, lat = (_find_axis(pings, axis, given.get(axis), projected) for axis in ("lon", "lat"))
    if lon == lat:
        raise PlanError(f"crossings: lon and lat are both {pings.names[lon]}. Name two columns.")
    max_gap = parse_duration(given["max_gap"], "max_gap") if "max_gap" in given else None
    if max_gap == 0:
        raise PlanError("crossings: max_gap=0 would join no pings. Give a length, such as 10m.")
    max_speed = _parse_speed(given["max_speed"]) if "max_speed" in given else None
    dwell = parse_duration(given.get("dwell", 0), "dwell")
    return CrossingsSpec(
        pings, time, key, (lon, lat), regions, in_order, crs, max_gap, max_speed, dwell
    )


def _find_axis(pings: pa.Schema, axis: str, named: object, projected: bool) -> int:
    folded = [name.strip().casefold() for name in pings.names]
    degrees, metres = DEGREE_NAMES[axis], _PROJECTED[axis]
    usual = metres + degrees if projected else degrees + metres
    wanted = usual if named is None else (str(named).casefold(),)
    column = next((folded.index(name) for name in wanted if name in folded), None)
    if column is None:
        problem = f"found no column for {axis}. Name it with {axis} => column"
        problem = problem if named is None else f"the pings have no column {named}"
        raise PlanError(f"crossings: {problem}. {suggest(str(named or axis), pings.names)}")
    field = pings.field(column)
    if not is_number(field.type) and field.type != NULL:
        raise PlanError(
            f"crossings: {field.name} is {sql_name(field.type)}, but {axis} must be a number. "
            "Declare it as DOUBLE, or cast it in a view."
        )
    return column


def _parse_speed(value: object) -> float:
    speed = 0.0
    if isinstance(value, int | float | Decimal):
        speed = float(value)
    elif match := re.fullmatch(r"([\d.]+)\s*([a-z/]*)", str(value).strip().lower()):
        with contextlib.suppress(ValueError, KeyError):
            speed = float(match[1]) * _SPEEDS[match[2]]
    if not 0 < speed < math.inf:
        raise PlanError(
            f"max_speed={value!r} is not a speed. "
            "Write a number and a unit, such as '200 km/h', '55 m/s', '120 mph' or '40 kn'."
        )
    return speed
