"""Aggregate calls: DuckDB's names and types, in terms of the few that the operators know."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pyarrow as pa
from sqlglot import exp

from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.expr import Expr, Literal
from flowgraph.core.order import SortKey
from flowgraph.core.specs import Aggregation
from flowgraph.core.types import (
    BOOLEAN,
    DATE,
    FLOAT,
    INTEGER,
    INTERVAL,
    NULL,
    TEXT,
    TIMESTAMP,
    is_number,
    sql_name,
)
from flowgraph.functions import call, cast, literal
from flowgraph.functions.logic import condition
from flowgraph.plan.catalog import UserAggregate
from flowgraph.plan.lowering.block import Aggregated
from flowgraph.sql.names import function_name, output_name

if TYPE_CHECKING:
    from flowgraph.sql.scope import Scope

_SPELLINGS = {
    "count": "count_star",
    "approx_count_distinct": "",
    "count_if": "countif",
    "sum": "fsum sumkahan kahan_sum",
    "avg": "mean favg",
    "min": "",
    "max": "",
    "bool_and": "logical_and every",
    "bool_or": "logical_or",
    "var_samp": "variance",
    "var_pop": "",
    "stddev_samp": "stddev",
    "stddev_pop": "",
    "median": "",
    "quantile_cont": "percentile_cont",
    "quantile_disc": "quantile percentile_disc approx_quantile",
    "mode": "",
    "arg_min": "argmin min_by",
    "arg_max": "argmax max_by",
    "first": "arbitrary",
    "last": "",
    "any_value": "",
    "list": "array_agg",
    "string_agg": "group_concat listagg",
}
NAMES = {word: name for name, more in _SPELLINGS.items() for word in (name, *more.split())}
NEED_OVER = (
    *("row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile"),
    *("lag", "lead", "first_value", "last_value", "nth_value"),
)
_ARGUMENTS = {"count": (0, 1), "string_agg": (1, 2)} | dict.fromkeys(
    ("arg_min", "arg_max", "quantile_cont", "quantile_disc"), (2,)
)


@dataclass
class Written:
    """A call's parts, out of the nodes in which sqlglot wraps them."""

    function: exp.Expr
    args: list[exp.Expr]
    order: list[exp.Ordered]
    distinct: bool = False
    ignore_nulls: bool = False
    where: exp.Expr | None = None

    @staticmethod
    def of(node: exp.Expr) -> "Written":
        written, within = Written(node, [], []), list[exp.Ordered]()
        while isinstance(node, exp.Filter | exp.WithinGroup | exp.IgnoreNulls | exp.RespectNulls):
            written.ignore_nulls |= isinstance(node, exp.IgnoreNulls)
            written.where = node.expression.this if isinstance(node, exp.Filter) else written.where
            within += node.expression.expressions if isinstance(node, exp.WithinGroup) else []
            node = node.this
        written.function = node
        given = (node.args.get(key) for key in node.arg_types)
        waiting = [each for arg in given for each in (arg if isinstance(arg, list) else [arg])]
        for each in waiting:
            while isinstance(each, exp.Order | exp.IgnoreNulls):
                written.ignore_nulls |= isinstance(each, exp.IgnoreNulls)
                written.order, each = each.expressions or written.order, each.this
            if isinstance(each, exp.Distinct):
                written.distinct = True
                written.args += each.expressions
            elif isinstance(each, exp.Expr) and not isinstance(each, exp.Star | exp.Identifier):
                written.args.append(each)
        written.order += within
        if within and function_name(node).startswith(("percentile", "mode")):
            written.args.insert(0, within[0].this)
        return written


def sort_keys(order: Sequence[exp.Expr], first: int = 0) -> tuple[SortKey, ...]:
    return tuple(
        SortKey(place, bool(each.args.get("desc")), bool(each.args.get("nulls_first")))
        for place, each in enumerate(order, first)
    )


def bind_aggregate(node: exp.Expr, scope: "Scope") -> Aggregated | None:
    """None if the node is no aggregate."""
    wrappers = exp.Filter | exp.WithinGroup | exp.IgnoreNulls | exp.RespectNulls
    if not isinstance(node, exp.AggFunc | exp.Anonymous | exp.RowNumber | wrappers):
        return None
    written = Written.of(node)
    name = function_name(written.function)
    own = scope.context.catalog.functions.get(name)
    if name not in NAMES and not isinstance(own, UserAggregate):
        if isinstance(node, exp.Anonymous):
            return None
        if name in NEED_OVER:
            raise PlanError(f"{name} needs an OVER clause, as in {name}(...) OVER (ORDER BY ts).")
        raise PlanError(f"The aggregate {name} is not supported. {suggest(name, _SPELLINGS)}")
    return aggregate(written, scope.in_aggregate, output_name(node), "an aggregate")


