"""A query while it is being written: one text, from which both ours and DuckDB's are read."""

import re
from dataclasses import dataclass, field

from tests.random_queries.choices import Choices

_OURS, _BATCH, _END = "\x01\x02\x03"


def ours(text):
    return f"{_OURS}{text}{_END}"


def batch(text):
    return f"{_BATCH}{text}{_END}"


def either(our_text, batch_text):
    return ours(our_text) + batch(batch_text)


def render(text, for_batch):
    kept, inside, unwanted = [], [], _OURS if for_batch else _BATCH
    for piece in re.split(f"([{_OURS}{_BATCH}{_END}])", text):
        if piece == _END:
            inside.pop()
        elif piece in (_OURS, _BATCH):
            inside.append(piece)
        elif unwanted not in inside:
            kept.append(piece)
    return "".join(kept)


def listed(items):
    return ", ".join(map(str, items))


@dataclass(frozen=True)
class Value:
    sql: str
    type: str

    def __str__(self):
        return self.sql


@dataclass(frozen=True)
class Relation:
    sql: str
    columns: dict[str, str]
    clock: str | None = None
    """If its first column is an event time: its watermark in DuckDB, in microseconds."""
    is_ordered: bool = False

    def values(self, alias):
        return [Value(f"{alias}.{name}", type_) for name, type_ in self.columns.items()]


UNKNOWN_CLOCK = "4e18::BIGINT /* unknown until the end */"


@dataclass(frozen=True)
class Scope:
    values: list[Value]
    tables: list = field(default_factory=list)
    """What subqueries may read. With none, there are no subqueries."""
    shared: list[Value] = field(default_factory=list)
    """What subqueries may read of this query."""

    def of(self, *types):
        return [each for each in self.values if each.type in types]

    def without(self, *types):
        values, shared = ([e for e in each if e.type not in types] for each in self._lists)
        return Scope(values, self.tables, shared)

    @property
    def _lists(self):
        return self.values, self.shared


class Draft(Choices):
    def __init__(self, name, subquery, random=None, made=()):
        super().__init__(random, made)
        self.name, self.subquery, self.views = name, subquery, []
        self.room = 60_000
        """By how much the rows may still be multiplied."""
        self._names = 0

    def fresh(self, prefix):
        self._names += 1
        return f"{prefix}{self._names}"

    def some(self, least, most, generate, *args):
        return [generate(self, *args) for _ in range(least + self.below(most - least + 1))]
