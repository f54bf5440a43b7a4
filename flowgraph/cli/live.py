"""Run a flow under a picture that keeps up with it."""

import asyncio
from collections.abc import Callable, Coroutine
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
) -> None:
    """Start the flow, do the work and stop the flow. On a terminal, draw the picture meanwhile."""
    if not screen.is_interactive:
        async with flow:
            await work()
        return

    starting = Spinner("dots", "Starting (the first run compiles the kernels, and takes longer)")
    # Standard output may carry a sink's rows, so it must not be redirected to the picture.
    live = Live(
        starting,
        console=screen,
        refresh_per_second=1 / FRAME_SECONDS,
        transient=True,
        redirect_stdout=False,
    )
    with live:
        async with flow:
            working = asyncio.create_task(work())
            try:
                while not working.done():
                    live.update(picture())  # Views are read here; rich draws in its own thread.
                    await asyncio.wait([working], timeout=FRAME_SECONDS)
            finally:
                working.cancel()
            await working
