"""What runs in a contestant's process: `python -m benchmarks.trial JOB RESULTS`."""

import gc
import importlib
import pickle
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

Rows = Sequence[Sequence[Any]]
ENOUGH_SECONDS = 3.0
"""A case is not repeated once its runs have taken this long."""


@dataclass(frozen=True)
class Case:
    """A call of a contestant's function: its name in their module, or `module:name`."""

    function: str
    arguments: dict[str, Any] = field(default_factory=dict)
    warm_up: dict[str, Any] | None = None
    """Arguments to change for a first call, which is not timed."""


@dataclass(frozen=True)
class Trial:
    """One run. Of several, the one with the lowest `cost` counts."""

    cost: float
    answer: Rows = ()
    figures: dict[str, float] = field(default_factory=dict)


def timed(work: Callable[[], Rows]) -> Trial:
    gc.collect()
    gc.freeze()  # Rows that were made in advance must not slow the contestant's collections.
    start = time.perf_counter()
    answer = work()
    seconds = time.perf_counter() - start
    gc.unfreeze()
    return Trial(seconds, answer)


def percentile(values: Sequence[float], percent: int) -> float:
    return sorted(values)[len(values) * percent // 100]


def best_of(runs: int, contestant: str, case: Case) -> Trial | str:
    """The best run, or why there is none."""
    module, _, name = case.function.rpartition(":")
    try:
        home = importlib.import_module(module or f"benchmarks.contestants.{contestant}")
        function = getattr(home, name)
        if case.warm_up is not None:
            function(**case.arguments | case.warm_up)
        trials: list[Trial] = []
        deadline = time.monotonic() + ENOUGH_SECONDS
        while not trials or (len(trials) < runs and time.monotonic() < deadline):
            trials.append(function(**case.arguments))
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    best = min(trials, key=lambda trial: trial.cost)
    return replace(best, answer=[tuple(row) for row in best.answer])


if __name__ == "__main__":
    runs, contestant, cases = pickle.loads(Path(sys.argv[1]).read_bytes())
    results = {label: best_of(runs, contestant, case) for label, case in cases.items()}
    Path(sys.argv[2]).write_bytes(pickle.dumps(results))
