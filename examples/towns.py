"""Follow two trucks through the towns around Madrid, and print each border that they cross."""

import asyncio
from datetime import UTC, datetime, timedelta
from importlib.resources import files

import msgspec

import flowgraph as fg


class Ping(msgspec.Struct):
    ts: datetime
    truck: str
    lon: float
    lat: float


flow = fg.Flow()
pings = flow.input("pings", Ping, in_order_per="truck")
flow.source("towns", str(files("flowgraph") / "cli/demo/towns.geojson"))
visits = flow.sql("SELECT ts, truck, event, name FROM crossings(pings, towns, key => truck)")


async def announce() -> None:
    async for visit in visits:
        print(f"{visit.ts:%H:%M:%S} {visit.truck} {visit.event} {visit.name}")


async def main() -> None:
    async with asyncio.TaskGroup() as tasks, flow:
        tasks.create_task(announce())
        for minute in range(20):
            now = datetime(2025, 1, 1, 8, tzinfo=UTC) + timedelta(minutes=minute)
            await pings.send(Ping(now, "eastbound", -3.70 + 0.015 * minute, 40.42))
            await pings.send(Ping(now, "northbound", -3.70, 40.42 + 0.012 * minute))


if __name__ == "__main__":
    asyncio.run(main())
