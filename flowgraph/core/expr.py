"""Typed scalar expressions over the columns of a batch. Equal expressions compare equal."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from flowgraph.core.batch import Batch
from flowgraph.core.operator import Failure


class RowError(ValueError):
    """An expression has no value for some row of a batch."""


class Expr:
    type: pa.DataType

    @property
    def children(self) -> Sequence["Expr"]:
        return ()

    def with_children(self, children: Sequence["Expr"]) -> "Expr":
        return self

    @property
    def can_fail(self) -> bool:
        """Whether some row could make it raise."""
        return any(child.can_fail for child in self.children)

    def value(self, batch: Batch) -> pa.Array | pa.Scalar:
        """Raises RowError or ArrowInvalid if it fails on any row."""
        raise NotImplementedError

    def evaluate(self, batch: Batch) -> pa.Array:
        value = self.value(batch)
        return pa.repeat(value, batch.size) if isinstance(value, pa.Scalar) else value

    def walk(self) -> Iterator["Expr"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def reads(self) -> set[int]:
        return {each.index for each in self.walk() if isinstance(each, Column)}

    def rewrite(self, rule: Callable[["Expr"], "Expr | None"]) -> "Expr":
        """Replace each outermost part for which `rule` gives a replacement."""
        if (replacement := rule(self)) is not None:
            return replacement
        return self.with_children([child.rewrite(rule) for child in self.children])

    def substitute(self, column: Callable[["Column"], "Expr"]) -> "Expr":
        return self.rewrite(lambda each: column(each) if isinstance(each, Column) else None)


@dataclass(frozen=True)
class Column(Expr):
    index: int
    type: pa.DataType
    name: str = field(compare=False)

    def value(self, batch: Batch) -> pa.Array:
        return batch.column(self.index)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Literal(Expr):
    scalar: pa.Scalar
    type: pa.DataType

    @staticmethod
    def of(value: Any, type_: pa.DataType) -> "Literal":
        return Literal(pa.scalar(value, type_), type_)

    def value(self, batch: Batch) -> pa.Scalar:
        return self.scalar

    def __str__(self) -> str:
        value = self.scalar.as_py()
        if value is None or isinstance(value, bool):
            return "NULL" if value is None else str(value).lower()
        plain = pa.types.is_nested(self.type) or not isinstance(value, str | bytes)
        quoted = "'" + str(value).replace("'", "''") + "'"
        return str(value) if plain and not pa.types.is_temporal(self.type) else quoted


@dataclass(frozen=True)
class Call(Expr):
    """A function of its arguments' values. The name and the arguments identify it."""

    name: str
    args: tuple[Expr, ...]
    type: pa.DataType
    function: Callable[..., pa.Array | pa.Scalar] = field(compare=False, repr=False)
    fallible: bool = field(default=False, compare=False)
    template: str | None = field(default=None, compare=False)
    """How to show it, as in "{} + {}". The default is name(args)."""

    @property
    def children(self) -> Sequence[Expr]:
        return self.args

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return replace(self, args=tuple(children))

    @property
    def can_fail(self) -> bool:
        return self.fallible or super().can_fail

    def value(self, batch: Batch) -> pa.Array | pa.Scalar:
        return self.function(*[arg.value(batch) for arg in self.args])

    def __str__(self) -> str:
        if self.template is None:
            return f"{self.name}({', '.join(map(str, self.args))})"
        return self.template.format(*map(_operand, self.args))


def _operand(expr: Expr) -> str:
    infix = isinstance(expr, Call) and (expr.template or "").startswith("{} ")
    return f"({expr})" if infix else str(expr)


def compute(exprs: Sequence[Expr], batch: Batch) -> tuple[Batch, Batch, list[Failure]]:
    """The rows on which no expression fails, the expressions' values there, and the other rows."""
    try:
        return batch, _values(exprs, batch), []
    except (RowError, pa.ArrowInvalid):
        good, failures = np.ones(batch.size, np.bool_), []
        for expr in exprs:
            rows = good.nonzero()[0]
            for index, reason in _failing(expr, batch.take(rows), 0):
                good[rows[index]] = False
                failures.append(Failure(batch.take(rows[index : index + 1]), reason))
        batch = batch.filter(good)
        return batch, _values(exprs, batch), failures


def _values(exprs: Sequence[Expr], batch: Batch) -> Batch:
    if not batch.size:
        return Batch.empty(expr.type for expr in exprs)
    # Plain columns pass through unread.
    picks, made = [], list[pa.Array]()
    for expr in exprs:
        picks.append(expr.index if isinstance(expr, Column) else batch.width + len(made))
        if not isinstance(expr, Column):
            made.append(expr.evaluate(batch))
    return (batch.beside(made) if made else batch).select(picks)


def _failing(expr: Expr, batch: Batch, first: int) -> Iterator[tuple[int, str]]:
    """Halve the batch until each row on which the expression fails stands alone."""
    try:
        if batch.size:
            expr.value(batch)
    except (RowError, pa.ArrowInvalid) as error:
        if batch.size == 1:
            yield first, f"{expr}: {error}"
            return
        half = batch.size // 2
        yield from _failing(expr, batch.slice(0, half), first)
        yield from _failing(expr, batch.slice(half, batch.size), first + half)
