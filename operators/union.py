from flowgraph.core.batch import Batch
from flowgraph.core.operator import Operator, Output


class Union(Operator):
    """The rows of all inputs."""

    def on_batch(self, port: int, batch: Batch) -> Output:
        return (batch,)
