"""Each test process starts its own servers, when a test first needs them."""

import os
import uuid

import pytest

from benchmarks import servers


def _serving(kind):
    @pytest.fixture(scope="session")
    def fixture():
        if not kind.find():
            give_up = pytest.fail if os.environ.get("FLOWGRAPH_REQUIRE_SERVERS") else pytest.skip
            give_up(f"{kind.program} is not installed")
        with kind() as server:
            yield server

    return fixture


redis_server = _serving(servers.Redis)
nats_server = _serving(servers.Nats)
mqtt_server = _serving(servers.Mosquitto)
postgres_server = _serving(servers.Postgres)


@pytest.fixture
def name():
    """For a table, a stream or a topic that no other test has used."""
    return f"t{uuid.uuid4().hex[:12]}"
