"""Reading a user's function or class: what it takes, and the schema of what it gives."""

import inspect
from collections import abc
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import pyarrow as pa

from flowgraph.core.calling import UserCode, annotations, name_of
from flowgraph.core.declared import columns_of
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.process import Process
from flowgraph.core.rows import schema_of
from flowgraph.core.types import TIMESTAMP
from flowgraph.plan.graph import Query

_ITERABLES = (abc.Iterable, abc.Iterator, abc.Generator, abc.Sequence, list, tuple)


def check_kind(method: str, function: object) -> None:
    if not callable(function):
        raise PlanError(
            f"{method} takes a function, and not {function!r:.60}. For SQL, use select."
        )
    calls = (function, type(function).__call__)
    if any(map(inspect.isasyncgenfunction, calls)):
        raise PlanError(
            f"{method}: {name_of(function)} is an async generator. Have it return one row that "
            "holds a list, in map_async, and unnest that."
        )
    is_async = any(map(inspect.iscoroutinefunction, calls))
    if is_async and method != "map_async":
        raise PlanError(f"{method}: {name_of(function)} is async. Use map_async.")
    if method == "map_async" and not is_async and annotations(function)[1] is not None:
        waited_for = get_origin(annotations(function)[1])
        if not (isinstance(waited_for, type) and issubclass(waited_for, abc.Awaitable)):
            raise PlanError(f"map_async: {name_of(function)} is not async. Use map.")
    if method == "map" and inspect.isgeneratorfunction(function):
        raise PlanError(f"map: {name_of(function)} yields rows. Use flat_map.")


def without_none(hint: Any) -> tuple[Any, bool]:
    """The annotation less any `| None`, and whether it had one."""
    if get_origin(hint) in (Union, UnionType) and NoneType in get_args(hint):
        others = [each for each in get_args(hint) if each is not NoneType]
        return (others[0] if len(others) == 1 else hint), True
    return hint, False


def item_of(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) in _ITERABLES and get_args(hint) else None


def of_predicate(function: Callable[..., Any], columns: pa.Schema) -> UserCode:
    check_kind("filter", function)
    return UserCode(
        function, name_of(function), next(iter(annotations(function)[0]), None), columns
    )


def of_rows(
    method: str, function: Callable[..., Any], schema: object, source: Query, keep_time: bool
) -> UserCode:
    check_kind(method, function)
    parameters, result = annotations(function)
    if get_origin(result) in (abc.Awaitable, abc.Coroutine):
        result = get_args(result)[-1]
    (result, optional), many = without_none(result), method == "flat_map"
    code = UserCode(
        function, name_of(function), next(iter(parameters), None), None, many, optional, keep_time
    )
    return _giving(method, code, schema, item_of(result) if many else result, source)


def of_process(
    make: Callable[[], Process], schema: object, source: Query, keep_time: bool
) -> tuple[UserCode, bool]:
    """Also whether it has timers."""
    if not callable(make) or not isinstance(sample := make(), Process):
        raise PlanError("process takes a subclass of Process, or a function that makes one.")
    kind, name = type(sample), name_of(sample)
    if kind.on_row is Process.on_row:
        raise PlanError(f"process: {name} needs a method on_row(self, row).")
    methods: dict[Callable[..., Any], str]
    methods = {sample.on_row: "row", sample.on_timer: "name", sample.on_end: ""}
    for method, parameter in methods.items():
        check_kind("process", method)
        if len(annotations(method)[0]) != bool(parameter):
            wanted = ", ".join(filter(None, ("self", parameter)))
            raise PlanError(f"process: write {name}.{method.__name__}({wanted}).")
    results = (item_of(without_none(annotations(method)[1])[0]) for method in methods)
    result = next((each for each in results if each not in (None, Any)), None)
    code = UserCode(make, name, annotations(sample.on_row)[0][0], None, True, True, keep_time)
    return _giving("process", code, schema, result, source), kind.on_timer is not Process.on_timer


def _giving(method: str, code: UserCode, schema: object, result: Any, source: Query) -> UserCode:
    gives = result if schema is None else schema
    try:
        columns = schema_of(gives)
    except PlanError as error:
        if schema is not None or (isinstance(result, type) and result.__module__ != "builtins"):
            raise PlanError(f"{method}: {error}") from None
        annotation = "Iterator[Row]" if code.many else "Row"
        raise PlanError(
            f"{method}: the columns that {code.name} gives are not known. Annotate it with "
            f"-> {annotation}, where Row is a Struct or a dataclass at module level, or pass "
            "schema=, such as schema={'id': int}."
        ) from None
    rows = source.output
    if gives is code.takes and rows.times:
        # The class may declare an epoch number, which has become a timestamp at the source.
        at = columns.get_field_index(rows.schema.names[rows.times[0]])
        if at >= 0 and columns.types[at] != TIMESTAMP:
            hints = get_type_hints(gives, include_extras=True)
            gives = {each.name: hints[each.attribute] for each in columns_of(gives)}
            gives[columns.names[at]] = datetime
    return replace(code, gives=gives)


def place_of(name: str, columns: pa.Schema) -> int:
    folded = [each.casefold() for each in columns.names]
    if name.casefold() not in folded:
        raise PlanError(f"There is no column {name}. {suggest(name, columns.names)}")
    return folded.index(name.casefold())


def time_in(name: str, columns: pa.Schema) -> int:
    if columns.types[place := place_of(name, columns)] != TIMESTAMP:
        raise PlanError(f"time={name} must be a column of timestamps. Declare it a datetime.")
    return place
