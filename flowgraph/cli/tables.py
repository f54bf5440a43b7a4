"""Views as tables in a terminal. Users' text only ever reaches rich as `Text`, never as markup."""

from collections.abc import Sequence
from io import TextIOWrapper
from itertools import accumulate
from typing import Any

from msgspec.structs import astuple
from rich import box
from rich.cells import cell_len
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from flowgraph.api import View
from flowgraph.core.text import counted, inert, spell
from flowgraph.core.types import is_number

_WIDEST_CELL = 40
_GAP = 3


class Screen(Console):
    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False)
        if isinstance(self.file, TextIOWrapper):
            self.file.reconfigure(errors="replace")  # Not every terminal has every character.
        if not self.is_terminal:
            self.width = 1_000_000  # A file or a pipe has no edge to cut at.

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


def shown_rows(view: View, limit: int) -> list[tuple[Any, ...]]:
    """The newest rows of a view that grows, and the first of any other."""
    return [astuple(row) for row in (view.tail(limit) if view.grows else view.head(limit))]


def view_table(view: View, limit: int, screen: Screen) -> Group:
    """Some of the view's rows, under a heading that says what is left out."""
    rows = shown_rows(view, limit)
    lines = [[_cell(value) for value in row] for row in (view.schema.names, *rows)]
    if screen.is_terminal:
        lines = _fit(lines, screen.width)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
    for name, field in zip(lines[0], view.schema, strict=False):
        table.add_column(name, justify="right" if is_number(field.type) else "left", no_wrap=True)
    for line in lines[1:]:
        table.add_row(*line)

    extent = counted(view.count, "row")
    if len(rows) < view.count:
        extent = f"{'last' if view.grows else 'first'} {len(rows):,} of {extent}"
    if len(lines[0]) < len(view.schema):
        extent += f", {len(lines[0])} of {len(view.schema)} columns"
    return Group(Text.assemble((inert(view.name), "bold cyan"), (f"  {extent}", "dim")), table, "")


def _cell(value: object) -> Text:
    return Text(spell(value), "dim" if value is None else "")


def _fit(lines: Sequence[list[Text]], width: int) -> list[list[Text]]:
    """Shorten long cells and drop the last columns, rather than squeeze all to a few letters."""
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*lines, strict=True)]
    if sum(widths) + _GAP * (len(widths) - 1) <= width:
        return list(lines)
    for line in lines:
        for cell in line:
            cell.truncate(_WIDEST_CELL, overflow="ellipsis")
    edges = accumulate(min(each, _WIDEST_CELL) + _GAP for each in widths)
    fitting = max(1, sum(edge - _GAP <= width for edge in edges))
    return [line[:fitting] for line in lines]
