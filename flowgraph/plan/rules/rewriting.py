"""What rules have in common: where they apply, and what they must leave as it is."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import wraps

from flowgraph.core.expr import Expr
from flowgraph.plan.node import Node, walk
from flowgraph.plan.rowwise import Shared

Pass = Callable[[Node], Node]
"""From a plan to one that gives the same rows, or to itself if there is nothing to do.

The plan is a tree down to its `Shared` nodes and its sources, which stay as they are.
"""


def is_leaf(node: Node) -> bool:
    return isinstance(node, Shared) or not node.inputs


def own_nodes(root: Node) -> list[Node]:
    """Those that a pass may rewrite, each after its inputs."""
    return [node for node in walk([root], until=is_leaf) if not is_leaf(node)]


def promises(node: Node) -> tuple[object, ...]:
    """What a node's readers were planned on.

    Asked input by input, it also sees to it that no long chain of nodes is ever recursed into.
    """
    _ = node.schema
    return node.grows, node.times, node.settled, node.in_order_per, node.origins


def checked(rule: Pass, before: Node, after: Node) -> Node:
    """A rewrite that would change when rows are final is not made."""
    if after is before:
        return before
    if after.schema.types != before.schema.types:
        raise AssertionError(f"{rule.__name__} changed the columns of {before.kind}")
    return after if promises(after) == promises(before) else before


def with_inputs(node: Node, inputs: Iterable[Node]) -> Node:
    inputs = tuple(inputs)
    return node if inputs == node.inputs else replace(node, inputs=inputs)


def everywhere(rule: Pass) -> Pass:
    """Apply a rule of one node from the root down, at each node until it changes nothing."""

    @wraps(rule)
    def sweep(root: Node) -> Node:
        rewritten: dict[Node, Node] = {}
        waiting, done = [root], dict[Node, Node]()
        while waiting:
            node = waiting.pop()
            if node in rewritten:
                inputs = (done.get(each, each) for each in rewritten[node].inputs)
                done[node] = checked(rule, node, with_inputs(rewritten[node], inputs))
            elif not is_leaf(new := node):
                while not is_leaf(new) and (better := checked(rule, new, rule(new))) is not new:
                    new = better
                rewritten[node] = new
                waiting += [node] if is_leaf(new) else [node, *new.inputs]
        return done.get(root, root)

    return sweep


def inlined(exprs: Iterable[Expr], columns: Sequence[Expr]) -> tuple[Expr, ...]:
    """The expressions with what each column stands for in its place."""
    return tuple(each.substitute(lambda column: columns[column.index]) for each in exprs)
