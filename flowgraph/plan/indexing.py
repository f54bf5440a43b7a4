"""The filters of all queries, arranged to run fast. No state depends on this."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from flowgraph.core.comparison import Comparison, Shape
from flowgraph.core.expr import Expr
from flowgraph.core.types import TEXT
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Branch, Filter, Split
from flowgraph.plan.rules.expressions import is_pure
from flowgraph.plan.rules.rewriting import promises

MANY = 8
"""So many filters that differ only in a constant are worth an index."""


def arranged(nodes: Sequence[Node], ends: set[Node]) -> dict[Node, Node]:
    """For each node, which comes after its inputs, the one that gives its rows from now on."""
    runs = _runs(nodes, ends)
    families: dict[tuple[Node, Shape], list[Node]] = defaultdict(list)
    for node, run in runs.items():
        first = Comparison.of(run.conditions[0])
        if first and (first.sign == "=" or first.subject.type != TEXT):
            families[run.inputs[0], first.shape].append(node)
    family_of = {node: each for each in families.values() if len(each) >= MANY for node in each}
    new: dict[Node, Node] = {}
    for node in nodes:
        if node in new or (isinstance(node, Filter) and node not in runs and _is_plain(node)):
            continue
        plan = runs.get(node, node)
        inputs = tuple(new[each] for each in plan.inputs)
        if family := family_of.get(node):
            branches = _split(inputs[0], [runs[each].conditions for each in family])
            new.update(zip(family, branches, strict=True))
        else:
            new[node] = plan if inputs == plan.inputs else replace(plan, inputs=inputs)
        promises(new[node])
    return new


def _is_plain(node: Node) -> bool:
    return isinstance(node, Filter) and all(map(is_pure, node.conditions))


def _runs(nodes: Sequence[Node], ends: set[Node]) -> dict[Node, Filter]:
    """Filters in a row, with no other reader between them, as one that can choose their order."""
    readers = Counter(each for node in nodes for each in node.inputs)
    runs: dict[Node, Filter] = {}
    for node in nodes:
        if isinstance(node, Filter) and _is_plain(node):
            runs[node], [below] = node, node.inputs
            if below in runs and readers[below] == 1 and below not in ends:
                run = runs.pop(below)
                runs[node] = Filter(run.inputs, (*run.conditions, *node.conditions))
    return runs


def _split(source: Node, filters: Sequence[tuple[Expr, ...]]) -> Iterator[Node]:
    """After an equality, which leaves a row one branch, further comparisons are made there too."""
    tests = [[Comparison.of(each) for each in conditions] for conditions in filters]
    shapes = ({each and each.shape for each in alike} for alike in zip(*tests, strict=False))
    count = len(list(takewhile(lambda found: len(found) == 1 and None not in found, shapes)))
    count = count if tests[0][0] and tests[0][0].sign == "=" else 1
    split = Split((source,), tuple(tuple(filter(None, each[:count])) for each in tests))
    for number, conditions in enumerate(filters):
        branch = Branch((split,), conditions[:count], number)
        yield Filter((branch,), conditions[count:]) if conditions[count:] else branch
