"""Brings loosely typed values in dict rows to their columns' types, where nothing is lost by it."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import pyarrow as pa

from flowgraph.connectors.formats.survey import BLANKS
from flowgraph.core.conform import fold
from flowgraph.core.parse import Spelling, parse
from flowgraph.core.pyvalues import python_values
from flowgraph.core.rows import RowReader
from flowgraph.core.types import BOOLEAN, DATE, FLOAT, INTEGER, NULL, TEXT, TIME, TIMESTAMP

_PARSED = (BOOLEAN, INTEGER, FLOAT, DATE, TIME, TIMESTAMP)


def check_loosely(
    objects: Mapping[int, dict[Any, Any]], reader: RowReader, spelling: Spelling
) -> tuple[list[Any], dict[int, str]]:
    """The checked rows, and the reason for each of the others, under its own number."""
    places, rows = list(objects), list(objects.values())
    coerce(rows, reader.schema, spelling)
    checked, unfit = reader.check_many(rows)
    return checked, {places[index]: reason for index, reason in unfit.items()}


def coerce(rows: Sequence[dict[Any, Any]], schema: pa.Schema, spelling: Spelling) -> None:
    """Changes the rows in place. What cannot be converted stays, for the row check to refuse."""
    wanted = {fold(each.name): each.type for each in schema}
    for key in set().union(*rows):
        type_ = wanted.get(fold(str(key)))
        if type_ in _PARSED:
            loose = (str, int, float) if type_ == TIMESTAMP else (str,)
            _parse([row for row in rows if type(row.get(key)) in loose], key, type_, spelling)
        elif type_ is not None:
            for row in rows:
                if type(row.get(key, "")) is not str:
                    row[key] = _with_text(row[key], type_)


def _parse(rows: list[dict[Any, Any]], key: Any, type_: pa.DataType, spelling: Spelling) -> None:
    if not rows:
        return
    text = pa.array([str(row[key]).encode(errors="replace") for row in rows], TEXT)
    for row, value in zip(rows, python_values(type_)(parse(text, type_, spelling)), strict=True):
        if value is not None or str(row[key]).strip().lower() in BLANKS:
            row[key] = value


def _with_text(value: Any, type_: pa.DataType) -> Any:
    """The value with JSON text wherever the type has text."""
    if type_ == TEXT and value is not None and not isinstance(value, str):
        plain = msgspec.to_builtins(value, enc_hook=str)
        return plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()
    if isinstance(value, list | tuple) and pa.types.is_list(type_):
        return [_with_text(item, type_.value_type) for item in value]
    if isinstance(value, Mapping) and pa.types.is_struct(type_):
        wanted = {fold(each.name): each.type for each in type_}
        return {k: _with_text(v, wanted.get(fold(str(k)), NULL)) for k, v in value.items()}
    return value
