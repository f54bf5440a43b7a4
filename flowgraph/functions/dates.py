"""Dates, times and intervals."""

from flowgraph.core.time import HOUR, UNITS
from flowgraph.core.types import FLOAT, INTEGER, INTERVAL, TIMESTAMP
from flowgraph.functions.kernels import arrow, vectorised
from flowgraph.functions.registry import builder, define
from flowgraph.core.expr import Literal
from flowgraph.functions.parsing import read_interval

define("hour", [TIMESTAMP], INTEGER, vectorised(lambda us: us // HOUR % 24, INTEGER))
define("+", [TIMESTAMP, INTERVAL], TIMESTAMP, arrow("add_checked"), True)
define("-", [TIMESTAMP, INTERVAL], TIMESTAMP, arrow("subtract_checked"), True)
for _unit, _n in UNITS.items():
    define(f"to_{_unit}", [FLOAT], INTERVAL, vectorised(lambda a, n=_n: a * n, INTERVAL), True)


@builder("interval")
def _interval(text):
    return Literal.of(read_interval(text.scalar.as_py())[1], INTERVAL)
