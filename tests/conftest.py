import os
from pathlib import Path

import pytest
from hypothesis import settings

import tests.flow_settings  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("FLOWGRAPH_DATA")
    if not folder:
        pytest.skip("set FLOWGRAPH_DATA to the folder of real data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def ray_cluster():
    """Two nodes on loopback, which this process has joined."""
    from benchmarks.isolation import is_isolated
    from flowgraph.cluster.connection import connect
    from flowgraph.cluster.local import LocalCluster

    if not is_isolated():
        pytest.skip("Ray runs only without a network: use python -m benchmarks.isolation pytest")
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 # Or the other tests would starve them.
    cluster = LocalCluster(nodes=2)
    connect(cluster.address)
    yield cluster
    import ray

    ray.shutdown()
    cluster.close()
