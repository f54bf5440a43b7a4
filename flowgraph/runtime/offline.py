"""Running operators to their end at once, outside the flow's tasks."""

from collections.abc import Callable, Iterator, Sequence

from flowgraph.core.batch import Batch
from flowgraph.core.calling import raising_users_errors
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
        inputs = [emitted[source] for source in node.inputs]
        outputs = list(raising_users_errors(_last_step(operator_of(node), inputs)))
        emitted[node] = [each for each in outputs if isinstance(each, Batch) and each.size]
        failures += [each for each in outputs if isinstance(each, Failure)]
    return emitted[root], failures


def _last_step(operator: Operator, inputs: Sequence[Sequence[Batch]]) -> Iterator[Batch | Failure]:
    for port, batches in enumerate(inputs):
        for batch in batches:
            yield from operator.on_batch(port, batch)
    yield from operator.on_step([END] * len(inputs))
