"""Where `--sink` and `--out` write, and where they may not."""

import glob
import os
import re
import stat
from argparse import Namespace
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from flowgraph.api import Flow, View
from flowgraph.connectors.urls import parse_url, scheme_of
from flowgraph.core.errors import PlanError

REJECTED = "_rejected.jsonl"
ERRORS = "_errors.jsonl"
STANDARD_STREAM = "-"
_NOT_IN_FILE_NAMES = re.compile(r'[\x00-\x1f/\\:*?"<>|]')
_LONGEST_FILE_NAME = 255


def attach_sinks(flow: Flow, args: Namespace) -> list[str]:
    """Add the sinks that were asked for, and return their locations."""
    sinks: list[tuple[View | str, str | Path]] = list(args.sink)
    if args.out:
        sinks += [(view, args.out / _file_name(view.name)) for view in flow.views.values()]
        sinks += [(flow.rejected, args.out / REJECTED), (flow.errors, args.out / ERRORS)]
        if args.out.exists() and not args.out.is_dir():
            raise PlanError(f"--out {args.out} is a file. Name a folder, or use --sink VIEW=FILE.")
    locations = [parse_url(url)[0] for _, url in sinks]
    sources = [(url, f"a file of source {name}") for name, url in args.source]
    refuse_overwriting(locations, [(Path(args.script), "the script"), *sources])
    for view, url in sinks:
        flow.sink(view, url)
    return locations


def _file_name(view: str) -> str:
    name = f"{view}.jsonl"
    if _NOT_IN_FILE_NAMES.search(name) or len(os.fsencode(name)) > _LONGEST_FILE_NAME:
        raise PlanError(f"--out: no file can be named after the view {view!r}. Rename the view.")
    return name


def refuse_overwriting(locations: list[str], inputs: list[tuple[str | Path, str]]) -> None:
    """Each input is a URL or a path, and what to call it."""
    taken: dict[Hashable, str] = {}
    for url, what in inputs:
        taken |= dict.fromkeys(_files_read(parse_url(url)[0]), what)
    for location in locations:
        if scheme_of(location) == "file":
            file = location if location == STANDARD_STREAM else _identity(_path(location))
            if file is not None and file in taken:
                raise PlanError(
                    f"writing {location} would overwrite {taken[file]}. Write elsewhere."
                )
            taken[file] = "another output"


def _files_read(location: str) -> Iterator[Hashable]:
    if location == STANDARD_STREAM:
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
