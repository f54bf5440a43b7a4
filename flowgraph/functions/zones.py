"""AT TIME ZONE."""

from functools import cache, partial
from zoneinfo import available_timezones

from flowgraph.core import zones
from flowgraph.core.errors import suggest
from flowgraph.core.expr import Expr, RowError
from flowgraph.core.types import TEXT, TIMESTAMP
from flowgraph.functions import civil
from flowgraph.functions.kernels import Kernel, Numbers, vectorised
from flowgraph.functions.registry import builder, define_configured, resolve


@cache
def _zones() -> dict[str, str]:
    return {name.casefold(): name for name in sorted(available_timezones() - {"localtime"})}


def _to_clock(zone: str, us: Numbers) -> Numbers:
    return civil.in_range(zones.to_clock(zone, us))


def _to_instant(zone: str, clock: Numbers) -> Numbers:
    return civil.in_range(zones.to_instant(zone, clock, second=True))


def _converter(convert: Kernel, name: str) -> Kernel:
    if name.casefold() not in _zones():
        hint = suggest(name, _zones().values())
        hint = hint if hint.endswith("?") else "Write a name such as Europe/Rome or UTC"
        raise RowError(f"there is no time zone {name}. {hint}")
    return vectorised(partial(convert, _zones()[name.casefold()]), TIMESTAMP)


def _zone_first(name: str, zone: Expr, time: Expr) -> Expr:
    return resolve(name, time, zone)


for _name, _convert in (("timezone", _to_clock), ("from_timezone", _to_instant)):
    define_configured(_name, [TIMESTAMP, TEXT], TIMESTAMP, partial(_converter, _convert), True)
    builder(_name)(partial(_zone_first, _name))
