"""A view as lines over time, or as bars."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.order import SortKey, to_words
from flowgraph.core.types import FLOAT
from flowgraph.live.feed import Feed, Look, Panel, State
from flowgraph.live.reading import (
    current,
    floats,
    is_quantity,
    is_time,
    look_at,
    mishap,
    number_column,
    order_of,
    place_of,
    texts,
)
from flowgraph.live.table import extent

if TYPE_CHECKING:
    from flowgraph.api import View

_KINDS = ("line", "bar")
_BARS, _LINES, _POINTS, _ROWS_OF_LINES = 20, 6, 600, 30_000


def chart(
    view: "View",
    x: str | None = None,
    y: str | Sequence[str] | None = None,
    by: str | None = None,
    kind: str | None = None,
) -> Panel:
    plot = Plot.of(view, x, y, by, kind)

    def look() -> Look:
        nonlocal plot
        if (now := current(view)) is not plot.view or now.schema is not plot.schema:
            plot = Plot.of(now, x, y, by, kind)
        if plot.kind == "bar":
            order = order_of(now) or [SortKey(plot.ys[0], descending=True)]
            return look_at(now, _BARS, partial(plot.bars, now.count), order)
        return look_at(now, _ROWS_OF_LINES, plot.lines, [SortKey(plot.x, descending=True)])

    return Panel("chart", (Feed(look),), view._run)


def suits_a_chart(view: "View") -> bool:
    """Whether one would say about as much as the table."""
    try:
        plot = Plot.of(view, None, None, None, None)
    except PlanError:
        return False
    types = view.schema.types
    if plot.kind == "bar":
        return len(types) == 2 and not view.grows
    return len(types) <= 3 and is_time(types[plot.x]) and is_quantity(types[-1])


@dataclass(frozen=True)
class Plot:
    view: "View"
    schema: pa.Schema
    kind: str
    x: int
    ys: list[int]
    by: int | None

    @staticmethod
    def of(
        view: "View", x: str | None, y: str | Sequence[str] | None, by: str | None, kind: str | None
    ) -> "Plot":
        types = view.schema.types
        times = (at for at, each in enumerate(types) if is_time(each))
        across = next(times, 0) if x is None else place_of(view, "x", x)
        split = None if by is None else place_of(view, "by", by)
        names = [y] if y is None or isinstance(y, str) else list(y)
        ys = [number_column(view, "y", each, (across, split)) for each in names or [None]]
        has_scale = is_time(types[across]) or is_quantity(types[across])
        is_ranking = any(key.column != across for key in order_of(view)[:1])
        is_series = is_time(types[across]) or (has_scale and x is not None)
        kind = kind or ("line" if by or len(ys) > 1 or (is_series and not is_ranking) else "bar")
        if kind not in _KINDS:
            raise PlanError(f"plot: kind={kind} is unknown. {suggest(str(kind), _KINDS)}")
        if kind == "line" and not has_scale:
            name = view.schema.names[across]
            raise PlanError(f"plot: a line needs times or numbers for x, not {name}. Name x=.")
        if kind == "bar" and (by or len(ys) > 1):
            raise PlanError("plot: bars show one column. Give one y and no by, or a time for x.")
        if by and len(ys) > 1:
            raise PlanError("plot: by makes a line for each of its values. Give it one y.")
        return Plot(view, view.schema, kind, across, ys, split)

    def bars(self, count: int, rows: Batch) -> State:
        view, [y] = self.view, self.ys
        note = f"{view.schema.names[y]} by {view.schema.names[self.x]}"
        note += f" · {extent(view, count, rows.size)}" * (count > rows.size)
        return {
            "kind": "bars",
            "title": view.name,
            "note": note + mishap(view),
            "labels": texts(rows.column(self.x)),
            "values": floats(rows.column(y)).tolist(),
        }

    def lines(self, rows: Batch) -> State:
        view, names = self.view, self.view.schema.names
        xs = floats(rows.column(self.x))
        distinct = np.unique(xs[np.isfinite(xs)])
        by, points = self._split(len(distinct) < np.isfinite(xs).sum()), distinct[-_POINTS:]
        shown = np.isin(xs, points)
        rows, places = rows.filter(shown), points.searchsorted(xs[shown])
        note = ", ".join(names[each] for each in self.ys)
        if by is None:
            lines = [(names[y], floats(rows.column(y)), places) for y in self.ys]
        else:
            keys, ys = rows.column(by), floats(rows.column(self.ys[0]))
            valid = arrays.validity(keys)
            words = to_words(keys) if valid is None else np.where(valid, to_words(keys), 2**63 - 1)
            groups, firsts = np.unique(words, return_index=True)
            labels = texts(keys.take(firsts[:_LINES]))
            lines = [
                (label, ys[words == group], places[words == group])
                for label, group in zip(labels, groups, strict=False)
            ]
            note += f" by {names[by]}"
            note += f" · first {_LINES} of {len(groups):,}" if len(groups) > _LINES else ""
        series, note = [], note + mishap(view)
        for name, heights, at in lines:
            line = np.full(len(points), np.nan)
            line[at] = heights
            series.append({"name": name, "values": line.tolist()})
        scale = {"isTime": is_time(view.schema.types[self.x]), "x": points.tolist()}
        return {"kind": "lines", "title": view.name, "note": note, "series": series} | scale

    def _split(self, x_repeats: bool) -> int | None:
        """Rows that share an x are told apart by some other column."""
        if self.by is not None or not x_repeats or len(self.ys) > 1:
            return self.by
        types = enumerate(self.view.schema.types)
        spare = (at for at, each in types if at not in (self.x, *self.ys) and each != FLOAT)
        return next((at for at in spare if not is_time(self.view.schema.types[at])), None)
