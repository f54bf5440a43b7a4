"""The methods that say what SQL says. Each adds a clause to a SELECT, or starts another over it."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from flowgraph.api.clauses import Select, Step, column_named, plan, table
from flowgraph.api.expression import (
    Expression,
    Name,
    Order,
    Sql,
    Value,
    joined,
    ordering,
    quoted,
    several,
    sql_of,
)
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.time import Duration, parse_duration
from flowgraph.core.windows import Hopping, Tumbling
from flowgraph.plan.graph import Query
from flowgraph.plan.keyed import Aggregate, Assign, Over, Top
from flowgraph.plan.node import walk

if TYPE_CHECKING:
    from flowgraph.api.flow import Flow
    from flowgraph.api.table import Table

Item: TypeAlias = str | Expression
Key: TypeAlias = str | Expression | Order
How: TypeAlias = Literal["inner", "left", "right", "full", "semi", "anti", "cross"]


class Relational:
    name: str
    _flow: "Flow | None" = None
    _chain: Select | None = None

    def select(self, *items: Item, **named: Item) -> "Table":
        """These columns and no others. `"*"` stands for all."""
        outputs, step = _outputs("select", items, named), self._step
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
        return self._unjoined().select(Expression(*star), *items, **named)

    def drop(self, *columns: str) -> "Table":
        return self._unjoined().select(Expression(f"* EXCLUDE ({', '.join(map(quoted, columns))})"))

    def rename(self, **new_names: str) -> "Table":
        """Written as `old="new"`."""
        pairs = ", ".join(f"{quoted(old)} AS {quoted(new)}" for old, new in new_names.items())
        return self._unjoined().select(Expression(f"* RENAME ({pairs})"))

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
        given = _options(rows=rows, timezone=timezone, **_lengths(size=size, slide=slide, gap=gap))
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
        step = self._step if self._step.limit is None else self._over(keep_order=True)
        skipped = step.offset + _count("offset", offset)
        return self._then("limit", replace(step, limit=_count("limit", count), offset=skipped))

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
        if not (partition := joined(map(sql_of, several(per)))):
            return self._then("top_k", replace(self._sorted(order), limit=_count("top_k", k)))
        over = ("PARTITION BY ", *partition, " ORDER BY ", *ordering(order))
        qualify = ("row_number() OVER (", *over, ") <= ", Value(_count("top_k", k)))
        step = self._step if self._step.is_open else self._over()
        return self._then("top_k", replace(step, qualify=qualify))

    def join(
        self, other: "Table | str", on: Item | Sequence[str] | None = None, how: How = "inner"
    ) -> "Table":
        """`on` is a condition, or the names of columns that both tables have."""
        if how not in get_args(How):
            raise PlanError(f"join: how={how!r} is unknown. {suggest(str(how), get_args(How))}")
        if (on is None) != (how == "cross"):
            raise PlanError('join takes either on= or how="cross". Give one of them.')
        return self._join("join", other, on, how.upper())

    def asof_join(
        self,
        other: "Table | str",
        on: Item | Sequence[str],
        how: Literal["inner", "left"] = "inner",
    ) -> "Table":
        """Each row with the other's nearest. If `on` lists columns, the last is the time."""
        if how not in ("inner", "left"):
            raise PlanError(f'asof_join: how={how!r} is unknown. Use "inner" or "left".')
        return self._join("asof_join", other, on, "ASOF" + " LEFT" * (how == "left"))

    def union(self, other: "Table | str", *, all: bool = False, by_name: bool = False) -> "Table":
        """As in SQL, each row once unless `all`."""
        return self._combine("union", other, "UNION" + " ALL" * all + " BY NAME" * by_name)

    def intersect(self, other: "Table | str", *, all: bool = False) -> "Table":
        return self._combine("intersect", other, "INTERSECT" + " ALL" * all)

    def except_(self, other: "Table | str", *, all: bool = False) -> "Table":
        return self._combine("except_", other, "EXCEPT" + " ALL" * all)

    def unnest(self, column: Item, name: str | None = None) -> "Table":
        """A row for each item of a list. The item takes the list's place, unless it is named."""
        items = sql_of(column)
        name = name or column_named(items, self._planned.names) or "item"
        return self.with_columns(**{name: Expression("unnest(", *items, ")")})

    def crossings(
        self,
        regions: "Table | str",
        key: str | None = None,
        *,
        max_gap: Duration | None = None,
        dwell: Duration | None = None,
        max_speed: float | str | None = None,
        lon: str | None = None,
        lat: str | None = None,
        crs: str | None = None,
    ) -> "Table":
        """When each key's track enters, leaves or touches a region."""
        lengths = _lengths(max_gap=max_gap, dwell=dwell)
        options = _options(key=key, lon=lon, lat=lat, crs=crs, max_speed=max_speed, **lengths)
        theirs = self._other(regions)
        source = (f"crossings({table(0)}, {table(1)}", *options, ")")
        step = Select((self._whole, theirs._whole), self._step.label, source)
        step = replace(step, labels=(theirs._step.label,))
        return self._then("crossings", Select((step,), "crossings"))

    @property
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
        return self._step(self._owner._catalog)

    def _then(self, method: str, step: Select) -> "Table":
        """Planned at once, so that a mistake is raised by the call that made it."""
        from flowgraph.api.table import Table

        try:
            step(self._owner._catalog)
        except PlanError as error:
            raise PlanError(f"{method}: {error}") from None
        return Table(self._owner, step.label, step)

    def _over(self, keep_order: bool = False) -> Select:
        """A new SELECT over this one, within the same windows if those still mean the same."""
        step = self._step
        if step.is_bare:
            return step
        planned = plan(step, self._owner._catalog)
        query, window = planned[step], step.window
        added = {*walk([query.node])} - {*walk(planned[each].node for each in step.inputs)}
        cuts = [each for each in added if isinstance(each, Aggregate | Assign | Over | Top)]
        if window is not None and cuts:
            whole = [each.window for each in cuts if isinstance(each, Aggregate) and each.window]
            if not all(isinstance(each.window, Tumbling | Hopping) for each in cuts):
                window = None
            elif whole:
                window = ()
            elif any(isinstance(each, Assign) for each in cuts):
                window = None
        over = Select((step,), step.label, window=window)
        if keep_order and step.order:
            over = replace(over, order=tuple(_from(step.label, k, query) for k in step.order))
            try:
                over(self._owner._catalog)
            except PlanError:  # What it was sorted by has not been selected.
                return replace(over, order=())
        return over

    def _unjoined(self) -> "Relational":
        """With one name for each column, where a join has two columns of a name."""
        names = [each.casefold() for each in self._planned.names]
        twice = self._step.joins and any(f"{each}_1" in names for each in names)
        return self._then("select", self._over(keep_order=True)) if twice else self

    def _where(self, conditions: Sequence[Item]) -> "Table":
        step = self._step if self._step.is_open else self._over(keep_order=True)
        return self._then("filter", replace(step, where=(*step.where, *map(sql_of, conditions))))

    def _keys(self, method: str, keys: Sequence[object]) -> tuple[Order, ...]:
        if not keys:
            raise PlanError(f"{method} needs something to sort by, such as a column's name.")
        return tuple(Order.of(each, self._planned.names) for each in keys)

    def _sorted(self, order: tuple[Order, ...]) -> Select:
        step, names = self._step, self._planned.names
        reaches = not step.outputs or step.keys is not None
        reaches = reaches or all(column_named(key.sql, names) for key in order)
        fits = reaches and step.limit is None and not step.offset
        return replace(step if fits else self._over(), order=order)

    def _other(self, other: "Table | str") -> "Relational":
        found = self._owner.table(other) if isinstance(other, str) else other
        if not isinstance(found, Relational):
            raise PlanError(
                f"A {type(other).__name__} is no table of the flow. Make it one with flow.source."
            )
        if found._owner is not self._owner:
            raise PlanError(f"{found.name} belongs to another flow.")
        return found

    def _join(self, method: str, other: "Table | str", on: object, words: str) -> "Table":
        theirs, step = self._other(other), self._step
        if not step.is_open or step.where or step.order:
            step = self._over()
        right = theirs._over()
        label, taken = right.label, {each.casefold() for each in (step.label, *step.labels)}
        shared = {*map(str.casefold, self._planned.names)}
        shared &= {*map(str.casefold, theirs._planned.names)}
        named = isinstance(on, str) and (on.isidentifier() or on.casefold() in shared)
        test: Sql = ()
        if named or isinstance(on, list | tuple):
            test = (f" USING ({', '.join(quoted(str(each)) for each in several(on))})",)
        elif on is not None:
            test = (" ON ", *sql_of(on))
            if label.casefold() in taken:
                raise PlanError(
                    f"{method}: both tables are called {label}. Rename one with .alias(name)."
                )
        while label.casefold() in taken:
            label += "_1"
        right = replace(right, label=label, source=(table(len(step.inputs)),))
        joins = (*step.joins, f" {words} JOIN ", *right.first, *test)
        inputs, labels = (*step.inputs, *right.inputs), (*step.labels, label)
        return self._then(method, replace(step, inputs=inputs, joins=joins, labels=labels))

    def _combine(self, method: str, other: "Table | str", words: str) -> "Table":
        source = (f"(SELECT * FROM {table(0)} {words} SELECT * FROM {table(1)})",)
        both = Select((self._whole, self._other(other)._whole), self._step.label, source)
        return self._then(method, Select((both,), both.label))


