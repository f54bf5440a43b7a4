"""`flowgraph run`: a script, until its sources end."""

import asyncio
import time
from argparse import Namespace
from functools import partial
from pathlib import Path

from rich.console import Group, RenderableType

from flowgraph.api import Flow
from flowgraph.cli import progress
from flowgraph.cli.ending import Status
from flowgraph.cli.live import watch
from flowgraph.cli.outputs import ERRORS, REJECTED, STANDARD_STREAM, attach_sinks
from flowgraph.cli.script import define, require_sources
from flowgraph.cli.tables import Screen, view_table
from flowgraph.cli.ui import with_page

_LINES_AROUND_ROWS = 4


def main(args: Namespace) -> Status:
    durable = {"checkpoint": args.checkpoint, "checkpoint_interval": args.checkpoint_interval}
    engine = {"engine": args.engine, "address": args.address, "workers": args.workers}
    flow = define(Flow(memory=args.memory, spill=args.spill, **engine, **durable), args)
    require_sources(flow, args)
    places = attach_sinks(flow, args)
    out, log = Screen(), Screen(stderr=True)
    views = [] if places else list(flow.views.values())
    live_views = views if out.is_terminal else []
    if STANDARD_STREAM in places and out.is_terminal:
        log.is_interactive = False  # A progress bar would be drawn over the rows.

    def picture() -> RenderableType:
        room = (log.height - len(args.source) - 2) // max(1, len(live_views)) - _LINES_AROUND_ROWS
        tables = (view_table(view, min(max(1, room), args.rows), log) for view in live_views)
        return Group(progress.bars(flow), "", *tables)

    def conclude(outcome: str) -> None:
        seconds = time.perf_counter() - started
        for view in views:
            out.print(view_table(view, args.rows, out))
        log.print(progress.totals(flow, outcome, seconds))
        if any(view.count > args.rows for view in views):
            log.print("To see more, use --rows N; to keep every row, --out DIR.", style="dim")
        for left_out, what, file in (
            (flow.rejected, "rejected", REJECTED),
            (flow.errors, "failed in a view", ERRORS),
        ):
            if left_out.count:
                where = f"See {args.out / file}." if args.out else "To keep them, add --out DIR."
                log.print(progress.reasons(left_out, what, where))

    started = time.perf_counter()
    try:
        work = partial(watch, flow, flow.wait, log, picture, bool(args.checkpoint))
        finished = asyncio.run(with_page(flow, args, work, title=Path(args.script).name))
    except KeyboardInterrupt:
        conclude("Interrupted, with incomplete results,")
        raise
    conclude("Finished" if finished else "Stopped at a checkpoint, to carry on when run again,")
    return Status.ROWS_LEFT_OUT if flow.rejected.count or flow.errors.count else Status.CLEAN
