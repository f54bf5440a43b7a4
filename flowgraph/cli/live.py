"""Run a flow under a picture that keeps up with it."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import nullcontext
from typing import Any

from rich.console import RenderableType
from rich.live import Live
from rich.spinner import Spinner

from flowgraph.api import Flow
from flowgraph.cli.tables import Screen

FRAME_SECONDS = 0.125


async def watch(
    flow: Flow,
    work: Callable[[], Coroutine[Any, Any, None]],
    screen: Screen,
    picture: Callable[[], RenderableType],
    suspends: bool = False,
) -> bool:
    """Start the flow, do the work and stop the flow. On a terminal, draw the picture meanwhile.

    If it `suspends`, Ctrl-C ends it with a checkpoint. Returns whether the work was done.
    """
    _stay_wakeful()
    starting = Spinner("dots", "Starting (the first run compiles the kernels, and takes longer)")
    # Standard output may carry a sink's rows, so it must not be redirected to the picture.
    live = Live(
        starting,
        console=screen,
        refresh_per_second=1 / FRAME_SECONDS,
        transient=True,
        redirect_stdout=False,
    )
    with live if screen.is_interactive else nullcontext():
        async with flow:
            working = asyncio.create_task(work())
            try:
                while screen.is_interactive and not working.done():
                    live.update(picture())  # Views are read here; rich draws in its own thread.
                    await asyncio.wait([working], timeout=FRAME_SECONDS)
                await working
            except asyncio.CancelledError:
                if not suspends:
                    raise
                await flow.suspend()
                return False
            finally:
                working.cancel()
    return True


def _stay_wakeful() -> None:
    """Python handles a signal that comes just as the loop falls asleep only when that wakes."""
    asyncio.get_running_loop().call_later(2 * FRAME_SECONDS, _stay_wakeful)
