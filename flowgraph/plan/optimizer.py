"""Runs the rules over one query, without regard to any other."""

from collections import Counter
from typing import NamedTuple

from flowgraph.plan import rules
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Shared
from flowgraph.plan.rules.rewriting import Pass, checked, own_nodes, promises, with_inputs


class Plan(NamedTuple):
    root: Node
    fired: list[str]


def optimized(root: Node, by_cost: Pass | None = None) -> Plan:
    """A part that the query reads twice, such as a WITH, is optimized by itself and stays one."""
    passes = [by_cost if by_cost and each is rules.by_cost else each for each in rules.RULES]
    nodes, fired = own_nodes(root), list[str]()
    readers = Counter(each for node in nodes for each in node.inputs)
    done: dict[Node, Node] = {}
    for node in nodes:
        plan = with_inputs(node, (done.get(each, each) for each in node.inputs))
        promises(plan)
        for rule in passes if node is root or readers[node] > 1 else ():
            before, plan = plan, checked(rule, plan, rule(plan))
            fired += [rule.__name__] * (plan is not before)
        done[node] = Shared((plan,)) if readers[node] > 1 else plan
    return Plan(done.get(root, root), list(dict.fromkeys(fired)))
