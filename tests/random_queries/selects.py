"""One SELECT over a given FROM clause. On a stream, DuckDB does each stage within each window."""

from dataclasses import replace

from tests.random_queries.aggregates import aggregate, analytics
from tests.random_queries.choices import part
from tests.random_queries.draft import Relation, Scope, Value, batch, either, listed
from tests.random_queries.expressions import ORDERED, SIGNS, condition, direction, expression, key
from tests.random_queries.sources import KEYS, WHERE


class Select:
    """`timed` asks for an event time as the first column, and `single` for at most one row."""

    def __init__(self, draft, source, tables, types, outer=(), timed=False, single=False):
        self.source, self.window, self.outer = source, source.window, list(outer)
        self.scope = Scope(source.values, tables, source.values + self.outer)
        self.kind = self.window.kind if self.window else None
        self.time, self.timed = source.values[0], timed
        self.where, self.clauses, self.keys, self.calls = "true", "", [], []
        # Without a window, only filters and projections keep an event time.
        free = bool(source.clock if self.window else not timed)
        self.groups = self.kind == "sessions" or draft.chance((0.4 + 0.3 * single) * free)
        self.distinct = draft.chance(0.12 * free)
        free = free and self.kind != "sessions"
        self.analyses = draft.chance(0.17 * free)
        self.limits = draft.chance(0.2 * free)
        self.waits = self.groups or self.analyses or self.distinct or self.limits
        if self.kind in ("hopping", "rows") and not self.waits and free:
            self.groups = self.waits = True
        if timed and not self.window:
            self.scope = Scope(source.values)
        self.single, self.has_types = single, bool(types)
        self.limits |= single and not self.groups

    def edge(self, name):
        twin = f"make_timestamp({self.source.alias}.w{int(name == 'window_end')})"
        return Value(either(f"{self.source.alias}.{name}", twin), "time")

    @property
    def window_columns(self):
        return listed(f"{self.source.alias}.{name}" for name in ("w", "w0", "w1"))


@part
def select(draft, source, tables, types=None, **options):
    query = Select(draft, source, tables, types, **options)
    _where(draft, query)
    if query.window and source.clock and query.kind in ("tumbling", "hopping") and not query.groups:
        edges = [query.edge("window_start"), query.edge("window_end")]
        query.scope = replace(query.scope, values=query.scope.values + edges)
    if query.groups:
        _group(draft, query)
    if query.analyses:
        _analyse(draft, query)
    outputs = _outputs(draft, query, types)
    columns = {f"c{place}": each.type for place, each in enumerate(outputs)}
    items = [f"{each} AS {name}" for name, each in zip(columns, outputs, strict=True)]
    clock = source.clock if query.timed else None
    if clock and query.waits:
        clock = query.window.clock_after(clock)
    sql, is_ordered = _finish(draft, query, items, columns)
    return Relation(sql, columns, clock, is_ordered)


@part
def _where(draft, query):
    scope = query.scope if query.source.times_may_meet else query.scope.without("time")
    tests = [condition(draft, scope)] if draft.chance(0.4) else []
    for _ in range(draft.pick([1, 0, 1, 2]) if query.outer else 0):
        ours = draft.pick(query.outer)
        if ours.type in ORDERED and (own := scope.of(ours.type)) and not draft.chance(0.2):
            tests.append(f"{draft.pick(own)} {draft.pick(['=', '=', '=', *SIGNS])} {ours}")
        else:
            tests.append(condition(draft, replace(scope, values=scope.shared)))
    query.where = " AND ".join(tests) or "true"
    waiting = list(query.source.shown)
    if query.window and query.waits:
        waiting.append(f"{query.source.alias}.w1 <= {query.source.clock}")
    if tests:
        query.clauses = f" WHERE {query.where}"
    if waiting:
        query.clauses += batch((" AND " if tests else " WHERE ") + " AND ".join(waiting))


@part
def _group(draft, query):
    scope = query.scope
    # In GROUP BY, a stream's time is its window.
    plain = Scope(scope.without("time" * bool(query.window)).values)
    keys = draft.some(0, 2, key, plain) if plain.values and not query.single else []
    query.keys = keys = list(dict.fromkeys(keys))
    calls = draft.some(1, 2, aggregate, replace(scope, shared=scope.values))
    clause, edges = f" GROUP BY {listed(keys)}" * bool(keys), []
    if query.window:
        clause = either(clause, f" GROUP BY {listed([query.window_columns, *keys])}")
        query.time = Value(either(query.time, query.edge("window_start")), "time")
        edges = [query.time, query.edge("window_start")]
        edges += [query.edge("window_end")] * (query.kind not in ("instant", "rows"))
    shared = [each for each in keys if each in scope.values] + query.outer
    query.scope = Scope([*calls, *keys, *edges], scope.tables, shared)
    query.calls = calls
    query.clauses += clause
    tests = [condition(draft, query.scope)] if draft.chance(0.25) else []
    # The query must hold an aggregate even if no output happens to.
    tests += ["count(*) >= 0"] * (not keys and (bool(tests) or query.analyses or query.has_types))
    query.clauses += f" HAVING {' AND '.join(tests)}" * bool(tests)


