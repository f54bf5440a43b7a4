"""One event, from the call that sends it, through a filter, to a subscriber."""

import random

from benchmarks.harness import OURS, Bench, lead, report
from benchmarks.trial import Case

ENGINES = ("bytewax", "pathway")


def run(bench: Bench) -> None:
    events, gaps = bench.scale(1000), random.Random(0)
    pauses = {
        "One event, back to back": [0.0] * events,
        "One event, after a random pause": [gaps.uniform(0, 0.002) for _ in range(events)],
    }
    cases = {
        label: Case("latency", {"pauses": each}, warm_up={"pauses": each[:20]})
        for label, each in pauses.items()
    }
    results = bench.race((OURS, *ENGINES, "csp", "reactivex"), cases, runs=1)
    bench.check(results, {label: [(number,) for number in range(events)] for label in cases})
    report(
        "From send to a subscriber, p50 / p99 in ms",
        results,
        lambda trial: f"{trial.cost * 1e3:.3f} / {trial.figures['p99'] * 1e3:.3f}",
        [lead(results, label, ENGINES, 4, key) for label in cases for key in ("p50", "p99")],
    )
