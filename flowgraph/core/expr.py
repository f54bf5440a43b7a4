"""Typed scalar expressions over the columns of a batch. Equal expressions compare equal."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from operator import is_
from typing import Any

import numpy as np
import pyarrow as pa

from flowgraph.core.arrays import Indices, Mask, column
from flowgraph.core.batch import Batch
from flowgraph.core.operator import Failure
from flowgraph.core.time import DAY, format_duration, to_datetime
from flowgraph.core.types import BOOLEAN, FLOAT, INTEGER, TEXT

_PLAIN = {bool: BOOLEAN, int: INTEGER, float: FLOAT}

MAX_DEPTH = 200
"""How deeply a script or an expression may be nested."""


class RowError(ValueError):
    """An expression has no value for some rows of a batch.

    `rows` marks rows that fail for this reason. Without it, they are found by halving the batch.
    """

    def __init__(self, reason: str, rows: Mask | None = None) -> None:
        super().__init__(reason)
        self.rows = rows


def as_array(value: pa.Array | pa.Scalar, size: int = 1) -> pa.Array:
    if not isinstance(value, pa.Scalar):
        return value
    try:
        return pa.repeat(value, size) if size else pa.nulls(0, value.type)
    except pa.ArrowNotImplementedError:  # Such as [NULL], whose item has no type.
        return pa.array([value.as_py()] * size, value.type)


class Expr:
    type: pa.DataType
    depth = 0
    size = 1
    """How many nodes it has."""
    calls_python = False
    """Whether a user's function is anywhere in it."""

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
        if not batch.size:
            return pa.nulls(0, self.type)
        return as_array(self.value(batch), batch.size)

    def walk(self) -> Iterator["Expr"]:
        waiting = [self]
        while waiting:
            yield (expr := waiting.pop())
            waiting += reversed(expr.children)

    def reads(self) -> set[int]:
        return {each.index for each in self.walk() if isinstance(each, Column)}

    def rewrite(self, rule: Callable[["Expr"], "Expr | None"]) -> "Expr":
        """Replace each outermost part for which `rule` gives a replacement."""
        if (replacement := rule(self)) is not None:
            return replacement
        children = [child.rewrite(rule) for child in self.children]
        return self if all(map(is_, children, self.children)) else self.with_children(children)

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


@dataclass(frozen=True, eq=False)
class Literal(Expr):
    scalar: pa.Scalar
    type: pa.DataType

    @staticmethod
    def of(value: Any, type_: pa.DataType) -> "Literal":
        # The usual types avoid pa.scalar, which imports pandas if that is installed.
        if value is None:
            array = pa.nulls(1, type_)
        elif type_ == _PLAIN.get(type(value)):
            array = column(np.array([value], type(value)), type_)
        elif type_ == TEXT and isinstance(value, str):
            offsets = pa.py_buffer(np.array([0, len(data := value.encode())], np.int32))
            array = pa.Array.from_buffers(TEXT, 1, [None, offsets, pa.py_buffer(data)])
        else:
            array = pa.array([value], type_)
        return Literal(array[0], type_)

    def value(self, batch: Batch) -> pa.Scalar:
        return self.scalar

    @cached_property
    def _identity(self) -> tuple[pa.DataType, str]:
        # By its text, NaN equals itself and -0.0 differs from 0.0.
        return self.type, repr(self._python())

    def _python(self) -> Any:
        if pa.types.is_timestamp(self.type) and self.scalar.is_valid:
            return to_datetime(self.scalar.value).replace(tzinfo=None)
        return self.scalar.as_py()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __str__(self) -> str:
        value = self._python()
        if isinstance(value, pa.MonthDayNano):
            rest = value.days * DAY + value.nanoseconds // 1000
            more = f" {'-' * (rest < 0)}{format_duration(abs(rest))}" if rest else ""
            return f"INTERVAL '{value.months} months{more}'"
        if isinstance(value, timedelta):
            length = format_duration(abs(self.scalar.value))
            return f"INTERVAL '{'-' * (self.scalar.value < 0)}{length}'"
        if value is None or isinstance(value, bool):
            return "NULL" if value is None else str(value).lower()
        plain = pa.types.is_nested(self.type) or not isinstance(value, str | bytes)
        quoted = "'" + str(value).replace("'", "''") + "'"
        return str(value) if plain and not pa.types.is_temporal(self.type) else quoted


