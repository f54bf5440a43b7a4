"""Every way in which rows come and go, ranked by how far it is behind its peer."""

from benchmarks.harness import OURS, Bench, Goal, Results, print_table
from benchmarks.interfaces import files, geo, leaving, pushing, shapes, starting
from benchmarks.trial import Trial

PARTS = {
    each.__name__.rpartition(".")[2]: each
    for each in (pushing, leaving, files, shapes, geo, starting)
}
_RUNS = {"geo": 1, "starting": 2}


def run(bench: Bench) -> None:
    if OURS not in bench.only:
        return
    ranked, goals, problems = [], [], []
    for part in bench.chosen(PARTS):
        contests, runs = dict(PARTS[part].contests(bench)), _RUNS.get(part, 3)
        ours = bench.measure(OURS, {label: each.ours for label, each in contests.items()}, runs)
        theirs: dict[str, Trial | str] = {}
        for name in dict.fromkeys(each.contestant for each in contests.values()):
            cases = {label: e.theirs for label, e in contests.items() if e.contestant == name}
            theirs |= bench.measure(name, cases, runs)
        for label, contest in contests.items():
            peer, lead = theirs[label], None
            result: Results = {OURS: {label: ours[label]}}
            if isinstance(peer, Trial):
                bench.check(result, {label: peer.answer})
            if isinstance(own := result[OURS][label], Trial) and isinstance(peer, Trial):
                lead = peer.cost / own.cost
                times = f"{own.cost * 1e3:,.1f}", contest.rival, f"{peer.cost * 1e3:,.1f}"
                ranked.append((lead, [label, *times, f"{lead:.2f}x"]))
            else:
                problems.append(f"- {label}: {own if isinstance(own, str) else peer!s:.300}")
            if contest.goal:
                goals.append(Goal(f"{label}, against {contest.rival}", lead, contest.goal))
    print("\n## Each interface beside a peer, in ms, with the widest gap first")
    print_table(["", OURS, "Peer", "Its time", "Speed"], [cells for _, cells in sorted(ranked)])
    if problems:
        print("", *problems, sep="\n")
    print_table(["Goal", "Target", "Measured", ""], [goal.cells() for goal in goals])
