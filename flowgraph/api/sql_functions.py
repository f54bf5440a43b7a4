"""Python functions as functions and aggregates of SQL."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
from sqlglot import exp

from flowgraph import functions
from flowgraph.api.user_code import check_kind, without_none
from flowgraph.core.calling import PythonCall, annotations, in_function
from flowgraph.core.errors import PlanError, SchemaError
from flowgraph.core.expr import Expr
from flowgraph.core.pyvalues import python_values
from flowgraph.core.rows import RowReader, schema_of
from flowgraph.core.threads import until_stopped
from flowgraph.core.types import sql_name
from flowgraph.functions.coercion import cast_cost
from flowgraph.plan.catalog import Catalog, UserAggregate
from flowgraph.sql.aggregates import NAMES, NEED_OVER
from flowgraph.sql.parse import Script


class _Result:
    """The declared type of a function's values, which may also be None."""

    def __init__(self, name: str, function: Callable[..., Any], returns: Any) -> None:
        hint = annotations(function)[1] if returns is None else returns
        if hint is None:
            raise PlanError(
                f"The type that {name} returns is not known. Annotate it, as in -> float, or pass "
                "returns=float."
            )
        hint = hint if isinstance(hint, pa.DataType) else hint | None
        self._name, self._reader = name, RowReader({"result": hint})
        self.type = self._reader.schema.types[0]

    def checked(self, values: Sequence[Any]) -> list[msgspec.Struct]:
        rows, bad = self._reader.check_many([{"result": each} for each in values])
        self._refuse(bad)
        return rows

    def column(self, values: Sequence[Any]) -> pa.Array:
        return self._reader.to_batch(self.checked(values)).column(0)

    def conformed(self, values: Any, size: int) -> pa.Array:
        data = pa.table({"result": values}).combine_chunks()
        if data.num_rows != size:
            raise SchemaError(f"{self._name} returned {data.num_rows} values for {size} rows.")
        batch, bad = self._reader.conform(data.to_batches()[0])
        self._refuse(bad)
        return batch.column(0)

    def _refuse(self, bad: dict[int, str]) -> None:
        if bad:
            raise SchemaError(f"{self._name} returned a bad value: {bad[min(bad)]}")


def add_function(
    catalog: Catalog, function: Callable[..., Any], name: str, returns: object, batches: bool
) -> None:
    check_kind("function", function)
    _check_name(catalog, name, exp.Anonymous)
    result = _Result(name, function, returns)
    hints = [(None, False) if batches else without_none(e) for e in annotations(function)[0]]

    def of_rows(size: int, *columns: pa.Array) -> pa.Array:
        values = [python_values(each.type)(each) for each in columns]
        strict = [at for at, each in enumerate(columns) if each.null_count and not _hint(at)[1]]
        rows = until_stopped(zip(*values, strict=True) if values else [()] * size)
        with in_function(name):
            return result.column(
                [
                    None if strict and any(row[at] is None for at in strict) else function(*row)
                    for row in rows
                ]
            )

    def of_arrays(size: int, *columns: pa.Array) -> pa.Array:
        with in_function(name):
            return result.conformed(function(*columns), size)

    def _hint(place: int) -> tuple[Any, bool]:
        return hints[place] if place < len(hints) else (None, False)

    def bind(*args: Expr) -> Expr:
        _check_count(name, function, len(args))
        typed = tuple(_argument(name, arg, _hint(at)[0]) for at, arg in enumerate(args))
        return PythonCall(name, typed, result.type, of_arrays if batches else of_rows, True)

    catalog.functions[name.casefold()] = bind


def add_aggregate(
    catalog: Catalog, function: Callable[..., Any], name: str, returns: object
) -> None:
    check_kind("aggregate", function)
    _check_name(catalog, name, exp.Func)
    result = _Result(name, function, returns)
    hints = annotations(function)[0]

    def of_group(*lists: list[Any]) -> Any:
        """As in SQL's own aggregates, a row with a NULL does not count."""
        strict = [each for at, each in enumerate(lists) if not _takes_none(hints[at : at + 1])]
        if left_out := {at for each in strict for at, value in enumerate(each) if value is None}:
            lists = tuple([v for at, v in enumerate(each) if at not in left_out] for each in lists)
        with in_function(name):
            values = [function(*each) for each in until_stopped([lists]) if each[0]]
            return result.checked(values)[0].result if values else None  # type: ignore[attr-defined]

    of_group.__name__ = name.casefold()  # Its state is known by this.
    check = partial(_check_count, name, function)
    catalog.functions[name.casefold()] = UserAggregate(of_group, result.type, check)


def _takes_none(hints: Sequence[Any]) -> bool:
    return any(without_none(item)[1] for each in hints for item in getattr(each, "__args__", ()))


def _check_name(catalog: Catalog, name: str, node: type[exp.Expr]) -> None:
    fix = "Give it another with name=."
    if not (name.isidentifier() and name.isascii()):
        raise PlanError(f"{name} cannot be the name of a function in SQL. {fix}")
    try:
        [call] = Script(f"SELECT {name}(x)").statements[0].expressions
    except PlanError:
        call = None
    taken = (*functions.names(), *NAMES, *NEED_OVER, *catalog.functions)
    if name.casefold() in taken or not isinstance(call, node):
        raise PlanError(f"The name {name} is taken, by SQL or by another function. {fix}")


def _check_count(name: str, function: Callable[..., Any], count: int) -> None:
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in functions do not tell.
        return
    try:
        signature.bind(*range(count))
    except TypeError:
        wanted = ", ".join(signature.parameters)
        raise PlanError(f"{name} takes ({wanted}), but is given {count} argument(s).") from None


def _argument(name: str, arg: Expr, hint: Any) -> Expr:
    try:
        [wanted] = schema_of({"argument": hint}).types
    except PlanError:  # It has no annotation, or one that is no column's type.
        return arg
    if pa.types.is_decimal(wanted) or pa.types.is_nested(wanted):
        return arg
    if cast_cost(arg, wanted) is None:
        raise PlanError(
            f"{name} takes a {sql_name(wanted)}, but {arg} is a {sql_name(arg.type)}. Convert it "
            f"with CAST(value AS {sql_name(wanted)})."
        )
    return functions.cast(arg, wanted)
