"""What a run is made from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from flowgraph.core.batch import Batch
from flowgraph.core.saved import Saved
from flowgraph.plan.graph import Graph, Query
from flowgraph.plan.identity import Identities
from flowgraph.plan.origin import Origin
from flowgraph.runtime.clock import Wall
from flowgraph.runtime.delivery import Delivery
from flowgraph.runtime.memory import Budget
from flowgraph.runtime.published import Published
from flowgraph.runtime.remote import Cluster


@dataclass
class Settings:
    """What holds for a whole run."""

    rejected: Published
    errors: Published
    budget: Budget
    wall: Wall
    checkpoint: Any
    """Where checkpoints go, if anywhere."""
    interval: float
    """The seconds between them."""
    identities: Identities = field(default_factory=Identities)
    notes: dict[str, Saved] = field(default_factory=dict)
    """What planning has learnt and chosen. It is kept with the checkpoint."""
    figures: dict[str, float] = field(default_factory=dict)
    """What planning has estimated."""
    workers: int = 1
    cluster: Cluster = field(default_factory=Cluster)


@dataclass(frozen=True)
class Job:
    """What a flow is defined as, until it is changed."""

    graph: Graph
    views: Mapping[Query, Published]
    deliveries: Sequence[Delivery]
    inputs: Mapping[Origin, Callable[[list[Any]], Batch]]
    """For each input, how its checked rows become a batch."""
    declared: Sequence[Origin]
    """Every source and input, read or not."""
