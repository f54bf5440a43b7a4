"""From a script file and the command line to a flow."""

from argparse import Namespace
from pathlib import Path

import msgspec

from flowgraph.api import Flow
from flowgraph.core.errors import PlanError

Value = int | float | bool | str | None


def define(flow: Flow, args: Namespace) -> Flow:
    """Give the flow its sources and queries."""
    script, params = read(args.script), params_of(args)
    for name, url in args.source:
        flow.source(name, url)
    try:
        flow.sql(script, params=params)
    except PlanError as error:
        raise PlanError(f"{args.script}: {error}") from error
    if not flow.views:
        raise PlanError(f"{args.script} has no query. Add a SELECT or a CREATE VIEW.")
    return flow


def require_sources(flow: Flow, args: Namespace) -> None:
    if unfed := list(flow.inputs):
        flags = " ".join(f"--source {name}=FILE" for name in unfed)
        raise PlanError(f"{args.script}: nothing feeds {', '.join(unfed)}. Add {flags}")


def params_of(args: Namespace) -> dict[str, Value]:
    return {name: _value(text) for name, text in args.param}


def read(path: str) -> str:
    try:
        return Path(path).read_text("utf-8-sig")
    except OSError as error:
        raise PlanError(f"cannot read the script {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise PlanError(f"the script {path} is not UTF-8 text. Save it as UTF-8.") from error


def _value(text: str) -> Value:
    """What JSON makes of a number, true, false, null or "quoted text". All else is text."""
    try:
        return msgspec.json.decode(text, type=Value)
    except msgspec.DecodeError:
        return text
