"""The ways of watching a flow. Each loads what it needs only when it is called."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

from flowgraph.spatial.coordinates import import_extra

if TYPE_CHECKING:
    from flowgraph.api.flow import Flow
    from flowgraph.api.table import Table
    from flowgraph.live.dashboard import Dashboard
    from flowgraph.live.feed import Panel
    from flowgraph.spatial.geoset import GeoSet


class Showing:
    def show_map(
        self,
        regions: "GeoSet | Table | str | None" = None,
        *,
        shade: "Table | str | None" = None,
        by: str | None = None,
        on: str | None = None,
        trucks: "Table | str | None" = None,
        key: str | None = None,
        basemap: str | None = None,
        credit: str = "",
    ) -> "Panel":
        """A live map for a notebook: the regions, keys and events of the flow's `crossings`.

        `shade` is a view whose column `by` colours the region that its column `on` names.
        `trucks` is a view of positions to draw instead, by `key`. `basemap` is a URL of tiles.
        """
        from flowgraph.live.map import flow_map

        return flow_map(cast("Flow", self), regions, shade, by, on, trucks, key, basemap, credit)

    def dashboard(self, title: str = "", *, hosts: Iterable[str] = (), **map_: Any) -> "Dashboard":
        """A read-only page, as an ASGI app. Further options are those of `show_map`.

        It answers to localhost, to addresses, and to the names in `hosts`.
        """
        for module in ("starlette", "uvicorn", "websockets", "prometheus_client"):
            import_extra(module, "The dashboard", "ui")
        from flowgraph.live.dashboard import Dashboard

        return Dashboard(cast("Flow", self), title, hosts, map_)

    def _ipython_display_(self) -> None:
        from flowgraph.live.graph import graph

        graph(cast("Flow", self))._ipython_display_(self)
