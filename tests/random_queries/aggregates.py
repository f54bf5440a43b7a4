"""Aggregates, and functions with OVER. Where SQL leaves ties open, DuckDB is told our rule."""

from tests.random_queries.choices import part
from tests.random_queries.draft import Scope, Value, batch, either, listed
from tests.random_queries.expressions import ORDERED, condition, direction, expression, some_type

_NUMBERS = ("int", "float", "decimal")
_ARGUMENTS = {
    "count": (*ORDERED, "list"),
    "sum": _NUMBERS,
    **dict.fromkeys(("min", "max", "median", "quantile_disc"), ORDERED),
    **dict.fromkeys(("avg", "stddev", "stddev_pop", "variance", "var_pop"), _NUMBERS),
    "quantile_cont": _NUMBERS,
    **dict.fromkeys(("count_if", "bool_and", "bool_or"), ("bool",)),
}
_BY_ORDER = {
    **dict.fromkeys(("arg_min", "arg_max", "first", "last", "any_value", "mode"), ORDERED),
    "list": ("int",),
    "string_agg": ("text",),
    "approx_count_distinct": ORDERED,
}
_OFTEN = ["count", "sum", "min", "max"] * 2


def _coarse(sql):
    """A float that rounding errors do not change, so that it can be compared and grouped by."""
    return Value(f"(floor({sql} * 256 + 0.3137) / 256)", "float")


@part
def aggregate(draft, scope, over=""):
    functions = _ARGUMENTS if over else _ARGUMENTS | _BY_ORDER
    name = draft.pick([*_OFTEN, *functions])
    # DuckDB cannot order a DISTINCT aggregate by a subquery.
    among = Scope(scope.values) if name in ("list", "string_agg") else scope
    value = expression(draft, among, some_type(draft, scope, functions[name]), 1)
    test = condition(draft, Scope(scope.values)) if draft.chance(0.15) else None
    rest = f" FILTER (WHERE {test})" * bool(test) + over
    distinct = "DISTINCT " * draft.chance(0.15)
    if name == "count" and not draft.chance(0.6):
        return Value(f"count(*){rest}", "int")
    if name in _BY_ORDER:
        return _by_order(draft, Scope(scope.values), name, value, distinct, test)
    share = f", {draft.pick([0.5, 0, 0.25, 0.3, 0.9, 1])}" * name.startswith("quantile")
    # Between two decimals, ours is a DOUBLE.
    widened = batch("::DOUBLE") * (name in ("median", "quantile_cont") and value.type == "decimal")
    sql = f"{name}({distinct}{value}{widened}{share}){rest}"
    if name in ("count", "count_if") or (name, value.type) == ("sum", "int"):
        return Value(sql + batch("::BIGINT"), "int")
    if name == "median" and value.type == "date":
        return Value(sql, "time")
    if name in ("sum", "min", "max", "quantile_disc") or value.type not in _NUMBERS:
        return Value(sql, value.type)
    return _coarse(sql)


def _by_order(draft, scope, name, value, distinct, test):
    by = draft.pick(scope.of(*ORDERED) or [Value("(1 + 1)", "int")])
    rest = f" FILTER (WHERE {test})" * bool(test)
    if name == "approx_count_distinct":
        return Value(either(f"{name}(", "count(DISTINCT ") + f"{value}){rest}", "int")
    if name.startswith("arg"):
        order = f"{by}{' DESC' * (name == 'arg_max')}{_tie(value, scope)}"
        present = f"{value} IS NOT NULL AND {by} IS NOT NULL AND {test or 'true'}"
        twin = f"first({value} ORDER BY {order}) FILTER (WHERE {present})"
        return Value(either(f"{name}({value}, {by}){rest}", twin), value.type)
    if name == "mode":
        items = f"list({value}) FILTER (WHERE {value} IS NOT NULL AND {test or 'true'})"
        twin = f"list_mode(list_sort({items}))"
        return Value(either(f"mode({value}){rest}", twin), value.type)
    type_, separator = {"list": "list"}.get(name, value.type), ", '-'" * (name == "string_agg")
    if name in ("list", "string_agg") and (distinct or not draft.chance(0.6)):
        order = batch(f" ORDER BY {value}") * bool(_tie(value, scope))
        return Value(f"{name}({distinct}{value}{separator}{order}){rest}", type_)
    order = f" ORDER BY {by}{direction(draft)}{batch(_tie(value, scope))}"
    return Value(f"{name}({value}{separator}{order}){rest}", type_)


