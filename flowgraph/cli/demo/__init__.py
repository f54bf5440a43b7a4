"""`flowgraph demo`: an app that pushes its trucks' pings into a flow, and shows the views."""

import asyncio
import time
from argparse import Namespace
from functools import partial
from pathlib import Path

import shapely

from flowgraph.api import Flow
from flowgraph.cli.demo.board import board
from flowgraph.cli.demo.chart import Chart
from flowgraph.cli.demo.fleet import Fleet, Ping
from flowgraph.cli.ending import Status
from flowgraph.cli.live import watch
from flowgraph.cli.tables import Screen

TOWNS = Path(__file__).with_name("towns.geojson")
SCRIPT = Path(__file__).with_name("demo.sql")
TRUCKS = 150
PINGS_EACH = 270
SECONDS_ON_A_TERMINAL = 14


def main(_args: Namespace) -> Status:
    flow = Flow()
    pings = flow.input("pings", Ping, in_order_per="truck")
    flow.source("towns", TOWNS)
    flow.sql(SCRIPT.read_text("utf-8"))

    screen, towns = Screen(), shapely.get_parts(shapely.from_geojson(TOWNS.read_bytes()))
    fleet = Fleet(towns, TRUCKS)
    pace = SECONDS_ON_A_TERMINAL / PINGS_EACH if screen.is_interactive else 0

    async def drive() -> None:
        started = time.monotonic()
        for tick in range(PINGS_EACH):
            await asyncio.sleep(started + tick * pace - time.monotonic())
            await pings.send_many(fleet.advance())

    picture = partial(board, flow, fleet, Chart(towns), screen)
    asyncio.run(watch(flow, drive, screen, picture))
    screen.print(picture())
    return Status.CLEAN
