"""Bytewax without its windows: hand-written ones, which rely on time order, in `stateful_batch`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import bytewax.operators as op
from bytewax.dataflow import Dataflow
from bytewax.testing import run_main

from benchmarks.contestants.bytewax import Batches, on_road
from benchmarks.contestants.rows import Agent, Seconds, batches
from benchmarks.trial import Rows, Trial, timed


class Windows(op.StatefulBatchLogic):
    def __init__(self, query: str) -> None:
        self._seconds = Seconds(query)

    def on_batch(self, values: list[Agent]) -> tuple[Rows, bool]:
        return self._seconds.add(values), self.RETAIN

    def on_eof(self) -> tuple[Rows, bool]:
        return self._seconds.close(), self.DISCARD

    def snapshot(self) -> None:
        return None


def traffic(query: str, path: Path, in_memory: bool) -> Trial:
    flow, answer = Dataflow("traffic"), list[Sequence[Any]]()
    agents = on_road(op.input("agents", flow, Batches(batches(path, in_memory))))
    results = op.stateful_batch("windows", agents, lambda _: Windows(query))
    op.inspect("collect", results, lambda _, keyed: answer.append(keyed[1]))
    return timed(lambda: run_main(flow) or answer)
