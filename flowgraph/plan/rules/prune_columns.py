"""Neither compute nor keep a column that nothing reads. Lowering does so within one FROM."""

from collections.abc import Sequence
from dataclasses import replace

from flowgraph.core.specs import Aggregation
from flowgraph.core.types import FLOAT
from flowgraph.plan.joining import Join
from flowgraph.plan.keyed import Aggregate, Hold
from flowgraph.plan.lowering.block import reads
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Filter, Project, Union, projected
from flowgraph.plan.rules.expressions import exprs_of, is_pure, operands, reading
from flowgraph.plan.rules.joins import Moves, columns_read, rejoined
from flowgraph.plan.rules.rewriting import checked, own_nodes, promises, with_inputs

_Pruned = tuple[Node, Moves]


def prune_columns(root: Node) -> Node:
    """What can fail stays, since a row on which it does is left out. So do all the columns of a
    top-k or an OVER, which break ties.
    """
    nodes, needed = own_nodes(root), {root: _every(root)}
    for node in reversed(nodes):
        needed[node] = _given(node, needed[node] or {0})
        needed.update(zip(node.inputs, _read(node, needed[node]), strict=True))
    done: dict[Node, _Pruned] = {}
    for node in nodes:
        inputs = [done.get(each) or _whole(each) for each in node.inputs]
        done[node] = _pruned(node, sorted(needed[node]), inputs)
        promises(done[node][0])
    return done[root][0] if nodes else root


def _every(node: Node) -> set[int]:
    return set(range(len(node.schema)))


def _whole(node: Node) -> _Pruned:
    return node, dict(enumerate(node.columns))


def _given(node: Node, needed: set[int]) -> set[int]:
    """The columns that the node must still give."""
    if isinstance(node, Project):
        return needed | {at for at, each in enumerate(node.exprs) if not is_pure(each)}
    if isinstance(node, Aggregate):
        first = len(node.schema) - len(node.calls)
        calls = {at for at, e in enumerate(node.calls, first) if at in needed or _can_fail(e)}
        return {*range(first), *(calls or [first][: len(node.calls)])}  # Else it would only grow.
    return needed | {node.time} if isinstance(node, Hold) else needed


def _can_fail(call: Aggregation) -> bool:
    overflows = call.function == "sum" and call.type != FLOAT
    return overflows or call.function == "custom" or not all(map(is_pure, operands(call)))


def _read(node: Node, given: set[int]) -> list[set[int]]:
    """The columns of each input that the node needs to give those."""
    match node:
        case Project() | Aggregate():
            return [reads(exprs_of(_giving(node, sorted(given))))]
        case Filter():
            return [given | reads(node.conditions)]
        case Union() | Hold():
            return [given] * len(node.inputs)
        case Join() if type(node) is Join:
            return [each or {0} for each in columns_read(node, given)]
    return [_every(each) for each in node.inputs]


def _giving(node: Project | Aggregate, given: Sequence[int]) -> Project | Aggregate:
    if len(given) == len(node.schema):
        return node
    if isinstance(node, Project):
        exprs, names = (node.exprs[at] for at in given), (node.names[at] for at in given)
        return replace(node, exprs=tuple(exprs), names=tuple(names))
    first = len(node.schema) - len(node.calls)
    return replace(node, calls=tuple(node.calls[at - first] for at in given[first:]))


def _pruned(node: Node, given: Sequence[int], inputs: Sequence[_Pruned]) -> _Pruned:
    if isinstance(node, Union | Hold) or type(node) is Join:
        inputs = list(map(_only, inputs, _read(node, set(given))))
    new: Node = _giving(node, given) if isinstance(node, Project | Aggregate) else node
    sources, moves = tuple(each for each, _ in inputs), inputs[0][1]
    if new is node and sources == node.inputs:
        return _whole(node)
    match node:
        case Project() | Aggregate():
            new = reading(new, sources[0], moves)
            return new, dict(zip(given, new.columns, strict=True))
        case Filter():
            return reading(node, sources[0], moves), moves
        case Hold():
            return replace(node, inputs=sources, time=given.index(node.time)), moves
        case Union():
            return with_inputs(node, sources), moves
        case Join() if type(node) is Join:
            return rejoined(node, inputs)
    return _whole(checked(prune_columns, node, with_inputs(node, sources)))


def _only(pruned: _Pruned, columns: set[int]) -> _Pruned:
    node, moves = pruned
    if len(columns) == len(node.schema):
        return pruned
    narrow = projected(node, [moves[at] for at in sorted(columns)])
    return narrow, dict(zip(sorted(columns), narrow.columns, strict=True))
