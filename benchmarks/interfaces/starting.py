"""From a new process to a first result."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench
from benchmarks.interfaces import Contest
from benchmarks.trial import Case, Trial, timed

_IMPORTS = "import pyarrow.compute, sqlglot; print(1)"
_FIRST_RESULT = """
import asyncio, flowgraph as fg

flow = fg.Flow()
events, view = flow.input("events", {{"n": int}}), flow.sql({query!r})

async def main():
    async with flow:
        await events.send({{"n": 1}})
    print(view.rows()[0].n)

asyncio.run(main())
"""
_FILTER = _FIRST_RESULT.format(query="SELECT n FROM events WHERE n > 0")
_PROGRAMS = {
    "a filter": _FILTER,
    "an aggregate": _FIRST_RESULT.format(query="SELECT n, count(*) FROM events GROUP BY n"),
}


def contests(bench: Bench) -> Iterator[tuple[str, Contest]]:
    def case(program: str) -> Case:
        return Case(f"{__name__}:process", {"program": program, "folder": bench.folder}, {})

    for label, program in _PROGRAMS.items():
        ours, rival = case(program), "import pyarrow.compute, sqlglot"
        yield f"Start-up: {label}", Contest(ours, case(_IMPORTS), rival, goal=0.5)


def process(program: str, folder: Path) -> Trial:
    """The first call leaves the bytecode that an install would."""
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    environment |= {"PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    command = [sys.executable, "-c", program]
    return timed(lambda: [subprocess.check_output(command, env=environment).split()])
