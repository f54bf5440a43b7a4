"""Run each contestant in a process of its own, check its answers, and print what was measured."""

import functools
import math
import os
import pickle
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.contestants import CONTESTANTS, PUBLISHED_BEFORE
from benchmarks.isolation import isolated, why_not_isolated
from benchmarks.trial import Case, Rows, Trial

ROOT = Path(__file__).parents[1]
OURS = "flowgraph"
Results = dict[str, dict[str, Trial | str]]
"""By contestant and then by case: the best trial, or why there is none."""

# Pathway reports to a server only when one of these is set.
_TELEMETRY = ("PATHWAY_LICENSE_KEY", "PATHWAY_MONITORING_SERVER")


@dataclass(frozen=True)
class Goal:
    """`measured` is None where a contestant that it needs has no result."""

    name: str
    measured: float | None
    at_least: float = -math.inf
    at_most: float = math.inf
    unit: str = "x"

    def cells(self) -> list[str]:
        bound = f">= {self.at_least:g}" if self.at_most == math.inf else f"<= {self.at_most:g}"
        if self.measured is None:
            return [self.name, bound + self.unit, "", "not measured"]
        verdict = "met" if self.at_least <= self.measured <= self.at_most else "**missed**"
        return [self.name, bound + self.unit, f"{self.measured:.2f}{self.unit}", verdict]


@dataclass
class Bench:
    folder: Path
    """For the run's data. It is removed afterwards."""
    quick: bool
    only: Sequence[str]
    cases: Sequence[str] = ("*",)
    """Patterns of the names to run, in suites that have many."""
    faulty: bool = False
    """Whether an answer was wrong, or flowgraph failed."""

    def scale(self, size: int) -> int:
        return size // 10 if self.quick else size

    def chosen(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if any(fnmatch(name, each) for each in self.cases)]

    def race(self, names: Iterable[str], cases: Mapping[str, Case], runs: int = 5) -> Results:
        """The results of those contestants that were asked for."""
        return {name: self.measure(name, cases, runs) for name in names if name in self.only}

    def measure(self, name: str, cases: Mapping[str, Case], runs: int) -> dict[str, Trial | str]:
        print(f"{name}: {'; '.join(cases)} ... ", end="", file=sys.stderr, flush=True)
        started = time.monotonic()
        job, results = self.folder / "job.pickle", self.folder / "results.pickle"
        job.write_bytes(pickle.dumps((1 if self.quick else runs, name, cases)))
        try:
            python = _python_of(name)
            environment = {key: text for key, text in os.environ.items() if key not in _TELEMETRY}
            environment["PATH"] = f"{python.parent}{os.pathsep}{environment['PATH']}"
            command = [*_loopback_only(), str(python), "-m", "benchmarks.trial"]
            subprocess.run(
                [*command, job, results],
                cwd=ROOT,
                env=environment,
                stdout=sys.stderr,
                check=True,
                timeout=600,
            )
            trials: dict[str, Trial | str] = pickle.loads(results.read_bytes())
        except (OSError, subprocess.SubprocessError) as error:
            print(error, file=sys.stderr)
            trials = dict.fromkeys(cases, f"could not be installed or run ({type(error).__name__})")
        print(f"{time.monotonic() - started:.0f} s", file=sys.stderr)
        self.faulty |= name == OURS and any(isinstance(each, str) for each in trials.values())
        return trials

    def check(self, results: Results, expected: Mapping[str, Rows]) -> None:
        """Strike out each result whose answer is not the expected one."""
        for trials in results.values():
            for label, trial in trials.items():
                if isinstance(trial, Trial) and (how := difference(trial.answer, expected[label])):
                    trials[label] = f"WRONG ANSWER: {how}"
                    self.faulty = True


def difference(answer: Rows, expected: Rows) -> str | None:
    """How two answers differ, apart from row order and floating-point rounding."""
    if not expected:
        return "the expected answer is empty, so nothing was checked"
    if len(answer) != len(expected):
        return f"{len(answer):,} rows, not {len(expected):,}"
    for got, wanted in zip(sorted(map(tuple, answer)), sorted(map(tuple, expected)), strict=True):
        if len(got) != len(wanted) or not all(map(_same, got, wanted)):
            return f"{got}, not {wanted}"
    return None


def _same(got: object, wanted: object) -> bool:
    if isinstance(got, float) and isinstance(wanted, float):
        return math.isclose(got, wanted, abs_tol=1e-5)
    return got == wanted


def figure(results: Results, name: str, label: str, key: str | None = None) -> float | None:
    """A trial's cost, or one of its other figures."""
    trial = results.get(name, {}).get(label)
    if not isinstance(trial, Trial):
        return None
    return trial.cost if key is None else trial.figures[key]


def lead(
    results: Results, label: str, peers: Sequence[str], least: float, key: str | None = None
) -> Goal:
    """The goal of being `least` times as fast as the best of the peers. It needs them all."""
    costs = [figure(results, name, label, key) for name in (OURS, *peers)]
    ours, *theirs = [cost or math.nan for cost in costs]
    against = peers[0] if len(peers) == 1 else f"the best of {', '.join(peers)}"
    name = ", ".join(filter(None, (label, key, f"against {against}")))
    return Goal(name, min(theirs) / ours if all(costs) else None, least)


def report(title: str, results: Results, show: Callable[[Trial], str], goals: list[Goal]) -> None:
    if not results:
        return
    print(f"\n## {title}")
    labels = list(next(iter(results.values())))
    rows, problems = [], []
    for name, trials in results.items():
        rows.append([name, *(show(t) if isinstance(t, Trial) else "-" for t in trials.values())])
        for label, trial in trials.items():
            if isinstance(trial, str):
                problems.append(f"- {name}, {label}: {trial.splitlines()[0][:200]}")
    print_table(["", *labels], rows)
    if problems:
        print("", *problems, sep="\n")
    print_table(["Goal", "Target", "Measured", ""], [goal.cells() for goal in goals])


def print_table(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in (header, ["-" * width for width in widths], *rows):
        print("|", " | ".join(map(str.ljust, row, widths)), "|", flush=True)


@functools.cache
def _python_of(name: str) -> Path:
    """The contestant's interpreter. A peer is installed when it is first needed."""
    if not (requirements := CONTESTANTS[name]):
        return Path(sys.executable)
    home = ROOT / ".tools" / "peers" / name
    uv = [shutil.which("uv", path=ROOT / ".tools" / "bin") or "uv", "--quiet", "--no-config"]
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, home], check=True)
    install = ["pip", "install", "--python", str(home), "--exclude-newer", PUBLISHED_BEFORE]
    subprocess.run([*uv, *install, *requirements], check=True)
    return home / "bin" / "python"


@functools.cache
def _loopback_only() -> list[str]:
    """A prefix that runs a command with no network but loopback, where the system allows it."""
    if not why_not_isolated():
        return isolated([])
    print("No network namespace can be made here: contestants keep the network.", file=sys.stderr)
    return []
