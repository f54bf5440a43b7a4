import asyncio
import json
import re
import socket
import sys

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

import flowgraph as fg
from flowgraph.live.graph import graph
from tests.live.support import ping, states, trucks_flow


def client(app):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost:8000")


def frames_at(url, **options):
    return connect(f"ws{url.removeprefix('http')}frames", proxy=None, **options)


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost:8000", None, 200),
        ("127.0.0.1:8000", "http://127.0.0.1:8000", 200),
        ("[::1]:8000", None, 200),
        ("OPS.example", "https://ops.example", 200),
        ("127.0.0.1:8000", "https://ops.example", 200),
        ("other.example", None, 403),
        ("localhost.other.example", None, 403),
        ("other.example", "http://other.example", 403),
        ("localhost:8000", "http://other.example", 403),
        ("localhost:8000", "http://localhost:9000", 403),
        ("ops.example", "http://ops.example:9000", 403),
        ("localhost:8000", "null", 403),
        ("[", None, 403),
    ],
)
async def test_host_and_origin_are_checked_everywhere(host, origin, status):
    headers = {"Host": host} | ({"Origin": origin} if origin else {})
    async with client(fg.Flow().dashboard(hosts=["Ops.example"])) as http:
        for path in ("/", "/metrics", "/static/page.js"):
            assert (await http.get(path, headers=headers)).status_code == status
        assert (await http.post("/")).status_code == 405


@pytest.mark.parametrize("name", ["ops.example:8443", "https://Ops.example/flow"])
async def test_a_host_may_be_given_with_its_port_or_as_a_url(name):
    async with client(fg.Flow().dashboard(hosts=name)) as http:
        assert (await http.get("/metrics", headers={"Host": "ops.example:8443"})).status_code == 200


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(fg.PlanError, match="Install flowgraph's ui extra"):
        fg.Flow().dashboard()


async def test_a_password_reaches_neither_the_page_nor_the_metrics():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        flow, url = fg.Flow(), f"redis://me:hunter2@127.0.0.1:{deaf.getsockname()[1]}/"
        flow.source("t", url + "in", {"n": int})
        flow.sink(flow.sql("FROM t"), url + "out")
        running = asyncio.create_task(flow.run())
        while not (shown := (await states(graph(flow)))["graph"])["alerts"]:
            await asyncio.sleep(0.01)
        async with client(flow.dashboard()) as http:
            text = (await http.get("/metrics")).text
        running.cancel()
        await asyncio.wait([running])
    assert 'sink="redis://me:***@' in text
    assert "hunter2" not in text + json.dumps(shown)


async def test_health_fails_for_a_dead_flow():
    async def fail(row):
        raise ValueError("no room")

    flow = fg.Flow()
    numbers = flow.input("numbers", {"n": int})
    flow.sink(flow.sql("FROM numbers"), fail)
    async with client(flow.dashboard()) as http:
        await flow.start()
        assert (await http.get("/healthz")).status_code == 200
        await numbers.send((1,))
        with pytest.raises(ValueError, match="no room"):
            await flow.wait()
        health = await http.get("/healthz")
        assert (health.status_code, health.text) == (503, "failed\n")
        assert "flowgraph_up 0.0" in (await http.get("/metrics")).text


async def test_metrics_are_the_stats_and_names_stay_labels():
    flow, name = fg.Flow(), 'a"} 1 \\ forged{x="'
    numbers = flow.input(name, {"n": int})
    numbers.filter("n > 1").view("line\nforged 1")
    async with flow, client(flow.dashboard()) as http:
        await numbers.send_many([(1,), (2,), ("three",)])
        await flow.sync()
        text, stats = (await http.get("/metrics")).text, flow.stats()
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]

    def found(metric, label):
        return {e.labels[label]: e.value for e in samples if e.name == f"flowgraph_{metric}"}

    assert all(each.name.startswith("flowgraph_") for each in samples)
    assert found("source_accepted_rows_total", "source") == {name: 2}
    assert found("source_rejected_rows_total", "source") == {name: 1}
    assert found("operator_rows_out_total", "id") == {
        str(each.id): each.rows_out for each in stats.operators
    }


async def test_a_page_that_stops_asking_gets_one_merged_frame_later():
    flow, pings = trucks_flow()
    tasks = asyncio.all_tasks()
    async with flow, flow.dashboard().serve(0) as url:
        assert url.startswith("http://127.0.0.1:")
        with pytest.raises(InvalidStatus, match="403"):
            await frames_at(url, origin="http://other.example")
        async with frames_at(url) as page:
            await page.send('["index"]')
            await page.recv()
            for second in range(200):
                await pings.send(ping(second))
                await flow.sync()
            await page.send('["table:entries", "unknown"]')
            [(name, state)] = json.loads(await page.recv())
            assert (name, state["columns"][1]["cells"]) == ("table:entries", ["99", "100"])
            await page.send('["table:entries"]')
            assert await page.recv() == b"[]"
            await page.send("DROP VIEW entries")
            await page.wait_closed()
        assert page.close_code == 1003 and "entries" in flow
    assert asyncio.all_tasks() == tasks


async def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(fg.PlanError, match=f"port {port}.*Choose another port"):
            async with fg.Flow().dashboard().serve(port):
                pass


async def test_run_serves_the_page_until_its_source_ends(tmp_path):
    (script := tmp_path / "count.sql").write_text("CREATE TABLE t (n BIGINT); SELECT sum(n) FROM t")
    command = ["-m", "flowgraph", "run", script, "--source", "t=-", "--ui", "0"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(sys.executable, *command, **pipes)
    try:
        process.stdin.write(b'{"n": 20}\n{"n": 22}\n')
        [url] = re.findall(r"http://127.0.0.1:\d+/", (await process.stderr.readline()).decode())
        async with httpx.AsyncClient(base_url=url, trust_env=False) as http:
            while 'accepted_rows_total{source="t"} 2' not in (await http.get("metrics")).text:
                await asyncio.sleep(0.05)
            assert (await http.get("healthz")).status_code == 200
    finally:
        process.stdin.close()
        out, _ = await process.communicate()
    assert process.returncode == 0 and b"42" in out
