"""One flow's actors, the calls that they have been sent, and their replacement.

The log has every call since the last cut, and starts with those that set up the state of that
moment. A call gives the same rows whenever it is made again. So when a worker or its machine is
lost, another takes its place, all are sent the whole log, and of their answers only those are used
that are still awaited. The rest of the flow notices nothing but the delay.
"""

import logging
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from flowgraph.cluster.actors import dismiss, kill, recruit
from flowgraph.core.errors import ClusterError
from flowgraph.runtime.remote import ClusterStats

MOST_LOSSES = 3
"""In a row, with no new call answered in between."""
_CALL_BYTES = 4096
_MAKE_ROWS = ("step", "read")
_log = logging.getLogger("flowgraph")


@dataclass(eq=False)
class Call:
    """Of a method of `Worker`."""

    worker: int
    method: str
    arguments: Sequence[Any]
    inputs: Sequence[Any] = ()
    """Further arguments, which Ray fetches: an earlier call stands for its parcel."""
    nbytes: int = 0
    """Of the rows that it holds."""
    pin: Callable[[Any], Sequence[Any]] | None = None
    """From its answer, the arguments with which it is sure to give the same again."""
    receipt: Callable[[], "Receipt | None"] = lambda: None


@dataclass(eq=False)
class Receipt:
    """Ray keeps a call's parcels for as long as this is held."""

    call: Call
    refs: Sequence[Any]


class Crew:
    """Any thread may use it."""

    def __init__(self, workers: int, memory: int | None, on_growth: Callable[[], None]) -> None:
        self.workers, self.stats, self.log_bytes = workers, ClusterStats(workers), 0
        self._on_growth, self._lock = on_growth, threading.RLock()
        self._beginning = [Call(at, "begin", (at, workers, memory)) for at in range(workers)]
        self._actors, self._log = recruit(workers), list[Call]()
        self._losses, self._is_closed = 0, False
        self.send(self._beginning)

    def to_all(self, method: str, arguments: Sequence[Any], large: object) -> list[Call]:
        inputs = [ray.put(large)]
        return [Call(worker, method, arguments, inputs) for worker in range(self.workers)]

    def send(self, calls: Iterable[Call]) -> list[Receipt]:
        """The receipts of the calls among their inputs must still be held."""
        receipts = []
        with self._lock:
            for call in calls:
                receipts.append(Receipt(call, self._submit(call, _held_refs)))
                call.receipt = weakref.ref(receipts[-1])
                self._log.append(call)
                self.log_bytes += _CALL_BYTES + 8 * len(call.inputs) + call.nbytes
        self._on_growth()
        return receipts

    def hint(self, call: Call) -> None:
        """Send a call that changes nothing."""
        with self._lock:
            self._submit(call, _held_refs)

    def wait(self, receipts: Sequence[Receipt]) -> list[Any]:
        while True:
            with self._lock:
                actors, refs = self._actors, [each.refs[0] for each in receipts]
            answers, loss = _fetch(refs)
            with self._lock:
                if actors is not self._actors:
                    continue
                if not loss:
                    self._losses = 0
                    for call, answer in zip((e.call for e in receipts), answers, strict=True):
                        call.arguments = call.pin(answer) if call.pin else call.arguments
                    return answers
                while loss:
                    loss = self._recover(loss)

    def run(self, calls: Iterable[Call]) -> list[Any]:
        return self.wait(self.send(calls))

    def cut(self, setting_up: Iterable[Call]) -> None:
        """No call may be under way."""
        with self._lock:
            self._log, self.log_bytes = [*self._beginning, *setting_up], 0

    def close(self, is_done: bool) -> None:
        """It does not wait for a recovery, which it makes fail."""
        self._is_closed, self._log = True, []
        if is_done:
            for call in self._beginning:  # To let go of the state.
                self._actors[call.worker].call.remote(call.method, call.arguments)
        (dismiss if is_done else kill)(self._actors)

    def _submit(self, call: Call, refs_of: Callable[[Call], Sequence[Any]]) -> Sequence[Any]:
        if self._is_closed:
            raise ClusterError("The flow has ended.")
        inputs = [refs_of(e)[1 + call.worker] if isinstance(e, Call) else e for e in call.inputs]
        method = self._actors[call.worker].call
        if call.method in _MAKE_ROWS:
            method = method.options(num_returns=1 + self.workers)
        refs = method.remote(call.method, call.arguments, *inputs)
        return refs if isinstance(refs, list) else [refs]

    def _recover(self, loss: RayError) -> RayError | None:
        """Returns the loss that cut it short, if one did."""
        self._losses += 1
        reason = " ".join(str(loss).split())
        if self._losses > MOST_LOSSES or self._is_closed:
            self._is_closed = True
            raise ClusterError(
                f"The workers were lost {self._losses} times in a row. If they ran out of memory, "
                f"use more of them or a lower memory=. Ray says: {reason:.1000}"
            ) from loss
        _log.warning("A worker was lost. Another catches up, and no result changes. %.200s", reason)
        roll = [self._submit(call, _held_refs)[0] for call in self._beginning]
        lost = [actor for actor, ref in zip(self._actors, roll, strict=True) if _fetch([ref])[1]]
        kill(lost)
        self._actors = [recruit(1)[0] if each in lost else each for each in self._actors]
        self.stats.recoveries += 1
        try:
            return self._replay()
        finally:
            if self._is_closed:
                kill(self._actors)

    def _replay(self) -> RayError | None:
        last_use = {e: call for call in self._log for e in call.inputs if isinstance(e, Call)}
        refs: dict[Call, Sequence[Any]] = {}
        under_way: deque[Any] = deque()
        for call in self._log:
            own = self._submit(call, refs.__getitem__)
            for each in (each for each in call.inputs if isinstance(each, Call)):
                if last_use[each] is call:
                    refs.pop(each, None)
            if call in last_use:
                refs[call] = own
            if receipt := call.receipt():
                receipt.refs = own
            under_way.append(own[0])
            if len(under_way) > 4 * self.workers and (loss := _fetch([under_way.popleft()])[1]):
                return loss
        return _fetch([*under_way])[1]


def _held_refs(call: Call) -> Sequence[Any]:
    receipt = call.receipt()
    assert receipt
    return receipt.refs


def _fetch(refs: list[Any]) -> tuple[list[Any], RayError | None]:
    """The answers, or else the loss that prevents them. An error of the work itself is raised."""
    try:
        return ray.get(refs), None
    except RayTaskError as error:
        if isinstance(error.cause, RayError):
            return [], error.cause
        raise error.cause from error
    except RayError as error:
        return [], error
