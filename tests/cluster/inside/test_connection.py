import ipaddress

import psutil
import pytest

from flowgraph.cluster.connection import connect
from flowgraph.core.errors import ClusterError


def test_a_local_cluster_listens_only_on_loopback(ray_cluster):
    import ray

    assert [node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]] == [
        "127.0.0.1"
    ] * 2
    listening = [each for each in psutil.net_connections() if each.status == "LISTEN"]
    assert listening
    for each in listening:
        host = ipaddress.ip_address(each.laddr.ip.removeprefix("::ffff:"))
        assert host.is_loopback, psutil.Process(each.pid).cmdline()[:3]


def test_a_process_uses_one_cluster(ray_cluster):
    assert connect() == connect(ray_cluster.address) >= 2
    with pytest.raises(ClusterError, match=r"cannot use 127\.0\.0\.1:1 too"):
        connect("127.0.0.1:1")
