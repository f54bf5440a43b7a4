"""Between Python rows and column batches."""

import contextlib
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from functools import lru_cache, partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from flowgraph.core.batch import Batch, Deferred
from flowgraph.core.conform import conform, fold, without
from flowgraph.core.declared import Declared, Wider, attributes_for, columns_of, struct_of
from flowgraph.core.errors import SchemaError, suggest
from flowgraph.core.geometry import is_geometry, parse_geometry
from flowgraph.core.parse import Spelling
from flowgraph.core.pyvalues import column_builder, python_values
from flowgraph.core.types import BYTES, INTEGER, TEXT, sql_name

_convert, _encode = msgspec.convert, msgspec.msgpack.encode


def schema_of(spec: Any) -> pa.Schema:
    """The columns that a class, a pyarrow.Schema or a {name: type} declares.

    A field that msgspec or Pydantic renames is a column under its new name, as it is in files.
    """
    return _schema(columns_of(spec))


def _schema(columns: Sequence[Declared]) -> pa.Schema:
    return pa.schema([pa.field(each.name, each.kind.arrow, each.kind.nullable) for each in columns])


class RowReader:
    """Checks Python rows against a schema, and turns those that pass into batches.

    Keys that the schema lacks are left out. But if it was `learned` from rows, then every key was
    meant to be a column, and a row with a new one is refused.
    """

    def __init__(self, spec: Any, timezone: str | None = None, *, learned: bool = False) -> None:
        self._spec, self._learned = spec, learned
        self.columns = columns_of(spec, timezone)
        self.schema = _schema(self.columns)
        self.timezone = timezone
        self._row = struct_of(self.columns)
        self._rows: Any = list.__class_getitem__(self._row)
        self._has_text = any("string" in str(each.type) for each in self.schema)
        self._by_name = {fold(each.attribute): each for each in self.columns}
        self._by_name |= {fold(each.name): each for each in self.columns}
        self._builders = [column_builder(each) for each in self.columns]

    def check(self, row: Any) -> Struct:
        """A copy of the row that is sure to convert, or a SchemaError."""
        try:
            checked = _convert(row, self._row, from_attributes=True)
            if self._has_text:
                _encode(checked)  # The quickest test that all its text is valid Unicode.
        except (ValueError, msgspec.ValidationError):
            return self._check_slowly(row)
        return checked

    def check_many(self, rows: Iterable[Any]) -> tuple[list[Struct], dict[int, str]]:
        """The rows that pass, and for each of the others its index and the reason."""
        rows = rows if isinstance(rows, list) else list(rows)
        try:
            checked: list[Struct] = _convert(rows, self._rows, from_attributes=True)
            if self._has_text:
                _encode(checked)
        except (ValueError, msgspec.ValidationError):
            checked, bad = [], {}
            for index, row in enumerate(rows):
                try:
                    checked.append(self.check(row))
                except SchemaError as error:
                    bad[index] = str(error)
            return checked, bad
        return checked, {}

    def getter(self, name: str) -> Callable[[Struct], Any]:
        """Reads one column of a checked row. A datetime that has no zone there is in UTC."""
        return operator.attrgetter(self._by_name[fold(name)].attribute)

    def to_batch(self, checked: Sequence[Struct]) -> Batch:
        """The batch keeps `checked`, which must not change afterwards."""
        return Batch([Deferred(partial(build, checked)) for build in self._builders], len(checked))

    def wider(self, gained: Sequence[pa.Field]) -> "RowReader":
        return RowReader(Wider(self._spec, gained), self.timezone, learned=self._learned)

    def only(self, places: Sequence[int]) -> "RowReader":
        """To `conform` some of the columns."""
        part = copy(self)
        part.columns = [self.columns[at] for at in places]
        part.schema = _schema(part.columns)
        return part

    def conform(
        self, data: pa.RecordBatch, spelling: Spelling | None = None
    ) -> tuple[Batch, dict[int, str]]:
        """As `conform.conform`, but with the defaults and constraints that the class declares."""
        for column in self.columns:
            data = self._supplied(data, column)
        batch, bad = conform(data, self.schema, spelling or self.timezone)
        narrow = [place for place, each in enumerate(self.columns) if each.kind.narrow]
        if not narrow:
            return batch, bad
        refused: dict[int, str] = {}
        for place in narrow:
            refused = self._outside(self.columns[place], batch.column(place)) | refused
        kept = np.delete(np.arange(data.num_rows), list(bad))
        return without(batch, refused), bad | {int(kept[i]): why for i, why in refused.items()}

    def _supplied(self, data: pa.RecordBatch, column: Declared) -> pa.RecordBatch:
        """The data with this column, if it is there by its attribute's name or has a default."""
        if column.name == column.attribute and not column.has_default:
            return data
        places = {fold(name): place for place, name in enumerate(data.schema.names)}
        if fold(column.name) in places:
            return data
        if fold(column.attribute) in places:
            return data.append_column(column.name, data.column(places[fold(column.attribute)]))
        if not column.has_default:
            return data
        row = struct_of([column])
        defaults = [row() for _ in range(data.num_rows)]
        return data.append_column(column.name, column_builder(column)(defaults))

    def _outside(self, column: Declared, array: pa.Array) -> dict[int, str]:
        values, refused = python_values(array.type)(array), {}
        try:
            _convert(values, list.__class_getitem__(column.kind.checked))
        except msgspec.ValidationError:
            for index, value in enumerate(values):
                try:
                    _convert(value, column.kind.checked)
                except msgspec.ValidationError as error:
                    refused[index] = _refusal(column, value, str(error))
        return refused

    def _check_slowly(self, row: Any) -> Struct:
        """Allow for other letter cases, extra keys, tuples, NumPy numbers and 3.0 for 3."""
        given, values = self._as_mapping(row), {}
        for name, value in given.items():
            column = self._by_name.get(fold(str(name)))
            if column and self._learned and column.key in values:
                problem = f"two of its keys spell {column.name}, since letter case is ignored."
                raise SchemaError(f"{problem} Give a schema that names the one you need.")
            if column and (name == column.name or column.key not in values):
                values[column.key] = self._plain(value, column.kind.arrow)
            elif not column:
                self._pass_over(name, value)
        try:
            checked = _convert(values, self._row, from_attributes=True)
            _encode(checked)
        except UnicodeError as error:
            held = (each.name for each in self.columns if "\\ud" in repr(values.get(each.key)))
            problem = f"column {next(held, '?')}: its text is not valid Unicode ({error})."
            raise SchemaError(f"{problem} Decode it from bytes with the right encoding.") from None
        except msgspec.ValidationError as error:
            raise SchemaError(self._explain(str(error), values, given)) from None
        return checked

    def _plain(self, value: Any, type_: pa.DataType) -> Any:
        if type_ in (BYTES, TEXT) and (is_geometry(value) or _is_other_spelling(value, type_)):
            with contextlib.suppress(ValueError):  # It is then refused as any other misfit.
                return parse_geometry(value).wkb if type_ == BYTES else parse_geometry(value).wkt
        value = _builtin(value)
        if type_ == INTEGER and isinstance(value, float) and value.is_integer():
            return int(value)
        if isinstance(value, list | tuple) and pa.types.is_list(type_):
            return [self._plain(item, type_.value_type) for item in value]
        if not (isinstance(value, Mapping) and pa.types.is_struct(type_)):
            return value
        fields, plain = _fields_of(type_), {}
        for name, item in value.items():
            if field := fields.get(fold(str(name))):
                plain[field.key] = self._plain(item, field.kind.arrow)
            else:
                self._pass_over(name, item)
        return plain

    def _pass_over(self, key: Any, value: Any) -> None:
        if self._learned and value is not None:
            problem = f"key {key!r:.80} was not seen when the columns were learned."
            raise SchemaError(f"{problem} Give a schema.")

    def _as_mapping(self, row: Any) -> Mapping[Any, Any]:
        if isinstance(row, Mapping):
            return row
        if hasattr(row, "_asdict"):
            return dict(row._asdict())
        optional = len(self._spec.gained) if isinstance(self._spec, Wider) else 0
        if isinstance(row, tuple | list) and 0 <= len(self.columns) - len(row) <= optional:
            return dict(zip(self.schema.names, row, strict=False))
        if row is None or isinstance(row, str | bytes | int | float | tuple | list):
            raise SchemaError(
                f"{row!r:.80} is not a row. Send a Struct, a dataclass or a dict "
                f"with the columns {', '.join(self.schema.names)}."
            )
        return {name: getattr(row, name) for name in dir(row) if fold(name) in self._by_name}

    def _explain(self, problem: str, values: Mapping[str, Any], given: Mapping[Any, Any]) -> str:
        cause, _, path = problem.partition(" - at `$.")
        for column in sorted(self.columns, key=lambda each: -len(each.key)):
            if path.startswith(column.key):
                inside = re.search(r"[.\[].*(?=`)", path[len(column.key) :])
                cause += f" at {inside[0]}" if inside else ""
                return _refusal(column, values.get(column.key), cause)
            if not path and cause.endswith(f"required field `{column.key}`"):
                others = [str(name) for name in given if fold(str(name)) not in self._by_name]
                hint = suggest(column.name, others) if others else ""
                return (
                    f"column {column.name} is missing. Give it a value, or declare it `| None`. "
                    f"{hint if hint.startswith('Did') else ''}"
                ).strip()
        return problem


