"""The operator protocol: synchronous logic, with no I/O, that the runtime drives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, Self

from flowgraph.core.batch import Batch
from flowgraph.core.state.saving import Kept
from flowgraph.core.time import BEGINNING

if TYPE_CHECKING:
    from flowgraph.core.sharding import Heirs


@dataclass(frozen=True, slots=True)
class Failure:
    """Rows that an operator had to leave out, and why. They go to `flow.errors`.

    `names` are the rows' column names, where those are not the names of the first input.
    """

    rows: Batch
    reason: str
    names: Sequence[str] | None = None


Output = Iterable[Batch | Failure]


class State(Protocol):
    """Something that an operator remembers. The containers are in `flowgraph.core.state`."""

    @property
    def nbytes(self) -> int: ...

    def __len__(self) -> int: ...


class Operator(Kept):
    """Work moves in steps. For each step that reaches an operator, the runtime calls `on_batch`
    for every piece of it, from whichever input is ready, and then `on_step` once.

    What the two yield within a step must add up to the change in the operator's batch answer.
    Write them as generators where a result can be large: each piece is sent on before the next
    is made. They are never called concurrently, but may be called from a worker thread.

    It lists in `kept` the attributes that a checkpoint must hold. It is saved between steps.
    """

    state: Sequence[State] = ()
    """All that grows with the data. It counts against the flow's memory budget."""
    calls_python = False
    """Whether it runs a user's code, which may take any time, and so always in a thread."""
    is_remote = False
    """Whether it only stands in for one that runs, and has its state, in other processes."""
    clock = BEGINNING
    """The latest time among its rows, if it goes by that. Before `on_step`, every shard's is set to
    the greatest."""

    def on_batch(self, port: int, batch: Batch) -> Output:
        """Take a batch, which is never empty, from input number `port`."""
        raise NotImplementedError

    def on_step(self, watermarks: Sequence[int]) -> Output:
        """End the step. No later row of input i will have an event time before `watermarks[i]`."""
        return ()

    def watermark(self, watermarks: Sequence[int]) -> int:
        """The time before which this operator will emit nothing more. Asked after `on_step`."""
        return min(watermarks)

    @property
    def recalls(self) -> bool:
        """Whether its state holds all that it has emitted, so that it can give `contents`."""
        return False

    def contents(self) -> Iterable[Batch]:
        """What its output adds up to, for a query that is added later.

        Read it to its end between two steps. The batches stay as they are when the state changes.
        """
        raise NotImplementedError

    def recalls_input(self, port: int) -> bool:
        """Whether its state holds all that an input adds up to. A step may change the answer."""
        return False

    def input_contents(self, port: int) -> Iterable[Batch]:
        """As `contents`, for an input that it recalls."""
        raise NotImplementedError

    def is_slow(self, rows: int) -> bool:
        """Whether a call on this many rows belongs in a thread, whatever the size of the state."""
        return False

    def is_pure(self, port: int) -> bool:
        """Whether `on_batch` now only reads its state, so that calls of it may overlap."""
        return False

    @property
    def summarizes(self) -> bool:
        return False

    def summarize(self, batch: Batch) -> Output:
        """Fewer rows, which `on_batch` takes to the same effect. Calls of it may overlap."""
        raise NotImplementedError

    @property
    def shards(self) -> Sequence["Operator"]:
        """The operators that hold its state."""
        return (self,)

    @property
    def divides(self) -> bool:
        return type(self).divide is not Operator.divide

    def divide(self, heirs: "Heirs[Self]") -> None:
        """Between two steps, hand each key's state to a new operator. That uses it up."""
        raise NotImplementedError
