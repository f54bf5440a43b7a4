"""Many scenarios in a row, with a tally and a small example of each fault."""

from collections import Counter
from dataclasses import dataclass, field, replace

from tests.random_queries.runner import Oracle, check, make_scenario
from tests.random_queries.shrink import shrink

QUERIES_PER_FLOW = 20


@dataclass
class Tally:
    counts: Counter = field(default_factory=Counter)
    skipped: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)

    def __str__(self):
        lines = [f"{count:7} {what}" for what, count in self.counts.items()]
        lines += [f"{count:7} skipped: {why}" for why, count in self.skipped.most_common()]
        lines += [f"{count:7} FAULT: {kind}" for kind, count in self.faults.most_common()]
        return "\n".join(lines)


def campaign(queries, seed, report, first=0, examples=3, seconds=20):
    """Gives `report` up to `examples` faults of each kind, each shrunk for up to `seconds`."""
    tally, oracle = Tally(), Oracle()
    for number, done in enumerate(range(0, queries, QUERIES_PER_FLOW), first):
        scenario = make_scenario(seed, number, min(QUERIES_PER_FLOW, queries - done))
        outcome = check(scenario, oracle)
        tally.counts.update(outcome.counts, queries=len(scenario.queries))
        tally.skipped.update(outcome.skipped.values())
        for fault in outcome.faults:
            tally.faults[fault.kind] += 1
            if tally.faults[fault.kind] <= examples:
                report(
                    f"== seed {seed}, flow {number}: {_example(scenario, fault, oracle, seconds)}\n"
                )
    return tally


def _example(scenario, fault, oracle, seconds):
    def alike(candidate):
        return [each for each in check(candidate, oracle).faults if each.kind == fault.kind]

    alone = replace(scenario, queries=[e for e in scenario.queries if e.name == fault.query])
    small = shrink(alone if alike(alone) else scenario, alike, seconds)
    return f"{fault.kind}\n{small}\n{[*alike(small), fault][0].detail}"
