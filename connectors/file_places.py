"""Positions in a list of files, and whether the files are still those that they were taken from."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from flowgraph.connectors.formats import Mark, Part
from flowgraph.connectors.formats.lines import encoding_of
from flowgraph.connectors.paths import File, Pipe, Stamp, name_within
from flowgraph.connectors.resuming import refusal
from flowgraph.core.connector import Position

_RESTORE = "Put the files back as they were"
_FOLLOW = f"{_RESTORE} (a source that is to grow needs follow=true from its first run)"
_LOOK = 4096


class FilePlaces:
    """A position names every file with its stamp, the one being read, and the mark in that."""

    def __init__(self, root: Path, parts: Sequence[Part]) -> None:
        """It reads samples of every file."""
        self._root = root
        self._files = {
            name_within(root, Path(each.name)): each for each in parts if isinstance(each, File)
        }
        self._stamps = {name: file.stamp(file.size) for name, file in self._files.items()}
        self._packed = msgspec.msgpack.encode(self._stamps)
        self.fixed = False
        """Whether windows have closed on the strength of what the unread files hold."""

    def at(self, number: int, mark: Mark, *, at_end: bool = False) -> Position:
        place = {"part": number, "mark": [*mark], "at_end": at_end, "fixed": self.fixed}
        return place | {"stamps": self._packed}

    def find(self, position: Position) -> int:
        """The number, among today's files, of the one that the position is in."""
        if "stamps" not in position:
            raise refusal(f"{self._root}: the source was not read from files before", _RESTORE)
        stamps = msgspec.msgpack.decode(position["stamps"], type=dict[str, Stamp])
        if len(stamps) == len(self._files) == 1 and [*stamps.values()] == [*self._stamps.values()]:
            stamps = self._stamps  # It has only been renamed.
        number, self.fixed = position["part"], position["fixed"]
        for place, (name, stamp) in enumerate(stamps.items()):
            is_read = place < number + position["at_end"]
            if name in self._files:
                self._check(name, stamp, may_grow=not (is_read or self.fixed))
            elif place >= number:
                raise refusal(f"{self._root / name} is gone, but was not read to its end", _RESTORE)
        names = list(self._files)
        found = names.index([*stamps][number]) if number < len(stamps) else len(names)
        for place, name in enumerate(names):
            if name not in stamps and (place < found or self.fixed):
                why = "the flow has passed its place in the order of names"
                if number == len(stamps) or self.fixed:
                    why = "the source's windows have closed without it"
                raise refusal(f"{self._root / name} is new, and {why}", _FOLLOW)
        return found

    def _check(self, name: str, stamp: Stamp, *, may_grow: bool) -> None:
        file = self._files[name]
        if self._stamps[name] == stamp:
            return
        if file.size < stamp.size:
            sizes = f"from {stamp.size:,} to {file.size:,} bytes"
            raise refusal(f"{file.name} was shortened or replaced: it went {sizes}", _RESTORE)
        if file.stamp(stamp.size) != stamp:
            raise refusal(f"{file.name} was edited or replaced", _RESTORE)
        if not may_grow:
            raise refusal(f"{file.name} has grown since the flow came to its end", _FOLLOW)


class PipePlaces:
    """A pipe has to send the same bytes again, which are checked and passed over."""

    fixed = False

    def __init__(self, pipe: Pipe, encoding: str | None) -> None:
        self._pipe, self._encoding = pipe, encoding
        pipe.seen = Stamp(0, 0)

    def at(self, number: int, mark: Mark, *, at_end: bool = False) -> Position:
        return {"part": number, "mark": [*mark], "seen": [*(self._pipe.seen or ())]}

    def find(self, position: Position) -> int:
        pipe, fix = self._pipe, "Send it the same data from the start"
        if "seen" not in position:
            raise refusal(f"{pipe.name}: the source was not a pipe before", "Name it as it was")
        seen, number = Stamp(*position["seen"]), int(position["part"])
        [(head, _)] = pipe.blocks(_LOOK, sample=True)
        is_plain = encoding_of(head, self._encoding) == "utf-8"  # Else the mark is no raw offset.
        keep_from = seen.size if number else Mark(*position["mark"]).offset * is_plain
        if pipe.catch_up(seen, keep_from) != seen:
            raise refusal(f"{pipe.name} does not start with the {seen.size:,} bytes it had", fix)
        if number and any(data for data, _ in pipe.blocks(_LOOK, seen.size)):
            raise refusal(f"{pipe.name} has more than when the flow came to its end", fix)
        return number
