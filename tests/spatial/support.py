"""Drive the crossings operator as the runtime does, and make awkward regions."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import shapely

from flowgraph.core.batch import Batch
from flowgraph.core.operator import Failure
from flowgraph.core.time import BEGINNING, END
from flowgraph.core.types import FLOAT, INTEGER, TIMESTAMP
from flowgraph.spatial import GeoSet
from flowgraph.spatial.crossings import plan_crossings
from tests.spatial.oracle import Event


def ping_table(pings):
    """From (key, microseconds, lon, lat). The column n numbers them."""
    keys, times, lons, lats = zip(*pings, strict=True)
    columns = pa.array(times, TIMESTAMP), keys, pa.array(lons, FLOAT), pa.array(lats, FLOAT)
    numbers = pa.array(range(len(pings)), INTEGER)
    return pa.record_batch([*map(pa.array, columns), numbers], ["ts", "truck", "lon", "lat", "n"])


def events_by_key(table):
    columns = [table[name] for name in ("event", "lon", "lat", "region_id", "n")]
    columns = [table[1], table[0].cast(INTEGER), *columns]
    by_key = defaultdict(list)
    for key, *event in zip(*(column.to_pylist() for column in columns), strict=True):
        by_key[key].append(Event(*event))
    return dict(by_key)


class Run:
    """With `live`, each step ends with the tightest watermark that the later pings allow."""

    def __init__(self, pings, regions, size=10**6, in_order=False, live=False, **options):
        table = pings if isinstance(pings, pa.RecordBatch) else ping_table(pings)
        regions = regions if isinstance(regions, GeoSet) else GeoSet(regions)
        self.spec = plan_crossings(table.schema, 0, 1, regions, in_order, options)
        self.operator, self.failures, self.batches = self.spec.operator(), [], []
        self.promised, self.most_state = BEGINNING, 0
        times = table[0].cast(INTEGER).to_numpy()
        floors = np.minimum.accumulate(times[::-1])[::-1]
        for start in range(0, len(table), size):
            self._take(self.operator.on_batch(0, Batch.from_arrow(table.slice(start, size))))
            self._step(int(floors[min(start + size, len(table) - 1)]) if live else BEGINNING)
        self._step(END)
        self.table = pa.Table.from_batches(self.batches, self.spec.schema)

    def _step(self, watermark):
        self._take(self.operator.on_step([watermark]))
        self.promised = self.operator.watermark([watermark])
        self.most_state = max(self.most_state, sum(map(len, self.operator.state)))

    def _take(self, output):
        for each in output:
            if isinstance(each, Failure):
                self.failures += [(n, each.reason) for n in each.rows.columns()[-1].to_pylist()]
            else:
                assert each.column(0).cast(INTEGER).to_numpy().min() >= self.promised
                self.batches.append(each.to_arrow(self.spec.schema))

    @property
    def events(self):
        return events_by_key(self.table)

    @property
    def story(self):
        rows = self.table.select(["event", "region_id"]).to_pylist()
        return ", ".join(f"{row['event']} {row['region_id']}" for row in rows)


def lattice_regions(random, scale, origin, count=6, side=8):
    """Overlapping regions, with holes and parts that touch, and corners on a small lattice."""
    regions = {}
    while len(regions) < count:
        if random.random() < 0.5:
            shape = shapely.Polygon(random.integers(0, side + 1, (random.integers(3, 6), 2)))
        else:
            corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
            places = random.integers(0, side // 2, (25, 2))
            halves = [2 * (np.delete(corners, random.integers(4), 0) + at) for at in places]
            shape = shapely.union_all(shapely.polygons(halves))
        shape = shapely.transform(shape, lambda xy: xy * scale + origin)
        if shape.is_valid and shape.area:
            regions[f"r{len(regions)}"] = shape
    return regions


def star(random, lon, lat, radius, corners):
    angles = (np.arange(corners) + random.uniform(0, 0.9, corners)) * 2 * np.pi / corners
    reach = radius * random.uniform(0.4, 1, corners)
    return shapely.Polygon(
        np.column_stack([lon + reach * np.cos(angles), lat + reach * np.sin(angles)])
    )


def mixed_regions(random, lon, lat):
    """From a few metres to a country, all about one place."""
    sizes = [2, 2, 0.5, 0.1, 0.01, 0.001, 0.0003, 0.00003]
    shapes = [
        star(
            random, *random.uniform(-r, r, 2) + np.array([lon, lat]), r, random.choice([5, 40, 300])
        )
        for r in sizes
    ]
    shapes.append(shapes[0].difference(shapes[2]))
    return dict(enumerate(shape for shape in shapes if not shape.is_empty))


def places_about(random, regions, lon, lat, count):
    """At every scale, and on corners, and within a rounding of edges."""
    corners = shapely.get_coordinates(list(regions.values()))
    picks = random.integers(0, len(corners) - 1, count)
    spread = random.normal(size=(count, 2)).clip(-1, 1) * 10 ** random.uniform(-5, 0.6, (count, 1))
    on_edges = corners[picks] + random.random((count, 1)) * (corners[picks + 1] - corners[picks])
    around = np.add(spread, (lon, lat))
    kinds = np.array([around, around, corners[picks], on_edges])
    return kinds[random.integers(0, 4, count), np.arange(count)]


PENTAGON = (10.536199075467685, 64.70000012793487)
AWKWARD_PLACES = [(12.5, 42.0), (0.0, 0.0), PENTAGON, (-100.0, 85.9), (170.0, -85.9)]