def aggregate(written: Written, scope: "Scope", label: str, place: str) -> Aggregated:
    """With no `place`, its arguments may hold aggregates, as they may under OVER."""
    name = function_name(written.function)
    if written.distinct and len(written.args) == 1 and isinstance(written.args[0], exp.Tuple):
        parts = enumerate(scope.bind(each, place) for each in written.args[0].expressions)
        args = [call("struct_pack", *(e for at, part in parts for e in (literal(f"v{at}"), part)))]
    else:
        args = [scope.bind(each, place) for each in written.args]
    own = scope.context.catalog.functions.get(name)
    if isinstance(own, UserAggregate):
        own.check_count(len(args))
        made = Aggregation("custom", tuple(args), own.type, parameter=own.function)
    else:
        name = NAMES[name]
        if len(args) not in (counts := _ARGUMENTS.get(name, (1,))):
            raise PlanError(f"{name} takes {' or '.join(map(str, counts))} argument(s).")
        made = _typed(name, args, written)
    if made.function in ("first", "any_value", "list", "string_agg"):
        made = _ordered(made, name, written, scope, place)
    if written.where is not None:
        tests = [condition(scope.bind(written.where, place)), *filter(None, [made.where])]
        made = replace(made, where=call("and", *tests) if len(tests) > 1 else tests[0])
    moot = made.function in ("extreme", "arg", "first", "any_value")
    return Aggregated.of(
        replace(made, distinct=made.distinct or (written.distinct and not moot), label=label)
    )


def _typed(name: str, args: list[Expr], written: Written) -> Aggregation:
    if name in ("count", "approx_count_distinct"):
        return Aggregation("count", tuple(args), INTEGER, distinct=name != "count")
    value = cast(args[0], INTEGER) if args[0].type == NULL else args[0]
    type_ = value.type
    if name == "count_if":
        return Aggregation("sum", (cast(condition(value), INTEGER),), INTEGER)
    if name in ("sum", "avg"):
        if type_ == BOOLEAN:
            value, type_ = cast(value, INTEGER), INTEGER
        _require(name, type_, is_number(type_) or type_ == INTERVAL)
        if name == "avg":
            return Aggregation(name, (value,), FLOAT if is_number(type_) else type_)
        wide = pa.decimal128(38, type_.scale) if pa.types.is_decimal(type_) else type_
        return Aggregation(name, (value,), wide)
    if name in ("min", "max", "bool_and", "bool_or"):
        value = condition(args[0]) if name.startswith("bool") else value
        order = (SortKey(0, descending=name in ("max", "bool_or")),)
        return Aggregation("extreme", (value,), value.type, order=order)
    if name.startswith(("var", "stddev")):
        _require(name, type_, is_number(type_))
        return Aggregation(name, (cast(value, FLOAT),), FLOAT)
    if name == "median" or name.startswith("quantile"):
        return _quantile(name, value, args[1:], written)
    if name.startswith("arg"):
        return Aggregation("arg", (value, args[1]), type_, order=(SortKey(1, name == "arg_max"),))
    if name == "string_agg":
        separator = _setting(args[1], TEXT, "The separator") if args[1:] else ","
        return Aggregation(name, (cast(value, TEXT),), TEXT, parameter=separator)
    if name == "list":
        return Aggregation(name, (value,), pa.list_(type_))
    skips_nulls = name == "any_value" or written.ignore_nulls
    return Aggregation(
        name if name == "mode" else ("first", "any_value")[skips_nulls], (value,), type_
    )


def _quantile(name: str, value: Expr, rest: Sequence[Expr], written: Written) -> Aggregation:
    share = float(_setting(rest[0], FLOAT, "The quantile")) if rest else 0.5
    if not 0 <= share <= 1:
        raise PlanError(f"The quantile must be from 0 to 1, not {share}.")
    if any(each.args.get("desc") for each in written.order):
        raise PlanError(f"{name} cannot be taken in descending order. Use 1 less the quantile.")
    between = is_number(value.type) or value.type in (DATE, TIMESTAMP, INTERVAL)
    if name == "quantile_disc" or (name == "median" and not between):
        return Aggregation("quantile_disc", (value,), value.type, parameter=share)
    _require(name, value.type, between)
    value = cast(
        value, FLOAT if is_number(value.type) else {DATE: TIMESTAMP}.get(value.type, value.type)
    )
    return Aggregation("quantile_cont", (value,), value.type, parameter=share)


def _ordered(
    made: Aggregation, name: str, written: Written, scope: "Scope", place: str
) -> Aggregation:
    """With no ORDER BY, FIRST and LAST go by event time, and lists by value: never by arrival."""
    by = [scope.bind(each.this, place) for each in written.order]
    order = sort_keys(written.order, 1)
    if not by and scope.time is not None and made.function in ("first", "any_value"):
        by, order = [scope.time], (SortKey(1),)
    lists_once = written.distinct and made.function in ("list", "string_agg")
    if lists_once and any(cast(each, made.args[0].type) != made.args[0] for each in by):
        raise PlanError(f"With DISTINCT, {name} can be ordered only by its own argument.")
    if name == "last":
        order = tuple(
            SortKey(k.column, not k.descending, not k.nulls_first) for k in (*order, SortKey(0))
        )
    return replace(made, args=(*made.args, *by), order=order)


def _setting(arg: Expr, type_: pa.DataType, what: str) -> float | str:
    fits = arg.type == type_ or (type_ == FLOAT and is_number(arg.type))
    if not (isinstance(arg, Literal) and fits and arg.scalar.is_valid):
        raise PlanError(f"{what} must be one constant {sql_name(type_)}.")
    value: float | str = arg.scalar.as_py()
    return value


def _require(name: str, type_: pa.DataType, fits: bool) -> None:
    if not fits:
        raise PlanError(
            f"{name} cannot be applied to {sql_name(type_)}. Convert it with CAST(value AS DOUBLE)."
        )
