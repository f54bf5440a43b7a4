"""Arrow data from anywhere, brought to the engine's column types without silent loss."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowgraph.core import arrays, types
from flowgraph.core.batch import Batch
from flowgraph.core.epoch import from_epoch
from flowgraph.core.errors import PlanError, SchemaError, suggest
from flowgraph.core.parse import (
    NAIVE,
    Spelling,
    cast_or_null,
    localize,
    parse,
    whole_numbers,
)
from flowgraph.core.types import BOOLEAN, BYTES, DATE, FLOAT, INTEGER, TEXT, TIMESTAMP, sql_name

_IS = pa.types
_WIDEST = (
    (types.NULL, [_IS.is_null]),
    (BOOLEAN, [_IS.is_boolean]),
    (INTEGER, [_IS.is_integer]),
    (FLOAT, [_IS.is_floating]),
    (TEXT, [_IS.is_string, _IS.is_large_string, _IS.is_string_view]),
    (BYTES, [_IS.is_binary, _IS.is_large_binary, _IS.is_binary_view, _IS.is_fixed_size_binary]),
    (DATE, [_IS.is_date]),
    (types.TIME, [_IS.is_time]),
    (TIMESTAMP, [_IS.is_timestamp]),
    (types.INTERVAL, [_IS.is_duration, _IS.is_interval]),
)


def canonical(type_: pa.DataType) -> pa.DataType:
    """The type of `flowgraph.core.types` that holds values of this one."""
    for widest, tests in _WIDEST:
        if any(test(type_) for test in tests):
            return widest
    if isinstance(type_, pa.BaseExtensionType):
        return TEXT if type_ == pa.uuid() else canonical(type_.storage_type)
    if _IS.is_dictionary(type_) or _IS.is_run_end_encoded(type_):
        return canonical(type_.value_type)
    if _IS.is_decimal(type_):
        return pa.decimal128(min(type_.precision, 38), min(type_.scale, 38))
    if _IS.is_struct(type_):
        return pa.struct([(each.name, canonical(each.type)) for each in type_])
    if _is_list(type_):
        return pa.list_(canonical(type_.field(0).type))
    raise PlanError(f"columns of type {type_} are not supported. Convert or leave out the column.")


def canonical_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([pa.field(each.name, canonical(each.type), each.nullable) for each in schema])


def conform_table(table: pa.Table, timezone: str | None = None) -> pa.Table:
    """The same rows in canonical types. A value that has no place there is a SchemaError."""
    schema, pieces, start = canonical_schema(table.schema), [], 0
    for data in table.to_batches():
        batch, bad = conform(data, schema, timezone)
        if bad:
            raise SchemaError(f"row {start + min(bad) + 1}: {bad[min(bad)]}")
        pieces.append(batch.to_arrow(schema))
        start += data.num_rows
    return pa.Table.from_batches(pieces, schema)


def conform(
    data: pa.RecordBatch, schema: pa.Schema, timezone: str | Spelling | None = None
) -> tuple[Batch, dict[int, str]]:
    """The rows that fit `schema`, and for each of the others its index and the reason.

    Columns match by name, in any letter case. Times are cut to whole microseconds.
    """
    size, columns, theirs = data.num_rows, data.columns, data.schema
    if theirs.equals(schema) and not any(column.null_count for column in columns):
        return Batch(columns, size), {}
    spelling = timezone if isinstance(timezone, Spelling) else Spelling(timezone)
    names = theirs.names
    places = {fold(name): place for place, name in enumerate(names)}
    bad: dict[int, str] = {}
    converted = []
    for field in schema:
        name, type_ = field.name, field.type
        place = names.index(name) if name in names else places.get(fold(name))
        given = pa.nulls(size, type_) if place is None else columns[place]
        column = given
        if given.type != type_:
            given = _unwrapped(given)
            column = convert(given, type_, spelling)
            if column.null_count > given.null_count:
                rows = _nulls(column) & ~_nulls(given)
                shown = given.filter(arrays.column(rows, BOOLEAN)).to_pylist()
                for row, value in zip(rows.nonzero()[0].tolist(), shown, strict=True):
                    bad.setdefault(row, misfit(name, value, type_))
        if column.null_count and not field.nullable:
            reason = f"column {name} is empty, but is declared as required."
            if place is None:
                reason = f"column {name} is missing. {suggest(name, names)}"
            bad = dict.fromkeys(_nulls(column).nonzero()[0].tolist(), reason) | bad
        converted.append(column)
    return without(Batch(converted, size), bad), bad


def without(batch: Batch, bad: dict[int, str]) -> Batch:
    return batch.take(np.delete(np.arange(batch.size), list(bad))) if bad else batch


def fold(name: str) -> str:
    """What two spellings of a column's name have in common."""
    return name.strip().casefold()


def misfit(name: str, value: object, type_: pa.DataType) -> str:
    return (
        f"column {name}: {value!r:.80} is not a {sql_name(type_)}. "
        "Correct the value, or declare the column with a type that holds it."
    )


