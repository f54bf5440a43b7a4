"""Reading a view for a picture: references are taken on the loop, and the work is done later."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.order import SortKey, rough_words, sort, total_order
from flowgraph.core.pyvalues import python_values
from flowgraph.core.text import spell
from flowgraph.core.types import DATE, FLOAT, INTEGER, TIMESTAMP
from flowgraph.live.feed import Look, State
from flowgraph.runtime.content import Log
from flowgraph.runtime.spill.buckets import consolidated, disk_of, netted

if TYPE_CHECKING:
    from flowgraph.api import View

_FEW_CELLS = 16_384
_LONGEST_TEXT = 300


def current(view: "View") -> "View":
    """The view that now has its name, so that a picture follows CREATE OR REPLACE."""
    flow = view._flow  # None for rejected rows and errors.
    return flow[view.name] if flow and view.name in flow else view


def order_of(view: "View") -> Sequence[SortKey]:
    return view._query.order if view._query else ()


def look_at(
    view: "View", most: int, make: Callable[[Batch], State], order: Sequence[SortKey] | None = None
) -> Look:
    """`make` gets the newest rows of a view that grows, and the first in `order` of any other.

    With no order it gets all, weighted, unless they are too many for memory.
    """
    with view._run.sequencer.publishing:
        if isinstance(content := view._published.content, Log):
            parts, version, order = content.read(most), (content, content.count), None
        else:
            parts = list(content.parts)
            version = content, parts[-1]  # type: ignore[assignment]

    def read() -> Batch:
        if not disk_of(parts):
            return consolidated(parts) if order is None else first(consolidated(parts), order, most)
        leading = partial(first, order=order or (), limit=most)
        pieces = map(leading, netted(parts))
        return reduce(lambda *both: leading(Batch.concat(both)), pieces, parts[0].slice(0, 0))

    is_slow = sum(each.size for each in parts) * len(view.schema) > _FEW_CELLS
    return Look((version, mishap(view)), lambda: make(read()), is_slow)


def mishap(view: "View") -> str:
    """Why it stands still, as the end of a note."""
    if view._flow and view.name not in view._flow:
        return " · dropped"
    return " · the flow has failed" if view._run.engine and view._run.engine.error else ""


def first(rows: Batch, order: Sequence[SortKey], limit: int) -> Batch:
    """The leading rows, without sorting the others. Ties go by all columns, so they stay put."""
    keys = total_order(order, rows.width)
    if rows.size > limit:
        words = rough_words(rows.column(keys[0].column), keys[0])
        rows = rows.filter(words <= np.partition(words, limit - 1)[limit - 1])
    rows = sort(rows, keys).slice(0, limit)
    return rows.take(np.arange(rows.size).repeat(rows.counts().clip(0, limit))[:limit])


def place_of(view: "View", option: str, name: str, *others: str) -> int:
    """The position of the first of these columns that the view has."""
    folded = [each.casefold() for each in view.schema.names]
    for each in (name, *others):
        if str(each).casefold() in folded:
            return folded.index(str(each).casefold())
    hint = suggest(str(name), view.schema.names)
    raise PlanError(f"{option}: {view.name} has no column {name}. {hint}")


def number_column(view: "View", option: str, name: str | None, used: Iterable[int | None]) -> int:
    """The named column or else the last one of numbers that is not used."""
    numbers = [at for at, type_ in enumerate(view.schema.types) if is_quantity(type_)]
    free = [at for at in numbers if at not in set(used)]
    if name is None and not free:
        raise PlanError(f"{view.name} has no column of numbers left for {option}. Select one.")
    if (place := free[-1] if name is None else place_of(view, option, name)) not in numbers:
        raise PlanError(f"{option}: {view.name}.{name} holds no numbers. Choose one that does.")
    return place


def is_quantity(type_: pa.DataType) -> bool:
    return type_ in (INTEGER, FLOAT) or pa.types.is_decimal(type_)


def is_time(type_: pa.DataType) -> bool:
    return type_ in (TIMESTAMP, DATE)


def floats(column: pa.Array) -> NDArray[np.float64]:
    """A NULL is NaN, and a time is in seconds from the epoch."""
    if is_time(column.type):
        return floats(column.cast(TIMESTAMP).view(INTEGER)) / 1e6
    return arrays.buffer(column.cast(FLOAT, safe=False).fill_null(np.nan), np.float64)


def values(column: pa.Array) -> list[Any]:
    return python_values(column.type)(column)


def texts(column: pa.Array) -> list[str]:
    return [spelled(each) for each in values(column)]


def spelled(value: object) -> str:
    text = spell(value[: _LONGEST_TEXT + 1] if isinstance(value, str | list) else value)
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"
