"""The app, served by uvicorn on loopback."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import httpx
import pytest
import uvicorn

from tests.support import at

SMALL_BUFFER = 4096


@pytest.fixture
async def server(load, monkeypatch):
    monkeypatch.setenv("FLEET_TOKENS", '{"a": "acme", "b": "bolt"}')
    server = uvicorn.Server(uvicorn.Config(load("live_fleet").app, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SMALL_BUFFER)
        server.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        serving = asyncio.create_task(server.serve([listener]))
        yield server
        server.should_exit = True
        await asyncio.wait_for(serving, 30)  # It waits for any stream that outlives its browser.


def browser(server, token, **options):
    cookies = {"token": token}
    return httpx.AsyncClient(
        base_url=server.url, cookies=cookies, trust_env=False, timeout=60, **options
    )


def ping(truck, second=0, **changes):
    return {"ts": at(second).isoformat(), "truck": truck, "lon": second, "lat": 0} | changes


class Page:
    """What a browser shows. It reads from its connection only when asked."""

    def __init__(self, lines):
        self.lines, self.trucks, self.customers, self.events = lines, {}, set(), 0

    async def shows(self, trucks):
        while self.trucks != trucks:
            if (line := await asyncio.wait_for(anext(self.lines), 60)).startswith("data:"):
                change = json.loads(line.removeprefix("data:"))
                for row in change["removed"]:
                    assert self.trucks.pop(row["truck"]) == row["lon"]
                self.trucks |= {row["truck"]: row["lon"] for row in change["added"]}
                self.customers |= {row["customer"] for row in change["added"]}
                self.events += 1


@asynccontextmanager
async def watching(client):
    async with client.stream("GET", "/trucks") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        yield Page(response.aiter_lines())


async def test_each_customer_sees_only_their_own_newest_pings(server):
    async with browser(server, "a") as acme, browser(server, "b") as bolt:
        await acme.post("/pings", json=[ping("one", 1)])
        async with watching(acme) as ours, watching(bolt) as theirs:
            await ours.shows({"one": 1})
            await bolt.post("/pings", json=[ping("one", 9), ping("x\n\ndata: y", 9)])
            await theirs.shows({"one": 9, "x\n\ndata: y": 9})
            await acme.post("/pings", json=[ping("one", 5), ping("one", 3), ping("two", 2)])
            await ours.shows({"one": 5, "two": 2})
            await bolt.post("/pings", json=[ping("one", 10)])
            await theirs.shows({"one": 10, "x\n\ndata: y": 9})
    assert (ours.customers, theirs.customers) == ({"acme"}, {"bolt"})


async def test_a_stalled_browser_holds_nobody_up_and_then_catches_up(server):
    rounds, fleet = 30, [f"t{number}" for number in range(3000)]  # Past a subscriber's limit.
    narrow = httpx.AsyncHTTPTransport(
        socket_options=[(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 * SMALL_BUFFER)]
    )
    async with (
        browser(server, "a") as acme,
        browser(server, "a", transport=narrow) as asleep,
        watching(asleep) as stalled,
        watching(acme) as live,
    ):
        for second in range(rounds):
            response = await acme.post("/pings", json=[ping(truck, second) for truck in fleet])
            assert response.json() == {"accepted": len(fleet), "rejected": 0}
            await live.shows(dict.fromkeys(fleet, second))
        assert any(each.flow.write_paused for each in server.server_state.connections)
        await stalled.shows(live.trucks)
    assert stalled.events < rounds / 2


async def test_bad_requests_are_answered_clearly_and_change_nothing(server):
    def with_a_good_one(bad):
        return json.dumps([ping("never"), bad])

    async with browser(server, "a") as acme, browser(server, "wrong") as stranger:
        for body, status, cause in [
            ("", 422, "JSON list"),
            ("[{", 422, "truncated"),
            (b'[{"truck": "\xff"}]', 422, "UTF-8"),
            (json.dumps(ping("never")), 422, "Expected `array`"),
            (with_a_good_one({"truck": "a"}), 422, "missing required field `ts`"),
            (with_a_good_one(ping("a", lat=91)), 422, "$[1].lat"),
            (with_a_good_one(ping("a", ts="2024-01-01T00:00:00")), 422, "timezone"),
            (with_a_good_one(ping("a", customer="bolt")), 422, "unknown field `customer`"),
            (" " * 1_000_001, 413, "1,000,000 bytes"),
        ]:
            response = await acme.post("/pings", content=body)
            assert response.status_code == status
            assert cause in response.json()["detail"]
        assert (await stranger.post("/pings", json=[ping("never")])).status_code == 401
        assert (await stranger.get("/trucks")).status_code == 401
        await acme.post("/pings", json=[ping("good", 1)])
        async with watching(acme) as page:
            await page.shows({"good": 1})
