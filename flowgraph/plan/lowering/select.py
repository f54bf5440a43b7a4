"""The stages of a SELECT, in the order in which SQL applies them."""

from dataclasses import replace

from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Column, Expr
from flowgraph.core.order import SortKey
from flowgraph.core.specs import Cut
from flowgraph.core.windows import Sessions
from flowgraph.functions import literal
from flowgraph.plan.graph import Query
from flowgraph.plan.keyed import ALL_ROWS, Top
from flowgraph.plan.lowering.analytics import analyse
from flowgraph.plan.lowering.block import (
    Aggregated,
    Analysed,
    Block,
    Edge,
    Joined,
    Leaf,
    Outer,
    Subquery,
    Unnested,
    find,
    reads,
)
from flowgraph.plan.lowering.grouping import group
from flowgraph.plan.lowering.subqueries import compute_all, keep_where
from flowgraph.plan.lowering.tables import lower_tree
from flowgraph.plan.lowering.work import Work
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Unnest, filtered, projected


def to_query(name: str, block: Block) -> Query:
    work = lower(block, alone=True)
    sorted_by = work.clauses.get("order", ())
    outputs = work.clauses["outputs"]
    columns = [*outputs, *(each for each in dict.fromkeys(sorted_by) if each not in outputs)]
    node = projected(work.node, columns, [*block.names, *map(str, columns[len(outputs) :])])
    return Query(name, node, block.names, _order(block, sorted_by, columns))


def lower(block: Block, domain: Node | None = None, alone: bool = False) -> Work:
    """The clauses left are `outputs` and, unless each window is sorted already, `order`.

    `alone` says that the result will not be joined by its windows.
    """
    work = _from_where(block, domain)
    if "keys" in work.clauses:
        compute_all(work, [*work.clauses["keys"], *find(Aggregated, work.exprs)], lower)
        group(work, domain)
        keep_where(work, work.clauses.pop("having", ()), lower)
    elif _compares_rows(block) or any(find(kind, work.exprs) for kind in (Edge, Analysed)):
        work.assign_windows()
    if find(Edge, work.exprs):
        raise PlanError("A session has edges only once it is grouped. Add GROUP BY its key.")
    compute_all(work, find(Analysed, work.exprs), lower)
    analyse(work)
    keep_where(work, work.clauses.pop("qualify", ()), lower)
    compute_all(work, list(work.exprs), lower)
    _unnest(work)
    if work.clauses.get("distinct") == ():
        del work.clauses["distinct"]
        _distinct(work)
    _cut(work, block, alone)
    return work


def _compares_rows(block: Block) -> bool:
    limited = block.limit is not None or block.offset > 0
    return bool("distinct" in block.clauses or block.order or limited)


def _from_where(block: Block, domain: Node | None) -> Work:
    tree, work = block.source, Work(Node(()), None, dict(block.clauses))
    if domain:
        values = tuple(replace(c, index=c.index + len(tree.columns)) for c in domain.columns)
        tree = Joined(tree, Leaf(domain, values), "inner", (), (*tree.columns, *values))
        work.rewrite(lambda each: values[each.number] if isinstance(each, Outer) else None)
        work.domain = values
    where = work.clauses["where"]
    early = [each for each in where if not find(Subquery, [each]) and not find(Edge, [each])]
    work.clauses["where"] = tuple(each for each in where if each not in early)
    side, places = lower_tree(tree, early, reads([*work.exprs, *work.domain]))
    work.rewrite(places.get)
    work.node, work.timing = side
    where = work.clauses["where"]
    work.clauses["where"] = tuple(each for each in where if find(Edge, [each]))
    keep_where(work, [each for each in where if not find(Edge, [each])], lower)
    if work.clauses["where"]:
        work.assign_windows()
    if find(Edge, where := work.clauses.pop("where")):
        raise PlanError("A session's edges are known only after GROUP BY. Test them in HAVING.")
    keep_where(work, where, lower)
    return work


def _unnest(work: Work) -> None:
    done = None
    for _ in find(Unnested, work.exprs):
        item = find(Unnested, work.exprs)[0]
        if done and done not in item.walk():
            raise PlanError("A SELECT can UNNEST only one list. Put the others in FROM.")
        work.node = Unnest((work.node,), item.args[0], str(item))
        done = work.node.columns[-1]
        work.rewrite(dict[Expr, Expr]({item: done}).get)


def _distinct(work: Work) -> None:
    if stream := work.stream:
        if isinstance(stream.window, Sessions):
            if stream.closed:
                return  # Each session is a table of one row.
            raise PlanError("Sessions need GROUP BY their key, rather than DISTINCT.")
        work.timing = replace(stream, stamps=())
    work.clauses["keys"] = work.clauses["outputs"]
    group(work, None)


def _cut(work: Work, block: Block, alone: bool) -> None:
    """Compute the outputs, and apply DISTINCT ON, ORDER BY and LIMIT."""
    limited = block.limit is not None or block.offset > 0
    stream, outputs = work.stream, work.clauses["outputs"]
    sorts = bool(stream and block.order and not isinstance(stream.window, Sessions))
    if alone and not (limited or sorts or "distinct" in work.clauses):
        stream = None
    work.timing = stream and replace(stream, edges=(stream.time, stream.time), stamps=())
    more = dict.fromkeys([*work.exprs, *(work.timing.exprs if work.timing else ()), *work.domain])
    columns = [*outputs, *(each for each in more if each not in outputs)]
    node = projected(work.node, columns, [*block.names, *map(str, columns[len(outputs) :])])
    work.rewrite(dict[Expr, Expr](zip(columns[::-1], node.columns[::-1], strict=True)).get)
    work.node, work.clauses["outputs"] = node, tuple(node.columns[: len(outputs)])
    order = _order(block, work.clauses.get("order", ()), list(node.columns))
    if "distinct" in work.clauses:
        _top(work, "DISTINCT ON", work.clauses.pop("distinct"), Cut((), order, 1))
    if limited or sorts:
        rows = ALL_ROWS if block.limit is None else max(1, block.limit)
        _top(work, "LIMIT", (), Cut((), order, min(ALL_ROWS, block.offset + rows), block.offset))
    if block.limit == 0:
        work.node = filtered(work.node, [literal(False)])
    if sorts:
        del work.clauses["order"]


def _top(work: Work, what: str, partition: tuple[Expr, ...], cut: Cut) -> None:
    window, time, keys = work.windows(what)
    places = tuple(each.index for each in (*keys, *partition) if isinstance(each, Column))
    when = time.index if isinstance(time, Column) else 0
    work.node = Top((work.node,), replace(cut, partition=places), window, when)


def _order(block: Block, exprs: tuple[Expr, ...], columns: list[Expr]) -> tuple[SortKey, ...]:
    pairs = zip(block.order, exprs, strict=False)
    return tuple(replace(key, column=columns.index(expr)) for key, expr in pairs)
