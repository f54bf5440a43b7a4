"""Panels as plain HTML, which a saved notebook keeps and any viewer shows."""

import base64
import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from html import escape
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from flowgraph.core.text import spell
from flowgraph.live.feed import Panel, State

_WIDTH, _HEIGHT = 720, 420
_COLOURS = ("#3b82f6", "#f59e0b", "#10b981", "#ec4899", "#8b5cf6", "#06b6d4")
_GREY = "#8892a0"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def still(panel: Panel) -> str:
    states = {feed.state["kind"]: feed.state for feed in panel.feeds if feed.state}
    if "problem" in states:
        return f"<p>{escape(states['problem']['text'])}</p>"
    if "outline" in states:
        return _map(states["outline"], states.get("shade"), states.get("traffic"))
    [(kind, state)] = states.items()
    return {"table": _rows, "bars": _bars, "lines": _lines, "graph": _graph}[kind](state)


def _heading(title: str, note: str) -> str:
    return f"<p><b>{escape(title)}</b> &nbsp;{escape(note)}</p>"


def _table(names: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    head = "".join(f"<th>{escape(name)}</th>" for name in names)
    body = "".join(
        f"<tr>{''.join(f'<td>{escape(spell(cell))}</td>' for cell in row)}</tr>" for row in rows
    )
    # The classes keep Jupyter from reading dollar signs as mathematics.
    marks = 'class="tex2jax_ignore mathjax_ignore"'
    return f"<table {marks}><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _rows(state: State) -> str:
    columns = state["columns"]
    rows = zip(*(each["cells"] for each in columns), strict=True)
    names = (each["name"] for each in columns)
    return _heading(state["title"], state["note"]) + _table(names, rows)


def _graph(state: State) -> str:
    rows = (
        (e["id"], e["kind"], e["detail"], list(e["inputs"]), f"{e['rows']:,}", e["stateRows"])
        for e in state["nodes"]
    )
    names = "id", "operator", "detail", "inputs", "rows", "state"
    return _heading("flow", f"{state['read']:,} rows read") + _table(names, rows)


def _picture(height: float, marks: Iterable[str], alt: str) -> str:
    """As an image, since viewers strip SVG elements."""
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height:.0f}" '
        f'font-family="sans-serif" font-size="12" fill="{_GREY}">{"".join(marks)}</svg>'
    )
    source = base64.b64encode(svg.encode()).decode()
    return f'<img alt="{alt}" src="data:image/svg+xml;base64,{source}">'


def _text(x: float, y: float, text: str, anchor: str = "start", colour: str = _GREY) -> str:
    shown = escape("".join(filter(str.isprintable, text[:32])))
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{shown}</text>'


def _bars(state: State) -> str:
    sizes = [abs(each) if math.isfinite(each) else 0 for each in state["values"]]
    scale, marks = 420 / (max(sizes, default=0) or 1), []
    for row, (label, value) in enumerate(zip(state["labels"], state["values"], strict=True)):
        y, width, colour = 22 * row, sizes[row] * scale, _COLOURS[3 * (value < 0)]
        marks += [_text(200, y + 14, label, "end"), _text(216 + width, y + 14, f"{value:,.6g}")]
        marks += [f'<rect x="210" y="{y + 3}" width="{width:.0f}" height="14" fill="{colour}"/>']
    return _heading(state["title"], state["note"]) + _picture(22 * len(sizes), marks, "Bars")


