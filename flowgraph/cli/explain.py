"""`flowgraph explain`: the graph that a script becomes, without running it."""

from argparse import Namespace

from flowgraph.api import Flow
from flowgraph.cli.ending import Status
from flowgraph.cli.script import define
from flowgraph.core.text import inert


def main(args: Namespace) -> Status:
    plan = define(Flow(), args).explain(format=args.format).rstrip("\n")
    print(plan if args.format == "json" else "\n".join(map(inert, plan.split("\n"))))
    return Status.CLEAN
