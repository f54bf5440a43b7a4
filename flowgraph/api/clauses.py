"""The steps of a chain. Each relational one is a SELECT, which the SQL front end plans."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sqlglot import TokenType as T
from sqlglot import exp

from flowgraph.api.expression import Name, Order, Sql, Text, Value, joined, ordering, quoted
from flowgraph.core.errors import PlanError, SqlError
from flowgraph.plan.catalog import Catalog
from flowgraph.plan.graph import Query, check_time
from flowgraph.plan.node import Node
from flowgraph.sql.parse import Script
from flowgraph.sql.statements import SqlView
from flowgraph.sql.tokens import outermost, tokenize

_MOST_SPELLED_OUT = 200


@dataclass(frozen=True, eq=False)
class Step:
    """A recipe for a view. `inputs` are earlier steps, or names in the catalog."""

    inputs: tuple["Step | str", ...]

    def __call__(self, catalog: Catalog) -> Query:
        return plan(self, catalog, {})

    def make(self, catalog: Catalog, inputs: Sequence[Query]) -> Query:
        raise NotImplementedError


def plan(last: Step | str, catalog: Catalog, planned: dict[Step | str, Query]) -> Query:
    """Each step up to the last is planned once, however many others read it."""
    waiting: list[Step | str] = [last]
    while waiting:
        if isinstance(step := waiting.pop(), str):
            planned[step] = catalog.get(step)
        elif missing := [each for each in step.inputs if each not in planned]:
            waiting += [step, *missing]
        elif step not in planned:
            planned[step] = step.make(catalog, [planned[each] for each in step.inputs])
    return planned[last]


@dataclass(frozen=True, eq=False)
class Named:
    """A chain's last step, as the recipe for a view."""

    name: str
    step: Step

    def __call__(self, catalog: Catalog) -> Query:
        return replace(self.step(catalog), name=self.name)


@dataclass(frozen=True, eq=False)
class NodeStep(Step):
    """What SQL cannot say."""

    node: Callable[[tuple[Node, ...]], Node]

    def make(self, catalog: Catalog, inputs: Sequence[Query]) -> Query:
        node = self.node(tuple(each.output for each in inputs))
        query = Query("This step", node, tuple(node.schema.names))
        check_time(query)
        return query


def table(place: int) -> str:
    """How a step's SQL names its input."""
    return quoted(f"input {place + 1}")


@dataclass(frozen=True, eq=False)
class Select(Step):
    """`label` is the name by which expressions know the first input, and `labels` the others'."""

    label: str
    source: Sql = (table(0),)
    window: Sql | None = None
    """The arguments of stream(...) after the first."""
    joins: Sql = ()
    labels: tuple[str, ...] = ()
    where: tuple[Sql, ...] = ()
    keys: tuple[Sql, ...] | None = None
    outputs: tuple[Sql, ...] = ()
    having: tuple[Sql, ...] = ()
    qualify: Sql = ()
    distinct: bool = False
    order: tuple[Order, ...] = ()
    order_is_lost: bool = False
    """Whether an earlier step sorted the rows by something that is no longer a column."""
    limit: int | None = None
    offset: int = 0

    @property
    def is_cut(self) -> bool:
        """Whether it has a clause that leaves rows out after the outputs are computed."""
        return bool(self.qualify or self.distinct or self.limit is not None or self.offset)

    @property
    def is_open(self) -> bool:
        """Whether a further step still sees the very rows and columns of its FROM and WHERE."""
        return not (self.outputs or self.is_cut)

    @property
    def is_bare(self) -> bool:
        plain = self.source == (table(0),) and not (self.joins or self.where or self.order)
        return self.is_open and plain

    @property
    def first(self) -> Sql:
        source = (
            self.source if self.window is None else ("stream(", *self.source, *self.window, ")")
        )
        return *source, f" AS {quoted(self.label)}"

    @cached_property
    def sql(self) -> Sql:
        def all_of(conditions: Sequence[Sql]) -> Sql:
            return joined((("(", *each, ")") for each in conditions), " AND ")

        clauses: dict[str, Sql] = {
            "SELECT" + " DISTINCT" * self.distinct: joined(self.outputs) or ("*",),
            "FROM": (*self.first, *self.joins),
            "WHERE": all_of(self.where),
            "GROUP BY": joined(self.keys or ()),
            "HAVING": all_of(self.having),
            "QUALIFY": self.qualify,
            "ORDER BY": ordering(self.order),
            "LIMIT": () if self.limit is None else (Value(self.limit),),
            "OFFSET": (Value(self.offset),) if self.offset else (),
        }
        return joined(((f"{word} ", *sql) for word, sql in clauses.items() if sql), " ")

    def make(self, catalog: Catalog, inputs: Sequence[Query]) -> Query:
        writer = _Writer({name.casefold() for each in inputs for name in each.names})
        tables = {table(place).strip('"'): each for place, each in enumerate(inputs)}
        notes = list(dict.fromkeys(note for each in inputs for note in each.notes))
        try:
            script = Script("".join(writer.words(self.sql)))
            query = writer.finished(script)
            return SqlView("This step", script, query, writer.values, (), notes, tables)(catalog)
        except SqlError as error:
            problem = error.problem
        for name, label in zip(tables, (self.label, *self.labels), strict=False):
            problem = problem.replace(name, label)
        raise PlanError(problem)


