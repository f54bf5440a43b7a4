"""How the command ends: its exit statuses, and Ctrl-C and SIGTERM."""

import os
import signal
import sys
import threading
from contextlib import suppress
from enum import IntEnum
from typing import Self


class Status(IntEnum):
    CLEAN = 0
    FAILED = 1
    BAD_USAGE = 2
    ROWS_LEFT_OUT = 3
    INTERRUPTED = 130
    PIPE_CLOSED = 141
    TERMINATED = 143


def exit_if_threads_linger(status: Status) -> None:
    """Python would wait for a worker that the flow has abandoned, such as one that compiles."""
    if any(each.name.startswith("flowgraph") for each in threading.enumerate()):
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)


class Interruption:
    """Makes SIGTERM act as Ctrl-C does, on which `asyncio.run` cancels its task and so the flow."""

    status = Status.INTERRUPTED

    def __enter__(self) -> Self:
        self._before = {
            signal.SIGINT: signal.signal(signal.SIGINT, signal.default_int_handler),
            signal.SIGTERM: signal.signal(signal.SIGTERM, self._terminate),
        }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _terminate(self, *_: object) -> None:
        self.status = Status.TERMINATED
        signal.raise_signal(signal.SIGINT)
