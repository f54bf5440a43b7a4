"""Running operators to their end at once, outside the flow's tasks."""

from collections.abc import Callable, Sequence

from flowgraph.core.batch import Batch
from flowgraph.core.operator import Failure, Operator
from flowgraph.core.time import END
from flowgraph.plan.node import Node, walk
from flowgraph.plan.rowwise import Scan


def run_to_end(
    root: Node, operator_of: Callable[[Node], Operator], fresh: bool
) -> tuple[Sequence[Batch], Sequence[Failure]]:
    """What the node emits in one last step, in which the constant tables have rows if `fresh`."""
    emitted: dict[Node, list[Batch]] = {}
    failures: list[Failure] = []
    for node in walk([root]):
        if isinstance(node, Scan):
            rows = node.origin.constant
            emitted[node] = list(rows.pieces()) if rows and fresh else []
            continue
        operator, outputs = operator_of(node), list[Batch | Failure]()
        for port, source in enumerate(node.inputs):
            for batch in emitted[source]:
                outputs += operator.on_batch(port, batch)
        outputs += operator.on_step([END] * len(node.inputs))
        emitted[node] = [each for each in outputs if isinstance(each, Batch) and each.size]
        failures += [each for each in outputs if isinstance(each, Failure)]
    return emitted[root], failures
