"""From features as a file has them to members: in lon and lat, valid, and one to an id."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from flowgraph.core.conform import conform_table, fold
from flowgraph.core.errors import PlanError, suggest
from flowgraph.spatial.coordinates import to_lon_lat, why_off_earth
from flowgraph.spatial.formats import Features
from flowgraph.spatial.shapes import (
    Shapes,
    in_slices,
    is_region,
    reaches_antimeridian,
    repair,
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
