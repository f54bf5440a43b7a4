"""What a message carries beside its payload: key, headers and timestamp."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import msgspec
import pyarrow as pa

from flowgraph.connectors.broker import Messages
from flowgraph.connectors.options import Options
from flowgraph.core.batch import Batch
from flowgraph.core.conform import convert, fold
from flowgraph.core.errors import suggest
from flowgraph.core.parse import Spelling
from flowgraph.core.rows import RowWriter
from flowgraph.core.types import TEXT, TIMESTAMP

OPTIONS = {
    "key": "the name of a column to add, for each message's key as text",
    "headers": "the name of a column to add, for its headers as a list of (name, value)",
    "timestamp": "the name of a column to add, for the time that the broker has for it",
}
_HEADERS = pa.list_(pa.struct([("name", TEXT), ("value", TEXT)]))
_TYPES = {"key": TEXT, "headers": _HEADERS, "timestamp": TIMESTAMP}


class Envelope:
    """The columns that a source adds after those of the payload."""

    def __init__(self, payload: pa.Schema, options: Options) -> None:
        self._parts = {part: name for part in OPTIONS if (name := options.text(part))}
        self.schema = payload
        for part, name in self._parts.items():
            if fold(name) in map(fold, self.schema.names):
                raise options.error(
                    f"{part}={name} adds a column, but there is one of that name. "
                    "Choose another name, or leave it out of the declared columns."
                )
            self.schema = self.schema.append(pa.field(name, _TYPES[part]))

    def columns(self, messages: Messages) -> list[pa.Array]:
        """With a value for each message."""
        return [_column(part, messages) for part in self._parts]


def _column(part: str, messages: Messages) -> pa.Array:
    nothing = repeat(None, len(messages.payloads))
    if part == "key":
        return pa.array(map(_text, messages.keys or nothing), TEXT)
    if part == "timestamp":
        return pa.array(messages.timestamps or nothing, pa.timestamp("ms", "UTC")).cast(TIMESTAMP)
    headers = messages.headers or nothing
    return pa.array([[(k, _text(v)) for k, v in each or ()] for each in headers], _HEADERS)


def _text(value: bytes | str | None) -> str | None:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


class Keys:
    """A message's key is one column as text, or several as a JSON object."""

    def __init__(self, names: Sequence[str], schema: pa.Schema, options: Options) -> None:
        folded = list(map(fold, schema.names))
        for name in names:
            if fold(name) not in folded:
                raise options.error(f"key={name} names no column. {suggest(name, schema.names)}")
        self._schema, self._picks = schema, [folded.index(fold(name)) for name in names]
        self._own = pa.schema([schema.field(each) for each in self._picks])

    def of(self, batch: Batch) -> list[bytes | None]:
        rows = RowWriter(self._own).dicts(batch.select(self._picks))
        if len(self._picks) > 1:
            return [msgspec.json.encode(row) for row in rows]
        return [_plain(value) for row in rows for value in row.values()]

    def row(self, key: bytes | str | None) -> list[pa.Array]:
        """The columns of a row that has only this key, or a ValueError."""
        text, names = _text(key), self._own.names
        values: Any = {names[0]: text}
        if text and (len(names) > 1 or (text[0] == "{" and self._own.types[0] != TEXT)):
            values = msgspec.json.decode(text, type=dict[str, Any])
        columns = [pa.nulls(1, each) for each in self._schema.types]
        for pick, each in zip(self._picks, self._own, strict=True):
            columns[pick] = convert(pa.array([values.get(each.name)]), each.type, Spelling())
            if columns[pick].null_count:
                raise ValueError(f"it gives no {each.name}")
        return columns


def _plain(value: object) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    value = msgspec.to_builtins(value)
    return value.encode() if isinstance(value, str) else msgspec.json.encode(value)
