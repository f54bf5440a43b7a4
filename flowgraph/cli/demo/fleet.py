"""Simulated trucks that drive from town to town, and stop at each to unload."""

from datetime import UTC, datetime, timedelta

import msgspec
import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import NDArray

KM_PER_DEGREE = np.array([84.7, 111.0])
"""Of longitude and of latitude, at Madrid."""
PING_EVERY = timedelta(seconds=20)
_HOURS_PER_PING = PING_EVERY / timedelta(hours=1)


class Ping(msgspec.Struct):
    ts: datetime
    truck: int
    lon: float
    lat: float
    speed: float
    km: float
    on_road_flag: bool


class Fleet:
    def __init__(self, towns: NDArray[np.object_], size: int) -> None:
        self._random = random = np.random.default_rng(7)
        self._depots = shapely.get_coordinates(shapely.point_on_surface(towns))
        self._centre = self._depots.mean(axis=0)
        pull = np.exp(-self._km_from_centre(self._depots) / 12)  # It is the morning rush.
        self._pull = pull / pull.sum()
        self._goals = random.choice(self._depots, size, p=self._pull)
        self._cruise = random.uniform(70, 100, size)
        self._rest, self._km = np.zeros(size, np.int64), np.zeros(size)
        self.places = random.choice(self._depots, size) + random.normal(0, 0.004, (size, 2))
        self.now = datetime(2025, 5, 12, 7, tzinfo=UTC)

    @property
    def on_road(self) -> NDArray[np.bool_]:
        return self._rest <= 0

    def advance(self) -> pa.Table:
        """Move every truck on, and return their pings."""
        random, size = self._random, len(self.places)
        east, north = ((self._goals - self.places) * KM_PER_DEGREE).T
        arrived = np.hypot(east, north) < 0.5
        self._goals[arrived] = random.choice(self._depots, arrived.sum(), p=self._pull)
        self._rest = np.where(arrived, random.integers(10, 40, size), self._rest - 1)

        jam = 0.6 * np.exp(-self._km_from_centre(self.places) / 15)
        speed = self.on_road * self._cruise * (1 - jam) * random.uniform(0.9, 1.1, size)
        heading = np.arctan2(north, east) + random.normal(0, 0.3, size)
        km = speed * _HOURS_PER_PING
        step = np.column_stack([km * np.cos(heading), km * np.sin(heading)]) / KM_PER_DEGREE
        self.places, self._km = self.places + step, self._km + km

        times = pa.repeat(pa.scalar(self.now), size)
        self.now += PING_EVERY
        columns = [times, np.arange(size), *self.places.T, speed, self._km, self.on_road]
        return pa.table(columns, Ping.__struct_fields__)

    def _km_from_centre(self, places: NDArray[np.float64]) -> NDArray[np.float64]:
        km: NDArray[np.float64] = np.linalg.norm((places - self._centre) * KM_PER_DEGREE, axis=1)
        return km
