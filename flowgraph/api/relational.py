"""The methods that say what SQL says. Each adds a clause to a SELECT, or starts another over it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from flowgraph.api.chain import Chain, Item, lengths_of, options_of
from flowgraph.api.clauses import Select, column_named, require_one
from flowgraph.api.expression import (
    Expression,
    Order,
    Sql,
    Value,
    joined,
    ordering,
    quoted,
    several,
    sql_of,
)
from flowgraph.core.errors import PlanError
from flowgraph.core.time import Duration

if TYPE_CHECKING:
    from flowgraph.api.table import Table

Key: TypeAlias = str | Expression | Order


class Relational(Chain):
    def select(self, *items: Item, **named: Item) -> "Table":
        """These columns and no others. `"*"` stands for all."""
        step = self._seeing(outputs := _outputs("select", items, named))
        only_columns = all(column_named(each, self._planned.names) for each in outputs)
        if step.outputs or step.distinct or not (only_columns or (step.is_open and not step.order)):
            step = self._over(keep_order=True)
        return self._then("select", replace(step, outputs=outputs))

    def with_columns(self, *items: Item, **named: Item) -> "Table":
        """All columns and these, each in the place of any column that has its name."""
        named |= {e._name: e for e in items if isinstance(e, Expression) and e._name}
        items = tuple(e for e in items if not (isinstance(e, Expression) and e._name))
        present = {each.casefold() for each in self._planned.names}
        old = {name: named.pop(name) for name in list(named) if name.casefold() in present}
        star = ("* REPLACE (", *joined(_outputs("", (), old)), ")") if old else ("*",)
        return self._unjoined(old).select(Expression(*star), *items, **named)

    def drop(self, *columns: str) -> "Table":
        names = ", ".join(map(quoted, columns))
        return self._unjoined(columns).select(Expression(f"* EXCLUDE ({names})"))

    def rename(self, **new_names: str) -> "Table":
        """Written as `old="new"`."""
        pairs = ", ".join(f"{quoted(old)} AS {quoted(new)}" for old, new in new_names.items())
        return self._unjoined(new_names).select(Expression(f"* RENAME ({pairs})"))

    def alias(self, name: str) -> "Table":
        """The name by which a join's expressions know this table."""
        step = self._step
        return self._then("alias", replace(step if step.is_bare else self._over(), label=name))

    def window(
        self,
        size: Duration | None = None,
        *,
        slide: Duration | None = None,
        gap: Duration | None = None,
        rows: int | None = None,
        timezone: str | None = None,
    ) -> "Table":
        """SQL's stream(...): what follows applies within each window or, by default, instant."""
        step = self._step
        if not step.is_open or step.joins or step.order:
            step = self._over()
        given = options_of(
            rows=rows, timezone=timezone, **lengths_of(size=size, slide=slide, gap=gap)
        )
        return self._then("window", replace(step, window=given))

    def unwindow(self) -> "Table":
        """What follows applies to all rows so far, and no longer within each window."""
        return self._then("unwindow", replace(self._over(), window=None))

    def group_by(self, *keys: Item, **named: Item) -> "Grouped":
        grouped = Grouped(self, keys, named)
        if keys or named:
            grouped._aggregate("group_by", (("count(*)",),))
        return grouped

    def aggregate(self, *items: Item, **named: Item) -> "Table":
        """One row for all rows, or for each window."""
        return self.group_by().aggregate(*items, **named)

    def having(self, condition: Item) -> "Table":
        """Like `filter`, right after `aggregate`; it may use aggregates that were not selected."""
        if (step := self._step).keys is None or step.is_cut:
            raise PlanError("having must come right after aggregate. Elsewhere, use filter.")
        return self._then("having", replace(step, having=(*step.having, sql_of(condition))))

    def distinct(self) -> "Table":
        step = self._over() if self._step.is_cut else self._step
        return self._then("distinct", replace(step, distinct=True, order=()))

    def order_by(self, *keys: Key) -> "Table":
        return self._then("order_by", self._sorted(self._keys("order_by", keys)))

    def limit(self, count: int, offset: int = 0) -> "Table":
        step, count = self.offset(offset)._step if offset else self._step, _count("limit", count)
        fewest = count if step.limit is None else min(step.limit, count)
        return self._then("limit", replace(step, limit=fewest))

    def offset(self, count: int) -> "Table":
        step, count = self._step, _count("offset", count)
        limit = step.limit and max(step.limit - count, 0)
        return self._then("offset", replace(step, limit=limit, offset=step.offset + count))

    def top_k(self, k: int, by: Key | Sequence[Key], per: Item | Sequence[Item] = ()) -> "Table":
        """The k greatest rows, overall or for each value of `per`. `by` may give a direction."""
        order = tuple(
            key if key.direction.startswith(("ASC", "DESC")) else _descending(key)
            for key in self._keys("top_k", several(by))
        )
        for key in order:
            require_one("top_k", key.sql, self._planned.names)
        if not (partition := joined(map(sql_of, several(per)))):
            return self._then("top_k", replace(self._sorted(order), limit=_count("top_k", k)))
        over = ("PARTITION BY ", *partition, " ORDER BY ", *ordering(order))
        qualify = ("row_number() OVER (", *over, ") <= ", Value(_count("top_k", k)))
        step = self._seeing([qualify]) if self._step.is_open else self._over()
        return self._then("top_k", replace(step, qualify=qualify))

    def unnest(self, column: Item, name: str | None = None) -> "Table":
        """A row for each item of a list. The item takes the list's place, unless it is named."""
        items = sql_of(column)
        name = name or column_named(items, self._planned.names) or "item"
        return self.with_columns(**{name: Expression("unnest(", *items, ")")})

    def _unjoined(self, columns: Iterable[str]) -> "Relational":
        """Such that each of these names one column, where a join has two columns of a name."""
        names = {each.casefold() for each in self._planned.names}
        stems = (re.sub(r"_\d+$", "", each.casefold()) for each in columns)
        twice = self._step.joins and any(f"{each}_1" in names for each in stems)
        return self._then("select", self._over(keep_order=True)) if twice else self

    def _where(self, conditions: Sequence[Item]) -> "Table":
        tests = [sql_of(each) for each in conditions]
        step = self._seeing(tests) if self._step.is_open else self._over(keep_order=True)
        return self._then("filter", replace(step, where=(*step.where, *tests)))

    def _keys(self, method: str, keys: Sequence[object]) -> tuple[Order, ...]:
        if not keys:
            raise PlanError(f"{method} needs something to sort by, such as a column's name.")
        return tuple(Order.of(each, self._planned.names) for each in keys)

    def _sorted(self, order: tuple[Order, ...]) -> Select:
        step, names = self._seeing(key.sql for key in order), self._planned.names
        reaches = not step.outputs or step.keys is not None
        reaches = reaches or all(column_named(key.sql, names) for key in order)
        fits = reaches and step.limit is None and not step.offset
        return replace(step if fits else self._over(), order=order)