@dataclass(frozen=True, eq=False)
class Call(Expr):
    """A function of its arguments' values. The name and the arguments identify it."""

    name: str
    args: tuple[Expr, ...]
    type: pa.DataType
    function: Callable[..., pa.Array | pa.Scalar] = field(compare=False, repr=False)
    fallible: bool = field(default=False, compare=False)
    template: str | None = field(default=None, compare=False)
    """How to show it, as in "{} + {}". The default is name(args)."""
    depth: int = field(init=False, repr=False)
    size: int = field(init=False, repr=False)
    _can_fail: bool = field(init=False, repr=False)
    _hash: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        vars(self).update(
            depth=1 + max((arg.depth for arg in self.args), default=0),
            size=1 + sum(arg.size for arg in self.args),
            _can_fail=self.fallible or any(arg.can_fail for arg in self.args),
            calls_python=self.calls_python or any(arg.calls_python for arg in self.args),
            _hash=hash((self.name, self.args)),
        )

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        pairs: list[tuple[Expr, object]] = [(self, other)]
        for a, b in pairs:  # A loop, as recursion through == soon fills the stack.
            if a is b:
                continue
            if isinstance(a, Call):
                if not isinstance(b, Call) or a._head() != b._head():
                    return False
                pairs += zip(a.args, b.args, strict=True)
            elif a != b:
                return False
        return True

    def _head(self) -> tuple[object, ...]:
        return self._hash, self.name, self.type, len(self.args)

    @property
    def children(self) -> Sequence[Expr]:
        return self.args

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return replace(self, args=tuple(children))

    @property
    def can_fail(self) -> bool:
        return self._can_fail

    def value(self, batch: Batch) -> pa.Array | pa.Scalar:
        return self.function(*[arg.value(batch) for arg in self.args])

    def __str__(self) -> str:
        shown = []
        for arg in self.args:
            bracketed = self.template is not None and _is_infix(arg)
            shown.append(f"({arg.__str__()})" if bracketed else arg.__str__())
        if self.template is None:
            return f"{self.name}({', '.join(shown)})"
        return self.template.format(*shown)


def _is_infix(expr: Expr) -> bool:
    return isinstance(expr, Call) and (expr.template or "").startswith(("{} ", "NOT ", "-"))


def compute(exprs: Sequence[Expr], batch: Batch) -> tuple[Batch, Batch, list[Failure]]:
    """The rows on which no expression fails, the expressions' values there, and the other rows."""
    try:
        return batch, _values(exprs, batch), []
    except (RowError, pa.ArrowInvalid):
        good, failures = np.ones(batch.size, np.bool_), []
        for expr in exprs:
            shown = ""
            for rows, reason in failing(expr, batch, good.nonzero()[0]):
                good[rows], shown = False, shown or textwrap.shorten(str(expr), 300)
                failures.append(Failure(batch.take(rows), f"{shown}: {reason}"))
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


def failing(expr: Expr, batch: Batch, rows: Indices) -> Iterator[tuple[Indices, str]]:
    """Those of the given rows on which the expression fails, in groups that share a reason."""
    waiting = [rows]
    while waiting:
        rows = waiting.pop()
        try:
            if len(rows):
                expr.value(batch.take(rows))
        except (RowError, pa.ArrowInvalid) as error:
            marked = error.rows if isinstance(error, RowError) else None
            if len(rows) == 1:
                yield rows, str(error)
            elif marked is not None and len(marked) == len(rows) and marked.any():
                yield rows[marked], str(error)
                waiting.append(rows[~marked])
            else:
                waiting += reversed(np.array_split(rows, 2))
