"""Calls of operators that run side by side, if they are made in a worker."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.operator import Failure, Operator, Output
from flowgraph.core.workers import share_out

Outputs = Iterator[Batch | Failure]


def lazily(method: Callable[..., Output], *arguments: object) -> Outputs:
    """So that a method which is no generator also does its work where its output is pulled."""
    yield from method(*arguments)


def pull(outputs: Outputs) -> tuple[list[Batch | Failure], bool]:
    """Up to a batch's worth of output, and whether that is all of it."""
    made: list[Batch | Failure] = []
    size = 0
    for output in outputs:
        if isinstance(output, Failure) or output.size:
            made.append(output)
            size += 1 if isinstance(output, Failure) else output.size
            if size > BATCH_ROWS:
                return made, False
    return made, True


def side_by_side(calls: Sequence[Callable[[], Output]]) -> Output:
    """The output of all the calls, a piece of each at a time."""
    if len(calls) == 1:
        yield from calls[0]()
        return
    unfinished = [lazily(each) for each in calls]
    while unfinished:
        pulled = share_out(pull, unfinished)
        unfinished = [each for each, (_, done) in zip(unfinished, pulled, strict=True) if not done]
        for made, _ in pulled:
            yield from made


def in_slices(operator: Operator, port: int, batch: Batch, count: int) -> Output:
    """What `on_batch` gives, in the same order, for an operator that is pure or that summarizes."""
    slices = list(batch.pieces(-(-batch.size // count)))
    if operator.summarizes:
        for each in side_by_side([partial(operator.summarize, each) for each in slices]):
            yield from [each] if isinstance(each, Failure) else operator.on_batch(port, each)
        return
    calls = [lazily(operator.on_batch, port, each) for each in slices]
    for rest, (made, _) in zip(calls, share_out(pull, calls), strict=True):
        yield from made
        yield from rest