class _Writer:
    def __init__(self, columns: set[str]) -> None:
        self._columns, self._names = columns, set[str]()
        self.values: dict[str, object] = {}

    def words(self, sql: Sql) -> Iterator[str]:
        for part in sql:
            if isinstance(part, str):
                yield part
            elif isinstance(part, Value):
                self.values[name := f"value{len(self.values) + 1}"] = part.value
                yield f"${name}"
            elif part.text.casefold() in self._columns:
                yield self._name([part.text])
            else:
                # The line ends, and so does any comment on it.
                yield (
                    self._name(part.text.split(".")) if isinstance(part, Name) else f"{part.text}\n"
                )

    def _name(self, path: Sequence[str]) -> str:
        self._names.update(path)
        return ".".join(map(quoted, path))

    def finished(self, script: Script) -> exp.Expr:
        """The tree as a person would have written it, so that outputs get the same names."""
        if len(script.statements) > 1:
            raise PlanError("An expression cannot hold a second statement. Remove it.")
        [query] = script.statements
        few = len(self.values) <= _MOST_SPELLED_OUT  # Each replacement takes time for all.
        plain = {name for name, value in self.values.items() if few and _is_plain(value)}
        for node in list(query.walk()):
            if isinstance(node, exp.Identifier) and node.name in self._names:
                node.set("quoted", False)  # Else a name that is mistyped could pass for text.
            elif isinstance(node, exp.Placeholder) and node.name in plain:
                node.replace(exp.convert(self.values[node.name]))
        return query


def _is_plain(value: object) -> bool:
    if isinstance(value, int | float) and type(value) in (int, float):
        return abs(value) < 2**62 and repr(value) != "-0.0"
    return type(value) in (str, bool, type(None))


def require_one(method: str, sql: Sql, columns: Sequence[str]) -> None:
    """For where a list in one string would be misread."""
    if isinstance(text := sql[0], Text) and len(sql) == 1 and not column_named(sql, columns):
        commas = (each for _, each in outermost(tokenize(text.text)) if each.token_type == T.COMMA)
        if any(commas):
            raise PlanError(f"{method}: {text.text!r:.80} is several expressions. Give each apart.")


def column_named(sql: Sql, columns: Sequence[str]) -> str | None:
    """The column, if the expression is no more than its name."""
    if len(sql) != 1 or not isinstance(only := sql[0], Name | Text):
        return None
    return next((each for each in columns if each.casefold() == only.text.casefold()), None)
