"""Functions with an OVER clause, and their frames."""

from dataclasses import replace
from typing import TYPE_CHECKING

from sqlglot import exp

from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.expr import Expr, Literal
from flowgraph.core.specs import Aggregation, Frame
from flowgraph.core.types import DATE, FLOAT, INTEGER, INTERVAL, TIMESTAMP
from flowgraph.functions import cast
from flowgraph.functions.logic import unified
from flowgraph.plan.catalog import UserAggregate
from flowgraph.plan.lowering.block import Aggregated, Analysed
from flowgraph.sql.aggregates import NAMES, NEED_OVER, Written, aggregate, sort_keys
from flowgraph.sql.names import function_name, output_name

if TYPE_CHECKING:
    from flowgraph.sql.scope import Scope

_WHOLE = Frame(by_rows=True, start=None, stop=None)
_FIXED_FRAMES = {
    "row_number": Frame(by_rows=True),
    "rank": Frame(),
    "dense_rank": Frame(),
    **dict.fromkeys(("percent_rank", "cume_dist", "ntile"), _WHOLE),
}
_PLACES = {"first": 1, "any_value": 1, "last": -1}
_ARGUMENTS = {"ntile": (1,), "lag": (1, 2, 3), "lead": (1, 2, 3), "nth_value": (2,)}
_PLACE = "an OVER clause"


def bind_over(node: exp.Window, scope: "Scope") -> Analysed:
    partition_by, order, spec = _clauses(node, scope)
    partition = [scope.bind(each, _PLACE, Aggregated) for each in partition_by]
    sorted_by = [scope.bind(each.this, _PLACE, Aggregated) for each in order]
    if spec and spec.text("kind").upper() == "RANGE":
        sorted_by = [cast(each, TIMESTAMP) if each.type == DATE else each for each in sorted_by]
    frame = _frame(spec, sorted_by, scope) if spec else Frame() if order else _WHOLE
    written, label = Written.of(node.this), output_name(node.this)
    name = function_name(written.function)
    if name in NEED_OVER:
        call, frame = _positional(name, written, frame, scope)
        function = Aggregated.of(replace(call, label=label))
    elif name in NAMES or isinstance(scope.context.catalog.functions.get(name), UserAggregate):
        function = aggregate(written, scope, label, "")
        if NAMES.get(name) in _PLACES and not written.order:
            function = _in_frame_order(function.call, _PLACES[NAMES[name]])
    else:
        raise PlanError(f"{name} cannot be used with OVER. {suggest(name, [*NEED_OVER, *NAMES])}")
    args = (*function.args, *partition, *sorted_by)
    blank = replace(function, args=())
    return Analysed(args, function.type, blank, len(partition), sort_keys(order), frame)


def _in_frame_order(call: Aggregation, place: int) -> Aggregated:
    """With no ORDER BY of their own, FIRST, LAST and ANY_VALUE go by that of the OVER clause."""
    function = "nth_present" if call.function == "any_value" else "nth_value"
    return Aggregated.of(
        replace(call, function=function, args=call.args[:1], order=(), parameter=place)
    )


def _clauses(
    node: exp.Window, scope: "Scope"
) -> tuple[list[exp.Expr], list[exp.Expr], exp.Expr | None]:
    """Its own PARTITION BY, ORDER BY and frame, or else those of the window that it names."""
    scope.context.only(node, ("this", "partition_by", "order", "spec", "alias", "over"))
    partition, order, spec = (node.args.get(key) for key in ("partition_by", "order", "spec"))
    own = partition or [], order.expressions if order else [], spec
    if not (name := node.alias):
        return own
    if name.casefold() not in scope.windows:
        raise PlanError(f"There is no WINDOW {name}. {suggest(name, scope.windows)}")
    others = {key: each for key, each in scope.windows.items() if key != name.casefold()}
    base = _clauses(scope.windows[name.casefold()], replace(scope, windows=others))
    return own[0] or base[0], own[1] or base[1], own[2] or base[2]


def _positional(
    name: str, written: Written, frame: Frame, scope: "Scope"
) -> tuple[Aggregation, Frame]:
    """LAG and LEAD are `lag`, whose frame is the one row that it reads."""
    counts = _ARGUMENTS.get(name, (0,) if name in _FIXED_FRAMES else (1,))
    if len(written.args) not in counts:
        raise PlanError(f"{name} takes {' or '.join(map(str, counts))} argument(s).")
    if written.distinct or written.order or written.where:
        raise PlanError(f"{name} takes no DISTINCT, FILTER or ORDER BY of its own. Remove it.")
    if name in _FIXED_FRAMES:
        tiles = scope.count(written.args[0], "The number of tiles", 1) if written.args else None
        type_ = FLOAT if name in ("percent_rank", "cume_dist") else INTEGER
        return Aggregation(name, (), type_, parameter=tiles), _FIXED_FRAMES[name]
    value = scope.bind(written.args[0], _PLACE, Aggregated)
    if name in ("lag", "lead"):
        if written.ignore_nulls:
            raise PlanError(
                f"{name} does not take IGNORE NULLS. Use last_value(x IGNORE NULLS) OVER "
                "(... ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)."
            )
        rows = scope.count(written.args[1], "The offset") if written.args[1:] else 1
        rows = -rows if name == "lag" else rows
        default = (scope.bind(each, _PLACE, Aggregated) for each in written.args[2:])
        args = unified([value, *default])
        return Aggregation("lag", args, args[0].type), Frame(True, rows, rows)
    place = scope.count(written.args[1], "The place", 1) if name == "nth_value" else 1
    place = -1 if name == "last_value" else place
    function = "nth_present" if written.ignore_nulls else "nth_value"
    return Aggregation(function, (value,), value.type, parameter=place), frame


def _frame(spec: exp.Expr, sorted_by: list[Expr], scope: "Scope") -> Frame:
    scope.context.only(spec, ("kind", "start", "start_side", "end", "end_side"))
    kind = spec.text("kind").upper()
    if kind not in ("ROWS", "RANGE"):
        raise PlanError(f"A frame of {kind} is not supported. Use ROWS or RANGE.")

    def reach(key: str, open_side: str) -> int | float | None:
        given, side = spec.args.get(key) or "CURRENT ROW", spec.text(f"{key}_side").upper()
        if isinstance(given, exp.Expr):
            size = scope.count(given, "A number of rows") if kind == "ROWS" else distance(given)
            return -size if side == "PRECEDING" else size
        if given.upper() == "UNBOUNDED" and side != open_side:
            raise PlanError(f"A frame cannot {key} at UNBOUNDED {side}.")
        return None if given.upper() == "UNBOUNDED" else 0

    def distance(node: exp.Expr) -> int | float:
        size = scope.constant(node, "A frame's range")
        types = (sorted_by[0].type if len(sorted_by) == 1 else None), size.type
        if types in ((TIMESTAMP, INTERVAL), (INTEGER, INTEGER), (FLOAT, INTEGER), (FLOAT, FLOAT)):
            value = cast(size, FLOAT) if types[0] == FLOAT else size
            assert isinstance(value, Literal)
            number: int | float = (
                value.scalar.value if size.type == INTERVAL else value.scalar.as_py()
            )
            if 0 <= number < 2**61:
                return number
        raise PlanError(
            "RANGE needs one ORDER BY column: a timestamp or a date, with an INTERVAL, or a BIGINT "
            "or a DOUBLE, with a number of its type that is not negative."
        )

    return Frame(kind == "ROWS", reach("start", "PRECEDING"), reach("end", "FOLLOWING"))
