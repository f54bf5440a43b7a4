"""Keeps trees of state in a folder, incrementally. docs/checkpoint-format.md has the format."""

from flowgraph.checkpoint.folder import Location
from flowgraph.checkpoint.reading import peek
from flowgraph.checkpoint.store import Draft, Store

__all__ = ["Draft", "Location", "Store", "peek"]
