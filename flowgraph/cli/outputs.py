"""Where `--sink` and `--out` write, and where they may not."""

import os
import re
from argparse import Namespace
from pathlib import Path

from flowgraph.api import Flow, View
from flowgraph.connectors.overwriting import refuse_overwriting
from flowgraph.connectors.urls import parse_url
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
