"""The commands of `flowgraph geo`, and their options."""

import argparse
from collections.abc import Callable

_GEOMETRIES = "WKT, a geographic file, or a .wkt file (- for stdin) with a geometry on each line"
_ROWS = "write to a .csv, .jsonl or .parquet table, or to any other file as lines of text"


def add_geo_commands(
    geo: argparse.ArgumentParser, add_engine: Callable[[argparse.ArgumentParser], None]
) -> None:
    commands = geo.add_subparsers(dest="analysis", required=True, title="commands")

    def command(name: str, purpose: str, out: str | None = None) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=purpose, description=purpose)
        made.add_argument("file", metavar="FILE", help="the set: GeoJSON, GeoParquet, and others")
        made.add_argument("--id", metavar="COLUMN", help="the column that names its members")
        made.add_argument("--crs", help="its reference system, such as EPSG:2100")
        made.add_argument("--layer", help="its layer, if it has several")
        if out:
            made.add_argument("--out", metavar="FILE", help=out)
        if out == _ROWS:
            made.add_argument("--show", metavar="PICTURE", help="also draw it, as .png or .svg")
        return made

    add_engine(command("report", "list the points where members meet each other", _ROWS))
    for name, what, purpose in (
        ("intersect", "CURVES", "list the points where curves meet the members"),
        ("relate", "SHAPES", "say how geometries stand to the members that they meet"),
        ("route", "ROUTES", "list the regions that routes pass, with metres and time in each"),
    ):
        analysis = command(name, purpose, _ROWS)
        pings = "; or pings, with --key" if name == "route" else ""
        analysis.add_argument("given", metavar=what, help=_GEOMETRIES + pings)
        analysis.add_argument("--their-id", metavar="COLUMN", help="the column that names them")
        analysis.add_argument("--their-crs", metavar="CRS", help="their reference system")
    add_engine(commands.choices["intersect"])
    _add_pings(analysis)

    flows = command("flows", "count the tracks that enter, leave and touch regions", _ROWS)
    flows.add_argument("given", metavar="TRACKS", help="a table of pings, or a GPX file")
    _add_pings(flows)
    flows.add_argument("--their-crs", metavar="CRS", help="the pings' reference system")
    flows.add_argument("--region", metavar="ID", help="only this region")
    flows.add_argument("--window", metavar="SIZE", help="count by windows, such as 1h")
    flows.add_argument("--timezone", metavar="ZONE", help="the zone that windows are cut in")
    flows.add_argument("--events", metavar="FILE", help="write each inflow, outflow and touch")
    flows.add_argument("--max-gap", metavar="TIME", help="bridge no longer silence, such as 10m")
    flows.add_argument("--max-speed", metavar="SPEED", help="leave out jumps, such as 200km/h")
    flows.add_argument("--dwell", metavar="TIME", help="ignore shorter stays, such as 10s")

    locate = command("locate", "name the regions that hold a point")
    locate.add_argument("lon", metavar="LON", type=float)
    locate.add_argument("lat", metavar="LAT", type=float)
    command("get", "print a member as GeoJSON, with its cells").add_argument("member", metavar="ID")
    show = command("show", "draw the set, or one member with its cells")
    show.add_argument("member", metavar="ID", nargs="?")
    show.add_argument("--out", metavar="PICTURE", required=True, help="a .png or .svg file")
    save = command("save", "save the set with its index, so that it opens at once")
    save.add_argument("--out", metavar="FILE", required=True, help="such as towns.geoset")


def _add_pings(command: argparse.ArgumentParser) -> None:
    command.add_argument("--key", metavar="COLUMN", help="the column that tells tracks apart")
    for name in ("time", "lon", "lat"):
        command.add_argument(f"--{name}", metavar="COLUMN", help=f"the pings' {name} column")