def _tie(value, scope):
    return f", {value}" * any(each.sql in value.sql for each in scope.values)


@part
def analytics(draft, scope, window=None, along=None):
    """Calls that share an OVER clause. `window` is DuckDB's first partition, and `along` a time
    to order by, so that they may only look back.
    """
    plain = Scope(scope.values)
    keys = draft.some(0, 2, lambda draft: draft.pick(scope.values))
    partition = f"PARTITION BY {listed(keys)}" * bool(keys)
    if window:
        partition = either(partition, f"PARTITION BY {listed([window, *keys])}")
    # On a stream, an order that starts with the time would run across the windows.
    first = along or draft.pick(plain.without("time" * bool(window)).values or [None])
    if first is None or (not along and draft.chance(0.15)):
        return draft.some(1, 2, aggregate, plain, f" OVER ({partition})")
    clause = f"{partition} ORDER BY {first}{'' if along else direction(draft)}"
    if draft.chance(0.55):
        # Rows that tie are then alike in all that is read.
        clause = listed([clause, *(each for each in scope.values if each != first)])
        return draft.some(1, 2, _by_rows, plain, clause, bool(along))
    return draft.some(1, 2, _by_range, plain, clause, bool(along), first.type)


def _frame(draft, unit, sizes, looks_back):
    before = [f"{size} PRECEDING" for size in sizes[::-1]]
    after = [] if looks_back else [f"{size} FOLLOWING" for size in sizes]
    edges = ["UNBOUNDED PRECEDING", *before, "CURRENT ROW", *after]
    start = draft.below(len(edges))
    ends = [*edges[max(start, 1) :], *["UNBOUNDED FOLLOWING"] * (not looks_back)]
    return f"{unit} BETWEEN {edges[start]} AND {draft.pick(ends)}"


@part
def _by_rows(draft, scope, clause, looks_back):
    later = ["lead", "ntile"] * (not looks_back)
    name = draft.pick(["row_number", "row_number", "lag", "value", "aggregate", *later])
    if name in ("row_number", "ntile"):
        return Value(f"{name}({'3' * (name == 'ntile')}) OVER ({clause})", "int")
    value = expression(draft, scope, None, 1)
    if name in ("lag", "lead"):
        more = draft.pick(["", ", 2", f", 1, {expression(draft, scope, value.type, 0)}"])
        return Value(f"{name}({value}{more}) OVER ({clause})", value.type)
    over = f" OVER ({clause} {_frame(draft, 'ROWS', [1, 3], looks_back)})"
    if name == "aggregate":
        return aggregate(draft, scope, over)
    name = draft.pick(["first_value", "last_value", "nth_value"])
    more = ", 2" * (name == "nth_value") + " IGNORE NULLS" * draft.chance(0.3)
    return Value(f"{name}({value}{more}){over}", value.type)


@part
def _by_range(draft, scope, clause, looks_back, type_):
    shares = ["percent_rank", "cume_dist"] * (not looks_back)
    name = draft.pick(["rank", "dense_rank", "aggregate", "aggregate", "aggregate", *shares])
    if name != "aggregate":
        sql = f"{name}() OVER ({clause})"
        return _coarse(sql) if name in shares else Value(sql, "int")
    seconds = ["INTERVAL 1 SECOND", "INTERVAL 3 SECOND"]
    sizes = {"int": [1, 2], "float": [1, 2], "time": seconds}.get(type_, [])
    frame = _frame(draft, "RANGE", sizes, looks_back) if draft.chance(0.6) else ""
    return aggregate(draft, scope, f" OVER ({clause} {frame})")
