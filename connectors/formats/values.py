"""Learns the columns of rows that are dicts, from JSON or from Python."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from flowgraph.connectors.formats.survey import Tally, choose_type, note_on
from flowgraph.core import types
from flowgraph.core.conform import fold
from flowgraph.core.types import DATE, INTEGER, TEXT, TIME, TIMESTAMP

MOST_KEYS = 200
"""An object with more different keys than this is a map of data, and is kept as JSON text."""

_LIST, _STRUCT = pa.list_(types.NULL), pa.struct([])
_TYPES = (
    (bool | np.bool_, types.BOOLEAN),
    (int | np.integer, INTEGER),
    (float | np.floating, types.FLOAT),
    (bytes, types.BYTES),
    (datetime | np.datetime64, TIMESTAMP),
    (date, DATE),
    (time, TIME),
    (timedelta, types.INTERVAL),
    (Decimal, pa.decimal128(38, 18)),
    (list | tuple, _LIST),
    (Mapping, _STRUCT),
)


class _Values:
    """All that one key has held."""

    def __init__(self, name: str, strays: str | None, *, nested: bool) -> None:
        self.name, self._strays, self._nested = name, strays, nested
        self.counts: Counter[pa.DataType] = Counter()
        self.examples: dict[pa.DataType, Any] = {}
        self.tally = Tally()
        self.repeats = 0
        self._items: _Values | None = None
        self._fields = ValueSurvey(strays, nested=True)

    def add(self, values: list[Any]) -> None:
        if self.repeats and (usual := self.all_counts().most_common(1)):
            self.counts[usual[0][0]] += self.repeats
        self.repeats = 0
        classes = dict.fromkeys(map(type, values))
        for class_ in (each for each in classes if each is not type(None)):
            alike: list[Any] = (
                values if len(classes) == 1 else [v for v in values if type(v) is class_]
            )
            type_ = next((arrow for python, arrow in _TYPES if issubclass(class_, python)), TEXT)
            self.examples.setdefault(type_, alike[0])
            if class_ is str and not self._nested:
                self.tally.add(pa.array([each.encode(errors="replace") for each in alike], TEXT))
                continue
            if type_ == INTEGER and not -(2**63) <= min(alike) <= max(alike) < 2**63:
                type_ = TEXT  # Such a number is an id, whose last digits a float would lose.
            elif type_ == _LIST:
                self._items = self._items or _Values(self.name, self._strays, nested=True)
                self._items.add([item for each in alike for item in each])
            elif type_ == _STRUCT and len(self._fields.columns) <= MOST_KEYS:
                self._fields.add(alike)
            self.counts[type_] += len(alike)

    def all_counts(self) -> Counter[pa.DataType]:
        """A string may be a time, but one that looks like a number was quoted on purpose."""
        counts = self.counts.copy()
        for type_, count in self.tally.types(".").items():
            number = types.is_number(type_) and any(map(types.is_number, self.counts))
            counts[type_ if number or type_ in (DATE, TIME, TIMESTAMP) else TEXT] += count
        return counts

    def type(self, unknown: pa.DataType = TEXT) -> pa.DataType:
        """`unknown` stands in wherever there have been no values."""
        if not self.counts and not self.tally.kinds:
            return unknown
        if self.tally.is_text and self._strays != "reject":
            return TEXT
        type_ = choose_type(self.name, self.all_counts(), self._strays)
        if type_ == _LIST and self._items:
            return pa.list_(self._items.type(unknown))
        if type_ == _STRUCT:
            known = 0 < len(self._fields.columns) <= MOST_KEYS
            return pa.struct(self._fields.types(unknown)) if known else TEXT
        return type_


class ValueSurvey:
    """Keys that differ only in letter case are one column, under the first spelling."""

    def __init__(self, strays: str | None, *, nested: bool = False) -> None:
        self._strays, self._nested = strays, nested
        self.columns: dict[str, _Values] = {}

    def add(self, rows: Sequence[Mapping[Any, Any]]) -> None:
        by_key = defaultdict(list)
        for row in rows:
            for key, value in row.items():
                by_key[key].append(value)
        for key, values in by_key.items():
            name = str(key) if self._nested else str(key).strip()
            if fold(name) not in self.columns:
                self.columns[fold(name)] = _Values(name, self._strays, nested=self._nested)
            self.columns[fold(name)].add(values)

    def repeat(self, rows: int) -> None:
        """Count rows that were seen to fit the types so far."""
        for each in self.columns.values():
            each.repeats += rows

    def types(self, unknown: pa.DataType = TEXT) -> dict[str, pa.DataType]:
        return {each.name: each.type(unknown) for each in self.columns.values()}

    def tallies(self) -> dict[str, Tally]:
        return {each.name: each.tally for each in self.columns.values()}

    def notes(self) -> dict[str, str]:
        notes: dict[str, str] = {}
        for each in self.columns.values():
            if each.type() == TEXT:
                notes |= note_on(each.name, each.all_counts(), each.examples.get(TEXT))
        return notes