def _is_other_spelling(value: Any, type_: pa.DataType) -> bool:
    """Whether it may be WKB for a column of text, or WKT or GeoJSON for one of bytes."""
    if type_ == TEXT:
        return isinstance(value, bytes) and value[:1] in (b"\0", b"\1")
    return isinstance(value, str) and value.rstrip().endswith((")", "}"))


def _refusal(column: Declared, value: Any, cause: str) -> str:
    return (
        f"column {column.name} ({sql_name(column.kind.arrow)}) cannot hold {value!r:.80}: {cause}. "
        "Correct the value, or change the column's declaration."
    )


@lru_cache(maxsize=1024)
def _fields_of(type_: pa.DataType) -> dict[str, Declared]:
    return {fold(each.name): each for each in columns_of(type_)}


def _builtin(value: Any) -> Any:
    """Python's own form of a NumPy or pandas value."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]")
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    elif hasattr(value, "to_pydatetime"):
        value = value.to_pydatetime(warn=False) if value == value else None
    return None if value is msgspec.UNSET or type(value).__name__ == "NAType" else value


class RowWriter:
    """Turns batches into Python rows. Weights are the caller's business."""

    def __init__(self, schema: pa.Schema, name: str = "Row") -> None:
        self._names = tuple(schema.names)
        self._readers = [python_values(each.type) for each in schema]
        self.type = _output_struct(name, self._names)

    def structs(self, batch: Batch) -> list[Any]:
        """Frozen Structs. A column such as `count_star()` is read with `getattr`."""
        return list(map(self.type, *self._values(batch)))

    def dicts(self, batch: Batch) -> list[dict[str, Any]]:
        names = self._names
        if names == self.type.__struct_fields__:
            return list(map(msgspec.structs.asdict, map(self.type, *self._values(batch))))
        return [dict(zip(names, row)) for row in zip(*self._values(batch))]  # noqa: B905

    def _values(self, batch: Batch) -> list[list[Any]]:
        return list(map(operator.call, self._readers, batch.columns()))


@lru_cache(maxsize=1024)
def _output_struct(name: str, columns: tuple[str, ...]) -> type[Struct]:
    attributes = dict(zip(attributes_for(columns), columns, strict=True))
    awkward = {attribute: each for attribute, each in attributes.items() if attribute != each}
    namespace: dict[str, Any] = {
        each: property(operator.attrgetter(attribute))
        for attribute, each in awkward.items()
        if not each.startswith("__")
    }

    def show(row: Struct) -> str:
        shown = (f"{each}={getattr(row, attribute)!r}" for attribute, each in attributes.items())
        return f"{name}({', '.join(shown)})"

    return msgspec.defstruct(
        name,
        list(attributes),
        namespace=namespace | {"__repr__": show},
        rename={a: each for a, each in awkward.items() if not re.search(r'["\\\x00-\x1f]', each)},
        frozen=True,
        order=True,
        gc=False,
    )
