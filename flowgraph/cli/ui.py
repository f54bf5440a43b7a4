"""`--ui`: the dashboard, for as long as a command works."""

import asyncio
import contextlib
import logging
from argparse import Namespace
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from flowgraph.api import Flow
from flowgraph.cli.tables import Screen

Result = TypeVar("Result")


async def with_page(
    flow: Flow, args: Namespace, work: Callable[[], Awaitable[Result]], **options: Any
) -> Result:
    """On a terminal the page outlives a flow that has ended, or there would be no time to look."""
    if args.ui is None:
        return await work()
    log, (host, port) = Screen(stderr=True), args.ui
    logging.getLogger("uvicorn").setLevel(logging.ERROR)
    async with flow.dashboard(hosts=args.ui_host, **options).serve(port, host) as url:
        log.print(f"The dashboard is at {url}", style="bold")
        result = await work()
        task = asyncio.current_task()
        if log.is_terminal and task and not task.cancelling():
            log.print("The flow has ended. Its dashboard stays until you press Ctrl-C.")
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
    return result
