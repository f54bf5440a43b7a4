"""CASE and its relatives. A branch sees no row that its guard excludes."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.expr import Call, Expr, Literal, compute
from flowgraph.core.types import BOOLEAN, NULL, TEXT, sql_name
from flowgraph.functions.kernels import (
    Value,
    arrow,
    constant,
    folded,
    scatter,
)
from flowgraph.functions.logic import comparable, comparison, condition, evaluated_at, unified
from flowgraph.functions.registry import applied, builder, call

_is_null, _if_else, _coalesced = arrow("is_null"), arrow("if_else"), arrow("coalesce")


class _Case(Call):
    """The arguments are each condition and its value, and then the default."""

    def value(self, batch: Batch) -> Value:
        if len(self.args) == 3 and not self.can_fail:
            test, then, otherwise = (arg.value(batch) for arg in self.args)
            return self.function(_coalesced(test, constant(False, BOOLEAN)), then, otherwise)
        rows, pieces = np.arange(batch.size), []
        for test, then in zip(self.args[:-1:2], self.args[1::2], strict=True):
            if len(rows) and (chosen := arrays.truth(evaluated_at(test, batch, rows))).any():
                pieces.append((rows[chosen], evaluated_at(then, batch, rows[chosen])))
                rows = rows[~chosen]
        if len(rows):
            pieces.append((rows, evaluated_at(self.args[-1], batch, rows)))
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
                pieces.append((rows, piece := evaluated_at(arg, batch, rows)))
                rows = rows[arrays.truth(_is_null(piece))]
        return scatter(pieces, batch.size, self.type)


@builder("coalesce ifnull")
def _coalesce(first: Expr, *rest: Expr) -> Expr:
    args = unified((first, *rest))
    return folded(_Coalesce("coalesce", args, args[0].type, _coalesced))


@builder("nullif")
def _nullif(a: Expr, b: Expr) -> Expr:
    return case([(call("=", a, b), Literal.of(None, a.type))], a)


def _extreme(name: str, first: Expr, *rest: Expr) -> Expr:
    args = comparable((first, *rest), False)
    wins = comparison(">" if name == "greatest" else "<", args[0].type)

    def pick(a: Value, b: Value) -> Value:
        return _coalesced(_if_else(wins(b, a), b, a), a, b)

    return applied(name, args, args[0].type, lambda *values: reduce(pick, values))


builder("greatest")(partial(_extreme, "greatest"))
builder("least")(partial(_extreme, "least"))


class _Try(Call):
    @property
    def can_fail(self) -> bool:
        return False

    def value(self, batch: Batch) -> Value:
        numbered = batch.beside([arrays.column(np.arange(batch.size))])
        good, values, _ = compute(self.args, numbered)
        rows = arrays.values(good.column(batch.width))
        return scatter([(rows, values.column(0))], batch.size, self.type)


builder("try")(lambda a: _Try("try", (a,), a.type, lambda value: value) if a.can_fail else a)
builder("typeof")(lambda a: Literal.of(sql_name(a.type), TEXT))
