"""Calling users' functions: the rows that they are given, and the check of what they return."""

import inspect
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa

from flowgraph.core import arrays
from flowgraph.core.arrays import Indices
from flowgraph.core.batch import Batch
from flowgraph.core.conform import fold
from flowgraph.core.declared import Declared, columns_of
from flowgraph.core.errors import PlanError, SchemaError, suggest
from flowgraph.core.expr import Call, RowError
from flowgraph.core.pyvalues import python_values
from flowgraph.core.rows import RowReader, RowWriter


@dataclass(frozen=True, eq=False)
class UserCode:
    """A user's function, or the factory of a user's object, as one step of a chain."""

    function: Callable[..., Any]
    name: str
    takes: Any = None
    """The annotation of the parameter that gets the row."""
    gives: Any = None
    """The schema of its results."""
    many: bool = False
    """Whether it returns an iterable of rows."""
    optional: bool = False
    """Whether it may return None, for no row."""
    keep_time: bool = True


def name_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def annotations(function: Callable[..., Any]) -> tuple[list[Any], Any]:
    """Those of the positional parameters and of the result. One that is missing is None."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return [], None
    target: Any = inspect.unwrap(function.func if isinstance(function, partial) else function)
    target = target if inspect.isroutine(target) else type(target).__call__
    names = dict(getattr(target, "__globals__", {}))
    if inspect.isfunction(target) or inspect.ismethod(target):
        names |= inspect.getclosurevars(target).nonlocals

    def resolved(hint: Any) -> Any:
        try:
            hint = eval(hint, names) if isinstance(hint, str) else hint
        except NameError:  # As with a class that is local to a function.
            return None
        return None if hint is signature.empty else hint

    positional = (each for each in signature.parameters.values() if each.kind < each.VAR_POSITIONAL)
    result = function if inspect.isclass(function) else resolved(signature.return_annotation)
    return [resolved(each.annotation) for each in positional], result


def row_maker(code: UserCode, schema: pa.Schema) -> Callable[[Batch], list[Any]]:
    """Rows as the class that the function asks for, or else as frozen Structs."""
    kind = typing.get_origin(code.takes) or code.takes
    if kind in (dict, Mapping):
        return RowWriter(schema).dicts
    try:
        declared = columns_of(kind)
    except PlanError:
        return RowWriter(schema).structs
    places = {fold(name): place for place, name in enumerate(schema.names)}
    readers = {}
    for column in declared:
        if (place := places.get(fold(column.name))) is not None:
            readers[column.attribute] = _reader(kind, column, place, schema.types[place])
        elif not column.has_default and not column.kind.nullable:
            raise PlanError(
                f"{code.name} takes a {kind.__name__}, but the table has no column {column.name}. "
                f"{suggest(column.name, schema.names)}"
            )
        elif column.default is column.factory is msgspec.NODEFAULT:
            readers[column.attribute] = lambda batch: [None] * batch.size
    make = getattr(kind, "model_construct", kind)

    def rows(batch: Batch) -> list[Any]:
        columns = [read(batch) for read in readers.values()] or [[None] * batch.size]
        return [make(**dict(zip(readers, row))) for row in zip(*columns)]  # noqa: B905

    return rows


def _reader(kind: type, column: Declared, place: int, type_: pa.DataType) -> Callable[[Batch], Any]:
    values = python_values(type_)
    if type_ != column.kind.arrow or not (column.kind.narrow or pa.types.is_nested(type_)):
        return lambda batch: values(batch.column(place))
    wanted: Any = list.__class_getitem__(typing.get_type_hints(kind)[column.attribute] | None)
    return lambda batch: msgspec.convert(
        values(batch.column(place)), wanted, dec_hook=lambda model, value: model(**value)
    )


class Results:
    """Checks what a function returns, and makes batches of it."""

    def __init__(self, code: UserCode, time: int | None) -> None:
        """`time` is the column of the results that carries the event time on."""
        self._code, self._reader, self._time = code, RowReader(code.gives), time

    def check(self, result: Any) -> Sequence[Any]:
        """A copy of its rows, which the function can then no longer change."""
        code = self._code
        if result is None and code.optional:
            return ()
        is_one = isinstance(result, Mapping | str) or hasattr(result, "_fields")
        if code.many and (is_one or not hasattr(result, "__iter__")):
            raise SchemaError(
                f"{code.name} returned {result!r:.80}, not rows. Yield them, or return a list."
            )
        return [self._checked(row) for row in result] if code.many else (self._checked(result),)

    def _checked(self, row: Any) -> Any:
        try:
            return self._reader.check(row)
        except SchemaError as error:
            raise SchemaError(f"{self._code.name} returned a bad row: {error}") from None

    def batch(self, rows: Sequence[Any], earliest: Indices | int) -> Batch:
        return self.on_time(self._reader.to_batch(rows).compact(), earliest)

    def on_time(self, batch: Batch, earliest: Indices | int) -> Batch:
        """The watermark holds for the rows only if none is earlier than the one that caused it."""
        if self._time is not None and batch.size:
            times = batch.column(self._time)
            if times.null_count or (arrays.values(times) < earliest).any():
                name = self._reader.schema.names[self._time]
                raise SchemaError(
                    f"{self._code.name} set the event time {name} back, or to None. Put that value "
                    "in a column of another name or, if no window follows, pass keep_time=False."
                )
        return batch


class PythonCall(Call):
    """A call of a function that the user has registered. It is given arrays, never constants."""

    calls_python = True

    def value(self, batch: Batch) -> pa.Array:
        return self.function(batch.size, *[arg.evaluate(batch) for arg in self.args])


class _Escape(Exception):
    """Carries a user's error past those who would take it for the failure of one row."""


@contextmanager
def in_function(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"in function {name}")
        if isinstance(error, RowError | pa.ArrowException):
            raise _Escape(error) from None
        raise


def raising_users_errors(outputs: Iterator[Any]) -> Iterator[Any]:
    try:
        yield from outputs
        return
    except _Escape as escape:
        [error] = escape.args
    raise error
