"""Regions shaded by a view, the keys that move among them, and their entries and exits."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError
from flowgraph.core.time import END
from flowgraph.core.types import INTEGER, TEXT
from flowgraph.live.feed import Feed, Look, Panel, State
from flowgraph.live.outline import outline
from flowgraph.live.reading import current, floats, is_time, look_at, number_column, place_of, texts
from flowgraph.live.scene import MOST_EVENTS, EventTap, Scene, trackers
from flowgraph.spatial.coordinates import is_on_earth
from flowgraph.spatial.crossings import DEGREE_NAMES

if TYPE_CHECKING:
    from flowgraph.api import Flow, Table, View
    from flowgraph.spatial.geoset import GeoSet

_MOST_TRUCKS, _NEWEST_ROWS = 10_000, 50_000


def geoset_map(geoset: "GeoSet") -> Panel:
    return Panel("map", (Feed(partial(_look_at_regions, Scene(None, geoset), {})),))


def flow_map(
    flow: "Flow",
    regions: Any,
    shade: "Table | str | None",
    by: str | None,
    on: str | None,
    trucks: "Table | str | None",
    key: str | None,
    basemap: str | None,
    credit: str,
) -> Panel:
    scene = Scene.find(flow, regions)
    if scene is None and trucks is None:
        raise PlanError("The flow has no regions to draw. Give a GeoSet, or a view as trucks=.")
    if (shade is None and (by or on)) or (trucks is None and key):
        raise PlanError("by= and on= name columns of shade=, and key= of trucks=. Give that view.")
    if basemap is not None and (urlsplit(basemap).scheme not in ("http", "https")):
        raise PlanError("basemap is a URL of tiles, such as https://example.org/{z}/{x}/{y}.png.")
    scene = scene or Scene(None, None)
    looks: list[Callable[[], Look]] = [
        partial(_look_at_regions, scene, {"basemap": basemap, "credit": credit}),
        partial(_look_at_crossings, scene)
        if trucks is None
        else partial(_look_at_trucks, flow[trucks], key),
    ]
    if trucks is not None:
        _truck_columns(flow[trucks], key)
    if shade is not None:
        if (members := scene.members()).version is not None:
            _shade_columns(flow[shade], members.columns(), by, on)
        looks.append(partial(_look_at_shade, scene, flow[shade], by, on))
    return Panel("map", tuple(map(Feed, looks)), flow._run)


def _look_at_regions(scene: Scene, base: State) -> Look:
    members = scene.members()
    return Look(members.version, lambda: outline(members.shapes, members.columns()) | base, True)


def _look_at_shade(scene: Scene, view: "View", by: str | None, on: str | None) -> Look:
    view, members = current(view), scene.members()

    def make(rows: Batch) -> State:
        key, names, value = _shade_columns(view, members.columns(), by, on)
        keys = rows.column(key)
        if keys.type != names.type:
            keys, names = keys.cast(TEXT), names.cast(TEXT)
        # Of several rows for a region, the last counts.
        found = pc.index_in(names, keys[::-1], skip_nulls=True)
        shades = floats(rows.column(value)[::-1].take(found))
        return {"kind": "shade", "title": view.schema.names[value], "values": shades.tolist()}

    look = look_at(view, _NEWEST_ROWS, make)
    return look._replace(version=(look.version, members.version))


def _shade_columns(
    view: "View", columns: Mapping[str, pa.Array], by: str | None, on: str | None
) -> tuple[int, pa.Array, int]:
    """The view's column that names a region, what it is matched with, and that of the numbers."""
    known = {name.casefold(): column for name, column in columns.items()}
    names = [each.casefold() for each in view.schema.names]
    shared = [names.index(each) for each in ("region_id", "id", "name") if each in names]
    key = next(iter(shared), 0) if on is None else place_of(view, "on", on)
    is_named = view.schema.types[key] == TEXT and "name" in known and names[key] != "id"
    theirs = known.get(names[key], known["name" if is_named else "region_id"])
    return key, theirs, number_column(view, "by", by, [key])


def _look_at_crossings(scene: Scene) -> Look:
    """The operator holds each key's last ping anyway, so the pings need not be read."""
    if not (found := scene.crossings()):
        return Look(None, partial(_traffic, pa.array([], TEXT), np.empty((0, 2)), 0))
    (node, driver), members = found, scene.members()
    tap = EventTap.on(driver)
    batches, count, held = list(tap.batches), tap.count, list[float]()

    def make() -> State:
        with driver.lock:
            shards, locked = trackers(driver), monotonic()
            seen = [each.whereabouts(_MOST_TRUCKS // len(shards)) for each in shards]
            held.append(monotonic() - locked)
        keys, places, totals, inside = zip(*seen, strict=True)
        state = _traffic(pa.concat_arrays(keys), np.concatenate(places), sum(totals))
        return state | {
            "key": node.spec.pings.names[node.spec.key],
            "inside": np.array(np.unique(np.concatenate(inside), return_counts=True)).tolist(),
            "ended": driver.watermarks[0] == END,  # Its keys are gone, but should stay in sight.
            "events": _events(batches, members.columns()["region_id"]) if batches else [],
            "eventCount": count,
        }

    version = driver, driver.running.meter.rows_in, count, driver.running.watermark
    return Look(version, make, True, held)


def _events(batches: Sequence[Batch], region_ids: pa.Array) -> list[tuple[Any, ...]]:
    newest = Batch.concat([e.slice(max(0, e.size - MOST_EVENTS), e.size) for e in batches])
    times, keys, kinds, lon, lat, ids = (each[-MOST_EVENTS:] for each in newest.columns())
    members = pc.index_in(ids, region_ids.cast(ids.type))
    rest = (each.to_pylist() for each in (kinds, members, lon, lat))
    return list(zip(floats(times).tolist(), _labels(keys), *rest, strict=True))


def _look_at_trucks(view: "View", key: str | None) -> Look:
    view = current(view)

    def make(rows: Batch) -> State:
        at = _truck_columns(view, key)
        keys, lon, lat = (rows.column(each)[::-1] for each in at)
        distinct = pc.unique(keys)
        newest = pc.index_in(distinct[:_MOST_TRUCKS], keys)
        places = np.column_stack([floats(each.take(newest)) for each in (lon, lat)])
        seen = is_on_earth(*places.T)
        state = _traffic(keys.take(newest).filter(seen), places[seen], len(distinct))
        return state | {"key": view.schema.names[at[0]]}

    return look_at(view, _NEWEST_ROWS, make)


def _truck_columns(view: "View", key: str | None) -> tuple[int, int, int]:
    lon, lat = (place_of(view, "trucks", *DEGREE_NAMES[axis]) for axis in ("lon", "lat"))
    others = (at for at, each in enumerate(view.schema.types) if not is_time(each))
    default = next((at for at in others if at not in (lon, lat)), None)
    if key is None and default is not None:
        return default, lon, lat
    return place_of(view, "key", key or "to tell the trucks apart"), lon, lat


def _traffic(keys: pa.Array, places: NDArray[np.float64], total: int) -> State:
    flat = places.round(5).ravel().tolist()
    return {"kind": "traffic", "keys": _labels(keys), "places": flat, "total": total}


def _labels(keys: pa.Array) -> list[str]:
    if keys.type not in (INTEGER, TEXT):
        return texts(keys)
    return list(keys.cast(TEXT).to_numpy(zero_copy_only=False).tolist())
