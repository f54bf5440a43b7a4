"""No output may replace a file that is read, or another output."""

import glob
import os
import stat
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from flowgraph.connectors.urls import parse_url, scheme_of
from flowgraph.core.errors import PlanError


def refuse_overwriting(locations: list[str], inputs: Iterable[tuple[str | Path, str]]) -> None:
    """Each input is a URL or a path, and what to call it."""
    taken: dict[Hashable, str] = {}
    for url, what in inputs:
        taken |= dict.fromkeys(_files_read(parse_url(url)[0]), what)
    for location in locations:
        if scheme_of(location) == "file":
            file = location if location == "-" else _identity(_path(location))
            if file is not None and file in taken:
                raise PlanError(
                    f"writing {location} would overwrite {taken[file]}. Write elsewhere."
                )
            taken[file] = "another output"


def _files_read(location: str) -> Iterator[Hashable]:
    if location == "-":
        with suppress(OSError):
            yield _identity_of(os.fstat(0))
    elif scheme_of(location) == "file":
        path = _path(location)
        matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        for match in matches:
            yield from map(_identity, match.rglob("*") if match.is_dir() else [match])


def _path(location: str) -> Path:
    return Path(unquote(location.partition("://")[2]) or location).expanduser()


def _identity(path: Path) -> Hashable:
    """Equal for all the names of one file, and None for a device or a pipe."""
    resolved = Path(os.path.realpath(path))
    return _identity_of(resolved.stat()) if resolved.exists() else resolved


def _identity_of(file: os.stat_result) -> Hashable:
    return (file.st_dev, file.st_ino) if stat.S_ISREG(file.st_mode) else None
