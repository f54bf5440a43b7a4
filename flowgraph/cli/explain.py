"""`flowgraph explain`: the graph that a script becomes and, if asked, what running it took."""

from argparse import Namespace

from flowgraph.api import Flow
from flowgraph.cli import repro_file
from flowgraph.cli.ending import Status
from flowgraph.cli.script import define, require_sources
from flowgraph.core.errors import PlanError
from flowgraph.core.text import inert


def main(args: Namespace) -> Status:
    if args.script.lower().endswith(".json"):
        if args.source or args.param:
            raise PlanError(f"{args.script} has its own sources and parameters. Give no others.")
        flow = repro_file.load(args.script, args.workers, runs=args.analyze)
    else:
        flow = define(Flow(workers=args.workers), args)
        if args.analyze:
            require_sources(flow, args)
            _refuse_to_consume(flow)
    if args.analyze:
        flow.run_sync()
    plan = flow.explain(args.format, analyze=args.analyze).rstrip("\n")
    print(plan if args.format == "json" else "\n".join(map(inert, plan.split("\n"))))
    return Status.ROWS_LEFT_OUT if flow.rejected.count or flow.errors.count else Status.CLEAN


def _refuse_to_consume(flow: Flow) -> None:
    for origin in {each for query in flow._catalog.views for each in query.node.origins}:
        if origin.resumes:
            raise PlanError(
                f"--analyze runs the script and keeps no result, so it cannot read {origin.name}, "
                "which is live or would then skip those rows. Give it a file; or, in the app, "
                "call flow.explain(analyze=True)."
            )
