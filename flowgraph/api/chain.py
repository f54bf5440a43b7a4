"""What every method of a chain stands on: the SELECT so far, and how to go on from it."""

import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from flowgraph.api.clauses import Select, Step, column_named, plan
from flowgraph.api.expression import (
    Expression,
    Name,
    Order,
    Sql,
    Text,
    Value,
    quoted,
)
from flowgraph.core.errors import PlanError
from flowgraph.core.time import Duration, parse_duration
from flowgraph.core.windows import Hopping, Tumbling
from flowgraph.plan.graph import Query
from flowgraph.plan.keyed import Aggregate, Assign, Over, Top
from flowgraph.plan.node import walk

if TYPE_CHECKING:
    from flowgraph.api.flow import Flow
    from flowgraph.api.table import Table

Item: TypeAlias = str | Expression


class Chain:
    name: str
    _flow: "Flow | None" = None
    _chain: Select | None = None

    @cached_property
    def _step(self) -> Select:
        return self._chain or Select((self.name,), self.name)

    @property
    def _whole(self) -> Step | str:
        """What another step reads."""
        return self._step.inputs[0] if self._step.is_bare else self._step

    @property
    def _owner(self) -> "Flow":
        if self._flow is None:
            raise PlanError(f"flow.{self.name} feeds no query. Read it, or use flow.query(sql).")
        return self._flow

    @property
    def _planned(self) -> Query:
        return self._plan(self._step)

    def _plan(self, step: Step | str) -> Query:
        catalog = self._owner._catalog
        return plan(step, catalog, catalog.drafts)

    def _then(self, method: str, step: Select) -> "Table":
        """Planned at once, so that a mistake is raised by the call that made it."""
        from flowgraph.api.table import Table

        try:
            if step.order_is_lost and not step.order and (step.limit or step.offset):
                raise PlanError(
                    "What the rows were sorted by is no longer selected. Select it, or sort again."
                )
            self._plan(step)
        except PlanError as error:
            raise PlanError(f"{method}: {error}") from None
        return Table(self._owner, step.label, step)

    def _over(self, keep_order: bool = False) -> Select:
        """A new SELECT over this one, within the same windows if those still mean the same."""
        step = self._step
        if step.is_bare:
            return step
        query, window = self._plan(step), step.window
        added = {*walk([query.node])} - {*walk(self._plan(each).node for each in step.inputs)}
        cuts = [each for each in added if isinstance(each, Aggregate | Assign | Over | Top)]
        if window is not None and cuts:
            whole = [each.window for each in cuts if isinstance(each, Aggregate) and each.window]
            if not all(isinstance(each.window, Tumbling | Hopping) for each in cuts):
                window = None
            elif whole:
                window = ()
            elif any(isinstance(each, Assign) for each in cuts):
                window = None
        lost = keep_order and step.order_is_lost and not step.order
        over = Select((step,), step.label, window=window, order_is_lost=lost)
        if keep_order and step.order:
            over = replace(over, order=tuple(_from(step.label, k, query) for k in step.order))
            try:
                self._plan(over)
            except PlanError:  # What it was sorted by has not been selected.
                return replace(over, order=(), order_is_lost=True)
        return over

    def _seeing(self, exprs: Iterable[Sql]) -> Select:
        """The SELECT to add these to. A repeated name gets its _1 only at the end of one."""
        step = self._step
        given = {name for each in step.inputs for name in self._plan(each).names}
        made = {name.casefold() for name in self._planned.names if name not in given}
        texts = (each.text for sql in exprs for each in sql if isinstance(each, Name | Text))
        numbered = {word for text in texts for word in re.findall(r"\w+_\d+\b", text.casefold())}
        return self._over(keep_order=True) if made & numbered else step

    def _other(self, other: "Table | str") -> "Chain":
        found = self._owner.table(other) if isinstance(other, str) else other
        if not isinstance(found, Chain):
            raise PlanError(
                f"A {type(other).__name__} is no table of the flow. Make it one with flow.source."
            )
        if found._owner is not self._owner:
            raise PlanError(f"{found.name} belongs to another flow.")
        return found


def _from(label: str, key: Order, query: Query) -> Order:
    """The key as the input's column, whatever output comes to have its name."""
    name = column_named(key.sql, query.names)
    return Order((f"{quoted(label)}.", Name(name)), key.direction) if name else key


def lengths_of(**given: Duration | None) -> dict[str, object]:
    return {
        name: timedelta(microseconds=parse_duration(value, name))
        for name, value in given.items()
        if value is not None
    }


def options_of(**given: object) -> Sql:
    pairs = ((f", {name} => ", Value(value)) for name, value in given.items() if value is not None)
    return tuple(part for pair in pairs for part in pair)
