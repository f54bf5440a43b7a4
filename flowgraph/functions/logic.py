"""Comparisons, three-valued logic and conditionals. A branch never sees a row its guard excludes."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Call, Expr, Literal, compute, failing
from flowgraph.core.types import BOOLEAN, FLOAT, INTEGER, NULL, TEXT, is_number, sql_name
from flowgraph.functions.casts import cast
from flowgraph.functions.coercion import type_for, with_decimals
from flowgraph.functions.kernels import Kernel, Numbers, Value, arrow, as_array, columns, constant
from flowgraph.functions.kernels import folded, on_rows, only, scatter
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
_is_nan, _if_else = arrow("is_nan"), arrow("if_else")
_CONNECTIVES = {"and": arrow("and_kleene"), "or": arrow("or_kleene")}


def unified(args: Sequence[Expr]) -> tuple[Expr, ...]:
    type_ = type_for(args)
    return tuple(cast(arg, type_) for arg in with_decimals(args))


def _comparable(args: Sequence[Expr], equality: bool) -> tuple[Expr, ...]:
    others = [arg for arg in args if arg.type not in (TEXT, NULL)]
    if equality and others:
        args = [cast(arg, type_for(others)) if arg.type == TEXT else arg for arg in args]
    args = unified(args)
    if pa.types.is_nested(args[0].type):
        if not equality:
            raise PlanError(f"{sql_name(args[0].type)} has no order. Compare its parts.")
        return tuple(cast(arg, TEXT) for arg in args)
    return tuple(cast(arg, INTEGER) for arg in args) if args[0].type == NULL else args


def comparison(name: str, type_: pa.DataType) -> Kernel:
    compare = arrow(_COMPARISONS[name])

    def with_nans(a: Value, b: Value) -> Value:
        """NaN equals itself and is greater than any number."""
        a_nan, b_nan = _is_nan(a), _is_nan(b)
        if not (_any(a_nan) or _any(b_nan)):
            return compare(a, b)
        return _if_else(pc.or_(a_nan, b_nan), compare(a_nan, b_nan), compare(a, b))

    return with_nans if type_ == FLOAT else compare


def _any(flags: Value) -> bool:
    return bool(flags.as_py() if isinstance(flags, pa.Scalar) else flags.true_count)


def _compare(name: str, a: Expr, b: Expr) -> Expr:
    a, b = _comparable((a, b), name in ("=", "!="))
    if a.type == BOOLEAN and name in ("=", "!="):
        for flag, other in ((a, b), (b, a)):
            if isinstance(other, Literal) and other.scalar.is_valid:
                return flag if other.scalar.as_py() == (name == "=") else call("not", flag)
    return applied(name, (a, b), BOOLEAN, comparison(name, a.type))


for _name in _COMPARISONS:
    builder(_name)(partial(_compare, _name))


def _same(name: str, a: Expr, b: Expr) -> Expr:
    args = _comparable((a, b), True)
    equal, negated = comparison("=", args[0].type), name == "is_distinct_from"

    def run(a: Value, b: Value) -> Value:
        same = pc.coalesce(equal(a, b), pc.and_(_is_null(a), _is_null(b)))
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
    value, *options = _comparable((value, first, *rest), True)
    known = [as_array(each.scalar) for each in options if isinstance(each, Literal)]
    if len(known) < len(options):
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


def _on(expr: Expr, batch: Batch, rows: Numbers) -> pa.Array:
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
                    piece = _on(arg, batch, rows)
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


class _Case(Call):
    """The arguments are each condition and its value, and then the default."""

    def value(self, batch: Batch) -> Value:
        if len(self.args) == 3 and not self.can_fail:
            test, then, otherwise = (arg.value(batch) for arg in self.args)
            return self.function(pc.coalesce(test, constant(False, BOOLEAN)), then, otherwise)
        rows, pieces = np.arange(batch.size), []
        for test, then in zip(self.args[:-1:2], self.args[1::2], strict=True):
            if len(rows) and (chosen := arrays.truth(_on(test, batch, rows))).any():
                pieces.append((rows[chosen], _on(then, batch, rows[chosen])))
                rows = rows[~chosen]
        if len(rows):
            pieces.append((rows, _on(self.args[-1], batch, rows)))
        return scatter(pieces, batch.size, self.type)


def case(branches: Sequence[tuple[Expr, Expr]], default: Expr | None = None) -> Expr:
    """The value of the first branch whose condition is true, else the default or NULL."""
    *values, last = unified([*(then for _, then in branches), default or Literal.of(None, NULL)])
    tests = [condition(test) for test, _ in branches]
    args = (*(each for pair in zip(tests, values, strict=True) for each in pair), last)
    template = "CASE " + "WHEN {} THEN {} " * len(tests) + "ELSE {} END"
    return folded(_Case("case", args, last.type, _if_else, False, template)) if tests else last


builder("if")(lambda test, then, otherwise: case([(test, then)], otherwise))


class _Coalesce(Call):
    def value(self, batch: Batch) -> Value:
        if not self.can_fail:
            return self.function(*[arg.value(batch) for arg in self.args])
        rows, pieces = np.arange(batch.size), []
        for arg in self.args:
            if len(rows):
                pieces.append((rows, piece := _on(arg, batch, rows)))
                rows = rows[arrays.truth(_is_null(piece))]
        return scatter(pieces, batch.size, self.type)


@builder("coalesce ifnull")
def _coalesce(first: Expr, *rest: Expr) -> Expr:
    args = unified((first, *rest))
    return folded(_Coalesce("coalesce", args, args[0].type, arrow("coalesce")))


@builder("nullif")
def _nullif(a: Expr, b: Expr) -> Expr:
    return case([(call("=", a, b), Literal.of(None, a.type))], a)


def _extreme(name: str, first: Expr, *rest: Expr) -> Expr:
    args = _comparable((first, *rest), False)
    wins = comparison(">" if name == "greatest" else "<", args[0].type)

    def pick(a: Value, b: Value) -> Value:
        return pc.coalesce(_if_else(wins(b, a), b, a), a, b)

    return applied(name, args, args[0].type, lambda *values: reduce(pick, values))


builder("greatest")(partial(_extreme, "greatest"))
builder("least")(partial(_extreme, "least"))


class _Try(Call):
    @property
    def can_fail(self) -> bool:
        return False

    def value(self, batch: Batch) -> Value:
        good = np.ones(batch.size, np.bool_)
        for rows, _ in failing(self.args[0], batch, np.arange(batch.size)):
            good[rows] = False
        values = compute(self.args, batch.filter(good))[1].column(0)
        return scatter([(good.nonzero()[0], values)], batch.size, self.type)


builder("try")(lambda a: _Try("try", (a,), a.type, lambda value: value) if a.can_fail else a)
builder("typeof")(lambda a: Literal.of(sql_name(a.type), TEXT))
