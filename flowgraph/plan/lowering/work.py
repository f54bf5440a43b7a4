"""A SELECT that is partly turned into nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from flowgraph.core.errors import PlanError
from flowgraph.core.expr import Column, Expr
from flowgraph.core.windows import INSTANT, Hopping, RowCount, Tumbling
from flowgraph.plan.keyed import Assign
from flowgraph.plan.lowering.block import Clause, Rule, Timing, reads
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import projected


@dataclass
class Work:
    """The expressions of the clauses that are left read the columns of `node`."""

    node: Node
    timing: Timing | None
    clauses: dict[Clause, tuple[Expr, ...]]
    domain: tuple[Expr, ...] = ()
    """In a correlated subquery, the enclosing query's values. Each has a result of its own."""

    @property
    def exprs(self) -> Iterator[Expr]:
        return (each for exprs in self.clauses.values() for each in exprs)

    @property
    def stream(self) -> Timing | None:
        return self.timing if self.timing and self.timing.scoped else None

    def rewrite(self, rule: Rule) -> None:
        self.clauses = {
            clause: tuple(each.rewrite(rule) for each in exprs)
            for clause, exprs in self.clauses.items()
        }
        self.timing = self.timing and self.timing.rewrite(rule)
        self.domain = tuple(each.rewrite(rule) for each in self.domain)

    def narrow(self) -> None:
        """Keep only the columns that are still read, in the order in which the outputs do."""
        timing = self.timing.exprs if self.timing else ()
        first = [each for expr in self.clauses["outputs"] for each in expr.walk()]
        order = [each.index for each in first if isinstance(each, Column)]
        order += sorted(reads([*self.exprs, *timing, *self.domain]))
        columns = self.node.columns
        kept = [columns[index] for index in dict.fromkeys(order)] or columns[:1]
        self.node = projected(self.node, kept)
        self.rewrite(dict[Expr, Expr](zip(kept, self.node.columns, strict=True)).get)

    def drop_lost_windows(self) -> None:
        """Closed windows that are only columns are plain ones, once the rows can be revised."""
        timing = self.timing
        if timing and timing.closed and not timing.scoped and not _is_timed(self.node, timing):
            self.timing = None

    def assign_windows(self) -> None:
        """Give each row its windows' edges as columns, where those do not follow from its time."""
        if (timing := self.timing) and isinstance(timing.window, Hopping | RowCount):
            self.node, assigned = with_windows(self.node, timing, event_time(self.node, timing))
            self.rewrite(dict(zip(timing.edges, assigned.edges, strict=True)).get)
            self.timing = assigned

    def windows(self, what: str) -> tuple[Tumbling | None, Expr | None, Sequence[Expr]]:
        """The window, time and keys within which rows are compared with one another."""
        if not (timing := self.stream):
            return None, None, self.domain
        if not isinstance(timing.window, Tumbling):
            raise PlanError(
                f"{what} cannot be applied to sessions. Put them in a view, and query it."
            )
        time = event_time(self.node, timing)
        return INSTANT if timing.closed else timing.window, time, (*timing.keys, *self.domain)


def with_windows(node: Node, timing: Timing, time: Column, base: int = 0) -> tuple[Node, Timing]:
    """`base` is the number that the timing gives the node's first column."""
    assert isinstance(timing.window, Hopping | RowCount)
    wider = Assign((node,), timing.window, time.index - base)
    start, end, *number = (
        replace(each, index=each.index + base) for each in wider.columns[len(node.schema) :]
    )
    return wider, replace(
        timing, window=INSTANT, time=start, edges=(start, end), keys=(end, *number)
    )


def _is_timed(node: Node, timing: Timing) -> bool:
    return isinstance(timing.time, Column) and timing.time.index in node.times and node.grows


def event_time(node: Node, timing: Timing) -> Column:
    if isinstance(timing.time, Column) and _is_timed(node, timing):
        return timing.time
    raise PlanError(
        "After this join the rows have no one event time to cut into windows. Bound the time on "
        "both sides, and use no FULL JOIN; or put the join in a view, and query that."
    )
