"""JSON Lines by Arrow's parser, which is slower than msgspec but does not hold the GIL.

It takes only a block of which it is sure to make just what msgspec would.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json

from flowgraph.connectors.formats.json_rows import strict_type
from flowgraph.connectors.formats.lines import Lines
from flowgraph.core import arrays
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.declared import Declared
from flowgraph.core.rows import RowReader
from flowgraph.core.types import BOOLEAN, FLOAT, INTEGER, NULL, TEXT, TIMESTAMP

_PLAIN = (INTEGER, FLOAT, BOOLEAN, TEXT, NULL)
_TIME = r"^[12]\d{3}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?$"
_NEGATIVE_ZERO = -(2**63)
_PIECE_BYTES = 256 << 10
_MOST_MISSES = 4


class ColumnDecoder:
    def __init__(self, reader: RowReader, found: dict[str, pa.DataType]) -> None:
        """`found` has the keys that the data was seen to have, with their types."""
        self._columns, self._is_utc = reader.columns, reader.timezone is None
        fields = msgspec.structs.fields(strict_type(self._columns, list(found)))
        keys = [each.encode_name for each in fields]
        types = [
            *reader.schema.types,
            *(found.get(key, NULL) for key in keys[len(self._columns) :]),
        ]
        types = [TEXT if each == TIMESTAMP else each for each in types]
        self._fits = all(each in _PLAIN for each in types) and _are_unchecked(self._columns)
        self._parsing = arrow_json.ParseOptions(
            pa.schema(zip(keys, types, strict=True)), unexpected_field_behavior="error"
        )
        self._misses = 0

    @property
    def is_useful(self) -> bool:
        return self._fits and self._misses < _MOST_MISSES

    def __call__(self, lines: Lines) -> Batch | None:
        """A row for each line, or None."""
        try:
            batch = self._decode(lines)
        except (ValueError, pa.ArrowException):
            batch = None
        self._misses = 0 if batch else self._misses + 1
        return batch

    def _decode(self, lines: Lines) -> Batch | None:
        firsts = np.frombuffer(lines.data, np.uint8)[lines.starts[:-1]]
        if not 0 < lines.count <= BATCH_ROWS or (firsts != ord("{")).any():
            return None
        reading = arrow_json.ReadOptions(use_threads=False, block_size=_PIECE_BYTES)
        table = arrow_json.read_json(pa.BufferReader(lines.data), reading, self._parsing)
        if table.num_rows != lines.count:
            return None
        [data] = table.combine_chunks().to_batches()
        data.validate(full=True)
        return Batch.of([*map(self._checked, self._columns, data.columns)])

    def _checked(self, declared: Declared, column: pa.Array) -> pa.Array:
        if column.null_count and (declared.has_default or not declared.kind.nullable):
            raise ValueError("a value is missing")
        if column.type == FLOAT:
            values = arrays.values(column)  # To msgspec, -0 is an integer, and so has no sign.
            if not np.isfinite(values).all() or (values.view(np.int64) == _NEGATIVE_ZERO).any():
                raise ValueError("a number is unusual")
        if declared.kind.arrow != TIMESTAMP:
            return column
        if pc.match_substring_regex(column, _TIME).false_count:
            raise ValueError("a time is unusual")
        if self._is_utc and not pc.match_substring_regex(column[:1], r"(Z|[+-]..:..)$").true_count:
            return column.cast(pa.timestamp("us")).view(TIMESTAMP)
        return column.cast(TIMESTAMP)


def _are_unchecked(columns: Sequence[Declared]) -> bool:
    kinds = (each.kind for each in columns)
    return not any(each.narrow or (each.finish and each.arrow != TIMESTAMP) for each in kinds)
