"""The nodes that read rows or treat each by itself, and the tidy way to stack them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from flowgraph.core.comparison import Comparison
from flowgraph.core.expr import Call, Column, Expr
from flowgraph.core.time import format_duration
from flowgraph.core.windows import Tumbling
from flowgraph.plan.node import Node, listed
from flowgraph.plan.origin import Origin


@dataclass(frozen=True, eq=False)
class Scan(Node):
    origin: Origin
    gained: tuple[pa.Field, ...] = ()
    """The columns that have been added since the origin was opened."""
    earlier: tuple[tuple[int, ...], ...] = ()
    """For each set of columns that it had before, their places now."""
    kind = "source"

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([*self.origin.schema, *self.gained])

    @cached_property
    def grows(self) -> bool:
        return not self.origin.primary_key

    @cached_property
    def times(self) -> tuple[int, ...]:
        return (self.origin.time,) if self.origin.time is not None and self.grows else ()

    @cached_property
    def in_order_per(self) -> tuple[int, ...]:
        return self.origin.in_order_per

    @cached_property
    def origins(self) -> frozenset[Origin]:
        return frozenset([self.origin])

    @property
    def detail(self) -> str:
        origin, names = self.origin, self.schema.names
        facts = ["finite" if origin.finite else "live" if origin.source else "input"]
        facts += [f"event time {names[time]}" for time in self.times]
        if origin.lateness is not None:
            facts.append(f"lateness {format_duration(origin.lateness)}")
        if origin.replay:
            facts.append(f"replayed at {origin.replay:g}x")
        if origin.in_order_per:
            facts.append(f"in order per {listed(names[each] for each in origin.in_order_per)}")
        return f"{origin.name} ({listed(facts)})"


@dataclass(frozen=True, eq=False)
class Upsert(Node):
    key: tuple[int, ...]
    kind = "upsert"

    @property
    def unbounded(self) -> bool:
        return True

    @property
    def detail(self) -> str:
        return f"key {listed(self.schema.names[each] for each in self.key)}"


@dataclass(frozen=True, eq=False)
class Subset(Node):
    """Its rows are rows of its input, in their order."""

    @cached_property
    def settled(self) -> tuple[int, ...]:
        return self.inputs[0].settled

    @cached_property
    def in_order_per(self) -> tuple[int, ...]:
        return self.inputs[0].in_order_per


@dataclass(frozen=True, eq=False)
class Passing(Subset):
    """It gives rows of its input, as they are and when they come."""

    stateless = True

    @cached_property
    def aligned_to(self) -> Tumbling | None:
        return self.inputs[0].aligned_to


@dataclass(frozen=True, eq=False)
class Shared(Passing):
    """Rows that have other readers too, such as a view's. A rule that reached below it would have
    them computed twice. It is gone from the finished graph.
    """

    kind = "shared"

    @property
    def stands_for(self) -> Node:
        return self.inputs[0]


@dataclass(frozen=True, eq=False)
class Filter(Passing):
    """All the conditions must hold. One that can fail sees only the rows that pass all those that
    cannot, and those before it.
    """

    conditions: tuple[Expr, ...]
    kind = "filter"

    @property
    def detail(self) -> str:
        return " AND ".join(map(str, self.conditions))


@dataclass(frozen=True, eq=False)
class Split(Passing):
    """An index of the constants in which its readers, all of them branches, differ."""

    branches: tuple[tuple[Comparison, ...], ...]
    kind = "index"

    @property
    def stands_for(self) -> Node:
        return self.inputs[0]

    @property
    def detail(self) -> str:
        tests = " AND ".join(f"{each.subject} {each.sign} ?" for each in self.branches[0])
        return f"{tests}, for {len(self.branches)} filters"


@dataclass(frozen=True, eq=False)
class Branch(Filter):
    """A filter whose rows the split that it reads can find."""

    number: int


@dataclass(frozen=True, eq=False)
class Project(Node):
    exprs: tuple[Expr, ...]
    names: tuple[str, ...] = field(compare=False)
    kind = "project"
    stateless = True

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema(zip(self.names, (each.type for each in self.exprs), strict=True))

    @cached_property
    def times(self) -> tuple[int, ...]:
        source = self.inputs[0]
        times, window = time_columns(self.exprs, source.times), source.aligned_to
        if not window or window.size == 1:
            return times
        start = window.start(source.columns[source.times[0]])
        starts = (at for at, each in enumerate(self.exprs) if each == start)
        return tuple(dict.fromkeys([*places_of(self.exprs, source.times), *starts, *times]))

    @cached_property
    def settled(self) -> tuple[int, ...]:
        return places_of(self.exprs, self.inputs[0].settled)

    @cached_property
    def in_order_per(self) -> tuple[int, ...]:
        source = self.inputs[0]
        places = [places_of(self.exprs, [each])[:1] for each in source.in_order_per]
        same_clock = self.times[:1] == places_of(self.exprs, source.times[:1])[:1]
        return tuple(each[0] for each in places) if all(places) and same_clock else ()

    @property
    def renames_only(self) -> bool:
        return all(isinstance(each, Column) for each in self.exprs)

    @property
    def detail(self) -> str:
        pairs = zip(map(str, self.exprs), self.names, strict=True)
        return listed(name if text == name else f"{text} AS {name}" for text, name in pairs)

    def edge(self, port: int) -> str:
        read = sorted(set().union(*(each.reads() for each in self.exprs)))
        return listed(self.inputs[0].schema.names[each] for each in read)


@dataclass(frozen=True, eq=False)
class Union(Node):
    kind = "union"
    stateless = True

    @cached_property
    def times(self) -> tuple[int, ...]:
        first, *others = self.inputs
        return tuple(time for time in first.times if all(time in each.times for each in others))

    def edge(self, port: int) -> str:
        return listed(self.schema.names)


@dataclass(frozen=True, eq=False)
class Unnest(Node):
    """A row for each item of a list, with the item as a last column."""

    items: Expr
    name: str = field(compare=False)
    kind = "unnest"
    stateless = True

    @cached_property
    def schema(self) -> pa.Schema:
        return self.inputs[0].schema.append(pa.field(self.name, self.items.type.value_type))

    @property
    def detail(self) -> str:
        return str(self.items)


@dataclass(frozen=True, eq=False)
class Repeat(Node):
    """Each row as many times as an expression says."""

    count: Expr
    kind = "repeat"
    stateless = True

    @property
    def detail(self) -> str:
        return f"{self.count} times"


def places_of(exprs: Sequence[Expr], columns: Iterable[int]) -> tuple[int, ...]:
    """Where among the expressions each of the columns stands by itself."""
    plain = [(at, each.index) for at, each in enumerate(exprs) if isinstance(each, Column)]
    return tuple(at for column in columns for at, index in plain if index == column)


def time_columns(exprs: Sequence[Expr], times: Sequence[int]) -> tuple[int, ...]:
    """The expressions that are never earlier than the watermark: times, and their windows' ends."""
    ends = [
        each.args[0] if isinstance(each, Call) and each.name.startswith("window_end ") else each
        for each in exprs
    ]
    return tuple(dict.fromkeys([*places_of(exprs, times), *places_of(ends, times)]))


