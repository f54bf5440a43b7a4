"""The optimizer's rules, in the order in which they run. Each is a pure function of one plan."""

from flowgraph.plan.node import Node
from flowgraph.plan.rules.rewriting import Pass


def by_cost(root: Node) -> Node:
    """Holds the place of the choices that need statistics."""
    return root


RULES: tuple[Pass, ...] = (by_cost,)