class Grouped:
    """Rows in groups, until `aggregate` says what to compute of each."""

    def __init__(self, rows: Relational, keys: Sequence[Item], named: dict[str, Item]) -> None:
        self._rows, self._keys, self._named = rows, keys, named

    def aggregate(self, *items: Item, **named: Item) -> "Table":
        """The keys and then these. In a window the event time comes first: the window's start."""
        return self._aggregate("aggregate", _outputs("aggregate", items, named), list(named))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"group_by has no {name}. Go on with .aggregate(n=fg.count()).")

    def _aggregate(self, method: str, results: Sequence[Sql], names: Sequence[str] = ()) -> "Table":
        rows = self._rows
        step = rows._step if rows._step.is_open else rows._over()
        shown = _outputs(method, self._keys, self._named) if self._keys or self._named else ()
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


def _from(label: str, key: Order, query: Query) -> Order:
    """The key as the input's column, whatever output comes to have its name."""
    name = column_named(key.sql, query.names)
    return Order((f"{quoted(label)}.", Name(name)), key.direction) if name else key


def _count(what: str, count: object) -> int:
    if type(count) is not int or count < 0:
        raise PlanError(f"{what} takes a whole number, 0 or more, and not {count!r:.40}.")
    return count


def _lengths(**given: Duration | None) -> dict[str, object]:
    return {
        name: timedelta(microseconds=parse_duration(value, name))
        for name, value in given.items()
        if value is not None
    }


def _options(**given: object) -> Sql:
    pairs = ((f", {name} => ", Value(value)) for name, value in given.items() if value is not None)
    return tuple(part for pair in pairs for part in pair)
