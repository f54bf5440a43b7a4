"""Whole queries: set operations, subqueries, CTEs and views."""

from dataclasses import dataclass, replace
from functools import partial

from tests.random_queries import sources
from tests.random_queries.choices import part
from tests.random_queries.draft import (
    UNKNOWN_CLOCK,
    Draft,
    Relation,
    Scope,
    batch,
    either,
    listed,
    render,
)
from tests.random_queries.expressions import ORDERED, SIGNS, expression, some_type
from tests.random_queries.selects import select

_OPERATIONS = ["UNION ALL", "UNION", "INTERSECT", "EXCEPT", "INTERSECT ALL", "EXCEPT ALL"]


@dataclass(frozen=True)
class Query:
    name: str
    script: str
    batch: str
    is_ordered: bool
    choices: dict

    @property
    def is_known_at_each_step(self):
        """If not, DuckDB's twin cannot tell which windows have closed until all have."""
        return UNKNOWN_CLOCK not in self.batch


def make_query(name, tables, random=None, choices=()):
    draft = Draft(name, _subquery, random, choices)
    made = _query(draft, tables, 2)
    script = ";\n".join([*draft.views, f"CREATE VIEW {name} AS {made.sql}"])
    return Query(name, render(script, False), render(made.sql, True), made.is_ordered, draft.made)


@part
def _query(draft, tables, depth, types=None, timed=False):
    if not draft.chance(0.05 * depth):
        return _select(draft, tables, depth, types, timed)
    room = draft.room
    left = _query(draft, tables, depth - 1, types, timed)
    room, draft.room = draft.room, room
    right = _query(draft, tables, depth - 1, list(left.columns.values()), timed)
    draft.room = min(room, draft.room) // 2
    sql = f"({left.sql}) {'UNION ALL' if timed else draft.pick(_OPERATIONS)} ({right.sql})"
    if draft.chance(0.15 * (not timed and "list" not in left.columns.values())):
        order = f" ORDER BY c0 DESC{batch(', ' + listed(left.columns))} LIMIT 3"
        return Relation(sql + order, left.columns, is_ordered=True)
    return Relation(sql, left.columns, f"least({left.clock}, {right.clock})" if timed else None)


@part
def _select(draft, tables, depth, types, timed):
    ctes = []
    relation = partial(_relation, draft, depth, ctes)
    if draft.chance(0.4 * any(each.streams for each in tables)):
        steady = [each for each in tables if each.is_steady]
        streams = partial(relation, [each for each in tables if each.streams], timed=True)
        source = sources.streams(draft, streams, steady and partial(relation, steady))
        if timed and not source.clock:
            source = sources.table(draft, streams)
        tables = steady
    elif timed:
        source = sources.table(draft, partial(relation, tables, timed=True))
    else:
        source = sources.tables(draft, partial(relation, tables), tables)
    if draft.chance(0.06 * (sources.WHERE not in source.sql)):
        source = sources.unnested(draft, source)
    made = select(draft, source, tables, types, timed=timed)
    return replace(made, sql=f"WITH {listed(text for text, _ in ctes)} " * bool(ctes) + made.sql)


@part
def _relation(draft, depth, ctes, tables, timed=False):
    """A table, or a query in brackets, in a CTE or in a view."""
    if draft.chance(0.13 * depth):
        is_timed = timed or draft.chance(0.2 * any(each.streams for each in tables))
        streams = [each for each in tables if each.streams or each.is_steady]
        made = _query(draft, streams if is_timed else tables, depth - 1, None, is_timed)
        name, form = draft.fresh(f"{draft.name}_"), draft.pick(["brackets", "view", "cte"])
        if form == "view":
            draft.views.append(f"CREATE VIEW {name} AS {made.sql}")
            return replace(made, sql=either(name, f"({made.sql})"))
        if form == "cte":
            ctes.append((f"{name} AS ({made.sql})", replace(made, sql=name)))
        return replace(made, sql=name if form == "cte" else f"({made.sql})")
    if ctes and not timed and len(tables) > 3 and draft.room > 500 and draft.chance(0.5):
        draft.room //= 100
        return draft.pick(ctes)[1]
    tables = [each for each in tables if each.streams or not timed]
    table = draft.pick([each for each in tables if each.size <= draft.room] or tables[-1:])
    draft.room //= table.size
    return Relation(
        table.name, table.columns, f"getvariable('{table.name}')" if table.streams else None
    )


@part
def _subquery(draft, scope, type_):
    def rows(types, single=False):
        relation = partial(_relation, draft, draft.below(2), ctes := [], scope.tables)
        source = sources.tables(draft, relation, scope.tables)
        outer = scope.shared * draft.chance(0.65)
        made = select(draft, source, scope.tables, types, outer=outer, single=single)
        return "(" + f"WITH {listed(text for text, _ in ctes)} " * bool(ctes) + made.sql + ")"

    form = (
        draft.pick(["exists", "in", "exists", "in", "any", "value"]) if type_ == "bool" else "value"
    )
    if form == "value":
        return rows([type_], single=True)
    negation = "NOT " * draft.chance(0.4)
    if form == "exists":
        return f"({negation}EXISTS {rows(['int'])})"
    value = expression(draft, Scope(scope.values), some_type(draft, scope, ORDERED), 1)
    test = f"{negation}IN" if form == "in" else f"{draft.pick(SIGNS)} {draft.pick(['ANY', 'ALL'])}"
    return f"({value} {test} {rows([value.type])})"
