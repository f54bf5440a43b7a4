"""A SELECT with its names resolved and its types known, but no operators chosen yet.

Its expressions number the columns of all its tables in one row, from left to right. What cannot be
computed from one row stands in them as a `Pending`, until the stage that computes it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import pyarrow as pa

from flowgraph.core.expr import Column, Expr
from flowgraph.core.order import SortKey
from flowgraph.core.specs import Aggregation, Frame, JoinKind
from flowgraph.core.types import TIMESTAMP
from flowgraph.core.windows import Tumbling, Window
from flowgraph.plan.node import Node

Rule = Callable[[Expr], Expr | None]


@dataclass(frozen=True)
class Pending(Expr):
    args: tuple[Expr, ...]
    type: pa.DataType

    @property
    def children(self) -> Sequence[Expr]:
        return self.args

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return replace(self, args=tuple(children))


@dataclass(frozen=True)
class Outer(Pending):
    """The value of `Block.outer[number]` in the enclosing query."""

    number: int


@dataclass(frozen=True)
class Edge(Pending):
    """The start or the end of a window that does not follow from the row's time alone."""

    is_end: bool

    def __str__(self) -> str:
        return "window_end" if self.is_end else "window_start"


@dataclass(frozen=True)
class Aggregated(Pending):
    """`args` are the call's own, and then its FILTER if it has one."""

    template: Aggregation
    filtered: bool

    @staticmethod
    def of(call: Aggregation) -> "Aggregated":
        args = (*call.args, *filter(None, [call.where]))
        return Aggregated(args, call.type, replace(call, args=(), where=None), bool(call.where))

    @property
    def call(self) -> Aggregation:
        own = len(self.args) - self.filtered
        return replace(self.template, args=self.args[:own], where=(*self.args, None)[own])

    def __str__(self) -> str:
        return self.template.label


@dataclass(frozen=True)
class Analysed(Pending):
    """A function with OVER. `args` are the function's, the partition's and the order's."""

    function: Aggregated
    partition: int
    order: tuple[SortKey, ...]
    frame: Frame

    def parts(self) -> tuple[Aggregation, tuple[Expr, ...], tuple[Expr, ...]]:
        own = len(self.args) - self.partition - len(self.order)
        call = replace(self.function, args=self.args[:own]).call
        return call, self.args[own : own + self.partition], self.args[own + self.partition :]

    def __str__(self) -> str:
        return str(self.function)


@dataclass(frozen=True)
class Unnested(Pending):
    def __str__(self) -> str:
        return f"unnest({self.args[0]})"


@dataclass(frozen=True)
class Subquery(Pending):
    """Its one value or else, with a test, whether it has a row that passes.

    `args` are its `block.outer` and then the test's operands. The test reads the block's outputs as
    columns, and `args` through `Outer`.
    """

    block: "Block"
    test: Expr | None

    def __str__(self) -> str:
        return "(subquery)"


@dataclass(frozen=True)
class Timing:
    """How a stream is cut into windows."""

    window: Window
    time: Expr
    edges: tuple[Expr, Expr]
    stamps: tuple[Expr, ...]
    """The event times that, in an aggregate, stand for the window's start."""
    scoped: bool = True
    """Whether each window is a table of its own. In Flink's functions it is only two columns."""
    keys: tuple[Expr, ...] = ()
    """What else tells its windows apart."""
    closed: bool = False
    """Whether the rows are a window's results already, with its start as their time."""

    @staticmethod
    def of(window: Window, time: Expr, scoped: bool = True) -> "Timing":
        edges: tuple[Expr, Expr] = Edge((time,), TIMESTAMP, False), Edge((time,), TIMESTAMP, True)
        if isinstance(window, Tumbling):
            edges = window.start(time), window.end(time)
        return Timing(window, time, edges, (time,) * scoped, scoped)

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.time, *self.edges, *self.stamps, *self.keys

    def rewrite(self, rule: Rule) -> "Timing":
        time, start, end, *more = (each.rewrite(rule) for each in self.exprs)
        stamps, keys = tuple(more[: len(self.stamps)]), tuple(more[len(self.stamps) :])
        return replace(self, time=time, edges=(start, end), stamps=stamps, keys=keys)


@dataclass(frozen=True)
class Leaf:
    node: Node
    columns: tuple[Column, ...]
    timing: Timing | None = None


@dataclass(frozen=True)
class Joined:
    left: "Tree"
    right: "Tree"
    kind: JoinKind
    on: tuple[Expr, ...]
    columns: tuple[Column, ...]
    as_of: bool = False


@dataclass(frozen=True)
class Exploded:
    """A last column for each item of a list."""

    left: "Tree"
    items: Expr
    columns: tuple[Column, ...]


Tree = Leaf | Joined | Exploded
Clause = Literal["where", "keys", "having", "qualify", "outputs", "distinct", "order"]


@dataclass(frozen=True, eq=False)
class Block:
    source: Tree
    clauses: dict[Clause, tuple[Expr, ...]]
    """`keys` is there if the rows are grouped, and `distinct` is empty for a plain DISTINCT."""
    names: tuple[str, ...]
    order: tuple[SortKey, ...] = ()
    """Refers to the expressions of the clause `order`."""
    limit: int | None = None
    offset: int = 0
    outer: tuple[Expr, ...] = ()

    @property
    def outputs(self) -> tuple[Expr, ...]:
        return self.clauses["outputs"]


_Kind = TypeVar("_Kind", bound=Expr)


def find(kind: type[_Kind], exprs: Iterable[Expr]) -> list[_Kind]:
    """The distinct parts of that kind, those inside another before it."""
    found = (each for expr in exprs for each in list(expr.walk())[::-1] if isinstance(each, kind))
    return list(dict.fromkeys(found))


def reads(exprs: Iterable[Expr]) -> set[int]:
    return set().union(*(each.reads() for each in exprs))


def shifted(expr: Expr, by: int) -> Expr:
    return expr.substitute(lambda column: replace(column, index=column.index + by)) if by else expr
