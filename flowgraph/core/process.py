"""What a user writes to keep state for each key."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from flowgraph.core.time import Duration, parse_duration, to_datetime, to_micros


class Seat(Protocol):
    """A process's place in the operator that runs it."""

    key: Any
    now: int
    forgotten: bool

    def set_timer(self, name: str, time: int | None) -> None: ...


class Process:
    """One is made for each key, at its first row. Its attributes are that key's state.

    Its methods are called in event-time order, one at a time, in a worker thread. Each may yield
    rows. A timer fires after the key's rows of the same time.

    A checkpoint holds its attributes or, if it has both `save()` and `restore(saved)`, what `save`
    returns.
    """

    transient: ClassVar[Sequence[str]] = ()
    """Attributes that are no state, such as a client. After a restart, `__init__` makes them."""
    _seat: Seat

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name in ("_seat", "key", "now"):
                raise AttributeError("A process has no key, time or timers until its first on_row.")
            return object.__getattribute__(self, name)

    def on_row(self, row: Any) -> Iterable[Any] | None:
        raise NotImplementedError(f"{type(self).__name__} needs a method on_row(self, row).")

    def on_timer(self, name: str) -> Iterable[Any] | None:
        """Event time has passed the timer of this name."""
        return None

    def on_end(self) -> Iterable[Any] | None:
        """The stream has ended. Timers that lie after its last row do not fire."""
        return None

    @property
    def key(self) -> Any:
        """The value of the key column, or a tuple of them if there are several."""
        return self._seat.key

    @property
    def now(self) -> datetime:
        """The event time of the row or the timer that is being handled."""
        return to_datetime(self._seat.now)

    def set_timer(self, when: datetime | Duration, name: str = "") -> None:
        """At a time, or so long after `now`. It takes the place of any timer of the same name."""
        if type(self).on_timer is Process.on_timer:
            raise TypeError(f"{type(self).__name__} sets a timer. Give it on_timer(self, name).")
        seat = self._seat
        at = to_micros(when) if isinstance(when, datetime) else seat.now + _length(when)
        seat.set_timer(name, at)

    def cancel_timer(self, name: str = "") -> None:
        self._seat.set_timer(name, None)

    def forget(self) -> None:
        """Drop this object and its timers when the call ends. The key's next row starts anew."""
        self._seat.forgotten = True


@lru_cache(maxsize=256)
def _length(duration: Duration) -> int:
    return parse_duration(duration, "set_timer: when")
