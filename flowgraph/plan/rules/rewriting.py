"""What rules have in common: where they apply, and what they must leave as it is."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import wraps

from flowgraph.plan.node import Node, walk
from flowgraph.plan.python import Python
from flowgraph.plan.rowwise import Shared, projected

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
    _ = node.schema, node.aligned_to
    return node.grows, node.times, node.settled, node.in_order_per, node.origins


def checked(rule: Pass, before: Node, after: Node) -> Node:
    """A rewrite that would change when rows are final is not made."""
    if after is before:
        return before
    if after.schema.types != before.schema.types:
        raise AssertionError(f"{rule.__name__} changed the columns of {before.kind}")
    return after if promises(after) == promises(before) else before


def with_inputs(node: Node, inputs: Iterable[Node]) -> Node:
    """A user's code knows columns by their names, which nothing else heeds."""
    if (inputs := tuple(inputs)) == node.inputs:
        return node
    if isinstance(node, Python):
        names = (each.schema.names for each in node.inputs)
        inputs = tuple(map(projected, inputs, (each.columns for each in inputs), names))
    return replace(node, inputs=inputs)


def everywhere(rule: Pass) -> Pass:
    """Apply a rule of one node, from the root down, until it changes nothing anywhere."""

    @wraps(rule)
    def repeat(root: Node) -> Node:
        while (better := _sweep(rule, root)) is not root:
            root = better
        return root

    return repeat


def _sweep(rule: Pass, root: Node) -> Node:
    rewritten: dict[Node, Node] = {}
    waiting, done = [root], dict[Node, Node]()
    while waiting:
        if (node := waiting.pop()) in rewritten:
            inputs = (done.get(each, each) for each in rewritten[node].inputs)
            done[node] = checked(rule, node, with_inputs(rewritten[node], inputs))
        elif not is_leaf(node):
            rewritten[node] = new = checked(rule, node, rule(node))
            waiting += [node] if is_leaf(new) else [node, *new.inputs]
    return done.get(root, root)
