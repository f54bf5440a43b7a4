"""The arguments of stream(...), and of Flink's TUMBLE, HOP and SESSION."""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.parse import zone_of
from flowgraph.core.time import DAY, END, MILLISECOND, parse_duration
from flowgraph.core.types import FLOAT, INTEGER, INTERVAL, TEXT
from flowgraph.core.windows import INSTANT, Hopping, RowCount, Sessions, Tumbling, Window
from flowgraph.sql.scope import Scope

MOST_PANES = 10_000
FLINK = {"tumble": ("size",), "hop": ("slide", "size"), "session": ("gap",)}
_OPTIONS = ("size", "slide", "gap", "rows", "timezone")


def arguments(
    function: exp.Expr, positional: Sequence[str], named: Sequence[str], scope: Scope
) -> dict[str, exp.Expr]:
    given: dict[str, exp.Expr] = {}
    for place, each in enumerate(function.expressions):
        is_named = isinstance(each, exp.Kwarg | exp.PropertyEQ)
        if not is_named and place >= len(positional):
            hint = f"Name it, as in {named[-1]} => value."
            raise scope.context.error(each, f"{function.name} has too many arguments. {hint}")
        name = each.name.lower() if is_named else positional[place]
        if name in given:
            raise scope.context.error(each, f"{name} is given twice. Remove one.")
        if is_named and name not in named:
            problem = f"{function.name} has no option {name}. {suggest(name, named)}"
            raise scope.context.error(each, problem)
        given[name] = each.expression if is_named else each
    return given


def stream_arguments(function: exp.Expr, scope: Scope) -> tuple[exp.Expr, Window]:
    given = arguments(function, ("table", "size"), _OPTIONS, scope)
    if "table" not in given:
        raise PlanError("stream needs a table, as in stream(pings, INTERVAL '1' MINUTE).")
    return given.pop("table"), window_of(given, scope)


def window_of(given: Mapping[str, exp.Expr], scope: Scope) -> Window:
    def length(name: str) -> int:
        return duration(given[name], name, scope)

    match sorted(given):
        case []:
            return INSTANT
        case ["size"]:
            return Tumbling(length("size"))
        case ["size", "slide"]:
            return _hopping(length("size"), length("slide"))
        case ["gap"]:
            return Sessions(length("gap"))
        case ["rows"]:
            return RowCount(scope.count(given["rows"], "rows", 1))
        case ["size", "timezone"]:
            return _days(length("size"), str(scope.constant(given["timezone"], "timezone").scalar))
    raise PlanError(
        f"A window cannot be made of {' and '.join(given)}. Give a size, perhaps with a slide or "
        "a timezone; or a gap; or a number of rows."
    )


def duration(node: exp.Expr, name: str, scope: Scope, least: int = 1) -> int:
    given, micros = scope.constant(node, name), -1
    if given.type == INTERVAL:
        micros = given.scalar.value
    elif given.type == TEXT:
        micros = parse_duration(given.scalar.as_py(), name)
    elif given.type in (INTEGER, FLOAT) and abs(given.scalar.as_py()) < END:
        micros = round(given.scalar.as_py() * MILLISECOND)
        scope.note(f"{name} {given} means {given} ms")
    if not least <= micros < END // 16:
        fix = "Write a number of milliseconds, or an interval such as INTERVAL '5' MINUTE."
        raise scope.context.error(node, f"{name} must be a positive length of time. {fix}")
    return micros


def _hopping(size: int, slide: int) -> Window:
    window = Hopping(size, slide)
    if (panes := size // window.pane) > MOST_PANES:
        raise PlanError(
            f"This window is made of {panes:,} panes, and the limit is {MOST_PANES:,}. "
            "Use a longer slide, and one that divides the size."
        )
    return Tumbling(size) if size == slide else window


def _days(size: int, zone: str) -> Window:
    zone_of(zone)
    if size % DAY:
        raise PlanError("A window with a timezone must be a whole number of days.")
    return Tumbling(size, zone)
