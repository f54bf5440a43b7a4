"""Expressions as Python objects. They become SQL in which every Python value is a parameter."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn, TypeAlias

from flowgraph.core.errors import PlanError, suggest
from flowgraph.functions import literal


@dataclass(frozen=True)
class Name:
    """A column, perhaps after its table and a dot."""

    text: str


@dataclass(frozen=True, eq=False)
class Value:
    value: object


@dataclass(frozen=True)
class Text:
    """SQL as the user wrote it, or else the bare name of a column."""

    text: str


Sql: TypeAlias = tuple[str | Name | Value | Text, ...]
"""A plain string in it is this package's own SQL, and never a user's."""

_PARAMETERS = re.compile(r"""'[^']*'|"[^"]*"|--.*|\$(\w+)""")
_DIRECTION = re.compile(r"(?is)(.*?)((?:\s+(?:ASC|DESC))?(?:\s+NULLS\s+(?:FIRST|LAST))?)\s*")


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def joined(parts: Iterable[Sql], separator: str = ", ") -> Sql:
    return tuple(each for part in parts for each in (separator, *part))[1:]


@dataclass(frozen=True)
class Order:
    """An expression to sort by, and the direction."""

    sql: Sql
    direction: str = ""

    @staticmethod
    def of(key: object, columns: Sequence[str] = ()) -> "Order":
        if isinstance(key, str) and key not in columns and (found := _DIRECTION.fullmatch(key)):
            return Order(sql_of(found[1]), " ".join(found[2].upper().split()))
        return key if isinstance(key, Order) else Order(sql_of(key))


def ordering(keys: Iterable[Order]) -> Sql:
    return joined((*key.sql, f" {key.direction}") for key in keys)


def several(given: object) -> list[object]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


class Expression:
    """Made by `col`, `lit`, `call`, `when` and `expr`, and combined with operators and methods."""

    def __init__(self, *sql: "str | Name | Value | Text", name: str | None = None) -> None:
        self._sql: Sql = sql
        self._name, self._operator = name, ""

    def __repr__(self) -> str:
        return "".join(
            each
            if isinstance(each, str)
            else repr(each.value)
            if isinstance(each, Value)
            else each.text
            for each in self._sql
        )

    def __bool__(self) -> NoReturn:
        raise PlanError(
            f"{self!r} is neither true nor false until it meets a row. Write &, | and ~ in place "
            "of and, or and not, with brackets around each comparison; or use between and is_in."
        )

    def _with(self, operator: str, other: object) -> "Expression":
        # A long run of one operator would otherwise pass the limit on nested brackets.
        own = self._sql[1:-1] if operator == self._operator in ("AND", "OR") else self._sql
        result = Expression("(", *own, f" {operator} ", *lit(other)._sql, ")")
        result._operator = operator
        return result

    def __eq__(self, other: object) -> "Expression":  # type: ignore[override]
        return self.is_null() if other is None else self._with("=", other)

    def __ne__(self, other: object) -> "Expression":  # type: ignore[override]
        return self.is_not_null() if other is None else self._with("!=", other)

    def __lt__(self, other: object) -> "Expression":
        return self._with("<", other)

    def __le__(self, other: object) -> "Expression":
        return self._with("<=", other)

    def __gt__(self, other: object) -> "Expression":
        return self._with(">", other)

    def __ge__(self, other: object) -> "Expression":
        return self._with(">=", other)

    def __add__(self, other: object) -> "Expression":
        return self._with("+", other)

    def __radd__(self, other: object) -> "Expression":
        return lit(other)._with("+", self)

    def __sub__(self, other: object) -> "Expression":
        return self._with("-", other)

    def __rsub__(self, other: object) -> "Expression":
        return lit(other)._with("-", self)

    def __mul__(self, other: object) -> "Expression":
        return self._with("*", other)

    def __rmul__(self, other: object) -> "Expression":
        return lit(other)._with("*", self)

    def __truediv__(self, other: object) -> "Expression":
        return self._with("/", other)

    def __rtruediv__(self, other: object) -> "Expression":
        return lit(other)._with("/", self)

    def __floordiv__(self, other: object) -> "Expression":
        return self._with("//", other)

    def __mod__(self, other: object) -> "Expression":
        return self._with("%", other)

    def __pow__(self, other: object) -> "Expression":
        return self._with("**", other)

    def __and__(self, other: object) -> "Expression":
        return self._with("AND", other)

    def __rand__(self, other: object) -> "Expression":
        return lit(other)._with("AND", self)

    def __or__(self, other: object) -> "Expression":
        return self._with("OR", other)

    def __ror__(self, other: object) -> "Expression":
        return lit(other)._with("OR", self)

    def __neg__(self) -> "Expression":
        return Expression("(- ", *self._sql, ")")

    def __invert__(self) -> "Expression":
        return Expression("(NOT ", *self._sql, ")")

    def alias(self, name: str) -> "Expression":
        return Expression(*self._sql, name=name)

    def is_null(self) -> "Expression":
        return Expression("(", *self._sql, " IS NULL)")

    def is_not_null(self) -> "Expression":
        return Expression("(", *self._sql, " IS NOT NULL)")

    def is_in(self, values: Iterable[object]) -> "Expression":
        if isinstance(values, str | bytes):
            raise PlanError(f"is_in takes a list of values. Write is_in([{values!r:.40}]).")
        items = joined(lit(each)._sql for each in values)
        return Expression("(", *self._sql, " IN (", *items, "))") if items else lit(False)

    def between(self, low: object, high: object) -> "Expression":
        return Expression(
            "(", *self._sql, " BETWEEN ", *lit(low)._sql, " AND ", *lit(high)._sql, ")"
        )

    def like(self, pattern: object) -> "Expression":
        return self._with("LIKE", pattern)

    def cast(self, sql_type: str, *, or_null: bool = False) -> "Expression":
        if not re.fullmatch(r"[A-Za-z][\w ]*(\([\d, ]+\))?(\[\])*", str(sql_type)):
            raise PlanError(f"{sql_type!r:.80} is not a type. Name one, such as 'DOUBLE'.")
        return Expression("TRY_CAST(" if or_null else "CAST(", *self._sql, f" AS {sql_type})")

    def count(self, *, distinct: bool = False) -> "Expression":
        return Expression("count(DISTINCT " if distinct else "count(", *self._sql, ")")

    def sum(self) -> "Expression":
        return call("sum", self)

    def avg(self) -> "Expression":
        return call("avg", self)

    def min(self) -> "Expression":
        return call("min", self)

    def max(self) -> "Expression":
        return call("max", self)

    def where(self, condition: "str | Expression") -> "Expression":
        """An aggregate of only some rows: SQL's FILTER."""
        return Expression(*self._sql, " FILTER (WHERE ", *sql_of(condition), ")")

    def over(
        self,
        partition_by: "str | Expression | Sequence[str | Expression]" = (),
        order_by: "str | Expression | Order | Sequence[str | Expression | Order]" = (),
        frame: str = "",
    ) -> "Expression":
        """`frame` is SQL, such as "ROWS BETWEEN 2 PRECEDING AND CURRENT ROW"."""
        partition = joined(map(sql_of, several(partition_by)))
        order = ordering(map(Order.of, several(order_by)))
        return Expression(
            *self._sql,
            " OVER (",
            *(("PARTITION BY ", *partition) if partition else ()),
            *((" ORDER BY ", *order) if order else ()),
            f" {frame})",
        )

    def asc(self, *, nulls_first: bool = False) -> Order:
        return Order(self._sql, "ASC" + " NULLS FIRST" * nulls_first)

    def desc(self, *, nulls_first: bool = False) -> Order:
        return Order(self._sql, "DESC" + " NULLS FIRST" * nulls_first)


