"""What surrounds a query: its script, the flow's names, parameters and common table expressions."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlglot import exp

from flowgraph.core.errors import PlanError, SqlError
from flowgraph.core.expr import Expr
from flowgraph.plan.catalog import Catalog
from flowgraph.plan.graph import Query
from flowgraph.plan.lowering.block import Block
from flowgraph.sql.parse import Script

Enclosing = Callable[[list[str], exp.Expr], Expr | None]
"""Finds a column in the query around a subquery."""


@dataclass(frozen=True)
class Context:
    script: Script
    catalog: Catalog
    params: Mapping[str, object]
    binder: Callable[[exp.Expr, "Context", Enclosing | None], Block]
    ctes: Mapping[str, Query] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def block(self, query: exp.Expr, enclosing: Enclosing | None = None) -> Block:
        return self.binder(query, self, enclosing)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def error(self, node: exp.Expr, problem: str) -> SqlError:
        return self.script.error(node, problem)

    @contextmanager
    def at(self, node: exp.Expr) -> Iterator[None]:
        """Give a place to errors that have none."""
        try:
            yield
        except SqlError:
            raise
        except PlanError as error:
            raise self.error(node, str(error)) from None

    def only(self, node: exp.Expr, understood: Collection[str]) -> None:
        """Refuse the parts of a node that would otherwise be ignored."""
        for key, value in node.args.items():
            if value and key not in understood:
                part = value[0] if isinstance(value, list) else value
                place = part if isinstance(part, exp.Expr) else node
                name = key.replace("_", " ").strip().upper()
                raise self.error(
                    place, f"{_NAMES.get(key, name)} is not supported here. Remove it."
                )


_NAMES = {
    "db": "A schema name",
    "catalog": "A catalog name",
    "pivots": "PIVOT",
    "sample": "Sampling",
    "locks": "FOR UPDATE",
    "version": "FOR SYSTEM_TIME AS OF (write ASOF JOIN, or stream(a) JOIN t)",
    "hints": "A hint",
    "laterals": "LATERAL VIEW",
}
