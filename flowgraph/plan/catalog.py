"""The names of a flow: its sources, inputs and views, each planned when it is first needed."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from flowgraph.connectors import open_source, parse_url
from flowgraph.core.batch import Batch
from flowgraph.core.connector import Source
from flowgraph.core.errors import PlanError, suggest
from flowgraph.core.expr import Expr
from flowgraph.core.rows import schema_of
from flowgraph.plan.graph import Query
from flowgraph.plan.node import Node
from flowgraph.plan.origin import OPTIONS, Origin, make_origin
from flowgraph.plan.rowwise import Scan, Upsert
from flowgraph.plan.rules.rewriting import own_nodes, promises
from flowgraph.spatial.source import GeoSource, open_geo


@dataclass(frozen=True, eq=False)
class Declaration:
    """A source or, with no location, an input. It is opened once, when its columns are needed."""

    name: str
    location: object = None
    schema: Any = None
    options: Mapping[str, object] = field(default_factory=dict)
    in_sql: bool = False

    @staticmethod
    def of(
        name: str, location: object, schema: Any, options: Mapping[str, object]
    ) -> "Declaration":
        in_url: dict[str, str] = {}
        if isinstance(location, str | os.PathLike):
            location, in_url = parse_url(location)
        return Declaration(name, location, schema, {**in_url, **options})

    def completed_by(self, table: "Declaration") -> "Declaration":
        """With the columns and options of a CREATE TABLE, where it has none of its own."""
        if self.schema is not None and table.schema is not None:
            ours, theirs = (schema_of(each.schema).names for each in (self, table))
            if {name.casefold() for name in ours} != {name.casefold() for name in theirs}:
                raise PlanError(
                    f"{self.name} is declared twice, with the columns {', '.join(ours)} and with "
                    f"{', '.join(theirs)}. Make them agree, or remove one."
                )
        return replace(
            self,
            location=table.location if self.location is None else self.location,
            schema=table.schema if self.schema is None else self.schema,
            options={**table.options, **self.options},
        )

    @property
    def is_spent(self) -> bool:
        """Whether it has been opened and, being an object, perhaps cannot be opened again."""
        return "scan" in vars(self) and not isinstance(self.location, str | None)

    @cached_property
    def scan(self) -> Scan:
        others = {key: value for key, value in self.options.items() if key not in OPTIONS}
        crs = {key: value for key, value in self.options.items() if key == "crs" and value}
        source: Source | None = None
        if self.location is not None:
            geo = open_geo(self.location, {key: str(each) for key, each in (others | crs).items()})
            if isinstance(geo, GeoSource):
                geo.name = self.name
            source = geo or open_source(self.location, self.schema, others)
        elif self.schema is None:
            raise PlanError(f"{self.name} has no columns. Declare them, or give it a source.")
        elif unknown := sorted(others.keys() - {"timezone"}):
            hint = suggest(unknown[0], [*OPTIONS, "timezone"])
            raise PlanError(f"{self.name}: an input has no option {unknown[0]}. {hint}")
        columns = source.schema if source else schema_of(self.schema)
        return Scan((), make_origin(self.name, columns, source, self.options))

    @property
    def is_wider(self) -> bool:
        return "scan" in vars(self) and bool(self.scan.gained)

    def with_scan(self, scan: Scan) -> "Declaration":
        """The same open source, with more columns."""
        twin = replace(self)
        vars(twin)["scan"] = scan
        return twin

    def __call__(self, catalog: "Catalog") -> Query:
        key = self.scan.origin.primary_key
        node: Node = Upsert((self.scan,), key) if key else self.scan
        return Query(self.name, node, tuple(node.schema.names))


Recipe = Callable[["Catalog"], Query]


@dataclass(frozen=True)
class UserAggregate:
    function: Callable[..., Any]
    type: pa.DataType
    check_count: Callable[[int], None]
    """Raises PlanError if it does not take that many arguments."""


class Catalog:
    """Names match in any letter case. A view keeps its recipe, so its sources can be replaced."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[str, Recipe]] = {}
        self._declared: dict[str, Declaration] = {}
        """The entries that are no views. Every edit reads them, and the views may be thousands."""
        self._planned: dict[str, Query | None] = {}
        self._pins: dict[tuple[str, str], Sequence[str]] = {}
        """The columns that a view is to see in a table, which has gained others since."""
        self._reading: list[tuple[str, dict[str, Sequence[str]]]] = []
        self.functions: dict[str, Callable[..., Expr] | UserAggregate] = {}
        self.queries_made = 0
        self.drafts: dict[Any, Query] = {}
        """The planned steps of chains that are being written. No copy has them."""
        self.stand_ins: dict[str, Callable[[Declaration], Declaration]] = {}
        """What a test reads in the place of a source."""

    def __contains__(self, name: str) -> bool:
        return name.casefold() in self._entries

    def copy(self) -> Self:
        twin = type(self)()
        vars(twin).update(vars(self), _entries=dict(self._entries), _planned=dict(self._planned))
        twin.drafts, twin._reading, twin._declared = {}, [], dict(self._declared)
        return twin

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self._entries.values()]

    @property
    def declarations(self) -> list[Declaration]:
        return list(self._declared.values())

    @property
    def views(self) -> list[Query]:
        return [
            self._planned.get(key) or self.get(self._entries[key][0])
            for key in list(self._entries)
            if key not in self._declared
        ]

    def recipe(self, name: str) -> Recipe | None:
        return self._entries.get(name.casefold(), (name, None))[1]

    def put(self, name: str, recipe: Recipe) -> None:
        if isinstance(recipe, Declaration) and recipe.location is not None:
            recipe = self.stand_ins.get(name.casefold(), lambda same: same)(recipe)
        if self._planned.get(name.casefold()):
            self._planned.clear()
        self._enter(name, recipe)
        self._unpin(name)

    def widen(self, declared: Declaration) -> None:
        self._enter(declared.name, declared)
        self._planned.clear()

    def _enter(self, name: str, recipe: Recipe) -> None:
        self._entries[name.casefold()] = name, recipe
        if isinstance(recipe, Declaration):
            self._declared[name.casefold()] = recipe
        else:
            self._declared.pop(name.casefold(), None)

    def pin(self, view: str, reads: Mapping[str, Sequence[str]]) -> None:
        """Have a view see only these columns of these tables, until either is defined anew."""
        key = view.casefold()
        self._pins = self._pins | {(key, table): names for table, names in reads.items()}
        stale = {key}
        for name, query in list(self._planned.items()):  # Each comes after those that it reads.
            if name in stale or (query and not stale.isdisjoint(query.reads)):
                stale.add(name)
                del self._planned[name]

    def _unpin(self, name: str) -> None:
        self._pins = {pair: e for pair, e in self._pins.items() if name.casefold() not in pair}

    def remove(self, name: str) -> None:
        del self._entries[name.casefold()]
        self._declared.pop(name.casefold(), None)
        self._unpin(name)
        self._planned.clear()

    def move_to_end(self, names: Iterable[str]) -> None:
        for name in names:
            self._entries[name.casefold()] = self._entries.pop(name.casefold())

    def free_name(self, number: int) -> str:
        while f"q{number}" in self:
            number += 1
        return f"q{number}"

    def get(self, name: str) -> Query:
        key = name.casefold()
        if key not in self._entries:
            hint = suggest(name, self.names) if self._entries else "Define it before the query."
            hint += f" To add a source, use flow.source, or --source {name}=FILE."
            raise PlanError(f"There is no source, input or view named {name}. {hint}")
        if key not in self._planned:
            self._planned[key] = None
            self._reading.append((key, {}))
            try:
                planned = self._entries[key][1](self)
            finally:
                del self._planned[key]
                _, reads = self._reading.pop()
            for node in own_nodes(planned.node):
                promises(node)
            self._planned[key] = replace(planned, is_named=True, reads=reads)
        if (query := self._planned[key]) is None:
            raise PlanError(f"{name} depends on itself. Recursive queries are not supported.")
        for reader, reads in self._reading[-1:]:
            query = query.narrowed(self._pins.get((reader, key), query.names))
            reads[key] = query.names
        return query


def constant(name: str, schema: pa.Schema, rows: Batch, time: int | None = None) -> Scan:
    return Scan((), Origin(name, schema, None, time, constant=rows))
