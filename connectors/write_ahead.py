"""Two-phase commit for any place that can take rows and a number in one transaction."""

from collections.abc import Awaitable, Callable

from flowgraph.core.batch import Batch
from flowgraph.core.errors import CheckpointError
from flowgraph.core.saved import Saved
from flowgraph.core.threads import in_thread


def cannot_carry_on(where: str, problem: str, choice: str = "Put it back") -> CheckpointError:
    return CheckpointError(
        f"{where} {problem}, so rows would be lost or repeated. {choice}, "
        "write to another place from now on, or start afresh with a new checkpoint folder."
    )


class WriteAhead:
    """Rows gather until `prepare`, and wait in the checkpoint under the next number.

    `deliver` stores them together with that number, and does nothing if it is there already.
    State: the rows since the last checkpoint.
    """

    def __init__(
        self,
        deliver: Callable[[int, Batch], Awaitable[None]],
        merge: Callable[[list[Batch]], Batch] = Batch.concat,
    ) -> None:
        self._deliver, self._merge = deliver, merge
        self._gathered: list[Batch] = []
        self.name: str | None = None
        self.number = self.shown = 0
        """The last delivery that was prepared, and the last that is known to have been made."""
        self.early = self.was_early = False
        """Whether this run, and the one before it, delivers without waiting for a checkpoint."""

    @property
    def holds_back(self) -> bool:
        return self.name is not None and not self.early

    def add(self, batch: Batch) -> None:
        self._gathered.append(batch.compact())

    async def begin(self, name: str, ticket: Saved) -> None:
        self.name = name
        if ticket is not None:
            self.number, self.was_early = ticket["number"], ticket["early"]
            self.shown = self.number - (ticket["rows"] is not None)

    async def prepare(self) -> Saved:
        gathered, self._gathered, rows = self._gathered, [], None
        if gathered:
            rows = gathered[0] if len(gathered) == 1 else await in_thread(self._merge, gathered)
            self.number += 1
        return {"number": self.number, "rows": rows, "early": self.early}

    async def commit(self, ticket: Saved) -> None:
        if ticket["number"] > self.shown:
            await self._deliver(ticket["number"], ticket["rows"])
            self.shown = ticket["number"]

    def check(self, where: str, recorded: int) -> None:
        """`recorded` is the number that the place holds."""
        if recorded < self.shown:
            raise cannot_carry_on(where, "has lost rows since the checkpoint")
        if recorded > self.number:
            problem = "holds rows that are newer than the checkpoint"
            raise cannot_carry_on(where, problem, "Use the newest checkpoint")
