"""Each `flowgraph geo` command, from files to its output, beside a script on shapely."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import geopandas
import numpy as np
import pyarrow.parquet as pq
import shapely
from matplotlib.figure import Figure

from benchmarks import workloads
from benchmarks.contestants import shapely as geos
from benchmarks.harness import Bench
from benchmarks.interfaces import Contest, select
from benchmarks.interfaces.files import command
from benchmarks.suites.crossings import save_trucks
from benchmarks.trial import Case, Rows, Trial, timed

COMMANDS = ("save", "report", "intersect", "relate", "route", "flows", "locate", "get", "show")
"""`save` is first, as the others open the set that it makes."""
_ROUTES = 200


def contests(bench: Bench) -> Iterator[tuple[str, Contest]]:
    folder = save_trucks(bench)
    pings = pq.read_table(folder / "pings.parquet")
    places = np.column_stack([pings["lon"], pings["lat"]]).reshape(-1, workloads.TRUCKS, 2)
    routes = shapely.linestrings(places.swapaxes(0, 1)[:_ROUTES])
    geopandas.GeoDataFrame(geometry=routes, crs=4326).to_parquet(folder / "routes.parquet")
    for name in COMMANDS:
        given = {"folder": folder, "name": name, "place": places[0, 0].tolist()}
        ours, theirs = (Case(f"{__name__}:{each}", given) for each in ("ours", "theirs"))
        yield f"geo {name}", Contest(ours, theirs, "shapely")


def ours(folder: Path, name: str, place: list[float]) -> Trial:
    saved, out, picture = folder / "towns.geoset", folder / "found.parquet", folder / "towns.png"
    routes, pairs = [folder / "routes.parquet", "--out", out], "SELECT DISTINCT #1, id FROM found"
    calls: dict[str, tuple[Sequence[object], str | None]] = {
        "save": (["--out", saved], None),
        "report": (["--out", out], "FROM found"),
        "intersect": (routes, pairs),
        "relate": (routes, pairs),
        "route": (routes, pairs),
        "flows": (
            [folder / "pings.parquet", "--key", "truck", "--out", out],
            "SELECT #1, inflow, outflow FROM found WHERE inflow + outflow > 0",
        ),
        "locate": (place, None),
        "get": ([0], None),
        "show": (["--out", picture], None),
    }
    arguments, query = calls[name]
    trial = command("geo", name, folder / "towns.parquet" if name == "save" else saved, *arguments)
    answer: Rows = trial.answer
    if query:
        answer = select(query, found=pq.read_table(out)).fetchall()
    elif name == "get":
        answer = [(shapely.geometry.shape(json.loads(answer[0][0])["geometry"]).area,)]
    elif name == "show":
        answer = [(picture.read_bytes()[:4],)]
    elif name == "save":
        answer = command("geo", "locate", saved, *place).answer
    return Trial(trial.cost, answer)


def theirs(folder: Path, name: str, place: list[float]) -> Trial:
    """It finds only the pairs where flowgraph also finds points, relations, order and metres."""

    def pairs(shapes: np.ndarray) -> Rows:
        routes = shapely.from_wkb(pq.read_table(folder / "routes.parquet")["geometry"].to_numpy())
        found: Rows = shapely.STRtree(shapes).query(routes, "intersects").T.tolist()
        return found

    def work() -> Rows:
        towns = geos.read_towns(folder)
        match name:
            case "intersect":
                return pairs(shapely.boundary(towns))
            case "relate" | "route":
                return pairs(towns)
            case "get":
                return [(shapely.from_geojson(shapely.to_geojson(towns[0])).area,)]
            case "show":
                geopandas.GeoSeries(towns).plot(ax=(figure := Figure()).subplots())
                figure.savefig(folder / "towns.png")
                return [((folder / "towns.png").read_bytes()[:4],)]
        holding = shapely.STRtree(towns).query(shapely.Point(place), "intersects")
        return [(str(town),) for town in holding]

    if name == "report":
        return geos.report(folder)
    if name != "flows":
        return timed(work)
    trial = geos.crossings(folder, None)
    counts = Counter((town, event) for _, town, event, _ in trial.answer)
    towns = {town for town, _ in counts}
    return Trial(trial.cost, [(t, counts[t, "enter"], counts[t, "exit"]) for t in towns])
