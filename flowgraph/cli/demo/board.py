"""The demo's screen: six views, and a map where there is room."""

from datetime import datetime

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from flowgraph.api import Flow, View
from flowgraph.cli.demo.chart import Chart
from flowgraph.cli.demo.fleet import Fleet
from flowgraph.cli.tables import Screen, shown_rows
from flowgraph.core.types import is_number

TITLES = {
    "entries": "Latest entries",
    "inflow": "Net inflow",
    "busiest": "Busiest towns",
    "speeds": "Speeds on entry",
    "traffic": "Traffic, in 5-minute windows",
    "farthest": "Farthest driven",
}
CREDIT = "Towns: © Instituto Geográfico Nacional (ign.es), CC BY 4.0, by way of es-atlas"
_TABLES_WIDTH = 78
_SMALLEST_MAP = 36


def board(flow: Flow, fleet: Fleet, chart: Chart, screen: Screen) -> RenderableType:
    rows = min(10, max(1, (screen.height - 6) // 3 - 3)) if screen.is_terminal else 5
    tables = [_table(title, flow[name], rows) for name, title in TITLES.items()]
    grid = Table.grid(padding=(1, 4))
    grid.add_column(width=40)
    grid.add_column(width=34)
    for pair in zip(tables[::2], tables[1::2], strict=True):
        grid.add_row(*pair)

    body = Table.grid(padding=(0, 2))
    room = screen.width - _TABLES_WIDTH - 2
    has_map = screen.is_terminal and room >= _SMALLEST_MAP
    body.add_row(grid, *([chart.draw(fleet.places, room, 3 * rows + 8)] if has_map else []))
    heading = Text.assemble(
        (" flowgraph ", "bold reverse cyan"),
        f" {len(fleet.places)} trucks around Madrid  ",
        (f"{fleet.now:%H:%M}", "bold"),
        f"  {flow.stats().sources['pings'].accepted:,} pings",
        f"  {flow['entries'].count:,} entries",
    )
    return Group(heading, "", body, Text(CREDIT, "dim"))


def _table(title: str, view: View, rows: int) -> Group:
    table = Table(box=None, expand=True, pad_edge=False, header_style="dim")
    for field in view.schema:
        table.add_column(
            "time" if field.name == "ts" else field.name,
            justify="right" if is_number(field.type) else "left",
            ratio=1 if field.name == "town" else None,
            no_wrap=True,
        )
    shown = shown_rows(view, rows)
    for row in shown:
        table.add_row(*map(_cell, row))
    for _ in range(rows - len(shown)):  # The layout stays still while the tables fill.
        table.add_row()
    return Group(Text(title, "bold cyan"), table)


def _cell(value: object) -> Text:
    match value:
        case datetime():
            return Text(f"{value:%H:%M:%S}", "dim")
        case float():
            return Text(f"{value:.1f}", "green")
        case int():
            return Text(f"{value:,}", "green")
    return Text(str(value))
