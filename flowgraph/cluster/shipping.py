"""Rows, plans and state as bytes for another process."""

import io
import pickle
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import _lru_cache_wrapper, cache, lru_cache
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from numba.core.dispatcher import Dispatcher
from ray import cloudpickle

from flowgraph.core.arrays import Indices
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.expr import Call
from flowgraph.plan.node import Node
from flowgraph.plan.origin import Origin
from flowgraph.runtime.clock import Wall
from flowgraph.spatial.source import GeoSource

if TYPE_CHECKING:
    from flowgraph.spatial.geoset import GeoSet

_TRAITS = ("schema", "grows", "times", "settled", "in_order_per")


class Packed(NamedTuple):
    """A batch in Arrow's own format, which leaves out the rest of what it is a slice of."""

    data: pa.Buffer
    size: int
    weights: Indices | None

    @property
    def nbytes(self) -> int:
        return int(self.data.size) + (0 if self.weights is None else self.weights.nbytes)


def pack(batch: Batch, only: Collection[int] | None = None) -> Packed:
    """Other columns than `only` are not read, and arrive as NULL."""
    columns = [
        batch.column(at) if only is None or at in only else pa.nulls(batch.size)
        for at in range(batch.width)
    ]
    rows, sink = pa.record_batch(columns, [""] * batch.width), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_batch(rows)
    return Packed(sink.getvalue(), batch.size, batch.weights)


def unpack(*pieces: Packed) -> Batch:
    """A copy, as a view that an operator held would pin Ray's shared memory."""
    batches = [
        Batch(pa.ipc.open_stream(each.data).read_next_batch().columns, each.size, each.weights)
        for each in pieces
    ]
    return Batch.concat([*batches, batches[0].slice(0, 0)] if pieces[0].size else batches)


def unpack_all(pieces: Iterable[Packed]) -> Iterator[Batch]:
    """In as few batches as the size of a batch allows."""
    run: list[Packed] = []
    size = 0
    for each in pieces:
        if run and size + each.size > BATCH_ROWS:
            yield unpack(*run)
            run, size = [], 0
        run.append(each)
        size += each.size
    if run:
        yield unpack(*run)


def _outline(is_finite: bool, traits: Sequence[object]) -> Node:
    """What an operator needs to know of an input, without all that lies behind that."""
    node, live = Node(()), [] if is_finite else [Origin("", pa.schema([]), None)]
    vars(node).update(zip(_TRAITS, traits, strict=True), origins=frozenset(live))
    return node


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    root: object
    share: "Callable[[GeoSet], int] | None"

    def persistent_id(self, thing: Any) -> int | None:
        sets = sys.modules.get("flowgraph.spatial.geoset")
        return self.share(thing) if self.share and sets and isinstance(thing, sets.GeoSet) else None

    def reducer_override(self, thing: Any) -> Any:
        match thing:
            case Node() if thing is not self.root:
                return _outline, (thing.finite, attrgetter(*_TRAITS)(thing))
            case Call():  # It holds its hash, which differs from process to process.
                return type(thing), tuple(getattr(thing, f.name) for f in fields(thing) if f.init)
            case Batch():
                return unpack, (pack(thing),)
            case Dispatcher():  # By name, so that it comes from Numba's cache.
                return _kernel, attrgetter("__module__", "__name__")(thing)
            case GeoSource():  # Without the version that the driver is reading.
                return object.__new__, (GeoSource,), {**vars(thing), "_reading": None}
            case pc.FunctionOptions():
                return pc.FunctionOptions.deserialize, (thing.serialize(),)
            case _lru_cache_wrapper():
                return _cached, (thing.__wrapped__, thing.cache_parameters()["maxsize"])
            case Path():
                return Path, (str(thing.absolute()),)
            case Wall():
                return Wall, ()
        return super().reducer_override(thing)


def _cached(function: Callable[..., object], most: int | None) -> object:
    return lru_cache(most)(function)


def _kernel(module: str, name: str) -> object:
    return getattr(__import__(module, fromlist=[name]), name)


def dumps(thing: object, share: "Callable[[GeoSet], int] | None" = None) -> bytes:
    """`share` gives the number under which the workers have a GeoSet."""
    pickler = _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.root, pickler.share = replace(thing) if isinstance(thing, Node) else thing, share
    pickler.dump(pickler.root)
    return file.getvalue()


def loads(data: bytes, shared: "Callable[[int], GeoSet] | None" = None) -> Any:
    """It asks `shared` once for each set."""
    unpickler = pickle.Unpickler(io.BytesIO(data))
    if shared:
        unpickler.persistent_load = cache(shared)  # type: ignore[method-assign]
    return unpickler.load()
