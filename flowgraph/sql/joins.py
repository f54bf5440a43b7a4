"""The FROM clause: its tree of joins, and the names that it brings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import pyarrow as pa
from sqlglot import exp

from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.expr import Column, Expr
from flowgraph.core.specs import JoinKind
from flowgraph.core.windows import Hopping
from flowgraph.functions import call, conjuncts, literal
from flowgraph.functions.logic import condition
from flowgraph.plan.catalog import constant
from flowgraph.plan.lowering.block import (
    Exploded,
    Joined,
    Leaf,
    Outer,
    Subquery,
    Timing,
    Tree,
    find,
)
from flowgraph.plan.lowering.grouping import window_time
from flowgraph.plan.lowering.work import with_windows
from flowgraph.sql.context import Context, Enclosing
from flowgraph.sql.names import operands
from flowgraph.sql.relation import Relation
from flowgraph.sql.relations import relation
from flowgraph.sql.scope import Field, Scope
from flowgraph.sql.subqueries import bind_unnest

Bound = tuple[Tree, list[Field]]
_KINDS = {"", "INNER", "OUTER", "CROSS", "SEMI", "ANTI"}


class From:
    def __init__(self, context: Context, enclosing: Enclosing | None) -> None:
        self._context, self._enclosing = context, enclosing
        self._width = 0
        self._is_joined = False
        self.timings: list[Timing] = []
        self.time: Expr | None = None
        """The first table's event time."""
        self.filters: list[Expr] = []
        """Conditions of inner joins that only WHERE can test."""

    def bind(self, first: exp.Expr | None, joins: Sequence[exp.Expr]) -> Bound:
        self._is_joined |= any(not _unnest_in(each.this) for each in joins)
        if first is None or _unnest_in(first):
            one_row = constant("one row", pa.schema([("", pa.null())]), Batch([pa.nulls(1)], 1))
            bound = self.leaf(Relation("", one_row))[0], list[Field]()
            bound = self._explode(bound, first) if first else bound
        else:
            bound = self._table(first)
        for each in joins:
            with self._context.at(each):
                bound = self._join(bound, each)
        return bound

    def leaf(self, rows: Relation, alias: exp.Expr | None = None) -> Bound:
        node, base, timing = rows.node, self._width, None
        own = [replace(each, index=each.index + base) for each in node.columns]
        self.time = self.time or (own[node.times[0]] if node.times else None)
        table = alias.name if alias and alias.name else rows.name
        names = _renamed(node.schema.names, alias)
        fields = [Field(table, name, each) for name, each in zip(names, own, strict=True)]
        if rows.window:
            timing = Timing.of(rows.window, own[rows.time], rows.scoped)
            timing = replace(timing, keys=tuple(own[each] for each in rows.keys))
            # The first stream gets its windows later, and only if the join needs them.
            if isinstance(rows.window, Hopping) and self._is_joined and (base or not rows.scoped):
                node, timing = with_windows(node, timing, own[rows.time], base)
            self.timings.append(timing)
            edges = {"window_start": timing.edges[0], "window_end": timing.edges[1]}
            if not rows.scoped:
                edges["window_time"] = window_time(timing.edges[1])
                fields = [each for each in fields if each.name.casefold() not in edges]
            fields += [Field(table, *each, implied=rows.scoped) for each in edges.items()]
        self._width += len(node.schema)
        columns = tuple(replace(each, index=each.index + base) for each in node.columns)
        return Leaf(node, columns, timing), fields

    def _table(self, node: exp.Expr) -> Bound:
        if isinstance(node, exp.Subquery) and isinstance(node.this, exp.Table):
            self._context.only(node, ("this",))
            return self._table(node.this)
        if joins := node.args.get("joins"):
            self._is_joined = True
        with self._context.at(node):
            bound = self.leaf(relation(node, self._context), node.args.get("alias"))
        for each in joins or ():
            with self._context.at(each):
                bound = self._join(bound, each)
        return bound

    def _join(self, before: Bound, node: exp.Expr) -> Bound:
        self._context.only(node, ("this", "on", "using", "side", "kind", "method"))
        side, word, method = (node.text(key).upper() for key in ("side", "kind", "method"))
        if word not in _KINDS or method not in ("", "NATURAL", "ASOF"):
            raise PlanError(f"{method or word} JOIN is not supported.")
        kind = cast(JoinKind, (word if word in ("SEMI", "ANTI") else side or "inner").lower())
        if _unnest_in(node.this):
            if kind != "inner" or node.args.get("on") not in (None, exp.true()):
                raise PlanError("Join UNNEST with a comma or CROSS JOIN, and filter it in WHERE.")
            return self._explode(before, node.this)
        (left, ours), (right, theirs) = before, self._table(node.this)
        taken = {each.table.casefold() for each in ours}
        if twice := next((f.table for f in theirs if f.table and f.table.casefold() in taken), ""):
            raise PlanError(f"{twice} is in FROM twice. Give one of them another name with AS.")
        shared = [each.name for each in node.args.get("using") or ()]
        if method == "NATURAL":
            named = (each.name for each in ours if not each.implied and not each.merged)
            shared = [name for name in named if any(each.is_named(name) for each in theirs)]
        on = [] if (test := node.args.get("on")) is None else self._on(test, [*ours, *theirs], kind)
        for name in shared:
            sign = ">=" if method == "ASOF" and name is shared[-1] else "="
            on.append(_merge(name, sign, kind, ours, theirs))
        if not (on or test):
            if kind != "inner":
                raise PlanError(f"A {kind.upper()} JOIN needs ON or USING.")
            self._context.note("a join with no ON is a cross join")
        tree = Joined(left, right, kind, tuple(on), left.columns + right.columns, method == "ASOF")
        return tree, ours if kind in ("semi", "anti") else [*ours, *theirs]

    def _on(self, node: exp.Expr, fields: Sequence[Field], kind: JoinKind) -> list[Expr]:
        on, scope = [], Scope(self._context, fields, self._enclosing)
        # Bound one by one, so that a part that is always false does not swallow a time bound.
        parts = operands(node) if isinstance(node, exp.And) else [node]
        for each in (test for e in parts for test in conjuncts(condition(scope.bind(e, "ON")))):
            if not find(Subquery, [each]) and not find(Outer, [each]):
                on.append(each)
            elif kind == "inner" and not _has_outer_join(node):
                self.filters.append(each)
            else:
                raise PlanError(
                    "With outer joins, a subquery cannot be used in ON. Move it to WHERE."
                )
        return [each for each in on if each != literal(True)]

    def _explode(self, before: Bound, node: exp.Expr) -> Bound:
        (left, fields), unnest = before, _unnest_in(node)
        assert unnest is not None
        with self._context.at(node):
            items = bind_unnest(unnest, Scope(self._context, fields)).args[0]
            alias = node.args.get("alias") or unnest.args.get("alias")
            table = alias.name if alias else "unnest"
            [name] = _renamed(["unnest"], alias)
        item = Column(self._width, items.type.value_type, name)
        self._width += 1
        by_table = [Field(table, table, item, implied=True)] * (table != name)
        tree = Exploded(left, items, (*left.columns, item))
        return tree, [*fields, Field(table, name, item), *by_table]