class Grouped:
    """Rows in groups, until `aggregate` says what to compute of each."""

    def __init__(self, rows: Relational, keys: Sequence[Item], named: dict[str, Item]) -> None:
        self._rows, self._keys, self._named = rows, keys, named

    def aggregate(self, *items: Item, **named: Item) -> "Table":
        """The keys and then these. In a window the event time comes first: the window's start."""
        return self._aggregate("aggregate", _outputs("aggregate", items, named), list(named))

    def _aggregate(self, method: str, results: Sequence[Sql], names: Sequence[str] = ()) -> "Table":
        rows = self._rows
        shown = _outputs(method, self._keys, self._named) if self._keys or self._named else ()
        step = rows._seeing([*shown, *results]) if rows._step.is_open else rows._over()
        for key in shown:
            require_one(method, key, rows._planned.names)
        first: list[Sql] = []
        if step.window is not None:
            node = rows._planned.node
            time = node.schema.names[node.times[0]] if node.times else "window_start"
            time = "window_start" if time in (*names, *self._named) else time
            if not any(column_named(each, [time]) for each in (*shown, *results)):
                first = [(f"window_start AS {quoted(time)}",)]
        keys = tuple((str(len(first) + place + 1),) for place in range(len(shown)))
        outputs = (*first, *shown, *results)
        return rows._then(method, replace(step, keys=keys, outputs=outputs, order=()))


def _outputs(method: str, items: Sequence[Item], named: dict[str, Item]) -> tuple[Sql, ...]:
    if not items and not named:
        raise PlanError(f"{method} needs a column or an expression. Give one.")
    pairs = [*((getattr(each, "_name", None), each) for each in items), *named.items()]
    return tuple(
        (*sql_of(each), f" AS {quoted(name)}") if name else sql_of(each) for name, each in pairs
    )


def _descending(key: Order) -> Order:
    return Order(key.sql, f"DESC {key.direction}")


def _count(what: str, count: object) -> int:
    if type(count) is not int or count < 0:
        raise PlanError(f"{what} takes a whole number, 0 or more, and not {count!r:.40}.")
    return count
