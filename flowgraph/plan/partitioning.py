"""How a node's work can be divided among copies of its operator, and where rows must move.

Every copy takes every step, with the same watermarks and `clock`. Their outputs add up to the
node's, and the least of their watermarks is its own. Whether a user's code may be copied is not
decided here.
"""

from collections.abc import Iterable, Sequence
from enum import Enum

from flowgraph.core.calling import PythonCall
from flowgraph.core.expr import Expr
from flowgraph.core.windows import Hopping
from flowgraph.plan import joining, keyed, python, rowwise, spatial
from flowgraph.plan.node import Node
from flowgraph.spatial.crossings import KEY


class Spread(Enum):
    ANY = "any split"
    COPY = "copied to all"
    WHOLE = "not split"


Keys = tuple[Expr, ...]
"""Rows with equal values of these, which are one or more, lie in the same shard."""
Split = Keys | Spread


def needs(node: Node) -> tuple[Split, ...]:
    """How each input may be split. Some of the keys do as well as all, if every input drops the
    same places. Either every input is `WHOLE`, or none.
    """
    splits = _needs(node)
    by_key = [each for each in splits if isinstance(each, tuple)]
    # A user's function need not give the same value twice.
    pure = [not any(map(_calls_python, place)) for place in zip(*by_key, strict=True)]
    if Spread.WHOLE in splits or (by_key and not any(pure)):
        return (Spread.WHOLE,) * len(node.inputs)
    return tuple(_only(each, pure) for each in splits)


def splits_of(node: Node) -> tuple[Split, ...]:
    """How each port is split if the node is on many machines, whatever the nodes before it.

    A GeoSet's changes come through a last port. Rows that are in order per key stay with their key.
    """
    splits = [
        tuple(rows.columns[at] for at in rows.in_order_per)
        if split is Spread.ANY and node.in_order_per
        else split
        for split, rows in zip(needs(node), node.inputs, strict=True)
    ]
    is_spatial = isinstance(node, spatial.Fenced | spatial.SpatialJoin)
    return *splits, *[Spread.COPY] * is_spatial


def output_of(node: Node, inputs: Sequence[Split]) -> Split:
    """How the output lies if the inputs are split so: by keys that are its columns, if it can."""
    if Spread.WHOLE in inputs:
        return Spread.WHOLE
    for port, split in enumerate(inputs):
        if isinstance(split, tuple):
            carried = _carried(node, port) if len(set(inputs)) == 1 or not node.stateless else {}
            if all(key in carried for key in split):
                return tuple(node.columns[carried[key]] for key in split)
    return Spread.ANY


def _needs(node: Node) -> tuple[Split, ...]:
    def columns(places: Iterable[int]) -> tuple[Split, ...]:
        return (tuple(node.inputs[0].columns[each] for each in places),)

    if node.stateless:
        return (Spread.ANY,) * len(node.inputs)
    match node:
        case keyed.Aggregate():
            return (node.keys,)
        case keyed.Top():
            return columns(node.cut.partition)
        case keyed.Over():
            return columns(node.in_order_per or node.partition)
        case rowwise.Upsert() | python.Keyed():
            return columns(node.key)
        case spatial.Crossings():
            return *columns([node.spec.key]), *[Spread.COPY] * (len(node.inputs) - 1)
        case spatial.Visits():
            return columns([KEY])
        case spatial.Passes():
            return _around(node, 0)
        case spatial.SpatialJoin():
            return _around(node, 1 - node.spec.side)
        case joining.Join(match=match) if match.left_keys and not node.in_order_per:
            return match.left_keys, match.right_keys
        case joining.Join(match=match) if match.kind != "full":
            is_right = match.kind == "right" or (match.kind == "inner" and match.table == 0)
            return _around(node, int(is_right))
        case joining.AsOf(nearest=nearest):
            keys = nearest.left_keys, nearest.right_keys
            return keys if nearest.left_keys else _around(node, 0)
        case keyed.Hold() | keyed.Assign(window=Hopping()) | spatial.Presence():
            return _around(node, 0)
        case python.Map() | python.MapBatches():
            return _around(node, 0)
    return (Spread.WHOLE,)


def _around(node: Node, port: int) -> tuple[Split, ...]:
    """Each row of one input is treated by itself, but must be retracted where it was added."""
    rows = node.inputs[port]
    own = Spread.ANY if rows.grows else tuple(rows.columns)
    return tuple(own if each == port else Spread.COPY for each in range(len(node.inputs)))


def _carried(node: Node, port: int) -> dict[Expr, int]:
    """The place in the output of each expression of an input that every output row has."""
    columns = node.inputs[port].columns
    exprs: Sequence[Expr] = columns
    first = 0
    match node:
        case rowwise.Project():
            exprs = node.exprs
        case keyed.Aggregate():
            exprs, first = node.keys, node.first_key
        case spatial.Crossings():
            exprs, first = [columns[node.spec.key]], KEY
        case spatial.Visits():
            exprs, first = [columns[KEY]], KEY
        case joining.Join() | joining.AsOf():
            kind = node.match.kind if isinstance(node, joining.Join) else "left"
            if kind == "full" or (kind != "inner" and port != (kind == "right")):
                return {}
            first = port * len(node.inputs[0].schema)
        case python.Python() if not isinstance(node, python.Keep):
            return {}
    return {each: first + at for at, each in enumerate(exprs)}


def _only(split: Split, kept: Sequence[bool]) -> Split:
    if isinstance(split, Spread):
        return split
    return tuple(key for key, stays in zip(split, kept, strict=True) if stays)


def _calls_python(expr: Expr) -> bool:
    return isinstance(expr, PythonCall) or any(map(_calls_python, expr.children))
