"""A view's leading or newest rows."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from flowgraph.core.batch import Batch
from flowgraph.core.text import counted
from flowgraph.live.feed import Feed, Look, Panel, State
from flowgraph.live.reading import (
    current,
    is_quantity,
    is_time,
    look_at,
    mishap,
    order_of,
    spelled,
    values,
)

if TYPE_CHECKING:
    from flowgraph.api import View

_ROWS = 30


def table(view: "View") -> Panel:
    return Panel("table", (Feed(lambda: _look(current(view))),), view._run)


def extent(view: "View", count: int, shown: int) -> str:
    """What part of the view is shown."""
    whole = counted(count, "row") + (f" since {view.since:%H:%M:%S} UTC" if view.since else "")
    return whole if shown >= count else f"{'newest' if view.grows else 'first'} {shown} of {whole}"


def _look(view: "View") -> Look:
    count = view.count

    def make(rows: Batch) -> State:
        rows = rows.take(np.arange(rows.size)[::-1].copy()) if view.grows else rows
        columns = [
            {
                "name": each.name,
                "isNumber": is_quantity(each.type),
                "isTime": is_time(each.type),
                "cells": _cells(column),
            }
            for each, column in zip(view.schema, rows.columns(), strict=False)
        ]
        note = extent(view, count, rows.size) + mishap(view)
        return {"kind": "table", "title": view.name, "note": note, "columns": columns}

    return look_at(view, _ROWS, make, order_of(view))


def _cells(column: pa.Array) -> list[float | str | None]:
    """Floats stay numbers, for the browser to align. An integer may be too long for its numbers."""
    return [
        each if each is None or (type(each) is float and math.isfinite(each)) else spelled(each)
        for each in values(column)
    ]
