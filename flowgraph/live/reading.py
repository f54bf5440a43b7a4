"""Reading a view for a picture: references are taken on the loop, and the work is done later."""

from collections.abc import Callable, Iterable, Sequence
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
from flowgraph.runtime.content import Log, consolidated

if TYPE_CHECKING:
    from flowgraph.api import View

_FEW_ROWS = 8192
_LONGEST_TEXT = 300


def current(view: "View") -> "View":
    """The view that now has its name, so that a picture follows CREATE OR REPLACE."""
    flow = view._flow  # None for rejected rows and errors.
    return flow[view.name] if flow and view.name in flow else view


def order_of(view: "View") -> Sequence[SortKey]:
    return view._query.order if view._query else ()


def look_at(view: "View", newest: int, make: Callable[[Batch], State]) -> Look:
    """`make` gets the newest rows of a view that grows, or all of any other, weighted and in no
    order.
    """
    with view._run.sequencer.publishing:
        if isinstance(content := view._published.content, Log):
            parts, version = content.read(newest), (content, content.count)
        else:
            parts = list(content.parts)
            version = content, parts[-1]  # type: ignore[assignment]
    is_slow = sum(each.size for each in parts) > _FEW_ROWS
    return Look(version, lambda: make(consolidated(parts)), is_slow)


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
        raise PlanError(f"{view.name} has no column of numbers for {option}. Select one.")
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
