"""A Ray cluster on this machine that keeps to loopback, and ends with the process that began it.

Left to itself, Ray reports usage, finds its address by way of a public DNS server, and asks the
clouds' metadata services where it is. The cluster has a process of its own, with an environment in
which it does none of that.
"""

import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from flowgraph.core.errors import ClusterError

LOOPBACK = "127.0.0.1"
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": f"http://{LOOPBACK}:1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


class LocalCluster:
    """Slow to make. What a client needs, such as the token, is put in `os.environ`."""

    def __init__(self, nodes: int = 1) -> None:
        os.environ.update(QUIET, RAY_AUTH_MODE="token")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(nodes)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # Ctrl-C must leave the workers to finish the flow.
        )
        self.address = self._answer()

    def replace_node(self) -> None:
        """Kill the last node with all that it holds, and start another."""
        print(file=self._process.stdin, flush=True)
        self._answer()

    def close(self) -> None:
        self._process.communicate()

    def _answer(self) -> str:
        assert self._process.stdout
        if not (line := self._process.stdout.readline().strip()):
            raise ClusterError("Ray could not start on this machine. Its own error is shown above.")
        return str(line)


def _serve(nodes: int, home: str) -> None:
    """Until standard input ends, as it does when the parent dies."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))  # For Numba.
    os.environ.update(HOME=home, RAY_TMPDIR=home)
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    options = {
        "node_ip_address": LOOPBACK,
        "include_dashboard": False,
        "num_cpus": max(1, (os.cpu_count() or 1) // nodes),
        "object_store_memory": None,
    }
    try:
        *_, last = [cluster.add_node(**options) for _ in range(nodes)]
        print(cluster.address, file=answers)
        for _ in sys.stdin:
            cluster.remove_node(last, allow_graceful=False)
            last = cluster.add_node(**options)
            print(cluster.address, file=answers)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    # The path must be short, since Ray's sockets lie below it.
    with tempfile.TemporaryDirectory(
        prefix="ray", dir="/tmp", ignore_cleanup_errors=True
    ) as folder:
        _serve(int(sys.argv[1]), folder)
