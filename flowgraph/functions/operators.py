"""Arithmetic on numbers. An integer or a decimal that overflows is an error, never wrapped."""

from collections.abc import Callable
from decimal import Decimal
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Expr, Literal
from flowgraph.core.types import FLOAT, INTEGER, NULL
from flowgraph.functions.casts import cast, rescale
from flowgraph.functions.coercion import Number, decimal_shape, number, with_decimals
from flowgraph.functions.kernels import (
    Kernel,
    Numbers,
    Value,
    arrow,
    columns,
    constant,
    require,
    vectorised,
)
from flowgraph.functions.parsing import EXACT
from flowgraph.functions.registry import applied, builder, define

OVERFLOW = "the result is too large for a BIGINT"
_BY_ZERO = "division by zero"
_LOWEST = -(2**63)
_INTEGERS, _FLOATS = (INTEGER, INTEGER), (FLOAT, FLOAT)
_OPERATIONS = {"+": "add", "-": "subtract", "*": "multiply"}


def checked(name: str, operation: Callable[..., Numbers]) -> Kernel:
    """Arrow's checked function and, if that fails, the same in NumPy to find the rows."""
    fast = arrow(f"{name}_checked")

    def locate(*args: Numbers) -> Numbers:
        wrapped, rough = operation(*args), operation(*[arg.astype(np.float64) for arg in args])
        require(np.abs(rough - wrapped) < 2.0**62, OVERFLOW)
        return wrapped

    def run(*args: Value) -> Value:
        try:
            return fast(*args)
        except pa.ArrowInvalid:
            return vectorised(locate, INTEGER)(*args)

    return run


def _quotient(a: Numbers, b: Numbers) -> Numbers:
    require(b != 0, _BY_ZERO)
    result: Numbers = a / b if a.dtype.kind == "f" else (a - _remainder(a, b)) // b
    return result


def _remainder(a: Numbers, b: Numbers) -> Numbers:
    require(b != 0, _BY_ZERO)
    require((a != _LOWEST) | (b != -1), OVERFLOW)
    result: Numbers = np.fmod(a, b)
    return result


def _shift_left(a: Numbers, b: Numbers) -> Numbers:
    require((a >= 0) & (b >= 0), "a negative number cannot be shifted, nor shifted by")
    result: Numbers = a << b
    require((result >= 0) & (result >> b == a), OVERFLOW)
    return result


for _sign, _name in _OPERATIONS.items():
    define(f"{_sign} {_name}", _INTEGERS, INTEGER, checked(_name, getattr(np, _name)), True)
    define(f"{_sign} {_name}", _FLOATS, FLOAT, arrow(_name))
define("-", [INTEGER], INTEGER, checked("negate", np.negative), True)
define("-", [FLOAT], FLOAT, arrow("negate"))
define("/", _FLOATS, FLOAT, vectorised(np.divide, FLOAT))
define("// divide", _INTEGERS, INTEGER, vectorised(_quotient, INTEGER), True)
define("// divide", _FLOATS, FLOAT, vectorised(_quotient, FLOAT), True)
define("% mod", _INTEGERS, INTEGER, vectorised(_remainder, INTEGER), True)
define("% mod", _FLOATS, FLOAT, vectorised(np.fmod, FLOAT))
define("&", _INTEGERS, INTEGER, arrow("bit_wise_and"))
define("|", _INTEGERS, INTEGER, arrow("bit_wise_or"))
define("xor", _INTEGERS, INTEGER, arrow("bit_wise_xor"))
define("~", [INTEGER], INTEGER, arrow("bit_wise_not"))
define("<<", _INTEGERS, INTEGER, vectorised(_shift_left, INTEGER), True)
define(">>", _INTEGERS, INTEGER, vectorised(lambda a, b: (a >> b) * (b >= 0) * (b < 64), INTEGER))
define(
    "bit_count", [INTEGER], INTEGER, vectorised(lambda a: np.bitwise_count(a.view("u8")), INTEGER)
)


def _by_constant(name: str, a: Expr, b: Expr) -> Expr | None:
    """Dividing by a constant cannot fail, so a planner may move it."""
    if not (isinstance(b, Literal) and a.type == b.type == INTEGER and (b.scalar.as_py() or 0) > 0):
        return None
    kernel = arrow("divide") if name == "//" else vectorised(np.fmod, INTEGER)
    return applied(name, (a, b), INTEGER, kernel)


builder("//")(partial(_by_constant, "//"))
builder("% mod")(partial(_by_constant, "%"))


def _digits(expr: Expr) -> Decimal | None:
    if isinstance(expr, Literal) and expr.type == INTEGER and expr.scalar.is_valid:
        return Decimal(expr.scalar.as_py())
    return expr.digits if isinstance(expr, Number) else None


def _decimal(name: str, a: Expr, b: Expr) -> Expr | None:
    x, y = _digits(a), _digits(b)
    if x is not None and y is not None and FLOAT in (a.type, b.type) and name != "%":
        return number(getattr(EXACT, _OPERATIONS[name])(x, y))
    args = with_decimals((a, b))
    decimals = [pa.types.is_decimal(arg.type) for arg in args]
    if not any(decimals) or not all(
        is_decimal or arg.type in (INTEGER, NULL)
        for arg, is_decimal in zip(args, decimals, strict=True)
    ):
        return None
    shapes = [decimal_shape(arg.type) for arg in args]
    whole, scale = (a + b if name == "*" else max(a, b) for a, b in zip(*shapes, strict=True))
    if scale > 38:
        raise PlanError("The product has over 38 decimal places. Cast a factor to DOUBLE.")
    needed = whole + scale + (name in "+-")
    type_ = pa.decimal128(min(38, needed), scale)
    inputs = [pa.decimal256(min(37, sum(shape)), shape[1]) for shape in shapes]

    def run(*values: pa.Array) -> pa.Array:
        wide = [value.cast(each) for value, each in zip(values, inputs, strict=True)]
        if name == "%":
            require(
                ~arrays.truth(pc.and_(wide[0].is_valid(), pc.equal(wide[1], constant(0, INTEGER)))),
                _BY_ZERO,
            )
            return _decimal_remainder(values[0], values[1], type_)
        exact = arrow(_OPERATIONS[name])(*wide)
        result = exact.cast(type_) if needed <= 38 else rescale(exact, type_)
        lost = pc.and_(exact.is_valid(), result.is_null())
        require(~arrays.truth(lost), "the result has over 38 digits")
        return result

    args = [cast(arg, INTEGER) if arg.type == NULL else arg for arg in args]
    fallible = name == "%" or needed > 37
    return applied(name, args, type_, columns(run), fallible)


def _decimal_remainder(a: pa.Array, b: pa.Array, type_: pa.DataType) -> pa.Array:
    wide, units = pa.decimal128(38, type_.scale), pa.decimal128(38, 0)
    x, y = (each.cast(wide).view(units).cast(INTEGER) for each in (a, b))
    return vectorised(np.fmod, INTEGER)(x, y).cast(units).view(wide).cast(type_)


for _sign in "+-*%":
    builder(_sign)(partial(_decimal, _sign))


@builder("-")
def _negate(a: Expr) -> Expr | None:
    if isinstance(a, Number):
        lowest = a.digits.as_tuple() == Decimal(2**63).as_tuple()
        return Literal.of(_LOWEST, INTEGER) if lowest else number(a.digits.copy_negate())
    return applied("-", [a], a.type, arrow("negate")) if pa.types.is_decimal(a.type) else None
