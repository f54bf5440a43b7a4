"""The commands and their options."""

import argparse
from importlib.metadata import version
from pathlib import Path

from flowgraph.cli.geo_arguments import add_geo_commands

EXIT_STATUS = """\
exit status:
  0  clean
  1  failed
  2  bad script or arguments
  3  finished, but some rows were rejected or failed in a view"""

EXAMPLE = """\
example:
  flowgraph run trips.sql --source 'trips=trips.csv?time=pickup' --out results"""


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        "flowgraph",
        description="Run streaming SQL, with exact geofencing, over files and streams.",
        epilog="To see it work: flowgraph demo",
    )
    top.add_argument("--version", action="version", version=f"flowgraph {version('flowgraph')}")
    commands = top.add_subparsers(dest="command", required=True, title="commands")
    demo = commands.add_parser(
        "demo", help="watch simulated trucks cross real towns; needs no file"
    )
    _add_ui(demo)

    run = commands.add_parser(
        "run",
        help="run a script until its sources end",
        epilog=f"{EXAMPLE}\n\n{EXIT_STATUS}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    _add_script(run)
    _add_pairs(run, "--sink", "VIEW=URL", "write a view to a file, a URL, or - for stdout")
    run.add_argument("--out", metavar="DIR", type=Path, help="write every view to DIR/<view>.jsonl")
    run.add_argument(
        "--checkpoint", metavar="DIR", help="keep state here, and carry on from it after a stop"
    )
    run.add_argument(
        "--checkpoint-interval", metavar="TIME", default="1s", help="(default: %(default)s)"
    )
    _add_engine(run)
    run.add_argument("--memory", metavar="SIZE", help="the budget for state, such as 2GB")
    run.add_argument("--spill", metavar="DIR", help="where state past the budget goes")
    run.add_argument(
        "--rows",
        metavar="N",
        type=_positive,
        default=20,
        help="with no --sink or --out, show N rows of each view (default: %(default)s)",
    )
    _add_ui(run)

    explain = commands.add_parser("explain", help="show the graph that a script becomes")
    _add_script(explain)
    _add_workers(explain)
    explain.add_argument("--format", choices=("text", "mermaid", "json"), default="text")
    explain.add_argument(
        "--analyze", action="store_true", help="run it with no sinks, and show rows, time and state"
    )

    repro = commands.add_parser("repro", help="write one file that gives the same plan elsewhere")
    _add_script(repro)
    _add_workers(repro)
    repro.add_argument("--out", metavar="FILE", type=Path, default=Path("repro.json"))
    repro.add_argument(
        "--rows", metavar="N", type=_positive, help="include each source's first N rows"
    )
    repro.add_argument(
        "--checkpoint", metavar="DIR", help="include the join orders and counts that it holds"
    )

    connectors = commands.add_parser("connectors", help="list the sources and sinks, with options")
    connectors.add_argument("scheme", nargs="?", help="only this one, such as kafka")
    geo = commands.add_parser("geo", help="analyse curves, regions and points")
    add_geo_commands(geo, _add_engine)
    return top


def _add_workers(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--workers", metavar="N", type=_positive, help="the cores to use (default: all)"
    )


def _add_engine(command: argparse.ArgumentParser) -> None:
    _add_workers(command)
    purpose = "where the work is done (default: %(default)s)"
    command.add_argument("--engine", choices=("local", "ray"), default="local", help=purpose)
    purpose = "the Ray cluster to use (default: start one on this machine)"
    command.add_argument("--address", metavar="HOST:PORT", help=purpose)


def _add_script(command: argparse.ArgumentParser) -> None:
    command.add_argument("script", metavar="SCRIPT", help="a file of SQL statements")
    _add_pairs(command, "--source", "NAME=URL", "read a table from a file, a glob, a URL, or -")
    _add_pairs(command, "--param", "NAME=VALUE", "a value for $NAME in the script")


def _add_ui(command: argparse.ArgumentParser) -> None:
    def address(text: str) -> tuple[str, int]:
        host, _, port = text.rpartition(":")
        if not port.isdecimal() or int(port) > 65535:
            raise argparse.ArgumentTypeError(f"write a port, or HOST:PORT, not {text!r}")
        return host.strip("[]") or "127.0.0.1", int(port)

    purpose = "serve a live dashboard, by default at 127.0.0.1:8000"
    command.add_argument(
        "--ui", metavar="[HOST:]PORT", type=address, nargs="?", const="8000", help=purpose
    )
    purpose = "a further host name by which the dashboard may be reached"
    command.add_argument("--ui-host", metavar="NAME", action="append", default=[], help=purpose)


def _add_pairs(command: argparse.ArgumentParser, flag: str, form: str, purpose: str) -> None:
    def pair(text: str) -> tuple[str, str]:
        name, equals, value = text.partition("=")
        # In `trips.csv?time=pickup` the name is missing, though there is an equals sign.
        if not (name and equals) or "?" in name or (not value and form.endswith("URL")):
            raise argparse.ArgumentTypeError(f"write {form}, not {text!r}")
        return name, value

    command.add_argument(flag, metavar=form, type=pair, action="append", default=[], help=purpose)


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"write a whole number above 0, not {text!r}")
    return int(text)
