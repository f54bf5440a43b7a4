"""When an operator's work is worth spreading over the workers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from flowgraph.core.batch import Batch
from flowgraph.core.expr import compute
from flowgraph.core.operator import Operator, Output
from flowgraph.core.workers import worker_count
from flowgraph.operators.slicing import in_slices
from flowgraph.plan.exchanges import is_costly, is_worth_sharding
from flowgraph.plan.node import Node

if TYPE_CHECKING:
    from flowgraph.operators.sharded import Sharding


@dataclass
class Thresholds:
    rows: int = 16_384
    """A smaller batch is never spread."""
    task_seconds: float = 0.001
    """The least work that pays for waking a worker."""
    piece_seconds: float = 0.003
    """The least work for a slice or a shard of a batch."""
    row_seconds: float = 80e-9
    """An operator that is quicker than this gains too little to pay for an exchange."""
    trial_seconds: float = 0.02
    """For how long it must be slower."""
    moving_seconds: float = 50e-9
    """And for how much longer, for each row of state that would have to move."""
    keys: int = 16
    many_keys: int = 4096
    """Among the first `rows`. With so many, any operator is slow."""
    hottest: float = 0.3
    """If one key has a greater share of those rows, its shard leaves too little to gain."""


THRESHOLDS = Thresholds()
_FIRST_SHARDS, _MOST_SHARDS = 4, 16  # Between their kernels, shards take turns at the GIL.


def is_large(rows: int) -> bool:
    return rows >= THRESHOLDS.rows


def is_worth_a_worker(rows: int, seconds: float) -> bool:
    """Whether work that the loop could do in time had better run beside it."""
    return is_large(rows) and seconds >= THRESHOLDS.task_seconds and worker_count() > 1


def sliced(operator: Operator, port: int, batch: Batch, seconds: float) -> Output:
    """`on_batch`, which is expected to take so long, shared among the workers."""
    count = min(worker_count(), _MOST_SHARDS, int(seconds / THRESHOLDS.piece_seconds), batch.size)
    if count > 1 and not operator.calls_python and (operator.summarizes or operator.is_pure(port)):
        return in_slices(operator, port, batch, count)
    return operator.on_batch(port, batch)


class Load:
    """What a keyed operator's large steps have cost, and so whether it should have more shards.

    One that cannot divide its state has one chance, at its first batch.
    """

    def __init__(self, node: Node) -> None:
        self._is_costly, self._may_shard = is_costly(node), is_worth_sharding(node)
        self.is_new = True
        self._heavy_seconds = self._step_seconds = 0.0

    def note(self, rows: int, seconds: float) -> None:
        """A step has ended."""
        if is_large(rows) and not self.is_new:
            is_heavy = seconds >= rows * THRESHOLDS.row_seconds
            self._heavy_seconds = self._heavy_seconds + seconds if is_heavy else 0
            self._step_seconds = seconds
        self.is_new &= not rows

    def factor(self, operator: Operator, sharding: "Sharding", port: int, batch: Batch) -> int:
        """By how much to multiply the shards, before this batch begins a step."""
        limits, keys = THRESHOLDS, sharding.keys[port]
        if not (is_large(batch.size) and keys and self._may_shard):
            return 1
        if operator.divides and not operator.summarizes and self._has_proved_heavy(operator):
            wanted, least = int(self._step_seconds / limits.piece_seconds), limits.keys
        elif self._is_costly and (self.is_new or operator.divides):
            wanted, least = _FIRST_SHARDS, limits.keys
        elif self.is_new and not operator.divides:
            wanted, least = _FIRST_SHARDS, limits.many_keys
        else:
            return 1
        factor = min(wanted, worker_count(), _MOST_SHARDS) // len(operator.shards)
        self._heavy_seconds = 0
        if factor < 2:
            return 1
        from flowgraph.core.state.keys import number_groups  # The operator has loaded it.

        sample = compute(keys, batch.slice(0, limits.rows))[1]
        sizes = np.bincount(number_groups(sample))
        is_even = sizes.max(initial=0) <= limits.hottest * sample.size
        return factor if is_even and len(sizes) >= least else 1

    def _has_proved_heavy(self, operator: Operator) -> bool:
        moving = sum(map(len, operator.state)) * THRESHOLDS.moving_seconds
        return self._heavy_seconds > THRESHOLDS.trial_seconds + moving
