"""Binding the clauses of one SELECT."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from flowgraph.core.errors import suggest
from flowgraph.core.expr import Column, Expr
from flowgraph.core.names import distinct_names
from flowgraph.core.specs import Aggregation
from flowgraph.functions import conjuncts
from flowgraph.functions.logic import condition
from flowgraph.plan.lowering.block import (
    Aggregated,
    Analysed,
    Block,
    Clause,
    Edge,
    Pending,
    Timing,
    Unnested,
    find,
)
from flowgraph.sql.aggregates import sort_keys
from flowgraph.sql.context import Context, Enclosing
from flowgraph.sql.joins import Bound, From
from flowgraph.sql.names import output_name
from flowgraph.sql.scope import Field, Scope

_CLAUSES = "expressions from_ joins where group having qualify windows distinct with_"
_OPTIONAL = ("having", "qualify", "order")
MODIFIERS = ("order", "limit", "offset")


def bind_select(node: exp.Select, context: Context, enclosing: Enclosing | None) -> Block:
    context.only(node, (*_CLAUSES.split(), *MODIFIERS))
    tables, first = From(context, enclosing), node.args.get("from_")
    bound = tables.bind(first and first.this, node.args.get("joins") or ())
    return Select(node, tables, bound, context, enclosing).block(node.expressions)


class Select:
    def __init__(
        self,
        node: exp.Expr,
        tables: From,
        bound: Bound,
        context: Context,
        enclosing: Enclosing | None,
    ) -> None:
        self._node, self._tables, self._tree, self._context = node, tables, bound[0], context
        self._aliases: dict[str, Expr] = {}
        windows = {each.name.casefold(): each for each in node.args.get("windows") or ()}
        self._scope = Scope(context, bound[1], enclosing, self._aliases, {}, windows, tables.time)
        self._names: list[str] = []
        self._outputs: list[Expr] = []

    def block(self, items: Sequence[exp.Expr]) -> Block:
        self._bind_outputs(items)
        where = [*self._tables.filters, *self._conditions("where", self._scope)]
        clauses: dict[Clause, tuple[Expr, ...]] = {"where": tuple(where)}
        group = self._node.args.get("group")
        keys = self._keys(group) if group else []
        later = self._scope
        if group or self._node.args.get("having") or find(Aggregated, self._outputs):
            # A name that is both an alias and a column of no use here means the alias.
            usable = {each.name.casefold() for each in later.fields if each.expr in keys}
            later = replace(
                later, preferred={k: v for k, v in self._aliases.items() if k not in usable}
            )
        order = self._order()
        clauses |= {
            "having": self._conditions("having", later, Aggregated),
            "qualify": self._conditions("qualify", later, Aggregated, Analysed),
            "outputs": tuple(self._outputs),
            "order": tuple(self._reference(each.this, later, "ORDER BY") for each in order),
        }
        if isinstance(distinct := self._node.args.get("distinct"), exp.Distinct):
            on = getattr(distinct.args.get("on"), "expressions", [])
            clauses["distinct"] = tuple(self._reference(each, later, "DISTINCT ON") for each in on)
        aggregates = find(Aggregated, (each for exprs in clauses.values() for each in exprs))
        if group or aggregates or self._node.args.get("having"):
            clauses = self._grouped(clauses, keys, bool(aggregates))
        clauses = {name: each for name, each in clauses.items() if each or name not in _OPTIONAL}
        names = tuple(distinct_names(self._names))
        return Block(self._tree, clauses, names, sort_keys(order), *self._limits())

    def _bind_outputs(self, items: Sequence[exp.Expr]) -> None:
        for item in items:
            if item.is_star:
                named = list(self._star(item))
            else:
                named = [(self._name(item), self._scope.bind(item.unalias()))]
            for name, expr in named:
                self._names.append(name)
                self._outputs.append(expr)
            if isinstance(item, exp.Alias):
                self._aliases.setdefault(item.alias.casefold(), self._outputs[-1])
        if not self._outputs:
            raise self._context.error(self._node, "This selects no column. Name one.")

    def _name(self, item: exp.Expr) -> str:
        """A column keeps the letter case in which it was declared."""
        item = item.this if item.meta.get("names_query") else item
        name = output_name(item)
        if isinstance(item, exp.Column):
            fields = (
                each for each in self._scope.fields if each.is_named(name, item.table or None)
            )
            return next((each.name for each in fields), name)
        return name

    def _star(self, item: exp.Expr) -> Iterator[tuple[str, Expr]]:
        table, star = (
            (item.text("table"), item.this) if isinstance(item, exp.Column) else ("", item)
        )
        self._context.only(star, ("except_", "replace", "rename"))
        fields = [
            f for f in self._scope.fields if not f.implied and f.is_named(f.name, table or None)
        ]
        if table and not fields:
            whole = self._scope.column([table], item)
            if not pa.types.is_struct(whole.type):
                raise self._context.error(item, f"{table} is neither a table nor a struct.")
            parts = (self._scope.column([table, each.name], item) for each in whole.type)
            fields = [Field(table, f.name, e) for f, e in zip(whole.type, parts, strict=True)]

        def chosen(column: exp.Expr, name: str) -> list[Field]:
            found = [each for each in fields if each.is_named(name, column.text("table") or None)]
            if not found:
                hint = suggest(name, (each.name for each in fields))
                raise self._context.error(column, f"There is no column {name}. {hint}")
            return found

        dropped, replaced, renamed = (
            star.args.get(k) or () for k in ("except_", "replace", "rename")
        )
        left_out = [field for each in dropped for field in chosen(each, each.name)]
        values = {
            f: self._scope.bind(each.this) for each in replaced for f in chosen(each, each.alias)
        }
        names = {f: each.alias for each in renamed for f in chosen(each.this, each.this.name)}
        for field in fields:
            if field not in left_out:
                yield names.get(field, field.name), values.get(field, field.expr)

    def _conditions(self, clause: str, scope: Scope, *allowed: type[Pending]) -> tuple[Expr, ...]:
        if (node := self._node.args.get(clause)) is None:
            return ()
        with self._context.at(node.this):
            return tuple(conjuncts(condition(scope.bind(node.this, clause.upper(), *allowed))))

    def _keys(self, group: exp.Expr) -> list[Expr]:
        self._context.only(group, ("expressions", "all"))
        if group.args.get("all"):
            return [each for each in self._outputs if each.reads() and not find(Aggregated, [each])]
        keys = []
        for node in group.expressions:
            if isinstance(node, exp.Rollup | exp.Cube | exp.GroupingSets):
                problem = "ROLLUP, CUBE and GROUPING SETS are not supported. Use UNION ALL."
                raise self._context.error(node, problem)
            for each in node.expressions if isinstance(node, exp.Tuple) else [node]:
                keys.append(self._position(each) or self._scope.bind(each, "GROUP BY"))
                if any(find(kind, keys[-1:]) for kind in (Aggregated, Analysed, Unnested)):
                    raise self._context.error(
                        each, "Rows cannot be grouped by an aggregate, OVER or UNNEST."
                    )
        return keys

    def _position(self, node: exp.Expr) -> Expr | None:
        if not (isinstance(node, exp.Literal) and node.is_int):
            return None
        if not 1 <= int(node.name) <= len(self._outputs):
            problem = f"There is no column number {node.name}. Use 1 to {len(self._outputs)}."
            raise self._context.error(node, problem)
        return self._outputs[int(node.name) - 1]

    def _reference(self, node: exp.Expr, scope: Scope, place: str) -> Expr:
        """An output by its number or name, or else any expression."""
        folded = [each.casefold() for each in self._names]
        if isinstance(node, exp.Column) and not node.table and node.name.casefold() in folded:
            return (
                self._aliases.get(name := node.name.casefold()) or self._outputs[folded.index(name)]
            )
        return self._position(node) or scope.bind(node, place, Aggregated, Analysed)

    def _order(self) -> list[exp.Expr]:
        order: list[exp.Expr] = getattr(self._node.args.get("order"), "expressions", [])
        for each in order:
            self._context.only(each, ("this", "desc", "nulls_first"))
        if order and isinstance(order[0].this, exp.Var):  # ORDER BY ALL
            places = map(exp.Literal.number, range(1, len(self._outputs) + 1))
            return [exp.Ordered(**order[0].args | {"this": place}) for place in places]
        return order

    def _limits(self) -> tuple[int | None, int]:
        limit, offset, scope = (
            self._node.args.get("limit"),
            self._node.args.get("offset"),
            Scope(self._context),
        )
        skipped = scope.count(offset.expression, "OFFSET") if offset else 0
        if limit is None:
            return None, skipped
        self._context.only(limit, ("expression", "count", "direction", "limit_options"))
        if options := limit.args.get("limit_options"):
            self._context.only(options, ("rows",))
        count = limit.args.get("expression") or limit.args.get("count") or exp.Literal.number(1)
        return None if count.name.upper() == "ALL" else scope.count(count, "LIMIT"), skipped

    def _grouped(
        self, clauses: dict[Clause, tuple[Expr, ...]], keys: list[Expr], aggregates: bool
    ) -> dict[Clause, tuple[Expr, ...]]:
        timings = [t for t in self._tables.timings if t.scoped or set(t.edges) & set(keys)]
        known = {*keys, *(each for timing in timings for each in (*timing.stamps, *timing.edges))}
        swaps = dict(self._new_edges(timings, known))
        if not aggregates:
            for name, each in zip(self._names, self._outputs, strict=True):
                if each not in swaps and _bare(each, known) and not find(Analysed, [each]):
                    listed = Aggregation(
                        "list", (each,), pa.list_(each.type), label=f"list({name})"
                    )
                    swaps[each] = Aggregated.of(listed)
                    self._context.note(f"{name} is the sorted list of its group's values")
        grouped: dict[Clause, tuple[Expr, ...]] = {
            "where": clauses.pop("where"),
            "keys": tuple(keys),
        }
        for clause, exprs in clauses.items():
            grouped[clause] = tuple(swaps.get(each, each) for each in exprs)
            for column in filter(None, (_bare(each, known) for each in grouped[clause])):
                raise self._context.error(
                    self._written(str(column)),
                    f"{column} must be in GROUP BY, or inside an aggregate such as max({column}).",
                )
        return grouped

    def _new_edges(
        self, timings: Sequence[Timing], known: set[Expr]
    ) -> Iterator[tuple[Expr, Expr]]:
        """In windows over windows, the edges that the rows bring give way to the new ones."""
        for timing in timings[:1]:
            for name, edge in zip(("window_start", "window_end"), timing.edges, strict=True):
                fields = (each.expr for each in self._scope.fields if each.is_named(name))
                yield from ((each, edge) for each in fields if each not in known)

    def _written(self, name: str) -> exp.Expr:
        columns = (each for item in self._node.expressions for each in item.find_all(exp.Column))
        found = (each for each in columns if each.name.casefold() == name.casefold())
        return next((each for each in found if not each.find_ancestor(exp.AggFunc)), self._node)


def _bare(expr: Expr, known: set[Expr]) -> Expr | None:
    """A column in it that has no one value in a group."""
    if expr in known or isinstance(expr, Aggregated):
        return None
    if isinstance(expr, Column | Edge):
        return expr
    return next(filter(None, (_bare(each, known) for each in expr.children)), None)
