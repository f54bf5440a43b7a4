"""The seeded data that the suites share."""

import os
from importlib.resources import files
from pathlib import Path

import geopandas
import numpy as np
import pyarrow as pa
import shapely

AGENTS = 10_000
TRUCKS = 2_000
START_MS = 1_700_000_000_000


def agents(seconds: int, first: int = 0) -> pa.Table:
    """10,000 agents in 200 regions, each reporting once a second."""
    random, rows = np.random.default_rng(first), seconds * AGENTS
    return pa.table(
        {
            "ts": START_MS + 1000 * np.arange(first, first + seconds).repeat(AGENTS),
            "id": np.tile(np.arange(AGENTS), seconds),
            "regionId": random.integers(200, size=rows),
            "speed": random.uniform(0, 130, rows).round(2),
            "on_road_flag": random.random(rows) < 0.7,
            "traveledTime": random.exponential(3_600, rows).round(2),
            "traveledDistance": random.exponential(50_000, rows).round(2),
        }
    )


def towns() -> geopandas.GeoDataFrame:
    """Italy's municipalities from $FLOWGRAPH_DATA, or else the demo's. `town` numbers them."""
    if folder := os.environ.get("FLOWGRAPH_DATA"):
        found = geopandas.read_parquet(Path(folder) / "italy_towns.parquet")
    else:
        found = geopandas.read_file(str(files("flowgraph") / "cli/demo/towns.geojson"))
    return found[["geometry"]].reset_index(drop=True).reset_index(names="town")


def trucks(among: geopandas.GeoDataFrame, pings: int) -> pa.Table:
    """2,000 trucks that each start in a town and ping every 10 s, about 200 m on; in time order."""
    random, shape = np.random.default_rng(0), (pings, TRUCKS)
    homes = shapely.point_on_surface(random.choice(among.geometry.values, TRUCKS))
    heading = random.uniform(0, 2 * np.pi, TRUCKS) + random.normal(0, 0.15, shape).cumsum(axis=0)
    steps = np.stack([0.0024 * np.cos(heading), 0.0018 * np.sin(heading)], axis=-1)
    places = shapely.get_coordinates(homes) + steps.cumsum(axis=0)
    low, high = among.total_bounds.reshape(2, 2)
    places = high - abs((places - low) % (2 * (high - low)) - (high - low))  # Turn at the edge.
    return pa.table(
        {
            "ts": START_MS + np.arange(pings * TRUCKS) * (10_000 // TRUCKS),
            "truck": np.tile(np.arange(TRUCKS), pings),
            "lon": places[..., 0].ravel(),
            "lat": places[..., 1].ravel(),
        }
    )