@part
def _analyse(draft, query):
    scope = query.scope.without("list")
    if not scope.values:
        query.analyses = False
        return
    runs_on = query.kind == "instant" or (query.groups and query.kind in ("tumbling", "hopping"))
    if draft.chance(0.6 * runs_on):
        calls = analytics(draft, scope, along=query.time)
    else:
        calls = analytics(draft, scope, query.window and query.window_columns)
    query.scope = Scope([*calls, *calls, *scope.values], scope.tables, scope.shared)
    query.calls = calls
    if draft.chance(0.45) or query.has_types:
        test = f"{calls[0]} IS NOT NULL"
        if calls[0].type == "int":
            test = f"{calls[0]} {draft.pick(['<=', '=', '<', '<=', '>'])} {draft.pick([1, 2, 3])}"
        query.clauses += f" QUALIFY {test}"


@part
def _outputs(draft, query, types):
    scope = replace(query.scope, values=query.scope.values + query.outer * draft.chance(0.2))
    if types:
        outputs = [expression(draft, scope, each) for each in types[query.timed :]]
    else:
        outputs = draft.some(1, 2 if query.calls else 3, expression, scope)
        outputs += [each for each in query.calls if each not in outputs]
    if not (query.waits or types or query.single) and draft.chance(0.06):
        outputs.append(Value(f"unnest({expression(draft, Scope(scope.values), 'list')})", "int"))
    if query.timed:
        by_start = query.waits and not query.groups and query.kind != "instant"
        if query.kind == "tumbling":  # The rows' own time comes first, wherever it is selected.
            shown = set(Scope(outputs).of("time")) - {query.edge("window_end")}
            by_start = by_start and not shown and draft.chance(0.7)
        outputs.insert(0, query.edge("window_start") if by_start else query.time)
    return outputs


@part
def _finish(draft, query, items, columns):
    """The whole text, with DISTINCT, ORDER BY and LIMIT, and whether its order is defined."""
    names = list(columns)
    source = query.source.sql.replace(WHERE, query.where).replace(KEYS, listed(query.keys) or "1")
    body, head = f" FROM {source}{query.clauses}", "SELECT " + "DISTINCT " * query.distinct
    sortable = Scope([Value(*each) for each in columns.items()]).of(*ORDERED)
    hidden = [] if query.distinct else query.scope.of(*ORDERED)
    sorts = query.limits or draft.chance(0.1 * (not query.window and not query.timed))
    keys = []
    if sorts and (sortable or hidden):
        keys = draft.some(not query.limits, 2, lambda draft: draft.pick(sortable + hidden))
    directions = [direction(draft) for _ in keys]
    order = [f"{each}{how}" for each, how in zip(keys, directions, strict=True)]
    limit = 1 if query.single else draft.pick([1, 2, 3, 5, 40, 0])
    offset = draft.pick([0, 0, 0, 1, 2])
    cut = (f" LIMIT {limit}" + f" OFFSET {offset}" * bool(offset)) * query.limits
    tail = f" ORDER BY {listed(order)}" * bool(order)
    if not query.window:
        if sorts and not query.distinct and sortable and draft.chance(0.15):
            head += f"DISTINCT ON ({draft.pick(sortable)}) "
        tail = either(tail, f" ORDER BY {listed(order + names)}" * bool(sorts))
        return head + listed(items) + body + tail + cut, bool(order)
    if query.kind == "sessions" or not (query.distinct or query.limits):
        return either(head, "SELECT ") + listed(items) + body, False
    more = [f"{query.source.alias}.w"]
    more += [f"{each} AS o{place}" for place, each in enumerate(keys) if each.sql not in columns]
    order = [
        (each.sql if each.sql in columns else f"o{place}") + how
        for place, (each, how) in enumerate(zip(keys, directions, strict=True))
    ]
    number = f"row_number() OVER (PARTITION BY w ORDER BY {listed(order + names)})"
    kept = f" QUALIFY {number} BETWEEN {offset + 1} AND {offset + limit}" * query.limits
    sql = head + listed(items) + batch(f", {listed(more)}") + body
    return batch(f"SELECT {listed(names)} FROM (") + sql + either(tail + cut, f"){kept}"), False