def convert(array: pa.Array, type_: pa.DataType, spelling: Spelling) -> pa.Array:
    """The column in another type, with NULL for each value that would not survive the change."""
    array = _unwrapped(array)
    have = array.type
    if have == type_:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), type_)
    if _IS.is_struct(have) and _IS.is_struct(type_):
        return _structs(array, type_, spelling)
    if _is_list(have) and _IS.is_list(type_):
        return _lists(array, type_, spelling)
    wide = canonical(have)
    if _IS.is_timestamp(have):
        if have.unit == "ns":
            micros = arrays.values(array) // 1000
            array = arrays.column(micros, pa.timestamp("us", have.tz), arrays.validity(array))
        if have.tz:
            array = cast_or_null(array, TIMESTAMP)
        elif type_ == TIMESTAMP:
            array = localize(cast_or_null(array, NAIVE), spelling.timezone)
    elif _IS.is_interval(have):
        return convert(_durations(array), type_, spelling)
    elif _IS.is_temporal(have):
        array = array.cast(wide, safe=False)
    elif not (_IS.is_uint64(have) or _IS.is_decimal(have)):
        array = array.cast(wide)
    return array if array.type == type_ else _changed(array, wide, type_, spelling)


def _changed(array: pa.Array, have: pa.DataType, want: pa.DataType, spelling: Spelling) -> pa.Array:
    if have == TEXT:
        return parse(array, want, spelling)
    if (have, want) == (FLOAT, INTEGER):
        return whole_numbers(array)
    if have in (INTEGER, FLOAT) and want == TIMESTAMP:
        return from_epoch(cast_or_null(array, have))
    if (have, want) == (DATE, TIMESTAMP):
        return localize(cast_or_null(array, NAIVE), spelling.timezone)
    if types.is_number(have) and (want == FLOAT or _IS.is_decimal(want)):
        # By way of text, since Arrow's own casts round to the scale or miss the nearest float.
        direct = have == INTEGER and want == FLOAT
        return array.cast(want, safe=False) if direct else cast_or_null(array.cast(TEXT), want)
    if (have, want) == (TIMESTAMP, DATE) or (types.is_number(have) and want == BOOLEAN):
        changed = cast_or_null(array, want)
        same = pc.equal(cast_or_null(changed, array.type), array)
        return pc.if_else(same, changed, pa.nulls(len(array), want))
    if want == TEXT or (want in (INTEGER, FLOAT) and (types.is_number(have) or have == BOOLEAN)):
        return cast_or_null(array, want)
    return pa.nulls(len(array), want)


def _unwrapped(array: pa.Array) -> pa.Array:
    type_ = array.type
    if isinstance(type_, pa.BaseExtensionType):
        if type_ == pa.uuid():
            return pa.array([each and str(each) for each in array.to_pylist()], TEXT)
        return _unwrapped(array.storage)
    if _IS.is_dictionary(type_):
        return convert(array.dictionary, _plain(type_.value_type), Spelling()).take(array.indices)
    return pc.run_end_decode(array) if _IS.is_run_end_encoded(type_) else array


def _plain(type_: pa.DataType) -> pa.DataType:
    return TEXT if _IS.is_string_view(type_) else type_  # Arrow cannot take from views.


def _durations(intervals: pa.Array) -> pa.Array:
    micros = [
        None
        if each is None or each.months
        else each.days * 86_400_000_000 + each.nanoseconds // 1000
        for each in intervals.to_pylist()
    ]
    return pa.array(micros, types.INTERVAL)


def _structs(array: pa.Array, type_: pa.DataType, spelling: Spelling) -> pa.Array:
    given = {fold(f.name): part for f, part in zip(array.type, array.flatten(), strict=True)}
    lost, parts = _nulls(array), []
    for field in type_:
        part = given.get(fold(field.name), pa.nulls(len(array)))
        parts.append(convert(part, field.type, spelling))
        lost = lost | (_nulls(parts[-1]) & ~_nulls(part))
    return pa.StructArray.from_arrays(parts, fields=list(type_), mask=arrays.column(lost, BOOLEAN))


def _lists(array: pa.Array, type_: pa.DataType, spelling: Spelling) -> pa.Array:
    if _IS.is_map(array.type):
        array = array.view(pa.list_(array.type.field(0)))
    lost, given = _nulls(array), array.flatten()
    items = convert(given, type_.value_type, spelling)
    lengths = np.where(lost, 0, arrays.values(pc.list_value_length(array).cast(INTEGER)))
    lost[np.repeat(np.arange(len(array)), lengths)[_nulls(items) & ~_nulls(given)]] = True
    offsets = arrays.column(np.append(0, lengths.cumsum()).astype(np.int32), pa.int32())
    return pa.ListArray.from_arrays(offsets, items, type_, mask=arrays.column(lost, BOOLEAN))


def _is_list(type_: pa.DataType) -> bool:
    views = pa.ListViewType | pa.LargeListViewType
    return isinstance(type_, pa.ListType | pa.LargeListType | pa.FixedSizeListType | views)


def _nulls(array: pa.Array) -> arrays.Mask:
    return arrays.truth(array.is_null())
