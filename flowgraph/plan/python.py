"""The nodes that run a user's Python."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property

import pyarrow as pa

from flowgraph.core.calling import PythonCall, UserCode
from flowgraph.core.conform import fold
from flowgraph.core.expr import Expr
from flowgraph.core.rows import schema_of
from flowgraph.core.specs import Aggregation
from flowgraph.core.types import TIMESTAMP
from flowgraph.plan.node import Node, listed
from flowgraph.plan.rowwise import Subset


@dataclass(frozen=True, eq=False)
class Python(Node):
    """A result column that is named as the input's event time carries that time on."""

    code: UserCode

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema((each.name, each.type) for each in schema_of(self.code.gives))

    @cached_property
    def times(self) -> tuple[int, ...]:
        source = self.inputs[0]
        if not (self.code.keep_time and source.times and source.grows):
            return ()
        wanted = fold(source.schema.names[source.times[0]]), TIMESTAMP
        return tuple(at for at, c in enumerate(self.schema) if (fold(c.name), c.type) == wanted)

    @property
    def detail(self) -> str:
        return self.code.name

    def edge(self, port: int) -> str:
        return listed(self.inputs[port].schema.names)


@dataclass(frozen=True, eq=False)
class Map(Python):
    """Where rows can be retracted, it remembers the result for each."""

    kind = "map"

    @property
    def unbounded(self) -> bool:
        return not self.grows


@dataclass(frozen=True, eq=False)
class Keep(Map, Subset):
    kind = "filter"

    @cached_property
    def schema(self) -> pa.Schema:
        return self.inputs[0].schema

    @cached_property
    def times(self) -> tuple[int, ...]:
        return self.inputs[0].times


@dataclass(frozen=True, eq=False)
class MapAsync(Map):
    concurrency: int
    kind = "map_async"

    @property
    def detail(self) -> str:
        return f"{self.code.name}, {self.concurrency} at a time"


@dataclass(frozen=True, eq=False)
class MapBatches(Python):
    kind = "map_batches"


@dataclass(frozen=True, eq=False)
class Keyed(Python):
    """An object for each key, which is given the key's rows and timers in event-time order."""

    key: tuple[int, ...]
    has_timers: bool
    kind = "process"

    @property
    def at_once(self) -> bool:
        ordered = self.inputs[0].in_order_per
        return bool(ordered) and set(ordered) <= set(self.key)

    @property
    def waits_for(self) -> str | None:
        return "instant" if not self.at_once else "timer's instant" if self.has_timers else None

    @property
    def unbounded(self) -> bool:
        return bool(self.key)

    def edge(self, port: int) -> str:
        return f"key {listed(self.inputs[0].schema.names[each] for each in self.key) or 'none'}"


@dataclass(frozen=True, eq=False)
class Applied(Python):
    """A user's own Operator."""

    retracts: bool
    time: int | None
    kind = "operator"

    @cached_property
    def grows(self) -> bool:
        return not self.retracts and all(each.grows for each in self.inputs)

    @cached_property
    def times(self) -> tuple[int, ...]:
        return () if self.time is None else (self.time,)

    @property
    def waits_for(self) -> str | None:
        return None if self.time is None else "instant"


def calls_python(node: Node) -> bool:
    """Whether it runs a user's code, be it only a function somewhere in its expressions."""
    return any(
        isinstance(part, UserCode | PythonCall)
        or (isinstance(part, Aggregation) and part.function == "custom")
        for part in parts_of(node)
    )


def parts_of(node: Node) -> Iterator[object]:
    """Its settings and expressions, and all that those are made of."""
    waiting: list[object] = [getattr(node, each.name) for each in fields(node)]
    for part in waiting:
        yield part
        if isinstance(part, Expr):
            waiting += part.children
        elif isinstance(part, tuple):
            waiting += (each for each in part if not isinstance(each, Node))
        elif is_dataclass(part) and not isinstance(node, Python):
            waiting += (getattr(part, each.name) for each in fields(part))
