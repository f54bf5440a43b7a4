"""From sqlglot's nodes to typed scalar expressions. What is not understood is refused by name."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Protocol

from sqlglot import exp

from flowgraph.core.errors import PlanError, SqlError
from flowgraph.core.expr import MAX_DEPTH, Expr, Literal
from flowgraph.core.types import BOOLEAN, FLOAT, TEXT
from flowgraph.functions import call, case, cast, literal, try_cast
from flowgraph.functions.coercion import MONTHS, MONTHS_MISUSED, number
from flowgraph.functions.registry import known
from flowgraph.sql.names import OPERATORS, function_name, operands, output_name
from flowgraph.sql.parse import Script
from flowgraph.sql.sqltypes import sql_type
from flowgraph.sql.syntax import TOO_DEEP, deep_recursion

__all__ = ["Scope", "bind", "function_name", "output_name", "sql_type"]

# The function that each node stands for, and the node's arguments in that function's order.
_CALLS: dict[type[exp.Expr], tuple[str, str]] = {
    exp.Replace: ("replace", "this expression replacement"),
    exp.Not: ("not", "this"),
    exp.Neg: ("-", "this"),
    exp.BitwiseNot: ("~", "this"),
    exp.Abs: ("abs", "this"),
    exp.If: ("if", "this true false"),
    exp.Substring: ("substring", "this start length"),
    exp.StrPosition: ("strpos", "this substr"),
    exp.StartsWith: ("starts_with", "this expression"),
    exp.RegexpLike: ("regexp_matches", "this expression"),
    exp.RegexpFullMatch: ("regexp_full_match", "this expression"),
    exp.SimilarTo: ("regexp_full_match", "this expression"),
    exp.DayOfWeek: ("dayofweek", "this"),
    exp.Concat: ("concat", "expressions"),
    exp.Array: ("list_value", "expressions"),
    **{node: (name, "this expression") for node, name in OPERATORS.items()},
}
# The arguments that are read of other nodes. Most have only `this` and `expression(s)`.
_READ: dict[type[exp.Expr], str] = {
    exp.Literal: "this is_string",
    exp.Column: "this table db catalog",
    exp.Between: "this low high",
    exp.In: "this expressions field",
    exp.Case: "this ifs default",
    exp.Cast: "this to",
    exp.TryCast: "this to",
    exp.Interval: "this unit fraction_in_string",
    exp.AtTimeZone: "this zone",
    exp.Trim: "this expression position",
    **{node: keys for node, (_, keys) in _CALLS.items()},
}
_HARMLESS = {"negate", "safe", "coalesce", "zero_based", "source_offset", "requires_string"}
_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.NullSafeNEQ)
_ZONELESS = ("strptime", "make_timestamp", "try_strptime")
_KEEP_ZONE = ("date_trunc", "datetrunc", "time_bucket", "date_add", "coalesce", "least", "greatest")


class Scope(Protocol):
    @property
    def script(self) -> Script: ...

    def intercept(self, node: exp.Expr) -> Expr | None:
        """The planner's own meaning for a node, such as an aggregate. Asked first."""

    def column(self, parts: Sequence[str], node: exp.Expr) -> Expr: ...

    def has_column(self, name: str) -> bool: ...

    def note(self, text: str) -> None:
        """Record, for `explain`, a reading that differs from plain SQL."""


def bind(node: exp.Expr, scope: Scope) -> Expr:
    try:
        with deep_recursion():
            bound = _Binder(scope).bind(node)
    except RecursionError:
        raise scope.script.error(node, TOO_DEEP) from None
    if bound.type == MONTHS:
        raise scope.script.error(node, MONTHS_MISUSED)
    return bound


