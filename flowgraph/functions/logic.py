"""Comparisons and three-valued logic. An operand that can fail sees only undecided rows."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Call, Expr, Literal, as_array
from flowgraph.core.types import BOOLEAN, FLOAT, INTEGER, NULL, TEXT, is_number, sql_name
from flowgraph.functions.casts import cast
from flowgraph.functions.coercion import type_for, with_decimals
from flowgraph.functions.kernels import (
    Kernel,
    Numbers,
    Value,
    arrow,
    columns,
    constant,
    folded,
    on_rows,
    only,
    scatter,
)
from flowgraph.functions.ranges import lengths, owners
from flowgraph.functions.registry import applied, builder, call

_COMPARISONS = {
    "=": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_is_null, _is_valid, _invert = arrow("is_null"), arrow("is_valid"), arrow("invert")
_is_nan, _if_else, _coalesced = arrow("is_nan"), arrow("if_else"), arrow("coalesce")
_CONNECTIVES = {"and": arrow("and_kleene"), "or": arrow("or_kleene")}


def unified(args: Sequence[Expr]) -> tuple[Expr, ...]:
    type_ = type_for(args)
    return tuple(cast(arg, type_) for arg in with_decimals(args))


def comparable(args: Sequence[Expr], equality: bool) -> tuple[Expr, ...]:
    others = [arg for arg in args if arg.type not in (TEXT, NULL)]
    if equality and others:
        args = [cast(arg, type_for(others)) if arg.type == TEXT else arg for arg in args]
    args = unified(args)
    if pa.types.is_nested(args[0].type) and not equality:
        raise PlanError(f"{sql_name(args[0].type)} has no order. Compare its parts.")
    return tuple(cast(arg, INTEGER) for arg in args) if args[0].type == NULL else args


def comparison(name: str, type_: pa.DataType) -> Kernel:
    compare = arrow(_COMPARISONS[name])

    def with_nans(a: Value, b: Value) -> Value:
        """NaN equals itself and is greater than any number."""
        a_nan, b_nan = _is_nan(a), _is_nan(b)
        if not (_any(a_nan) or _any(b_nan)):
            return compare(a, b)
        return _if_else(pc.or_(a_nan, b_nan), compare(a_nan, b_nan), compare(a, b))

    def nested(a: pa.Array, b: pa.Array) -> pa.Array:
        valid = arrays.truth(a.is_valid()) & arrays.truth(b.is_valid())
        return arrays.column(_alike(a, b) == (name == "="), BOOLEAN, valid)

    if pa.types.is_nested(type_):
        return columns(nested)
    return with_nans if type_ == FLOAT else compare


def _alike(a: pa.Array, b: pa.Array) -> Numbers:
    """Inside a list or a struct, NULL equals NULL."""
    if a.type == NULL:
        return np.ones(len(a), np.bool_)
    if not pa.types.is_nested(a.type):
        equal = comparison("=", a.type)(a, b)
        return arrays.truth(_coalesced(equal, _CONNECTIVES["and"](_is_null(a), _is_null(b))))
    same: Numbers = arrays.truth(a.is_valid()) == arrays.truth(b.is_valid())
    if pa.types.is_struct(a.type):
        return reduce(np.logical_and, map(_alike, a.flatten(), b.flatten()), same)
    same &= lengths(a) == lengths(b)
    rows = same.nonzero()[0]
    a, b = a.take(arrays.column(rows)), b.take(arrays.column(rows))
    same[rows[owners(lengths(a))[~_alike(a.flatten(), b.flatten())]]] = False
    return same


def _any(flags: Value) -> bool:
    return bool(flags.as_py() if isinstance(flags, pa.Scalar) else flags.true_count)


def _compare(name: str, a: Expr, b: Expr) -> Expr:
    a, b = comparable((a, b), name in ("=", "!="))
    if a.type == BOOLEAN and name in ("=", "!="):
        for flag, other in ((a, b), (b, a)):
            if isinstance(other, Literal) and other.scalar.is_valid:
                return flag if other.scalar.as_py() == (name == "=") else call("not", flag)
    return applied(name, (a, b), BOOLEAN, comparison(name, a.type))


for _name in _COMPARISONS:
    builder(_name)(partial(_compare, _name))


def _same(name: str, a: Expr, b: Expr) -> Expr:
    args = comparable((a, b), True)
    equal, negated = comparison("=", args[0].type), name == "is_distinct_from"

    def run(a: Value, b: Value) -> Value:
        same = _coalesced(equal(a, b), pc.and_(_is_null(a), _is_null(b)))
        return _invert(same) if negated else same

    return _test(name, args, run, f"{{}} {name.replace('_', ' ').upper()} {{}}")


def _test(name: str, args: Sequence[Expr], kernel: Kernel, template: str) -> Expr:
    return folded(Call(name, tuple(args), BOOLEAN, kernel, False, template))


builder("is_distinct_from")(partial(_same, "is_distinct_from"))
builder("is_not_distinct_from")(partial(_same, "is_not_distinct_from"))
builder("is_null")(lambda a: _test("is_null", [a], _is_null, "{} IS NULL"))
builder("is_not_null")(lambda a: _test("is_not_null", [a], _is_valid, "{} IS NOT NULL"))
builder("not")(lambda a: _test("not", [condition(a)], _invert, "NOT {}"))
builder("between")(lambda a, low, high: call("and", call(">=", a, low), call("<=", a, high)))


def condition(expr: Expr) -> Expr:
    if expr.type not in (BOOLEAN, NULL, TEXT) and not is_number(expr.type):
        raise PlanError(f"{expr} is a {sql_name(expr.type)}, not a condition. Compare it.")
    return cast(expr, BOOLEAN)


@builder("in")
def _in(value: Expr, first: Expr, *rest: Expr) -> Expr:
    value, *options = comparable((value, first, *rest), True)
    known = [as_array(each.scalar) for each in options if isinstance(each, Literal)]
    if len(known) < len(options) or pa.types.is_nested(value.type):
        return call("or", *(call("=", value, option) for option in options))
    items = canonical(pa.concat_arrays(known))
    member = arrow("is_in", pc.SetLookupOptions(items.drop_null()))

    def run(array: pa.Array) -> pa.Array:
        found = member(canonical(array))
        if items.null_count:
            return only(found, found)
        return only(found, _is_valid(array)) if array.null_count else found

    # The list is one constant, so that a long one costs nothing per batch.
    listed = pa.ListArray.from_arrays(arrays.column(np.array([0, len(items)])), items)
    kernel = columns(run)
    args = value, Literal(listed[0], listed.type)
    return _test("in", args, lambda array, _: kernel(array), "{} IN {}")


def canonical(array: pa.Array) -> pa.Array:
    """One zero and one NaN, as look-ups go by bits."""
    if array.type != FLOAT:
        return array
    return _if_else(_is_nan(array), constant(np.nan, FLOAT), pc.add(array, constant(0.0, FLOAT)))


def evaluated_at(expr: Expr, batch: Batch, rows: Numbers) -> pa.Array:
    if len(rows) == batch.size:
        return expr.evaluate(batch)
    return on_rows(rows, batch.size, expr.evaluate, batch.take(rows))


class _Connective(Call):
    """Operands that cannot fail go first. The others see only rows that are still undecided."""

    def value(self, batch: Batch) -> Value:
        safe = [arg.value(batch) for arg in self.args if not arg.can_fail]
        result = reduce(self.function, safe) if safe else constant(self.name == "and", BOOLEAN)
        for arg in self.args if self.can_fail else ():
            if arg.can_fail:
                result = as_array(result, batch.size)
                decided = arrays.truth(result if self.name == "or" else _invert(result))
                if len(rows := (~decided).nonzero()[0]):
                    piece = evaluated_at(arg, batch, rows)
                    result = self.function(result, scatter([(rows, piece)], batch.size, BOOLEAN))
        return result


def _operands(name: str, exprs: Iterable[Expr]) -> list[Expr]:
    nested = (e.args if isinstance(e, Call) and e.name == name else (e,) for e in exprs)
    return [part for parts in nested for part in parts]


def conjuncts(expr: Expr) -> list[Expr]:
    """The conditions that must all hold, in the order written."""
    parts = _operands("and", [expr])
    return parts if parts[0] is expr else [each for part in parts for each in conjuncts(part)]


def _connect(name: str, *args: Expr) -> Expr:
    neutral, decisive = (Literal.of(each, BOOLEAN) for each in (name == "and", name == "or"))
    parts = dict.fromkeys(_operands(name, map(condition, args)))
    parts.pop(neutral, None)
    if decisive in parts or len(parts) < 2:
        return decisive if decisive in parts else next(iter(parts), neutral)
    template = f" {name.upper()} ".join(["{}"] * len(parts))
    return folded(_Connective(name, tuple(parts), BOOLEAN, _CONNECTIVES[name], False, template))


builder("and")(partial(_connect, "and"))
builder("or")(partial(_connect, "or"))
