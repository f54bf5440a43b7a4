"""Sources and sinks. Transports move bytes, and `formats` turn bytes into rows and back."""

from flowgraph.connectors.broker import Messages, Reader, Writer
from flowgraph.connectors.messages import broker_connector
from flowgraph.connectors.options import Options
from flowgraph.connectors.registry import (
    Connector,
    connector_for,
    open_sink,
    open_source,
    register,
    schemes,
)
from flowgraph.connectors.urls import parse_url, redact
from flowgraph.core.connector import Terms

__all__ = [
    "Connector",
    "Messages",
    "Options",
    "Reader",
    "Terms",
    "Writer",
    "broker_connector",
    "connector_for",
    "open_sink",
    "open_source",
    "parse_url",
    "redact",
    "register",
    "schemes",
]
