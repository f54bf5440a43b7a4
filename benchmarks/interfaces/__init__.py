"""The ways in which rows come and go, each beside a peer that does the same."""

from dataclasses import dataclass

from benchmarks.trial import Case


@dataclass(frozen=True)
class Contest:
    """Two calls that must give the same answer."""

    ours: Case
    theirs: Case
    rival: str
    """What to call the peer in the table."""
    contestant: str = "by_hand"
    goal: float | None = None
    """How many times as fast as the peer flowgraph should be."""
