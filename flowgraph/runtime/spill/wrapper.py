"""Putting an operator into a wrapper that keeps its state on disk, and restoring it from one."""

from collections.abc import Callable, Sequence
from typing import Self

from flowgraph.core.disk import Disk
from flowgraph.core.operator import Operator, Output
from flowgraph.core.saved import Saved
from flowgraph.core.state.saving import expect
from flowgraph.runtime.memory import Budget
from flowgraph.runtime.spill.ways import Ways


def weight(operator: Operator) -> int:
    return sum(part.nbytes for part in operator.state)


def is_spilled(saved: Saved) -> bool:
    return isinstance(saved, dict) and bool(saved.keys() & {"diverted", "paged"})


class Wrapper(Operator):
    """It keeps to the budget by itself."""

    stride = 0
    """How many rows a step should have, to be worth what it must read from disk."""

    def __init__(self, room: "Room", disk: Disk, watermarks: Sequence[int]) -> None:
        self._room, self._disk, self._watermarks = room, disk, list(map(int, watermarks))
        """The watermarks are those that its operators were last given."""

    def is_slow(self, rows: int) -> bool:
        return True


class Room:
    """One node's place in the budget."""

    def __init__(self, name: str, ways: Ways, budget: Budget) -> None:
        self.name, self.ways, self.budget = name, ways, budget
        self._disk: Disk | None = None

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def can_wrap(self, operator: Operator) -> bool:
        return isinstance(operator, Wrapper) or bool(self.ways.times) or self.can_page(operator)

    def can_page(self, operator: Operator) -> bool:
        return self.ways.sharding is not None and operator.divides

    def settle(self, operator: Operator, watermarks: Sequence[int]) -> Output:
        """In the middle of a step, make it ready to be wrapped."""
        from flowgraph.operators.sharded import Sharded

        if not self.ways.times and self.ways.table is None:
            return operator.on_step(watermarks)
        return operator.run_dealt() if isinstance(operator, Sharded) else ()

    def wrapped(self, operator: Operator, watermarks: Sequence[int]) -> Wrapper:
        from flowgraph.runtime.spill.diverted import Diverted

        if self.ways.times:
            return Diverted(self, self._admitted(), operator, watermarks)
        return self.paged(operator, watermarks)

    def paged(self, operator: Operator | None, watermarks: Sequence[int]) -> Wrapper:
        from flowgraph.runtime.spill.paged import Paged

        return Paged(self, self._admitted(), operator.shards if operator else (), watermarks)

    def restored(self, saved: Saved, plainly: Callable[[Saved], Operator]) -> Operator:
        """`plainly` restores an operator that has no wrapper."""
        if not is_spilled(saved):
            return plainly(saved)
        own = dict(saved)
        if "diverted" in own:
            expect(self.ways.times, "that of an operator which goes by the watermark")
            wrapper = self.wrapped(self.restored(own.pop("diverted"), plainly), own["watermarks"])
        else:
            expect(self.ways.sharding, "that of an operator with keys")
            wrapper = self.paged(None, own["watermarks"])
        wrapper.restore(own)
        return wrapper

    def _admitted(self) -> Disk:
        self._disk = self._disk or self.budget.admit(self.name)
        return self._disk
