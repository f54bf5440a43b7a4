"""The rows that a view or a sink gathers until a step ends."""

from collections import deque
from functools import cached_property

from flowgraph.core.batch import Batch
from flowgraph.core.disk import Disk
from flowgraph.core.workers import in_worker
from flowgraph.runtime.memory import LIMITS, Budget
from flowgraph.runtime.spill.buckets import gathered

_UNWEIGHED = 16


class Staged:
    def __init__(self, name: str, budget: Budget) -> None:
        self._name, self._budget = name, budget
        self.batches: deque[Batch] = deque()
        self.nbytes = self._loose = self._loose_bytes = 0
        """The last `_loose` batches are in memory. The first few small ones are not weighed."""
        self._sizes: deque[int] = deque()

    @cached_property
    def disk(self) -> Disk:
        return self._budget.admit(self._name)

    async def add(self, batch: Batch) -> None:
        is_weighed = batch.size > LIMITS.few_rows or len(self.batches) > _UNWEIGHED
        self.batches.append(batch)
        self._sizes.append(nbytes := batch.nbytes if is_weighed else 0)
        self._loose += 1
        if not nbytes:
            return
        self.nbytes, self._loose_bytes = self.nbytes + nbytes, self._loose_bytes + nbytes
        budget = self._budget
        budget.update(self._name, self, self._loose_bytes, can_spill=True)
        # Once state is on disk, the rows that views keep go there too.
        is_short = budget.has_spilled or budget.is_exceeded_by(self)
        if is_short and self._loose_bytes > budget.disk.piece // 64:
            loose, disk = [self._pop() for _ in range(self._loose)][::-1], self.disk
            joined = gathered(loose, disk.piece // 8)
            for each in await in_worker(lambda: [*map(disk.park, joined)]):
                self.batches.append(each)
                self._sizes.append(each.nbytes)
                self.nbytes += each.nbytes
            self._weigh_nothing()

    def keep_newest(self, nbytes: int) -> int:
        """Returns how many rows it has let go."""
        rows = 0
        while self.nbytes > nbytes and self.nbytes - self._sizes[0] > nbytes:
            size = self._sizes.popleft()
            if self._loose == len(self.batches):
                self._loose, self._loose_bytes = self._loose - 1, self._loose_bytes - size
            self.nbytes, rows = self.nbytes - size, rows + self.batches.popleft().size
        return rows

    def take(self) -> list[Batch]:
        batches, self.nbytes = list(self.batches), 0
        self.batches.clear()
        self._sizes.clear()
        self._weigh_nothing()
        return batches

    def _pop(self) -> Batch:
        self.nbytes -= self._sizes.pop()
        return self.batches.pop()

    def _weigh_nothing(self) -> None:
        if self._loose_bytes:
            self._budget.update(self._name, self, 0)
        self._loose = self._loose_bytes = 0
