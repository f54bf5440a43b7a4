"""The webhook sink, against a server that answers as it is told to."""

import asyncio
import json
import logging
import threading
import time
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

import flowgraph as fg
from flowgraph.core.errors import ConnectorError, PlanError
from tests.servers.support import until


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = SimpleNamespace(path=self.path, headers=self.headers, body=body, at=time.time())
        self.server.requests.append(request)
        status, headers = next(self.server.answers, (200, {}))
        if status in ("drop", "hang"):
            self.close_connection = True
            self.rfile.read(status == "hang")
            return
        echo = f"{self.path} {self.headers['authorization']}".encode()
        self.send_response(status)
        for name, value in {**headers, "content-length": len(echo)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(echo)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.requests, made.answers = [], iter(())
        made.url = f"http://127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        yield made
        made.shutdown()


def posting(url, count=2, **options):
    flow = fg.Flow()
    flow.source("t", {"n": list(range(count))})
    flow.sink(flow.sql("SELECT n FROM t"), url, **options)
    return flow


async def test_rows_are_posted_in_order_alone_or_in_arrays(server):
    await posting(f"{server.url}/hook?header.X-Team=a&query=Code%3D1", bearer_token="abc").run()
    await posting(server.url.replace("//", "//me:p%40ss@"), 3, batch=2).run()
    first, *_, last = requests = server.requests
    assert [each.body for each in requests] == [
        {"n": 0},
        {"n": 1},
        [{"n": 0}, {"n": 1}],
        [{"n": 2}],
    ]
    assert (first.path, first.headers["x-team"]) == ("/hook?Code=1", "a")
    assert first.headers["authorization"] == "Bearer abc"
    assert last.headers["authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"


async def test_a_request_is_repeated_under_one_key_until_it_gets_through(server):
    failures = [
        (429, {"retry-after": "1"}),
        (503, {"retry-after": "soon"}),
        ("drop", {}),
        ("hang", {}),
    ]
    server.answers = iter(failures)
    await (flow := posting(server.url, timeout="500ms")).run()
    requests = server.requests
    assert [each.body["n"] for each in requests] == [0, 0, 0, 0, 0, 1]
    assert len({each.headers["idempotency-key"] for each in requests}) == 2
    assert requests[1].at - requests[0].at >= 1
    assert [(each.retries, each.error) for each in flow.stats().sinks.values()] == [(4, None)]


@pytest.mark.parametrize(
    ("status", "attempts", "complaint"),
    [(404, 1, "404 Not Found"), (307, 1, "Redirects are not followed"), (500, 2, "attempt 2.*500")],
)
async def test_a_lasting_refusal_is_an_error_without_secrets(
    server, caplog, status, attempts, complaint
):
    caplog.set_level(logging.DEBUG)
    server.answers = iter([(status, {"location": f"{server.url}/elsewhere"})] * 5)
    flow = posting(f"{server.url}/hidden-path", bearer_token="hidden-token", attempts=2)
    with pytest.raises(ConnectorError, match=complaint) as raised:
        await flow.run()
    assert [each.path for each in server.requests] == ["/hidden-path"] * attempts
    assert "hidden" not in f"{raised.value} {caplog.text} {flow.stats()}"


async def test_a_long_retry_after_does_not_hold_up_a_cancellation(server):
    server.answers = iter([(503, {"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"})])
    running = asyncio.create_task(posting(server.url).run())
    await until(lambda: server.requests)
    await asyncio.sleep(0.2)
    running.cancel()
    await asyncio.wait([running], timeout=3)
    assert running.cancelled()
    assert len(server.requests) == 1


def test_a_header_cannot_hold_another(server):
    with pytest.raises(PlanError, match="printable ASCII"):
        posting(server.url, **{"header.x": "a\r\nhost: b"})