def filtered(node: Node, conditions: Sequence[Expr]) -> Node:
    """A filter goes below a mere choice of columns, where other queries can share it."""
    if not conditions:
        return node
    if isinstance(node, Project) and node.renames_only:
        below = [each.substitute(lambda column: node.exprs[column.index]) for each in conditions]
        return Project((filtered(node.inputs[0], below),), node.exprs, node.names)
    return Filter((node,), tuple(dict.fromkeys(conditions)))


def projected(node: Node, exprs: Sequence[Expr], names: Sequence[str] | None = None) -> Node:
    names = [str(each) for each in exprs] if names is None else names
    if isinstance(node, Project) and node.renames_only:
        chosen = node.exprs
        node, exprs = node.inputs[0], [e.substitute(lambda c: chosen[c.index]) for e in exprs]
    if list(exprs) == node.columns and list(names) == node.schema.names:
        return node
    return Project((node,), tuple(exprs), tuple(names))


def extended(node: Node, exprs: Sequence[Expr]) -> tuple[Node, list[int]]:
    """The node with those of the expressions added that are not its columns, and each's place."""
    all_exprs: list[Expr] = list(dict.fromkeys([*node.columns, *exprs]))
    names = [*node.schema.names, *map(str, all_exprs[len(node.schema) :])]
    wider = projected(node, all_exprs, names) if len(all_exprs) > len(node.schema) else node
    return wider, [all_exprs.index(each) for each in exprs]
