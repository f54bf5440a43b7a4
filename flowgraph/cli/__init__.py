"""The `flowgraph` command. A command is a module here with `main(args) -> exit status`."""

import importlib
import os
import sys
from collections.abc import Sequence

from flowgraph.cli.arguments import parser
from flowgraph.cli.ending import Interruption, Status, exit_if_threads_linger
from flowgraph.core.errors import FlowgraphError, PlanError
from flowgraph.core.text import inert


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args((sys.argv[1:] if argv is None else argv) or ["--help"])
    with Interruption() as interruption:
        try:
            status: int = importlib.import_module(f"{__name__}.{args.command}").main(args)
            sys.stdout.flush()
        except KeyboardInterrupt:
            if argv is None:  # It is the whole process.
                exit_if_threads_linger(interruption.status)
            return interruption.status
        except (FlowgraphError, OSError) as error:
            return _report(error)
    return status


def _report(error: Exception) -> Status:
    if isinstance(error, BrokenPipeError) or isinstance(error.__cause__, BrokenPipeError):
        # The reader has all that it wants. Python would complain again, flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Status.PIPE_CLOSED
    lines = [*f"error: {error}".split("\n"), *getattr(error, "__notes__", ())]
    print(*map(inert, lines), sep="\n", file=sys.stderr)
    return Status.BAD_USAGE if isinstance(error, PlanError) else Status.FAILED
