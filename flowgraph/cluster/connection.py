"""Reaching a Ray cluster. A process has one connection, which lasts until it ends."""

import logging
import os
import threading
from functools import cache
from importlib.util import find_spec

from flowgraph.cluster.local import LOOPBACK, LocalCluster
from flowgraph.connectors.options import needs_extra
from flowgraph.core.errors import ClusterError, PlanError

_connecting = threading.Lock()
_own_cluster = cache(LocalCluster)
_reached: str | None = None


def require_ray() -> None:
    if not find_spec("ray"):
        raise PlanError(f"engine=ray {needs_extra('ray')}")


def connect(address: str | None = None) -> int:
    """Slow. Returns how many CPUs the cluster has.

    With no address, it is the one that the process has joined, the one in RAY_ADDRESS, or else a
    new local one.
    """
    global _reached
    require_ray()
    with _connecting:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        os.environ.setdefault("RAY_ENABLE_AUTO_CONNECT", "0")  # Or a stray call starts a cluster.
        import ray

        if not ray.is_initialized():
            _reached = address or os.environ.get("RAY_ADDRESS", "local")
            _join(_own_cluster().address if _reached == "local" else _reached)
        elif address not in (
            None,
            "auto",
            "local",
            _reached,
            ray.get_runtime_context().gcs_address,
        ):
            raise ClusterError(
                f"This process uses the Ray cluster at {ray.get_runtime_context().gcs_address}, "
                f"and cannot use {address} too. Leave out the address, or use another process."
            )
        return max(1, int(ray.cluster_resources().get("CPU", 1)))


def _join(address: str) -> None:
    import ray
    from ray._private import ray_constants, worker
    from ray._private.authentication_test_utils import reset_auth_token_state

    # Ray reads these settings as it is imported, which may be before a local cluster made them.
    reset_auth_token_state()
    is_local = not ray_constants.env_bool(ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR, True)
    ray_constants.ENABLE_RAY_CLUSTER &= not is_local
    # Under `uv run`, Ray would upload the working folder, and have each worker install it anew.
    hook = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
    setattr(ray_constants, hook, ray_constants.env_bool(hook, False))
    own = {"_node_ip_address": LOOPBACK} if is_local else {}
    worker._worker_logs_enabled = False  # It tells of a lost worker on stdout, which may be a sink.
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
    except (ConnectionError, ValueError) as error:
        raise ClusterError(
            f"The Ray cluster at {address} cannot be reached: {error}. Give the HOST:PORT that "
            "`ray start --head` shows, and run the flow on one of the cluster's machines."
        ) from error
