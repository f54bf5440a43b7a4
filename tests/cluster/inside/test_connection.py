import ipaddress

import psutil
import pytest

from flowgraph.cli import main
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


def test_the_command_line_runs_a_script_on_the_cluster(ray_cluster, tmp_path):
    (tmp_path / "t.csv").write_text("k,v\n1,2\n1,3\n2,4\n")
    (tmp_path / "q.sql").write_text("CREATE VIEW sums AS SELECT k, sum(v) AS v FROM t GROUP BY k")
    given = ["--source", f"t={tmp_path / 't.csv'}", "--sink", f"sums={tmp_path / 'sums.csv'}"]
    where = ["--engine", "ray", "--address", ray_cluster.address, "--workers", "2"]
    assert main(["run", str(tmp_path / "q.sql"), *given, *where]) == 0
    assert sorted((tmp_path / "sums.csv").read_text().split()[1:]) == ["1,5", "2,4"]
