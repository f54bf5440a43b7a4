"""From the name of an engine to where a flow's operators run."""

from flowgraph.core.errors import PlanError, suggest
from flowgraph.runtime.remote import Cluster

ENGINES = ("local", "ray")


def check_engine(engine: str, address: object) -> None:
    if engine not in ENGINES:
        raise PlanError(f"engine={engine!r} is unknown. {suggest(str(engine), ENGINES)}")
    if address is not None and not (isinstance(address, str) and address.strip()):
        raise PlanError(f"address={address!r} is not that of a Ray cluster. Write HOST:PORT.")
    if engine == "local" and address:
        raise PlanError('An address is that of a Ray cluster. Add engine="ray" or --engine ray.')


def cluster_for(
    engine: str, address: str | None, workers: int | None, memory: int | None
) -> Cluster:
    check_engine(engine, address)
    if engine == "local":
        return Cluster()
    from flowgraph.cluster.engine import RayCluster

    return RayCluster(address and address.strip(), workers, memory)
