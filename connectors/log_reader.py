"""What the readers of a log with one partition share."""

import logging
from collections.abc import Mapping

from flowgraph.connectors.broker import Reader
from flowgraph.connectors.options import Options
from flowgraph.connectors.resuming import made_anew
from flowgraph.core.connector import Position
from flowgraph.core.errors import ConnectorError

_log = logging.getLogger("flowgraph")


class LogReader(Reader):
    def __init__(self, options: Options) -> None:
        self._group = options.text("group")
        self._from_latest = options.choice("start", ("earliest", "latest")) == "latest"
        self.finite = options.choice("stop", ("latest",)) is not None
        self._skips_lost = options.choice("lost", ("fail", "skip")) == "skip"
        self.resumes = bool(self._group) or self._from_latest
        self._after: Position = None
        """Where reading starts. None until the first `open` or `seek`."""
        self._end: Position = None
        """The log's end at the first `open`."""

    def seek(self, positions: Mapping[str, Position]) -> None:
        self._after = positions.get("", self._after)

    def _report_new_log(self) -> None:
        if not self._skips_lost:
            raise made_anew(self.link.where, "Add lost=skip to read it from its start")
        _log.warning("%s was made anew. The flow reads it from its start.", self.link.where)

    def _report_loss(self, after: Position) -> None:
        problem = (
            f"{self.link.where} has dropped messages after {after}, where the flow had got to."
        )
        if not self._skips_lost:
            raise ConnectorError(
                f"{problem} Have the stream keep more. To go on without them, add lost=skip."
            )
        _log.warning("%s The flow goes on without them.", problem)