def _unnest_in(node: exp.Expr) -> exp.Expr | None:
    inner = node.this if isinstance(node, exp.Lateral) else node
    return inner if isinstance(inner, exp.Unnest | exp.Explode) else None


def _has_outer_join(node: exp.Expr) -> bool:
    select = node.parent_select
    joins = select.find_all(exp.Join) if select else ()
    return any(each.side in ("RIGHT", "FULL") and each.parent_select is select for each in joins)


def _renamed(names: Sequence[str], alias: exp.Expr | None) -> list[str]:
    given = [each.name for each in alias.args.get("columns") or ()] if alias else []
    if len(given) > len(names):
        raise PlanError(f"{len(given)} columns are named, but there are only {len(names)}.")
    return [*given, *names[len(given) :]]


def _merge(name: str, sign: str, kind: JoinKind, ours: list[Field], theirs: list[Field]) -> Expr:
    """USING: one column stands in for both. Returns the join's condition on them."""
    places = []
    for fields in (ours, theirs):
        places.append(next((at for at, each in enumerate(fields) if each.is_named(name)), -1))
        if places[-1] < 0:
            hint = suggest(name, (each.name for each in fields))
            raise PlanError(f"USING needs {name} on both sides of the join. {hint}")
    a, b = ours[places[0]], theirs[places[1]]
    both = (
        call("coalesce", a.expr, b.expr)
        if kind == "full"
        else b.expr
        if kind == "right"
        else a.expr
    )
    ours[places[0] : places[0] + 1] = [Field("", a.name, both, a.implied), replace(a, merged=True)]
    theirs[places[1]] = replace(b, merged=True)
    return call(sign, a.expr, b.expr)
