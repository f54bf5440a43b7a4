"""CAST and TRY_CAST. Each conversion gives NULL where it fails, and CAST makes that an error."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Call, Expr, Literal, RowError
from flowgraph.core.time import DAY
from flowgraph.core.types import (
    BOOLEAN,
    DATE,
    FLOAT,
    INTEGER,
    NULL,
    TEXT,
    TIME,
    TIMESTAMP,
    is_number,
    sql_name,
)
from flowgraph.functions import parsing, printing
from flowgraph.functions.coercion import MONTHS, MONTHS_MISUSED, as_decimal, decimal_shape
from flowgraph.functions.kernels import arrow, columns, constant, folded, only, vectorised
from flowgraph.functions.ranges import relisted

Conversion = Callable[[pa.Array], pa.Array]


def cast(expr: Expr, type_: pa.DataType) -> Expr:
    return _cast(expr, type_, strict=True)


def try_cast(expr: Expr, type_: pa.DataType) -> Expr:
    return _cast(expr, type_, strict=False)


def _cast(expr: Expr, type_: pa.DataType, strict: bool) -> Expr:
    if expr.type == type_:
        return Literal(expr.scalar, type_) if isinstance(expr, Literal) else expr
    if expr.type == MONTHS:
        raise PlanError(MONTHS_MISUSED)
    if type_ in (INTEGER, TEXT) or pa.types.is_decimal(type_):
        expr = as_decimal(expr)
    convert, fallible = _conversion(expr.type, type_, strict)
    name = "cast" if strict or not fallible else "try_cast"
    shown = sql_name(type_).replace("{", "{{").replace("}", "}}")
    template = f"{name.upper()}({{}} AS {shown})"
    return folded(Call(name, (expr,), type_, columns(convert), strict and fallible, template))


def _conversion(source: pa.DataType, target: pa.DataType, strict: bool) -> tuple[Conversion, bool]:
    """How to convert, and whether that can fail."""
    if source == target:
        return (lambda array: array), False
    if source == NULL:
        return (lambda array: pa.nulls(len(array), target)), False
    if target == TEXT:
        return printing.to_text, False
    if pa.types.is_list(source) and pa.types.is_list(target):
        inner, fallible = _conversion(source.value_type, target.value_type, strict)
        return partial(_each_item, inner), fallible
    if pa.types.is_struct(source) and pa.types.is_struct(target):
        return _each_field(source, target, strict)
    convert, fallible = _flat(source, target)
    wrong = "the text is not a valid" if source == TEXT else "the value does not fit a"
    reason = f"{wrong} {sql_name(target)}"
    return partial(_checked, convert, reason) if strict and fallible else convert, fallible


def _flat(source: pa.DataType, target: pa.DataType) -> tuple[Conversion, bool]:
    plain = arrow("cast", pc.CastOptions.unsafe(target))
    if source == TEXT and (parse := parsing.parser(target)):
        return parse, True
    if source == BOOLEAN and pa.types.is_decimal(target):
        return (lambda array: rescale(array.cast(INTEGER), target)), True
    if pa.types.is_decimal(source) and target in (FLOAT, BOOLEAN):
        # Through its digits, so that 0.3 becomes the DOUBLE 0.3 and not a neighbour.
        return (lambda array: plain(array.cast(TEXT).cast(FLOAT))), False
    if source in (BOOLEAN, INTEGER, FLOAT) and target in (BOOLEAN, INTEGER, FLOAT):
        return (_rounded, True) if (source, target) == (FLOAT, INTEGER) else (plain, False)
    if is_number(source) and is_number(target):
        (whole, scale), (room, places) = decimal_shape(source), decimal_shape(target)
        fallible = source == FLOAT or target == INTEGER or whole + (scale > places) > room
        return partial(rescale, target=target), fallible
    if (source, target) == (DATE, TIMESTAMP):
        return vectorised(lambda days: days.astype(np.int64) * DAY, target), False
    if source == TIMESTAMP and target in (DATE, TIME):
        return vectorised(lambda us: us // DAY if target == DATE else us % DAY, target), False
    hint = {TIMESTAMP: " For an epoch time use to_timestamp or epoch_ms."}.get(target, "")
    hint = " For a number use epoch or epoch_ms." if pa.types.is_temporal(source) else hint
    raise PlanError(f"{sql_name(source)} cannot be cast to {sql_name(target)}.{hint}")


def _checked(convert: Conversion, reason: str, array: pa.Array) -> pa.Array:
    result = convert(array)
    if result.null_count > array.null_count:
        raise RowError(reason, arrays.truth(pc.and_(array.is_valid(), result.is_null())))
    return result


def _rounded(array: pa.Array) -> pa.Array:
    with np.errstate(all="ignore"):
        rounded = np.rint(arrays.values(array))
        fits = (rounded >= -(2.0**63)) & (rounded < 2.0**63) & arrays.truth(array.is_valid())
        return arrays.column(rounded.astype(np.int64), INTEGER, fits)


def rescale(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Numbers as a decimal or an integer, rounded half away from zero. NULL if too large."""
    whole, scale = decimal_shape(target)
    if array.type == FLOAT:
        scaled = pc.round(
            pc.multiply(array, constant(10.0**scale, FLOAT)), round_mode="half_towards_infinity"
        )
        units = only(scaled, pc.less(pc.abs(scaled), constant(10.0**target.precision, FLOAT)))
        return units.cast(pa.decimal128(38, 0)).view(pa.decimal128(38, scale)).cast(target, False)
    places = decimal_shape(array.type)[1]
    wide = array.cast(pa.decimal256(76, places))
    if places > scale:
        wide = pc.round(wide, scale, round_mode="half_towards_infinity")
    low, high = (-(2**63) - 1, 2**63) if target == INTEGER else (-(10**whole), 10**whole)
    above, below = constant(low, wide.type), constant(high, wide.type)
    return only(wide, pc.and_(pc.greater(wide, above), pc.less(wide, below))).cast(target)


def _each_item(convert: Conversion, array: pa.Array) -> pa.Array:
    try:
        return relisted(array, convert(array.flatten()))
    except RowError as error:
        raise RowError(str(error)) from None  # It marks items, not rows.


def _each_field(source: pa.DataType, target: pa.DataType, strict: bool) -> tuple[Conversion, bool]:
    places = {field.name.casefold(): index for index, field in enumerate(source)}
    if not all(field.name.casefold() in places for field in target):
        raise PlanError(f"{sql_name(source)} lacks some fields of {sql_name(target)}.")
    picks = [places[field.name.casefold()] for field in target]
    steps = [
        _conversion(source[i].type, f.type, strict) for i, f in zip(picks, target, strict=True)
    ]

    def convert(array: pa.Array) -> pa.Array:
        fields = array.flatten()
        made = [step(fields[pick]) for pick, (step, _) in zip(picks, steps, strict=True)]
        return pa.StructArray.from_arrays(made, fields=list(target), mask=array.is_null())

    return convert, any(fallible for _, fallible in steps)
