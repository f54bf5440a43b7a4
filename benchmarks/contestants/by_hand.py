"""What an app would do without a library for it: a task and an asyncio.Queue for each operator."""

import asyncio
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from benchmarks.contestants.rows import Agent, batches, mean_speeds
from benchmarks.trial import Rows, Trial, timed

_QUEUED = 4096
"""So many that switching between the tasks costs next to nothing."""


def queues(path: Path) -> Trial:
    """W1, with a row a message. It checks no row's types, and relies on their order."""
    rows = [*chain.from_iterable(batches(path, True))]
    answer: list[Sequence[Any]] = []

    async def on_the_road(inbox: asyncio.Queue[Any], outbox: asyncio.Queue[Any]) -> None:
        while (row := await inbox.get()) is not None:
            if row.on_road_flag:
                await outbox.put(row)
        await outbox.put(None)

    async def by_second(inbox: asyncio.Queue[Any]) -> None:
        second, gathered = -1, list[Agent]()
        while (row := await inbox.get()) is not None:
            if row.ts // 1000 != second:
                answer.extend(mean_speeds(gathered) if gathered else ())
                second, gathered = row.ts // 1000, []
            gathered.append(row)
        answer.extend(mean_speeds(gathered))

    async def work() -> Rows:
        sent, kept = asyncio.Queue[Any](_QUEUED), asyncio.Queue[Any](_QUEUED)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(on_the_road(sent, kept))
            tasks.create_task(by_second(kept))
            for row in rows:
                await sent.put(row)
            await sent.put(None)
        return answer

    return timed(lambda: asyncio.run(work()))
