"""From features as a file has them to members: in lon and lat, valid, and one to an id."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from flowgraph.core.arrays import Indices
from flowgraph.core.conform import conform_table, fold
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.types import sql_name
from flowgraph.spatial.coordinates import to_lon_lat, why_off_earth
from flowgraph.spatial.formats import Features, column_of
from flowgraph.spatial.shapes import (
    Shapes,
    in_slices,
    is_region,
    reaches_antimeridian,
    repair,
    slices,
    unwrap,
)

# Maps that run from 0 to 360 are common, and so are poles that a rounding has overshot.
_LIMITS = np.array([360, 90, 360, 90]) + 1e-6


class Members(NamedTuple):
    ids: pa.Array
    id_column: str | None
    """The attribute that the ids are, if any."""
    attributes: dict[str, pa.Array]
    shapes: Shapes
    repaired: dict[Any, str]


def make_members(features: Features, id_name: str | None, place: str) -> Members:
    table = conform_table(features.attributes)
    attributes = {name: table[name].combine_chunks() for name in table.column_names}
    ids, id_column = _choose_ids(attributes, len(features.shapes), id_name, place)
    if id_column is not None and fold(id_column) == "id":
        del attributes[id_column]
        id_column = None
    shapes = _in_degrees(features, ids, place)
    repaired = _repair_all(shapes, ids, place)
    groups = pc.dictionary_encode(ids).indices.to_numpy()
    _, firsts, counts = np.unique(groups, return_index=True, return_counts=True)
    if len(firsts) < len(ids):
        order, stops = groups.argsort(kind="stable"), counts.cumsum()
        for group in (counts > 1).nonzero()[0]:
            shapes[firsts[group]] = _join(
                shapes[order[stops[group] - counts[group] : stops[group]]]
            )
        ids, shapes = ids.take(firsts), shapes[firsts]
        attributes = {name: column.take(firsts) for name, column in attributes.items()}
    return Members(ids, id_column, attributes, shapes, repaired)


def make_member(id: Any, shapes: Shapes, attributes: Mapping[str, Any]) -> Members:
    """One member, as a user gives it."""
    [ids] = conform_table(pa.table({"id": column_of([id])})).columns
    if ids.null_count or pa.types.is_nested(ids.type):
        raise PlanError(f"GeoSet: {id!r:.60} cannot be an id. Give a number or a text.")
    table = conform_table(pa.table({name: column_of([each]) for name, each in attributes.items()}))
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    shapes = _in_degrees(Features(table, shapes, None), ids, "GeoSet")
    return Members(ids.combine_chunks(), None, columns, shapes, _repair_all(shapes, ids, "GeoSet"))


def merge_members(old: Members, new: Members) -> tuple[Members, Indices]:
    """The old members with the new in their places or after them, and where the new ones are."""
    ids = _chain("id", old.ids, new.ids)
    numbers = pc.index_in(ids[len(old.ids) :], ids[: len(old.ids)]).fill_null(-1).to_numpy()
    is_added = numbers < 0
    numbers = np.where(is_added, len(old.ids) + is_added.cumsum() - 1, numbers)
    rows = np.arange(len(old.ids) + is_added.sum())
    rows[numbers] = len(old.ids) + np.arange(len(numbers))
    given = new.attributes | ({old.id_column: new.ids} if old.id_column else {})
    attributes = {
        name: _chain(
            name,
            old.attributes.get(name, pa.nulls(len(old.ids))),
            given.get(name, pa.nulls(len(new.ids))),
        ).take(rows)
        for name in old.attributes | given
    }
    stale = set(new.ids.to_pylist())
    repaired = {id_: fault for id_, fault in old.repaired.items() if id_ not in stale}
    shapes = np.concatenate([old.shapes, new.shapes])[rows]
    merged = Members(ids.take(rows), old.id_column, attributes, shapes, repaired | new.repaired)
    return merged, numbers


def _chain(name: str, old: pa.Array, new: pa.Array) -> pa.Array:
    """One column after the other, in a type that holds both."""
    tables = [pa.table([column], [name]) for column in (old, new) if len(column)]
    try:
        both = pa.concat_tables(tables, promote_options="permissive") if tables else None
    except pa.ArrowException as error:
        raise PlanError(
            f"GeoSet: its {name} is {sql_name(old.type)}, but {new[0].as_py()!r:.60} is "
            f"{sql_name(new.type)}. Give a value of the set's type."
        ) from error
    return both[name].combine_chunks() if both else old


def _choose_ids(
    attributes: dict[str, pa.Array], count: int, wanted: str | None, place: str
) -> tuple[pa.Array, str | None]:
    """The column asked for; else one called id, if it tells all apart; else the positions."""
    by_fold = {fold(name): name for name in attributes}
    name = wanted if wanted in attributes else by_fold.get(fold(wanted or "id"))
    if name is None:
        if wanted is not None and count:
            raise PlanError(
                f"{place}: it has no column {wanted} for id. {suggest(wanted, attributes)}"
            )
    elif pa.types.is_nested((ids := attributes[name]).type) or ids.null_count:
        if wanted is not None:
            number = max(pc.index(ids.is_null(), True).as_py(), 0) + 1
            raise PlanError(
                f"{place}: feature {number} has no {name} that can be its id. "
                "Give it a number or a text, or choose another column."
            )
    elif wanted is not None or len(ids.unique()) == count:
        return ids, name
    return pa.array(np.arange(count)), None


def _in_degrees(features: Features, ids: pa.Array, place: str) -> Shapes:
    shapes = features.shapes.copy()
    try:
        project = to_lon_lat(features.crs)
    except PlanError as error:
        raise PlanError(f"{place}: {error}") from error
    if project:
        shapes = in_slices(lambda part: shapely.transform(part, project, interleaved=False), shapes)
    for part in slices(shapes):  # Bounds pass over NaN. Regions are refused when they are checked.
        xy, owners = shapely.get_coordinates(shapes[part], return_index=True)
        for point in np.isnan(xy).any(axis=1).nonzero()[0]:
            if not is_region(shapes[member := part.start + owners[point]]):
                raise PlanError(
                    f"{place}: member {ids[member].as_py()!r}: {why_off_earth(*xy[point])}"
                )
    bounds = shapely.bounds(shapes)
    for member in (np.abs(bounds) > _LIMITS).any(axis=1).nonzero()[0]:
        corner = (
            bounds[member, :2] if (abs(bounds[member]) > _LIMITS)[:2].any() else bounds[member, 2:]
        )
        raise PlanError(f"{place}: member {ids[member].as_py()!r}: {why_off_earth(*corner)}")
    return shapes


def _repair_all(shapes: Shapes, ids: pa.Array, place: str) -> dict[Any, str]:
    """Repair regions in place. Returns what was wrong with each."""
    regions = is_region(shapes)
    wraps = regions & reaches_antimeridian(shapes)
    flat, repaired = shapes.copy(), {}
    for member in wraps.nonzero()[0]:
        flat[member] = shapely.MultiPolygon(unwrap(shapes[member]))
    for member in (regions & ~shapely.is_valid(flat)).nonzero()[0]:
        id_, fault = ids[member].as_py(), shapely.is_valid_reason(flat[member])
        finite = np.isfinite(shapely.get_coordinates(flat[member])).all()
        if not finite or (mended := repair(flat[member])).is_empty:
            raise PlanError(
                f"{place}: region {id_!r} is invalid ({fault}) and cannot be repaired. "
                "Draw it again, or remove it."
            )
        repaired[id_] = fault
        if not wraps[member]:  # The others are repaired when they are laid out for the index.
            shapes[member] = mended
    return repaired


def _join(parts: Shapes) -> shapely.Geometry:
    if is_region(parts).all() and not reaches_antimeridian(parts).any():
        return shapely.union_all(parts)
    return shapely.geometrycollections(parts)
