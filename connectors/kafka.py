"""`kafka://HOST:PORT/TOPIC`."""

from flowgraph.connectors.registry import Connector

connector = Connector(requires="confluent_kafka", extra="kafka")
