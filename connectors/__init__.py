"""Sources and sinks. Transports move bytes, and `formats` turn bytes into rows and back."""

from flowgraph.connectors.options import Options
from flowgraph.connectors.registry import Connector, open_sink, open_source, register
from flowgraph.connectors.urls import parse_url, redact

__all__ = ["Connector", "Options", "open_sink", "open_source", "parse_url", "redact", "register"]
