"""The methods that bring two tables together."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Unpack, get_args

from flowgraph.api.chain import Chain, Item, lengths_of, options_of
from flowgraph.api.clauses import Select, table
from flowgraph.api.expression import (
    Sql,
    quoted,
    several,
    sql_of,
)
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.time import Duration

if TYPE_CHECKING:
    from flowgraph.api.table import Table

How: TypeAlias = Literal["inner", "left", "right", "full", "semi", "anti", "cross"]


class Tracking(TypedDict, total=False):
    """The options of `crossings` and of the tables that are made from it."""

    region: object
    max_gap: Duration | None
    dwell: Duration | None
    max_speed: float | str | None
    lon: str | None
    lat: str | None
    crs: str | None


class Combining(Chain):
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

    def crossings(
        self, regions: "Table | str", key: str | None = None, **options: Unpack[Tracking]
    ) -> "Table":
        """When each key's track enters, leaves or touches a region."""
        return self._against("crossings", regions, key=key, **options)

    def visits(
        self, regions: "Table | str", key: str | None = None, **options: Unpack[Tracking]
    ) -> "Table":
        """Each stay of a key in a region, with its duration and the distance driven there."""
        return self._against("visits", regions, key=key, **options)

    def occupancy(
        self, regions: "Table | str", key: str | None = None, **options: Unpack[Tracking]
    ) -> "Table":
        """Which keys are in each region now."""
        return self._against("occupancy", regions, key=key, **options)

    def flows(
        self,
        regions: "Table | str",
        key: str | None = None,
        *,
        size: Duration | None = None,
        timezone: str | None = None,
        **options: Unpack[Tracking],
    ) -> "Table":
        """Each region's inflow, outflow, touches and net inflow, overall or per window."""
        return self._against("flows", regions, key=key, size=size, timezone=timezone, **options)

    def passes(self, regions: "Table | str", route: str | None = None) -> "Table":
        """The regions that each row's whole route goes through, in order."""
        return self._against("passes", regions, route=route)

    def _against(self, function: str, regions: "Table | str", **given: Any) -> "Table":
        lengths = lengths_of(**{name: given.get(name) for name in ("max_gap", "dwell", "size")})
        theirs = self._other(regions)
        source = (f"{function}({table(0)}, {table(1)}", *options_of(**given | lengths), ")")
        step = Select((self._whole, theirs._whole), self._step.label, source)
        step = replace(step, labels=(theirs._step.label,))
        return self._then(function, Select((step,), function))

    def _join(self, method: str, other: "Table | str", on: object, words: str) -> "Table":
        theirs, step = self._other(other), self._step
        if step.is_open and step.joins and step.where and words not in ("RIGHT", "FULL"):
            # The filter can as well run last, and then the earlier tables keep their names.
            with suppress(PlanError):
                return self._joined(method, replace(step, order=()), theirs, on, words)
        fits = step.is_open and not step.where and not step.order
        return self._joined(method, step if fits else self._over(), theirs, on, words)

    def _joined(self, method: str, step: Select, theirs: Chain, on: object, words: str) -> "Table":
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
