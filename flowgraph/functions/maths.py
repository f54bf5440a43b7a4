"""Functions of numbers. Outside its domain a function of DOUBLEs gives NaN or infinity."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core.expr import Expr, Literal
from flowgraph.core.types import BOOLEAN, FLOAT, INTEGER
from flowgraph.functions.kernels import Numbers, arrow, columns, require, vectorised
from flowgraph.functions.operators import OVERFLOW, checked
from flowgraph.functions.registry import applied, builder, constant_of, define

_FACTORIALS = np.array([math.factorial(n) for n in range(21)])
_UNARY: dict[str, Callable[..., Numbers]] = {
    "sqrt": np.sqrt,
    "cbrt": np.cbrt,
    "exp": np.exp,
    "ln": np.log,
    "log10 log": np.log10,
    "log2": np.log2,
    "degrees": np.degrees,
    "radians": np.radians,
    "floor": np.floor,
    "ceil ceiling": np.ceil,
    "cot": lambda x: 1 / np.tan(x),
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
}
_BINARY: dict[str, Callable[..., Numbers]] = {
    "** pow power": np.power,
    "atan2": np.arctan2,
    "log": lambda base, x: np.log10(x) / np.log10(base),
}
_ROUNDINGS = {
    "round": "half_towards_infinity",
    "round_even": "half_to_even",
    "trunc": "towards_zero",
    "floor": "down",
    "ceil": "up",
}


def half_away(x: Numbers) -> Numbers:
    # With a full half, the largest DOUBLE below 0.5 would round up.
    result: Numbers = np.trunc(x + np.copysign(0.49999999999999994, x))
    return result


_TO_WHOLE: dict[str, Callable[..., Numbers]] = {
    "round": half_away,
    "round_even": np.rint,
    "trunc": np.trunc,
}


def _round_float(whole: Callable[[Numbers], Numbers], x: Numbers, places: Numbers) -> Numbers:
    if (places == places[:1]).all():
        places = places[:1]
    scale = 10.0 ** np.abs(places.astype(np.float64))
    rounded = np.where(places < 0, whole(x / scale) * scale, whole(x * scale) / scale)
    return np.where(np.isfinite(rounded), rounded, np.where((places < 0) & np.isfinite(x), 0, x))


def _round_integer(name: str, a: Numbers, places: Numbers) -> Numbers:
    unit = 10 ** -places.clip(-18, 0)
    rest = np.fmod(a, unit)
    down, twice = a - rest, 2 * np.abs(rest)
    tie_goes_up = name == "round" or down // unit % 2 == 1
    up = (name != "trunc") & ((twice > unit) | ((twice == unit) & tie_goes_up))
    result: Numbers = (down + np.sign(a) * unit * up) * (places >= -18)
    require((result == 0) | ((result < 0) == (a < 0)), OVERFLOW)
    return result


def _round_decimal(name: str, a: Expr, digits: Expr | None = None) -> Expr | None:
    if not pa.types.is_decimal(a.type) or (digits and name in ("floor", "ceil")):
        return None
    places = constant_of(digits, INTEGER, "A DECIMAL's number of places") if digits else 0
    places = max(-39, min(places, a.type.scale))
    type_ = pa.decimal128(a.type.precision, max(places, 0))
    wide, mode = pa.decimal256(76, a.type.scale), _ROUNDINGS[name]
    run = columns(lambda array, _: pc.round(array.cast(wide), places, mode).cast(type_))
    return applied(name, (a, Literal.of(places, INTEGER)), type_, run, places < 0)


def _gcd(a: Numbers, b: Numbers) -> Numbers:
    result: Numbers = np.gcd(a, b)
    require(result >= 0, OVERFLOW)
    return result


def _lcm(a: Numbers, b: Numbers) -> Numbers:
    factor = a // np.maximum(np.gcd(a, b), 1)
    result: Numbers = np.abs(factor * b)
    require(np.abs(np.abs(factor.astype(np.float64) * b) - result) < 2.0**62, OVERFLOW)
    return result


def _factorial(a: Numbers) -> Numbers:
    require(a >= 0, "a negative number has no factorial")
    require(a < len(_FACTORIALS), OVERFLOW)
    result: Numbers = _FACTORIALS[a]
    return result


for _names, _function in _UNARY.items():
    define(_names, [FLOAT], FLOAT, vectorised(_function, FLOAT))
for _names, _function in _BINARY.items():
    define(_names, [FLOAT, FLOAT], FLOAT, vectorised(_function, FLOAT))
for _name, _function in _TO_WHOLE.items():
    define(_name, [INTEGER], INTEGER, lambda a: a)
    define(_name, [FLOAT], FLOAT, vectorised(_function, FLOAT))
    define(_name, [FLOAT, INTEGER], FLOAT, vectorised(partial(_round_float, _function), FLOAT))
    _kernel = vectorised(partial(_round_integer, _name), INTEGER)
    define(_name, [INTEGER, INTEGER], INTEGER, _kernel, True)
for _name in _ROUNDINGS:
    builder(_name.replace("ceil", "ceil ceiling"))(partial(_round_decimal, _name))
define("abs", [INTEGER], INTEGER, checked("abs", np.abs), True)
define("abs", [FLOAT], FLOAT, arrow("abs"))
define("sign", [FLOAT], INTEGER, vectorised(lambda x: (x > 0) * 1 - (x < 0), INTEGER))
define("isnan", [FLOAT], BOOLEAN, arrow("is_nan"))
define("isinf", [FLOAT], BOOLEAN, arrow("is_inf"))
define("isfinite", [FLOAT], BOOLEAN, arrow("is_finite"))
define("gcd", [INTEGER, INTEGER], INTEGER, vectorised(_gcd, INTEGER), True)
define("lcm", [INTEGER, INTEGER], INTEGER, vectorised(_lcm, INTEGER), True)
define("factorial", [INTEGER], INTEGER, vectorised(_factorial, INTEGER), True)
builder("pi")(lambda: Literal.of(math.pi, FLOAT))


@builder("abs")
def _abs_decimal(a: Expr) -> Expr | None:
    return applied("abs", [a], a.type, arrow("abs")) if pa.types.is_decimal(a.type) else None