class _Binder:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._error = scope, scope.script.error

    def bind(self, node: exp.Expr) -> Expr:
        try:
            bound = self._scope.intercept(node)
            if bound is None:
                bound = self._build(node)
                self._refuse_unread(node)
                bound = call("not", bound) if node.args.get("negate") else bound
        except SqlError:
            raise
        except PlanError as error:
            raise self._error(node, str(error)) from None
        if bound.depth > MAX_DEPTH:
            raise self._error(node, TOO_DEEP)
        return bound

    def _refuse_unread(self, node: exp.Expr) -> None:
        read = _READ.get(type(node), "this expression expressions").split()
        for key, value in node.args.items():
            if value and key not in read and key not in _HARMLESS:
                part = key.replace("_", " ").upper()
                raise PlanError(f"{part} is not supported in {node.key.upper()}. Remove it.")

    def _build(self, node: exp.Expr) -> Expr:
        if isinstance(node, _COMPARISONS):
            return call(OPERATORS[type(node)], *self._compared(node.this, node.expression))
        if type(node) in _CALLS:
            name, keys = _CALLS[type(node)]
            given = filter(None, map(node.args.get, keys.split()))
            args = [each for arg in given for each in (arg if isinstance(arg, list) else [arg])]
            return call(name, *map(self.bind, args))
        match node:
            case exp.Paren():
                return self.bind(node.this)
            case exp.Column() if not node.is_star:
                return self._scope.column([part.name for part in node.parts], node)
            case exp.Literal() if not node.is_string:
                return _number(node.name)
            case exp.Literal() | exp.ByteString() | exp.RawString() | exp.National():
                return literal(node.name)
            case exp.Null() | exp.Boolean():
                return literal(node.this)
            case exp.And() | exp.Or():
                return call(node.key, *map(self.bind, operands(node)))
            case exp.Anonymous() if _is_wall_clock(_rezoned(node)):
                return call("from_timezone", *map(self.bind, node.expressions))
            case exp.Anonymous():
                return call(known(node.name), *map(self.bind, node.expressions))
            case exp.Is(expression=exp.Null()):
                return call("is_null", self.bind(node.this))
            case exp.Is(expression=exp.Boolean()):
                value = cast(self.bind(node.this), BOOLEAN)
                return call("is_not_distinct_from", value, literal(node.expression.this))
            case exp.Between():
                return call(
                    "between", *self._compared(node.this, node.args["low"], node.args["high"])
                )
            case exp.In() if field := node.args.get("field"):
                return call("contains", self.bind(field), self.bind(node.this))
            case exp.In() if node.expressions:
                return call("in", *self._compared(node.this, *node.expressions))
            case exp.Like() | exp.ILike():
                return call(node.key, *self._compared(node.this, node.expression))
            case exp.Escape(this=exp.Like() | exp.ILike() as like):
                args = [like.this, like.expression, node.expression]
                found = call(f"{like.key}_escape", *self._compared(*args))
                return call("not", found) if like.args.get("negate") else found
            case exp.Case():
                return self._case(node)
            case exp.Cast() if _is_interval_text(node):
                return call("interval", self.bind(node.this))
            case exp.Cast():
                convert = try_cast if isinstance(node, exp.TryCast) else cast
                return convert(self.bind(node.this), sql_type(node.to, self._scope.script))
            case exp.Interval() if not isinstance(node.unit, exp.IntervalSpan):
                return self._interval(node)
            case exp.Extract():
                return call("date_part", literal(node.name), self.bind(node.expression))
            case exp.AtTimeZone():
                name = "from_timezone" if _is_wall_clock(node.this) else "timezone"
                return call(name, self.bind(node.args["zone"]), self.bind(node.this))
            case exp.Trim():
                name = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(
                    str(node.args.get("position")), "trim"
                )
                return call(name, *map(self.bind, filter(None, (node.this, node.expression))))
            case exp.Struct() if all(isinstance(e, exp.PropertyEQ) for e in node.expressions):
                pairs = [(literal(e.name), self.bind(e.expression)) for e in node.expressions]
                return call("struct_pack", *(each for pair in pairs for each in pair))
            case exp.Tuple() if node.expressions:
                pairs = [(literal(f"v{n}"), self.bind(e)) for n, e in enumerate(node.expressions)]
                return call("struct_pack", *(each for pair in pairs for each in pair))
            case exp.Bracket() if len(node.expressions) == 1:
                return self._subscript(self.bind(node.this), node.expressions[0])
            case exp.Dot(expression=exp.Identifier()):
                return call("struct_extract", self.bind(node.this), literal(node.name))
            case exp.CurrentDate() | exp.CurrentTime() | exp.CurrentTimestamp():
                return call(node.sql_name())
            case exp.Any() if not isinstance(node.this, exp.Query):
                raise PlanError("ANY of a list is not supported. Write value IN list.")
            case exp.Localtime() | exp.Localtimestamp():
                return call(node.key)
        if isinstance(node, exp.AggFunc):
            raise PlanError(f"The aggregate {function_name(node)} cannot be used here.")
        raise PlanError(f"{node.sql('duckdb')[:60]} is not supported here.")

    def _compared(self, *given: exp.Expr) -> list[Expr]:
        """Bind values that are compared. A double-quoted name of no column may be text."""
        bound = [None if self._is_unknown_name(node) else self.bind(node) for node in given]
        is_text = any(
            each is not None and each.type == TEXT and not isinstance(each, Literal)
            for each in bound
        )
        return [
            each or (self._as_text(node) if is_text else self.bind(node))
            for node, each in zip(given, bound, strict=True)
        ]

    def _is_unknown_name(self, node: exp.Expr) -> bool:
        quoted = isinstance(node, exp.Column) and not node.table and node.this.args.get("quoted")
        return bool(quoted) and not self._scope.has_column(node.name)

    def _as_text(self, node: exp.Expr) -> Expr:
        self._scope.note(f'"{node.name}" is text, as no column has that name')
        return literal(node.name)

    def _case(self, node: exp.Case) -> Expr:
        whens = [each.this for each in node.args["ifs"]]
        if node.this is None:
            tests = [self.bind(when) for when in whens]
        else:
            subject, *options = self._compared(node.this, *whens)
            tests = [call("=", subject, option) for option in options]
        values = [self.bind(each.args["true"]) for each in node.args["ifs"]]
        branches = list(zip(tests, values, strict=True))
        default = node.args.get("default")
        return case(branches, self.bind(default) if default else None)

    def _interval(self, node: exp.Interval) -> Expr:
        unit = node.text("unit").lower()
        if isinstance(node.this, exp.Literal):
            return call("interval", literal(f"{node.this.name} {unit}".strip()))
        count = cast(self.bind(node.this), FLOAT)
        count = count if unit.rstrip("s") in ("second", "millisecond") else call("trunc", count)
        return call("*", call("interval", literal(f"1 {unit}".strip())), count)

    def _subscript(self, whole: Expr, index: exp.Expr) -> Expr:
        if not isinstance(index, exp.Slice):
            return call("array_extract", whole, self.bind(index))
        self._refuse_unread(index)
        first = self.bind(index.this) if index.this else literal(1)
        last = self.bind(index.expression) if index.expression else literal(-1)
        return call("array_slice", whole, first, last)


