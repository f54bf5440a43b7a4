"""`flowgraph demo`: an app that pushes its trucks' pings into a flow, and shows the views."""

import asyncio
import itertools
import time
from argparse import Namespace
from functools import partial
from pathlib import Path

import shapely

from flowgraph.api import Flow
from flowgraph.cli.demo.board import CREDIT, board
from flowgraph.cli.demo.chart import Chart
from flowgraph.cli.demo.fleet import Fleet, Ping
from flowgraph.cli.ending import Status
from flowgraph.cli.live import watch
from flowgraph.cli.tables import Screen
from flowgraph.cli.ui import with_page

TOWNS = Path(__file__).with_name("towns.geojson")
SCRIPT = Path(__file__).with_name("demo.sql")
TRUCKS = 150
PINGS_EACH = 270
SECONDS_ON_A_TERMINAL = 14
SECONDS_A_PING_ON_A_PAGE = 0.15


def main(args: Namespace) -> Status:
    flow = Flow()
    pings = flow.input("pings", Ping, in_order_per="truck")
    flow.source("towns", TOWNS)
    flow.sql(SCRIPT.read_text("utf-8"))

    screen, towns = Screen(), shapely.get_parts(shapely.from_geojson(TOWNS.read_bytes()))
    fleet = Fleet(towns, TRUCKS)
    pace = SECONDS_ON_A_TERMINAL / PINGS_EACH if screen.is_interactive else 0
    pace = SECONDS_A_PING_ON_A_PAGE if args.ui else pace

    async def drive() -> None:
        started = time.monotonic()
        for tick in itertools.count() if args.ui else range(PINGS_EACH):
            await asyncio.sleep(started + tick * pace - time.monotonic())
            await pings.send_many(fleet.advance())

    async def drive_unseen() -> None:
        async with flow:
            await drive()

    if args.ui:
        looks = {"title": f"{TRUCKS} trucks around Madrid", "shade": "entered", "credit": CREDIT}
        asyncio.run(with_page(flow, args, drive_unseen, **looks))
        return Status.CLEAN
    picture = partial(board, flow, fleet, Chart(towns), screen)
    asyncio.run(watch(flow, drive, screen, picture))
    screen.print(picture())
    return Status.CLEAN
