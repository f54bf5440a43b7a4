"""What the readers of a log with one partition share."""

from collections.abc import Mapping

from flowgraph.connectors.broker import Reader
from flowgraph.connectors.options import Options
from flowgraph.core.connector import Position


class LogReader(Reader):
    def __init__(self, options: Options) -> None:
        self._group = options.text("group")
        self._from_latest = options.choice("start", ("earliest", "latest")) == "latest"
        self.finite = options.choice("stop", ("latest",)) is not None
        self.resumes = bool(self._group) or self._from_latest
        self._after: Position = None
        """Where reading starts. None until the first `open` or `seek`."""
        self._end: Position = None
        """The log's end at the first `open`."""

    def seek(self, positions: Mapping[str, Position]) -> None:
        self._after = positions.get("", self._after)
