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
    commands.add_parser("demo", help="watch simulated trucks cross real towns; needs no file")

    run = commands.add_parser(
        "run",
        help="run a script until its sources end",
        epilog=f"{EXAMPLE}\n\n{EXIT_STATUS}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    _add_script(run)
    _add_pairs(run, "--sink", "VIEW=URL", "write a view to a file, a URL, or - for stdout")
    run.add_argument("--out", metavar="DIR", type=Path, help="write every view to DIR/<view>.jsonl")
    run.add_argument("--memory", metavar="SIZE", help="the most state to hold, such as 2GB")
    run.add_argument(
        "--rows",
        metavar="N",
        type=_positive,
        default=20,
        help="with no --sink or --out, show N rows of each view (default: %(default)s)",
    )

    explain = commands.add_parser("explain", help="show the graph that a script becomes")
    _add_script(explain)
    explain.add_argument("--format", choices=("text", "mermaid", "json"), default="text")

    connectors = commands.add_parser("connectors", help="list the sources and sinks, with options")
    connectors.add_argument("scheme", nargs="?", help="only this one, such as kafka")
    add_geo_commands(commands.add_parser("geo", help="analyse curves, regions and points"))
    return top


def _add_script(command: argparse.ArgumentParser) -> None:
    command.add_argument("script", metavar="SCRIPT", help="a file of SQL statements")
    _add_pairs(command, "--source", "NAME=URL", "read a table from a file, a glob, a URL, or -")
    _add_pairs(command, "--param", "NAME=VALUE", "a value for $NAME in the script")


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
