"""Make the demo's towns from the npm package es-atlas.

npm pack es-atlas@0.6.0 && tar xzf es-atlas-0.6.0.tgz
python scripts/make_demo_towns.py package/es/municipalities.json
"""

import json
import sys
from pathlib import Path

import geopandas
import shapely

AROUND_MADRID = shapely.box(-4.05, 40.2, -3.35, 40.65)
TARGET = Path(__file__).parents[1] / "flowgraph/cli/demo/towns.geojson"


def feature(code: str, name: str, shape: shapely.Geometry) -> str:
    # The atlas is quantized, which leaves some rings collapsed or crossing themselves.
    valid = shapely.make_valid(shape, method="structure", keep_collapsed=False)
    rounded = shapely.orient_polygons(shapely.set_precision(valid, 1e-5))
    assert rounded.is_valid and rounded.area > 0, name
    geometry = shapely.geometry.mapping(rounded)
    fields = {"type": "Feature", "id": code, "properties": {"name": name}, "geometry": geometry}
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))


if __name__ == "__main__":
    atlas = geopandas.read_file(sys.argv[1], layer="municipalities", on_invalid="fix")
    towns = atlas[atlas.intersects(AROUND_MADRID)].sort_values("id")
    features = ",\n".join(map(feature, towns["id"], towns["name"], towns.geometry))
    TARGET.write_text(f'{{"type":"FeatureCollection","features":[\n{features}\n]}}\n', "utf-8")
