"""What passes between the driver's tasks in place of rows that are with the workers."""

from collections.abc import Iterator, Sequence

import numpy as np

from flowgraph.cluster.crew import Crew, Receipt
from flowgraph.cluster.messages import Inlet, Report
from flowgraph.cluster.shipping import unpack, unpack_all
from flowgraph.core import arrays
from flowgraph.core.batch import Batch
from flowgraph.core.expr import Expr
from flowgraph.core.operator import Failure


class Round:
    """Calls that were made side by side, with what each made of a node and of its followers."""

    def __init__(
        self, crew: Crew, receipts: Sequence[Receipt], reports: Sequence[Report], by_time: bool
    ) -> None:
        """`by_time` says that each worker's rows are in the order of a time."""
        self.receipts, self.reports, self._by_time = receipts, reports, by_time
        for report in reports:
            crew.stats.exchanged_bytes += report.exchanged_bytes
            gathered = (piece for made in report.made.values() for piece in made.gathered)
            crew.stats.driver_bytes += sum(piece.nbytes for piece in gathered)

    def outputs(self, token: int, time: Expr | None) -> Iterator[Batch | Failure]:
        """A node's. They have columns only if the driver reads them."""
        made = [each.made.pop(token) for each in self.reports if token in each.made]
        for rows, reason, names in (failure for each in made for failure in each.failures):
            yield Failure(unpack(rows), reason, names)
        runs = [[*unpack_all(each.gathered)] for each in made if each.gathered]
        batches = [batch for run in runs for batch in run]
        if time and self._by_time and len(runs) > 1:
            batches = _merged(runs, time)
        if not batches and (size := sum(each.rows for each in made)):
            batches = [Batch([], size)]
        for place, batch in enumerate(batches):
            yield Shipment(batch, None if place else self)

    def senders(self, inlet: Inlet, worker: int) -> Iterator[Receipt]:
        pairs = zip(self.receipts, self.reports, strict=True)
        return (receipt for receipt, report in pairs if (inlet, worker) in report.sent)


class Shipment(Batch):
    """The first of a round's batches stands for all of them, to an operator on the workers."""

    __slots__ = ("round",)

    def __init__(self, batch: Batch, round_: Round | None) -> None:
        super().__init__(batch.columns(), batch.size, batch.weights)
        self.round = round_

    def spread(self, *_: object) -> Batch:
        """Files that the workers read gain no columns, though this may lack them all."""
        return self


def _merged(runs: Sequence[Sequence[Batch]], time: Expr) -> list[Batch]:
    """Each run stays in its own order."""
    times = [np.concatenate([arrays.values(time.evaluate(e)) for e in run]) for run in runs]
    order = np.concatenate([np.maximum.accumulate(each) for each in times]).argsort(kind="stable")
    return [*Batch.concat([batch for run in runs for batch in run]).take(order).pieces()]
