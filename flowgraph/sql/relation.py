"""A table in FROM, once it is planned."""

from dataclasses import dataclass

from sqlglot import exp

from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.types import TIMESTAMP
from flowgraph.core.windows import Window
from flowgraph.plan.node import Node
from flowgraph.plan.rowwise import Scan


@dataclass(frozen=True)
class Relation:
    name: str
    node: Node
    window: Window | None = None
    time: int = 0
    scoped: bool = True
    keys: tuple[int, ...] = ()


def event_time(rows: Relation) -> int:
    node, name = rows.node, rows.name or "This subquery"
    if not node.grows:
        raise PlanError(
            f"{name} is no stream, since its rows can change. Query it without stream(...), or "
            "make it from windows."
        )
    if not node.times:
        stamps = [each.name for each in node.schema if each.type == TIMESTAMP]
        fix = "Have it select the event time of a stream, and join only streams or look-ups."
        if isinstance(node, Scan):
            fix = f"Name the column with time=, as in time={(stamps or ['column'])[0]}."
        raise PlanError(f"{name} has no event time. {fix}")
    return node.times[0]


def column_of(rows: Relation, node: exp.Expr) -> int:
    names = rows.node.schema.names
    if not isinstance(node, exp.Column | exp.Literal | exp.Identifier):
        raise PlanError(f"{node.sql('duckdb')[:60]} must be a column. Compute it in a view first.")
    for index, name in enumerate(names):
        if name.casefold() == node.name.casefold():
            return index
    raise PlanError(f"{rows.name} has no column {node.name}. {suggest(node.name, names)}")