def col(name: str) -> Expression:
    """A column: "speed" or, after a join, "pings.speed"."""
    if not isinstance(name, str):
        raise PlanError(f"col takes the name of a column, not {name!r:.80}.")
    return Expression(Name(name))


def lit(value: object) -> Expression:
    if isinstance(value, Expression):
        return value
    literal(value)  # Refuses here what cannot be a constant.
    return Expression(Value(value.copy() if isinstance(value, list | dict | set) else value))


def call(function: str, *arguments: object) -> Expression:
    """Any function or aggregate of SQL. An argument that is no expression is a value."""
    if not function.isidentifier():
        raise PlanError(f"{function!r:.80} is not the name of a function. For SQL text, use expr.")
    return Expression(f"{function}(", *joined(lit(each)._sql for each in arguments), ")")


def count() -> Expression:
    """The number of rows."""
    return Expression("count(*)")


def when(condition: str | Expression, then: object, otherwise: object = None) -> Expression:
    test, yes, no = sql_of(condition), lit(then)._sql, lit(otherwise)._sql
    return Expression("CASE WHEN ", *test, " THEN ", *yes, " ELSE ", *no, " END")


def expr(sql: str, /, **values: object) -> Expression:
    """SQL text, in which each `$name` is the value or the expression given under that name."""
    parts: list[str | Name | Value | Text] = []
    start = 0
    for found in _PARAMETERS.finditer(sql):
        if name := found[1]:
            if name not in values:
                raise PlanError(f"expr: ${name} has no value. {suggest(name, values)}")
            parts += [sql[start : found.start()], *lit(values[name])._sql]
            start = found.end()
    return Expression("(", *parts, sql[start:], "\n)")


def sql_of(given: object) -> Sql:
    if isinstance(given, Expression):
        return given._sql
    if isinstance(given, str) and given.strip():
        return (Text(given),)
    raise PlanError(
        f"{given!r:.80} is not an expression. Give SQL text, a column such as col('speed'), or a "
        "value such as lit(1)."
    )
