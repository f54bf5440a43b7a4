"""What the names of the files say. A name appears whole or not at all, and outlasts damage."""

import re
import secrets
from typing import NamedTuple

from flowgraph.checkpoint.folder import Folder
from flowgraph.core.errors import CheckpointError

FORMAT = 1
LOCK = "flowgraph.lock"
EMPTY = "empty"
"""In place of a stamp: the state before the first checkpoint."""
UNKNOWN = "none"
"""In place of a stamp: there is no checkpoint to go back to."""
NOBODY = "0" * 14
"""The writer of a folder's first marker, whom every real one outranks."""

_WRITER = r"\d{8}[0-9a-f]{6}"
_STAMP = rf"\d{{12}}-{_WRITER}"
_CLAIM = re.compile(rf"flowgraph-({_WRITER})\.writer")
_DATA = re.compile(rf"flowgraph-({_STAMP})\.data")
_ANY_MARKER = re.compile(r"flowgraph-format-(\d+)\..*\.current")
_MARKER = re.compile(
    rf"flowgraph-format-{FORMAT}\.(\w+)\.({_WRITER})\.({_STAMP}|{EMPTY})"
    rf"\.({_STAMP}|{EMPTY}|{UNKNOWN})\.(binding|free)\.current"
)


def stamp(number: int, writer: str) -> str:
    """What a checkpoint is known by. No two writers ever use the same one."""
    return f"{number:012}-{writer}"


def number(stamp: str) -> int:
    return 0 if stamp == EMPTY else int(stamp[:12])


def data_file(stamp: str) -> str:
    return f"flowgraph-{stamp}.data"


def claim_file(writer: str) -> str:
    return f"flowgraph-{writer}.writer"


class Marker(NamedTuple):
    """The empty file that makes a checkpoint current."""

    id: str
    writer: str
    newest: str
    previous: str = UNKNOWN
    binding: bool = True

    @property
    def file(self) -> str:
        fields = [self.id, self.writer, self.newest, self.previous]
        kind = "binding" if self.binding else "free"
        return f"flowgraph-format-{FORMAT}.{'.'.join(fields)}.{kind}.current"


class Listing:
    """The files that are ours, at one moment."""

    def __init__(self, folder: Folder) -> None:
        self.data: dict[str, int] = {}
        """The size of each data file, by stamp."""
        self.writers: list[str] = []
        self.markers: list[Marker] = []
        for name, size in folder.sizes().items():
            if found := _DATA.fullmatch(name):
                self.data[found[1]] = size
            elif found := _CLAIM.fullmatch(name):
                self.writers.append(found[1])
            elif found := _MARKER.fullmatch(name):
                id_, writer, newest, previous, kind = found.groups()
                self.markers.append(Marker(id_, writer, newest, previous, kind == "binding"))
            elif (found := _ANY_MARKER.fullmatch(name)) and int(found[1]) > FORMAT:
                raise CheckpointError(
                    f"{folder.place}: the checkpoint has format {found[1]}, and this version of "
                    f"flowgraph reads format {FORMAT}. Upgrade flowgraph, or use another folder."
                )

    @property
    def is_empty(self) -> bool:
        return not (self.data or self.writers or self.markers)

    @property
    def marker(self) -> Marker | None:
        return max(self.markers, key=lambda each: (each.writer, number(each.newest)), default=None)

    @property
    def last_writer(self) -> str:
        return max([*self.writers, *(each.writer for each in self.markers)], default=NOBODY)

    def next_writer(self) -> str:
        return f"{int(self.last_writer[:8]) + 1:08}{secrets.token_hex(3)}"
