"""The errors that a user can cause. Each message names the place, the cause and the fix."""

import difflib
from collections.abc import Iterable


class FlowgraphError(Exception):
    """The base of every error below. The command line prints these without a traceback."""


class PlanError(FlowgraphError, ValueError):
    """A script, an option or a definition is wrong. Raised before any data flows."""


class SqlError(PlanError):
    """A mistake at a known place in a script. `line` and `column` count from 1."""

    def __init__(self, problem: str, script: str, start: int, length: int = 1) -> None:
        self.problem = problem
        self.line = script.count("\n", 0, start) + 1
        self.column = start - script.rfind("\n", 0, start)
        shown_from = max(start - self.column + 1, start - 60)
        text = script[shown_from : start + 60].partition("\n")[0].rstrip().replace("\t", " ")
        indent = start - shown_from
        marker = " " * indent + "^" * max(1, min(length, len(text) - indent))
        super().__init__(f"line {self.line}, column {self.column}: {problem}\n  {text}\n  {marker}")


class SchemaError(FlowgraphError, ValueError):
    """A row does not fit the columns of the input that it was sent to."""


class LateRowError(FlowgraphError, ValueError):
    """A row is further behind its input's clock than `lateness` or `in_order_per` allows."""


class QueryError(FlowgraphError, ValueError):
    """An expression of a one-off query fails on some row."""


class ConnectorError(FlowgraphError):
    """A source or a sink cannot go on."""


class CheckpointError(FlowgraphError):
    """A checkpoint cannot be written, or the flow cannot carry on from it with the right answer."""


class ClusterError(FlowgraphError):
    """A Ray cluster cannot be reached, or cannot keep its workers running."""


class FlowStateError(FlowgraphError, RuntimeError):
    """A call does not suit the flow as it stands, such as `send` on a flow that has ended."""


class SubscriptionError(FlowgraphError, RuntimeError):
    """A subscriber fell behind, and either asked for an error or could never catch up."""


class MemoryLimitError(FlowgraphError, MemoryError):
    """State that cannot move to disk has outgrown the flow's memory budget."""


class SpillError(FlowgraphError):
    """State that is over the memory budget cannot be written to disk."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a mistyped one, or else lists them."""
    by_folded = {each.casefold(): each for each in known}
    if close := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]}?"
    names = list(by_folded.values())
    more = ", ..." if len(names) > 20 else "."
    return f"Choose from: {', '.join(names[:20])}{more}" if names else "There are none."
