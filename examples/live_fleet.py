"""Pings come by POST, and each customer watches their own trucks over server-sent events.

    pip install fastapi uvicorn
    FLEET_TOKENS='{"secret": "acme"}' uvicorn examples.live_fleet:app --timeout-graceful-shutdown 1
    curl -N localhost:8000/trucks -b token=secret
    curl localhost:8000/pings -b token=secret \\
        --json '[{"ts": "2025-01-01T08:00:00Z", "truck": "a", "lon": 12.5, "lat": 41.9}]'
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Annotated

import msgspec
from fastapi import Cookie, Depends, FastAPI, HTTPException, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent

import flowgraph as fg

CUSTOMERS = msgspec.json.decode(os.environ["FLEET_TOKENS"], type=dict[str, str])
MOST_BYTES = 1_000_000


class Ping(msgspec.Struct, forbid_unknown_fields=True):
    ts: Annotated[datetime, msgspec.Meta(tz=True)]
    truck: Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
    lon: Annotated[float, msgspec.Meta(ge=-180, le=180)]
    lat: Annotated[float, msgspec.Meta(ge=-90, le=90)]


flow = fg.Flow()
pings = flow.input(
    "pings", {"customer": str, "ts": datetime, "truck": str, "lon": float, "lat": float}
)
trucks = flow.sql("SELECT DISTINCT ON (customer, truck) * FROM pings ORDER BY ts DESC")


@asynccontextmanager
async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
    async with flow:
        yield


app = FastAPI(lifespan=lifespan, telemetry={"tracing": False, "metrics": False, "logs": False})


async def signed_in(token: Annotated[str, Cookie()] = "") -> str:
    """Put your own sign-in here. It is a cookie because a browser's EventSource sets no headers."""
    if token not in CUSTOMERS:
        raise HTTPException(401, "Send your token in the cookie `token`.")
    return CUSTOMERS[token]


Customer = Annotated[str, Depends(signed_in)]


@app.post("/pings")
async def take_pings(request: Request, customer: Customer) -> dict[str, int]:
    """Take a JSON list of pings. If one is bad, none is taken."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BYTES:
            raise HTTPException(413, f"Send at most {MOST_BYTES:,} bytes at a time.")
    try:
        given = msgspec.json.decode(body, type=list[Ping])
    except msgspec.DecodeError as error:
        raise HTTPException(422, f"Send a JSON list of pings. {error}") from None
    receipt = await pings.send_many((customer, *msgspec.structs.astuple(each)) for each in given)
    return {"accepted": receipt.accepted, "rejected": receipt.rejected}


@app.get("/trucks", response_class=EventSourceResponse)
async def watch_trucks(customer: Customer) -> AsyncIterator[ServerSentEvent]:
    """Each truck's newest ping, and then every change. Apply `removed` before `added`."""
    # With "merge", what a stalled browser has missed becomes one change, and nobody waits for it.
    async with trucks.subscribe(where={"customer": customer}, overflow="merge") as changes:
        async for change in changes:
            event = {"added": change.added, "removed": change.removed}
            yield ServerSentEvent(raw_data=msgspec.json.encode(event).decode())
