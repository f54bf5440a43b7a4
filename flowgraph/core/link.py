"""A connection that may fail and come back: its status, and when to try it again."""

import logging
import random
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import anyio

from flowgraph.core.errors import ConnectorError, FlowgraphError

_Result = TypeVar("_Result")
_log = logging.getLogger("flowgraph")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
_GRACE = 1.0
"""The seconds for which a flow that is stopping still waits for a connection to come back."""


@dataclass(frozen=True)
class LinkStatus:
    error: str | None = None
    """Why the connection is down. None while it is not known to be."""
    retries: int = 0
    """How many attempts have failed since the flow started."""
    pause: float = 0
    """The seconds between the last attempt and the next."""


class Link:
    """Made by `Options.link`. `outages` are the errors that are worth another attempt."""

    def __init__(
        self, where: str, outages: tuple[type[Exception], ...], conceal: Callable[[str], str]
    ) -> None:
        self.where, self.outages, self._conceal = where, outages, conceal
        self.status = LinkStatus()
        self._stopping, self._pause, self._failed_at = False, 0.0, 0.0
        self._attempts: set[anyio.CancelScope] = set()

    def up(self) -> None:
        if self.status.error is not None:
            _log.warning("%s is back.", self.where)
            self.status = LinkStatus(retries=self.status.retries)
            self._set_deadlines()

    def down(self, error: object) -> None:
        """A client that reconnects by itself calls this and `up`, and nothing else."""
        before, reason = self.status, self._conceal(str(error) or type(error).__name__)
        if before.error is None and time.monotonic() > self._failed_at + 2 * _LONGEST_PAUSE:
            self._pause = 0  # One that fails as soon as it is made goes on backing off.
        self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        self._failed_at = time.monotonic()
        self.status = LinkStatus(reason, before.retries + 1, self._pause)
        if before.error is None:
            _log.warning("%s cannot be reached, and will be tried again: %s", self.where, reason)
            self._set_deadlines()

    async def back_off(self, error: object) -> None:
        self.down(error)
        await anyio.sleep(self.status.pause * random.uniform(0.75, 1))

    def stop(self) -> None:
        """The flow is stopping, so from now on an outage that lasts is an error."""
        self._stopping = True
        self._set_deadlines()

    async def persist(self, attempt: Callable[[], Awaitable[_Result]]) -> _Result:
        """Call `attempt` until it gets past the outages."""
        with self.explained(), anyio.CancelScope(deadline=self._deadline) as scope:
            self._attempts.add(scope)
            try:
                while True:
                    try:
                        result = await attempt()
                    except self.outages as error:
                        await self.back_off(error)
                    else:
                        self.up()
                        return result
            finally:
                self._attempts.remove(scope)
        raise ConnectorError(
            f"{self.where} was still down when the flow stopped: {self.status.error}"
        )

    @contextmanager
    def explained(self) -> Iterator[None]:
        """A client's errors get the connector's name, and lose any password."""
        try:
            yield
        except Exception as error:
            told = "".join(traceback.format_exception(error))
            is_clean = self._conceal(told) == told
            if is_clean and isinstance(error, FlowgraphError):
                raise
            problem = self._conceal(f"{type(error).__name__}: {error}")
            raise ConnectorError(f"{self.where}: {problem}") from (error if is_clean else None)

    @property
    def _deadline(self) -> float:
        gives_up = self._stopping and self.status.error is not None
        return anyio.current_time() + _GRACE if gives_up else float("inf")

    def _set_deadlines(self) -> None:
        for scope in self._attempts:
            scope.deadline = self._deadline
