"""A flow as one read-only page: an ASGI app."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from time import monotonic
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec
import prometheus_client
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketClose, WebSocketDisconnect

from flowgraph.core.errors import PlanError
from flowgraph.live import STATIC
from flowgraph.live.chart import chart, suits_a_chart
from flowgraph.live.feed import FRAME_SECONDS, Feed, Look, Panel, State
from flowgraph.live.graph import graph
from flowgraph.live.guard import host_name, refusal
from flowgraph.live.metrics import Figures
from flowgraph.live.scene import Scene
from flowgraph.live.table import table

if TYPE_CHECKING:
    from flowgraph.api import Flow

_LONGEST_REQUEST = 65_536
_WANTED = msgspec.json.Decoder(list[str])


class Dashboard:
    """It must be served on the flow's own loop."""

    def __init__(
        self, flow: "Flow", title: str, hosts: Iterable[str], map_options: Mapping[str, Any]
    ) -> None:
        self._flow, self._title, self._map_options = flow, title, map_options
        self._hosts = {host_name(each) for each in ([hosts] if isinstance(hosts, str) else hosts)}
        self._panels = {
            "index": Panel("index", (Feed(self._look_at_views),)),
            "graph": graph(flow),
            "rejected": table(flow.rejected),
            "errors": table(flow.errors),
        }
        self._of_views: dict[str, Panel] = {}
        if map_options:
            self._panels["map"] = flow.show_map(**map_options)
        self._app = Starlette(
            routes=[
                Route("/", self._page),
                Route("/metrics", self._metrics),
                Route("/healthz", self._health),
                WebSocketRoute("/frames", self._frames),
                Mount("/static", StaticFiles(directory=STATIC)),
            ]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app: Callable[..., Any] = self._app
        if scope["type"] != "lifespan" and (why := refusal(Headers(scope=scope), self._hosts)):
            app = PlainTextResponse(why, 403) if scope["type"] == "http" else WebSocketClose(1008)
        await app(scope, receive, send)

    @contextlib.asynccontextmanager
    async def serve(self, port: int = 8000, host: str = "127.0.0.1") -> AsyncIterator[str]:
        """Serve it on the caller's loop for as long as the block runs. Gives its URL."""
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server((host, port), family=family)
        except (OSError, OverflowError) as error:
            raise PlanError(
                f"The page cannot be served at {host}, port {port}: {error}. Choose another port, "
                "or 0 for any that is free."
            ) from None
        config = uvicorn.Config(
            self,
            lifespan="off",
            log_config=None,
            access_log=False,
            ws="websockets-sansio",
            ws_max_size=_LONGEST_REQUEST,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=1,
        )
        if host not in ("localhost", "127.0.0.1", "::1"):
            self._hosts.add(host.lower())
        with listener:
            server = _Server(config)
            serving = asyncio.create_task(server.serve([listener]))
            try:
                yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
            finally:
                server.should_exit = True
                await serving

    async def _page(self, _: Request) -> Response:
        tiles = urlsplit(self._map_options.get("basemap") or "").netloc.replace("{s}", "*")
        policy = f"default-src 'self'; img-src 'self' data: {tiles}; frame-ancestors 'self'"
        return FileResponse(STATIC / "index.html", headers={"Content-Security-Policy": policy})

    async def _metrics(self, _: Request) -> Response:
        figures = Figures(self._flow.stats(), self._flow.errors.count)
        text = prometheus_client.generate_latest(figures)
        return Response(text, media_type="text/plain; version=0.0.4")

    async def _health(self, _: Request) -> Response:
        status = self._flow.stats().status
        return PlainTextResponse(f"{status}\n", 200 if status == "running" else 503)

    async def _frames(self, page: WebSocket) -> None:
        """The page names the panels in sight when it has drawn a frame, and so gets the next."""
        await page.accept()
        sent: dict[Feed, bytes] = {}
        with contextlib.suppress(WebSocketDisconnect):
            while (message := await page.receive())["type"] == "websocket.receive":
                due = monotonic() + FRAME_SECONDS
                try:
                    wanted = _WANTED.decode(message.get("text") or "")
                except msgspec.DecodeError:
                    await page.close(1003)
                    return
                await page.send_bytes(self._frame({*wanted}, sent))
                await asyncio.sleep(due - monotonic())

    def _frame(self, wanted: set[str], sent: dict[Feed, bytes]) -> bytes:
        """What has changed since it was `sent`."""
        changes, before = [], sent.copy()
        sent.clear()
        for name, panel in (self._panels | self._of_views).items():
            for feed in panel.feeds:
                sent[feed] = before.get(feed, b"")
                if name in wanted:
                    feed.poll()
                    if feed.json != sent[feed]:
                        sent[feed] = feed.json
                        changes.append((name, msgspec.Raw(feed.json)))
        return msgspec.json.encode(changes)

    def _look_at_views(self) -> Look:
        views = list(self._flow.views.values())
        return Look([each._query for each in views], self._index)

    def _index(self) -> State:
        """Make the panels of the views that there are now, and list them."""
        flow, self._of_views = self._flow, {}
        for name, view in flow.views.items():
            self._of_views[f"table:{name}"] = table(view)
            if suits_a_chart(view):
                self._of_views[f"chart:{name}"] = chart(view)
        if "map" not in self._panels and Scene.find(flow):
            self._panels["map"] = flow.show_map()
        views = [
            {"name": name, "hasChart": f"chart:{name}" in self._of_views, "width": len(view.schema)}
            for name, view in flow.views.items()
        ]
        return {"title": self._title, "hasMap": "map" in self._panels, "views": views}


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the host's."""
        yield