def _number(text: str) -> Expr:
    try:
        if "e" in text.lower():
            return Literal.of(float(text), FLOAT)
        return number(Decimal(text)) if "." in text else literal(int(text))
    except (ValueError, ArithmeticError):
        raise PlanError(f"{text[:40]} is not a number.") from None


def _is_interval_text(node: exp.Cast) -> bool:
    return type(node) is exp.Cast and node.this.is_string and node.to.is_type(exp.DType.INTERVAL)


def _rezoned(node: exp.Expr) -> exp.Expr | None:
    """The timestamp in `t AT TIME ZONE z` or `timezone(z, t)`."""
    if isinstance(node, exp.Anonymous) and node.name.lower() == "timezone":
        return node.expressions[1] if len(node.expressions) == 2 else None
    return node.this if isinstance(node, exp.AtTimeZone) else None


def _is_wall_clock(node: exp.Expr | None) -> bool:
    """Whether a timestamp is written without a zone, so that AT TIME ZONE gives it one."""
    match node:
        case exp.Expr() if inner := _rezoned(node):
            return not _is_wall_clock(inner)
        case exp.Cast():
            return node.to.is_type(exp.DType.TIMESTAMPNTZ, exp.DType.TIMESTAMP)
        case exp.Paren() | exp.Add() | exp.Sub():
            return any(map(_is_wall_clock, node.iter_expressions()))
        case exp.Anonymous() if node.name.lower() in _ZONELESS:
            return not any(each.is_string and "%z" in each.name for each in node.expressions)
        case exp.Anonymous() if node.name.lower() in _KEEP_ZONE:
            return any(map(_is_wall_clock, node.expressions))
    return False