def _lines(state: State) -> str:
    xs, marks = np.array(state["x"]), []
    ys = np.array([each["values"] for each in state["series"]])
    if len(known := ys[np.isfinite(ys)]):
        low, high = known.min(), known.max()
        across = 70 + 640 * (xs - xs[0]) / (xs[-1] - xs[0] or 1)
        for number, (line, heights) in enumerate(zip(state["series"], ys, strict=True)):
            shares = (heights / 2 - low / 2) / (high / 2 - low / 2 or 1)  # Halves cannot overflow.
            points = np.column_stack([across, 200 - 170 * shares])
            path, colour = _path(points[np.isfinite(heights)]), _COLOURS[number % len(_COLOURS)]
            marks += [f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="2"/>']
            marks += [_text(70 + 108 * number, 12, line["name"][:16], colour=colour)]
        ends = [_EPOCH + timedelta(seconds=x) if state["isTime"] else x for x in xs[[0, -1]]]
        marks += [_text(60, 34, f"{high:,.4g}", "end"), _text(60, 204, f"{low:,.4g}", "end")]
        marks += [_text(70, 222, spell(ends[0])), _text(710, 222, spell(ends[1]), "end")]
    return _heading(state["title"], state["note"]) + _picture(228, marks, "Lines")


def _path(points: NDArray[np.float64]) -> str:
    """In whole pixels, each once."""
    pixels = np.rint(points).astype(np.int64)
    moved = np.diff(pixels, axis=0, prepend=pixels[:1] + 1).any(axis=1)
    return "M" + " ".join(map(str, pixels[moved].ravel().tolist())) + "h0" if len(pixels) else ""


def _map(outline: State, shade: State | None, traffic: State | None) -> str:
    trucks = np.reshape(traffic["places"] if traffic else [], (-1, 2))
    # The regions seldom change, and are most of the work.
    if "drawn" not in outline or not outline["members"]:
        outline["drawn"] = _regions(outline, trucks)
    place, paths = outline["drawn"]
    shades = np.full(len(paths), np.nan)
    values: Sequence[float] = shade["values"][: len(paths)] if shade else []
    shades[: len(values)] = values
    shades[~np.isfinite(shades)] = 0
    levels = 0.06 + 0.8 * np.sqrt(abs(shades) / (abs(shades).max(initial=0) or 1))
    width = 0.6 if len(paths) < 500 else 0.1
    marks = [
        f'<path d="{path}" fill="{_COLOURS[3 * int(value < 0)]}" fill-opacity="{level:.2f}"/>'
        for path, value, level in zip(paths, shades, levels, strict=True)
    ]
    marks = [f'<g stroke="{_GREY}" stroke-width="{width}" fill-rule="evenodd">', *marks, "</g>"]
    dots = "".join(f"M{x:.0f} {y:.0f}h0" for x, y in place(trucks))
    marks += [f'<path d="{dots}" stroke="{_COLOURS[1]}" stroke-width="4" stroke-linecap="round"/>']
    note = f"shaded by {shade['title']}" if shade else ""
    return _heading(f"{len(paths):,} regions", note) + _picture(_HEIGHT, marks, "A map")


def _regions(outline: State, trucks: NDArray[np.float64]) -> Any:
    members = [
        [
            (part[0], np.reshape(line, (-1, 2)).cumsum(axis=0) / outline["stepsADegree"])
            for part in msgspec.json.decode(member)
            for line in part[1:]
        ]
        for member in outline["members"]
    ]
    points = np.concatenate([trucks, *(line for member in members for _, line in member)])
    low, high = (
        (points.min(axis=0), points.max(axis=0)) if len(points) else ((-180, -90), (180, 90))
    )
    middle = np.add(low, high) / 2
    squeeze = np.array([max(math.cos(math.radians(middle[1])), 0.1), -1])
    size = np.array([_WIDTH, _HEIGHT])
    scale = 0.96 * (size / np.maximum(abs(np.subtract(high, low) * squeeze), 1e-4)).min()

    def place(degrees: NDArray[np.float64]) -> Any:
        return (degrees - middle) * squeeze * scale + size / 2

    # A line goes there and back, so that it holds no area to fill.
    drawn = (
        (place(line if dimension == 2 else np.vstack([line, line[::-1]])) for dimension, line in e)
        for e in members
    )
    return place, ["".join(map(_path, lines)) for lines in drawn]
