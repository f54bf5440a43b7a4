from importlib.resources import files

import geopandas
import shapely

ROUTES = {"eastbound": (-3.415, 40.42), "northbound": (-3.70, 40.648)}


def test_each_truck_is_announced_in_the_towns_on_its_route(load, capsys):
    load("towns", run_name="__main__")
    lines = [line.split(maxsplit=3) for line in capsys.readouterr().out.splitlines()]
    towns = geopandas.read_file(str(files("flowgraph") / "cli/demo/towns.geojson"))
    for truck, end in ROUTES.items():
        expected = set(towns[towns.intersects(shapely.LineString([(-3.70, 40.42), end]))]["name"])
        own = [(event, town) for _, who, event, town in lines if who == truck]
        assert own[0] == ("start", "Madrid")
        assert {town for event, town in own if event != "exit"} == expected > {"Madrid"}
