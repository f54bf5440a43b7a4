"""Text and lists as ranges of one flat array, so that NumPy can cut them up without a loop."""

import numpy as np
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.types import TEXT
from flowgraph.functions.kernels import Numbers, arrow, constant, require, text_column

MAX_MADE = 10_000
"""The most characters or items that a count, as in repeat or range, may ask for in one row."""

_join = arrow("binary_join_element_wise")
_EMPTY = constant("", TEXT)


def require_short(sizes: Numbers) -> None:
    require(sizes <= MAX_MADE, f"the result would be over {MAX_MADE:,} long")


def offsets(array: pa.Array) -> Numbers:
    return arrays.buffer(array, np.int32, extra=1)


def lengths(array: pa.Array) -> Numbers:
    """The items of each list or the bytes of each text, and 0 for NULL."""
    bounds, valid = offsets(array), arrays.validity(array)
    sizes = np.subtract(bounds[1:], bounds[:-1], dtype=np.int64)
    return sizes if valid is None else sizes * valid


def owners(sizes: Numbers) -> Numbers:
    """For each item of lists of these sizes, its list."""
    return np.repeat(np.arange(len(sizes)), sizes)


def places(sizes: Numbers) -> Numbers:
    """For each item of lists of these sizes, its place in its list."""
    result: Numbers = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
    return result


def listed(items: pa.Array, sizes: Numbers, valid: Numbers | None = None) -> pa.Array:
    bounds = np.zeros(len(sizes) + 1, np.int32)
    bounds[1:] = sizes.cumsum()
    buffers = [arrays.bitmap(valid), pa.py_buffer(bounds)]
    return pa.Array.from_buffers(pa.list_(items.type), len(sizes), buffers, children=[items])


def relisted(lists: pa.Array, items: pa.Array) -> pa.Array:
    """Lists of the same lengths, with other items."""
    return listed(items, lengths(lists), arrays.validity(lists))


def kept(lists: pa.Array, keep: Numbers) -> pa.Array:
    """The lists with only the marked items."""
    sizes = np.bincount(owners(lengths(lists))[keep], minlength=len(lists))
    items = lists.flatten().take(arrays.column(keep.nonzero()[0]))
    return listed(items, sizes, arrays.validity(lists))


def joined(*parts: pa.Array | pa.Scalar | str) -> pa.Array:
    return _join(*[constant(p, TEXT) if isinstance(p, str) else p for p in parts], _EMPTY)


def _between(text: pa.Array, start: Numbers, stop: Numbers) -> pa.Array:
    """With the gaps between them, the wanted ranges of the buffer form a column of their own."""
    bounds = np.zeros(2 * len(text) + 1, np.int32)
    bounds[1::2], bounds[2::2] = start, stop
    wanted = arrays.column(np.arange(1, 2 * len(text), 2), valid=arrays.validity(text))
    return text_column(bounds, text.buffers()[2]).take(wanted)


def _clipped(bounds: Numbers, start: Numbers | int, stop: Numbers | int) -> tuple[Numbers, Numbers]:
    first, last = bounds[:-1].astype(np.int64), bounds[1:]
    start = np.minimum(first + np.maximum(start, 0), last)
    return start, np.minimum(np.maximum(first + stop, start), last)


def cut_bytes(text: pa.Array, start: Numbers | int, stop: Numbers | int) -> pa.Array:
    return _between(text, *_clipped(offsets(text), start, stop))


def _characters(text: pa.Array) -> tuple[Numbers, Numbers | None]:
    """The rows' bounds in characters and, unless all are ASCII, each character's first byte."""
    bounds = offsets(text)
    data = np.frombuffer(text.buffers()[2] or b"", np.int8)[bounds[0] : bounds[-1]]
    if data.min(initial=0) >= 0:
        return bounds, None
    starts = np.append((data >= -64).nonzero()[0] + bounds[0], bounds[-1])
    return starts.searchsorted(bounds), starts


def cut(array: pa.Array, start: Numbers | int, stop: Numbers | int) -> pa.Array:
    """Characters or items from `start` up to `stop`, counted from 0, as far as there are any."""
    if array.type != TEXT:
        start, stop = _clipped(offsets(array), start, stop)
        picks = np.repeat(start, stop - start) + places(stop - start)
        return listed(array.values.take(arrays.column(picks)), stop - start, arrays.validity(array))
    bounds, starts = _characters(array)
    start, stop = _clipped(bounds, start, stop)
    return _between(array, *((start, stop) if starts is None else (starts[start], starts[stop])))


def characters(text: pa.Array) -> pa.Array:
    """Each text as the list of its characters."""
    bounds, starts = _characters(text)
    starts = np.arange(bounds[0], bounds[-1] + 1) if starts is None else starts
    items = text_column(starts.astype(np.int32), text.buffers()[2])
    return listed(items, np.diff(bounds), arrays.validity(text))


def item(lists: pa.Array, index: Numbers) -> pa.Array:
    """Counted from 1, or from -1 at the end. NULL if there is none."""
    sizes = lengths(lists)
    place = np.where(index < 0, sizes + index, index - 1)
    found = (place >= 0) & (place < sizes)
    return lists.values.take(arrays.column((offsets(lists)[:-1] + place) * found, valid=found))
