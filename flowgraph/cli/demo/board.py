"""The demo's screen: a map, and as many of the views beside it as there is room for."""

from collections.abc import Sequence

import numpy as np
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from flowgraph.api import Flow
from flowgraph.cli.demo.chart import Chart, Mark
from flowgraph.cli.demo.fleet import PING_EVERY, Fleet
from flowgraph.cli.tables import Screen, shown_rows

RANKINGS = {
    "inflow": ("Net inflow", "{}", "magenta"),
    "busiest": ("Busiest towns", "{}", "green"),
    "speeds": ("Speeds on entry", "{}", "yellow"),
    "traffic": ("Mean speed, by 5 minutes", "From {:%H:%M}", "cyan"),
    "farthest": ("Farthest driven", "Truck {}", "blue"),
}
"""For each view of a label and a number: its title, the label's form, and its bars' colour."""
CREDIT = "Towns: © Instituto Geográfico Nacional (ign.es), CC BY 4.0, by way of es-atlas"
DRIVING = Mark("•", "yellow", "driving")
UNLOADING = Mark("▪", "blue", "unloading")
ENTERING = Mark("◆", "bold bright_green", "entering")

_PANEL, _LABEL, _NUMBER, _GAP = 38, 22, 6, 3
_SMALLEST_MAP = 34
_LINES_AROUND = 4
"""The heading, the line under it, the credit, and the prompt that follows the last picture."""


def board(flow: Flow, fleet: Fleet, chart: Chart, screen: Screen) -> RenderableType:
    width, height = screen.size if screen.is_terminal else (0, 24)
    columns = 1 if 0 < width < 2 * (_PANEL + _GAP) + _SMALLEST_MAP else 2
    deep = 4 if columns == 1 else 3
    rows = min(10, max(1, (height - _LINES_AROUND + 1) // deep - 2))
    panels = [_entries(flow, rows), *(_ranking(flow, name, rows) for name in RANKINGS)]
    cells = [Text("\n\n").join(panels[at::columns][:deep]) for at in range(columns)]

    body = Table.grid(padding=(0, _GAP))
    if (room := width - columns * (_PANEL + _GAP)) >= _SMALLEST_MAP:
        lines = deep * (rows + 2) - 1
        room = min(room, 5 * lines // 2)  # The towns would not fill a wider map.
        body.add_column(width=room, no_wrap=True)
        cells.insert(0, _map(flow, fleet, chart, room, lines))
    for _ in range(columns):
        body.add_column(width=_PANEL, no_wrap=True)
    body.add_row(*cells)
    return Group(_heading(flow, fleet), "", body, Text(CREDIT, "dim", no_wrap=True))


def _heading(flow: Flow, fleet: Fleet) -> Text:
    return Text.assemble(
        (" flowgraph ", "bold reverse cyan"),
        f" {len(fleet.places)} trucks around Madrid   ",
        (f"{fleet.now:%H:%M}", "bold"),
        f"   {flow.stats().sources['pings'].accepted:,} pings",
        f"   {flow['entries'].count:,} entries",
        no_wrap=True,
    )


def _map(flow: Flow, fleet: Fleet, chart: Chart, width: int, height: int) -> Text:
    recent = (row for row in flow["entries"].tail(50) if row.ts > fleet.now - 3 * PING_EVERY)
    marks = {
        UNLOADING: fleet.places[~fleet.on_road],
        DRIVING: fleet.places[fleet.on_road],
        ENTERING: np.array([(row.lon, row.lat) for row in recent]).reshape(-1, 2),
    }
    return chart.draw(marks, width, height)


def _entries(flow: Flow, rows: int) -> Text:
    # Each truck's entries come at once and in order, but not in order with those of the others.
    latest = sorted(flow["entries"].tail(50), reverse=True)[:rows]
    lines = [
        Text.assemble((f"{row.ts:%H:%M:%S} ", "dim"), _fitted(row.town, 25), f"{row.truck:>4}")
        for row in latest
    ]
    return _panel("Latest entries", "truck", lines, rows)


def _ranking(flow: Flow, name: str, rows: int) -> Text:
    title, form, colour = RANKINGS[name]
    shown = shown_rows(flow[name], rows)
    full = max([1, *(number for _, number in shown)])
    lines = []
    for label, number in shown:
        halves = round(2 * (_PANEL - _LABEL - _NUMBER - 1) * max(0, number) / full)
        figure = f"{number:.1f}" if isinstance(number, float) else f"{number:,}"
        bar = "━" * (halves // 2) + "╸" * (halves % 2)
        label = _fitted(form.format(label), _LABEL)
        lines.append(Text.assemble(label, (f"{figure:>{_NUMBER}} ", "bold"), (bar, colour)))
    return _panel(title, flow[name].schema.names[1], lines, rows)


def _panel(title: str, unit: str, lines: Sequence[Text], rows: int) -> Text:
    rule = "─" * (_PANEL - len(title) - len(unit) - 2)
    heading = Text.assemble((title, "bold cyan"), (f" {rule} {unit}", "dim"))
    blanks = [Text()] * (rows - len(lines))  # The layout stays still while the tables fill.
    return Text("\n").join([heading, *lines, *blanks])


def _fitted(label: str, width: int) -> Text:
    text = Text(label)
    text.truncate(width, overflow="ellipsis", pad=True)
    return text
