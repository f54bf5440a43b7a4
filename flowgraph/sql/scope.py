"""What the names in a SELECT's expressions mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from sqlglot import exp

from flowgraph.core.errors import suggest
from flowgraph.core.expr import Expr, Literal
from flowgraph.functions import call, literal
from flowgraph.plan.catalog import UserAggregate
from flowgraph.plan.lowering.block import Aggregated, Analysed, Pending, Unnested, find
from flowgraph.sql import aggregates, analytics, subqueries
from flowgraph.sql.context import Context, Enclosing
from flowgraph.sql.parse import Script
from flowgraph.sql.scalars import bind

_KINDS: dict[type[Pending], str] = {
    Aggregated: "An aggregate",
    Analysed: "A function with OVER",
    Unnested: "UNNEST",
}


@dataclass(frozen=True)
class Field:
    table: str
    name: str
    expr: Expr
    implied: bool = False
    """Such as window_start: no part of *, and any column of its name comes first."""
    merged: bool = False
    """Stood in for by USING, so that only its table's name finds it."""

    def is_named(self, name: str, table: str | None = None) -> bool:
        mine = not self.merged if table is None else self.table.casefold() == table.casefold()
        return mine and self.name.casefold() == name.casefold()


@dataclass(frozen=True)
class Scope:
    context: Context
    fields: Sequence[Field] = ()
    enclosing: Enclosing | None = None
    aliases: Mapping[str, Expr] = field(default_factory=dict)
    """The select list's own names, for when no column has the name."""
    preferred: Mapping[str, Expr] = field(default_factory=dict)
    """Names that come before the columns, except inside an aggregate."""
    windows: Mapping[str, exp.Window] = field(default_factory=dict)
    time: Expr | None = None
    """The event time, by which FIRST and LAST go."""

    @property
    def script(self) -> Script:
        return self.context.script

    @property
    def in_aggregate(self) -> "Scope":
        return replace(self, preferred={})

    def bind(self, node: exp.Expr, place: str = "", *allowed: type[Pending]) -> Expr:
        """With a `place`, refuses aggregates, OVER and UNNEST, unless they are `allowed`."""
        bound = bind(node, self)
        for kind, name in _KINDS.items():
            if place and kind not in allowed and find(kind, [bound]):
                fix = "Use HAVING or QUALIFY, or compute it in a subquery."
                raise self.context.error(node, f"{name} cannot be used in {place}. {fix}")
        return bound

    def constant(self, node: exp.Expr, what: str) -> Literal:
        if not isinstance(bound := self.bind(node), Literal) or not bound.scalar.is_valid:
            raise self.context.error(node, f"{what} must be a constant, and not NULL.")
        return bound

    def count(self, node: exp.Expr, what: str, least: int = 0) -> int:
        number = self.constant(node, what).scalar.as_py()
        if type(number) is not int or number < least:
            raise self.context.error(node, f"{what} must be a whole number, {least} or more.")
        return number

    def note(self, text: str) -> None:
        self.context.note(text)

    def intercept(self, node: exp.Expr) -> Expr | None:
        if isinstance(node, exp.Placeholder | exp.Parameter):
            return self._parameter(node)
        if isinstance(node, exp.Window):
            return analytics.bind_over(node, self)
        if isinstance(node, exp.Explode | exp.Unnest):
            return subqueries.bind_unnest(node, self)
        if isinstance(node, exp.Anonymous):
            function = self.context.catalog.functions.get(node.name.casefold())
            if function and not isinstance(function, UserAggregate):
                return function(*map(self.bind, node.expressions))
        return aggregates.bind_aggregate(node, self) or subqueries.bind_subquery(node, self)

    def has_column(self, name: str) -> bool:
        return self.find([name], exp.Null()) is not None

    def column(self, parts: Sequence[str], node: exp.Expr) -> Expr:
        if (found := self.find(list(parts), node)) is not None:
            return found
        tables = dict.fromkeys(each.table for each in self.fields if each.table)
        if len(parts) > 1 and parts[0].casefold() not in map(str.casefold, tables):
            problem = f"There is no table {parts[0]} in FROM. {suggest(parts[0], tables)}"
            raise self.context.error(node, problem)
        table, name = (parts[0], parts[1]) if len(parts) > 1 else (None, parts[0])
        known = [each.name for each in self.fields if each.is_named(each.name, table)]
        hint = suggest(name, [*known, *self.aliases])
        if isinstance(node.this, exp.Identifier) and node.this.quoted and "Did" not in hint:
            hint = f"For text, use single quotes. {hint}"
        raise self.context.error(node, f"There is no column {'.'.join(parts)}. {hint}")

    def find(self, parts: list[str], node: exp.Expr) -> Expr | None:
        name = parts[0].casefold()
        if len(parts) > 1 and (found := self._field(parts[1], parts[0], node)):
            path = parts[2:]
        elif len(parts) > 1 and any(each.table.casefold() == name for each in self.fields):
            found, path = self._field(name, None, node), parts[1:]
        else:
            found = self.preferred.get(name) or self._field(name, None, node)
            found, path = found or self.aliases.get(name), parts[1:]
        if found is None or (path and not found.type.num_fields):
            return self.enclosing(parts, node) if self.enclosing else None
        return reduce(lambda whole, part: call("struct_extract", whole, literal(part)), path, found)

    def _field(self, name: str, table: str | None, node: exp.Expr) -> Expr | None:
        found = [each for each in self.fields if each.is_named(name, table)]
        found = [each for each in found if not each.implied] or found[:1]
        if len(found) > 1:
            choices = " or ".join(f"{each.table or '(a table alias)'}.{name}" for each in found)
            raise self.context.error(node, f"{name} is in more than one table. Write {choices}.")
        return found[0].expr if found else None

    def _parameter(self, node: exp.Expr) -> Expr:
        params = self.context.params
        if node.name not in params:
            hint = suggest(node.name, params) if params else "Give it in params=, or with --param."
            raise self.context.error(node, f"The parameter {node.name} has no value. {hint}")
        return literal(params[node.name])
