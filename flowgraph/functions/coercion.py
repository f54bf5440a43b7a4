"""Constants, and the types to which values are cast without being asked."""

import datetime as dt
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce

import numpy as np
import pyarrow as pa

from flowgraph.core import types
from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Expr, Literal
from flowgraph.core.types import BOOLEAN, DATE, FLOAT, INTEGER, NULL, TEXT, TIMESTAMP

MONTHS = pa.month_day_nano_interval()
"""An interval with months in it. It has no fixed length, so it exists only in date arithmetic."""
MONTHS_MISUSED = (
    "An interval of months or years has no fixed length, so it can only be added to or "
    "subtracted from a date or a timestamp. Write it in days."
)

_PYTHON_TYPES = {
    type(None): NULL,
    bool: BOOLEAN,
    int: INTEGER,
    str: TEXT,
    bytes: types.BYTES,
    dt.datetime: TIMESTAMP,
    dt.date: DATE,
    dt.time: types.TIME,
    dt.timedelta: types.INTERVAL,
}


@dataclass(frozen=True, eq=False)
class Number(Literal):
    """A constant such as 1.8: a DOUBLE, unless it meets a DECIMAL."""

    digits: Decimal


def number(digits: Decimal) -> Literal:
    plain = Literal.of(float(digits), FLOAT)
    fits = digits.is_finite() and _shape(digits)[0] <= 38
    return Number(plain.scalar, FLOAT, digits) if fits else plain


def literal(value: object) -> Expr:
    """A Python value as a constant. A datetime without a zone is UTC."""
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, float):
        return number(Decimal(repr(value)))
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return number(Decimal(value))
    if isinstance(value, Decimal):
        return as_decimal(number(value))
    for kind, type_ in _PYTHON_TYPES.items():
        if isinstance(value, kind):
            return Literal.of(value, type_)
    if isinstance(value, Mapping) and value:
        fields = {str(name): literal(each) for name, each in value.items()}
        type_ = pa.struct([(name, each.type) for name, each in fields.items()])
        return Literal.of(dict(zip(fields, value.values(), strict=True)), type_)
    if isinstance(value, list | tuple | set | frozenset):
        element = reduce(common_type, (literal(each).type for each in value), NULL)
        try:
            return Literal.of(list(value), pa.list_(element))
        except (pa.ArrowException, TypeError):
            raise PlanError("The items of a list must be of one type.") from None
    kinds = "a number, text, a date, a time, a list or a dict"
    raise PlanError(f"A {type(value).__name__} cannot be a constant in a query. Use {kinds}.")


def _shape(digits: Decimal) -> tuple[int, int]:
    scale = max(0, -int(digits.as_tuple().exponent))
    return max(1, digits.adjusted() + 1) + scale, scale


def as_decimal(expr: Expr) -> Expr:
    if isinstance(expr, Number):
        return Literal.of(expr.digits, pa.decimal128(*_shape(expr.digits)))
    return expr


def decimal_shape(type_: pa.DataType) -> tuple[int, int]:
    """The digits before and after the point."""
    return (type_.precision - type_.scale, type_.scale) if pa.types.is_decimal(type_) else (19, 0)


def is_quoted(expr: Expr) -> bool:
    """Whether it is a text constant, which takes the type of what it meets."""
    return isinstance(expr, Literal) and expr.type == TEXT


def common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    """The type that holds values of both. Raises PlanError if there is none."""
    pair = {a, b}
    if a == b or NULL in pair:
        return b if a == NULL else a
    if pair == {BOOLEAN, INTEGER}:
        return INTEGER
    if pair == {DATE, TIMESTAMP}:
        return TIMESTAMP
    if types.is_number(a) and types.is_number(b):
        whole, scale = map(max, decimal_shape(a), decimal_shape(b))
        return FLOAT if FLOAT in pair else pa.decimal128(min(38, whole + scale), scale)
    if pa.types.is_list(a) and pa.types.is_list(b):
        return pa.list_(common_type(a.value_type, b.value_type))
    if pa.types.is_struct(a) and pa.types.is_struct(b):
        others = {field.name.casefold(): field.type for field in b}
        if set(others) == {field.name.casefold() for field in a}:
            return pa.struct([(f.name, common_type(f.type, others[f.name.casefold()])) for f in a])
    mixed = f"{types.sql_name(a)} and {types.sql_name(b)}"
    raise PlanError(f"{mixed} cannot be mixed. Convert one with CAST(value AS type).")


def with_decimals(args: Sequence[Expr]) -> Sequence[Expr]:
    """Constants such as 1.8 as decimals, if they meet one."""
    meets = any(pa.types.is_decimal(arg.type) for arg in args)
    return [as_decimal(arg) for arg in args] if meets else args


def type_for(args: Iterable[Expr]) -> pa.DataType:
    given = with_decimals(list(args))
    type_ = reduce(common_type, {arg.type: 0 for arg in given if not is_quoted(arg)}, NULL)
    return TEXT if type_ == NULL and any(map(is_quoted, given)) else type_


def cast_cost(arg: Expr, target: pa.DataType) -> int | None:
    """How far an argument is from a parameter's type, or None if it needs an explicit cast."""
    if arg.type in (target, NULL):
        return 0
    if (types.is_number(arg.type) and target == FLOAT) or (arg.type, target) == (DATE, TIMESTAMP):
        return 1
    if is_quoted(arg):
        return 2 if target in (TIMESTAMP, types.INTERVAL) else 3
    return None
