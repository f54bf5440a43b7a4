"""What every broker plugin must do, as pytest tests. They need no pytest plugin.

class TestMyQueue(Conformance):
    @pytest.fixture
    def broker(self, server):
        return Broker(server.url, server.url, server.publish, server.stop, server.start)
"""

from flowgraph.conformance.broker import Broker
from flowgraph.conformance.suite import Conformance

__all__ = ["Broker", "Conformance"]
