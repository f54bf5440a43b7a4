"""Which columns of a Parquet file are read at once, and which only if it turns out they must be."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from flowgraph.connectors.tables import column_names
from flowgraph.core.comparison import Comparison
from flowgraph.core.conform import canonical, fold
from flowgraph.core.connector import Demand
from flowgraph.core.expr import Column
from flowgraph.core.rows import RowReader
from flowgraph.core.time import DAY
from flowgraph.core.types import BOOLEAN, BYTES, FLOAT, INTEGER, TEXT, TIMESTAMP

_NANOSECONDS = {"milliseconds": 1_000_000, "microseconds": 1_000, "nanoseconds": 1}


class Columns:
    """Those of one file. The statistics decide only when a column is read, never what is in it."""

    def __init__(self, file: pq.ParquetFile, reader: RowReader, timezone: str | None) -> None:
        self._file, self._reader, self._timezone = file, reader, timezone
        self._fields = list(file.schema_arrow)
        names, paths = file.schema_arrow.names, [each.path for each in file.schema]
        self.can_choose = names == column_names(names) and not any("." in each for each in names)
        folded = list(map(fold, paths))
        plain = (each for each in self._fields if each.name in paths)
        by_name = {fold(each.name): each for each in plain if folded.count(fold(each.name)) == 1}
        found = ((at, by_name.get(fold(each.name))) for at, each in enumerate(reader.schema))
        self._flat = {at: (field, paths.index(field.name)) for at, field in found if field}
        """For each column of the source that is a plain one of the file: its field and number."""

    def unneeded(self, group: int, demands: Sequence[Demand] | None) -> set[int]:
        """The columns that nothing is likely to read, and for which no row can be rejected."""
        if demands is None or not self.can_choose:
            return set()
        needed: set[int] = set()
        for each in demands:
            passes = not any(self._rules_out(group, test) for test in each.tests)
            needed |= each.always | each.columns if passes else each.always
        return {at for at in self._flat.keys() - (needed or {0}) if self._always_fits(group, at)}

    def names(self, without: Collection[int]) -> list[str] | None:
        """What to ask of the file. None is all of it."""
        unread = {self._flat[at][0].name for at in without}
        return [each.name for each in self._fields if each.name not in unread] if unread else None

    def span(self, group: int, column: int) -> tuple[Any, Any] | None:
        """Bounds of a column's values, if the file has any. Times are in microseconds."""
        statistics = self._statistics(group, column) if column in self._flat else None
        if not (statistics and statistics.has_min_max):
            return None
        (field, place), type_ = self._flat[column], self._reader.schema.types[column]
        if type_ != TIMESTAMP:
            return (statistics.min, statistics.max) if canonical(field.type) == type_ else None
        logical = msgspec.json.decode(self._file.schema.column(place).logical_type.to_json())
        if logical["Type"] != "Timestamp":
            return None
        # No zone is a day or more from UTC.
        slack = DAY if self._timezone and not logical.get("isAdjustedToUTC") else 0
        unit = _NANOSECONDS[logical["timeUnit"]]
        return statistics.min_raw * unit // 1000 - slack, statistics.max_raw * unit // 1000 + slack

    def _statistics(self, group: int, column: int) -> Any:
        return self._file.metadata.row_group(group).column(self._flat[column][1]).statistics

    def _rules_out(self, group: int, test: Comparison) -> bool:
        if not isinstance(column := test.subject, Column):
            return False
        # An event time that is written as a number is no timestamp yet.
        as_written = column.type == self._reader.schema.types[column.index]
        try:
            span = self.span(group, column.index) if as_written else None
        except (ValueError, OverflowError):  # A text that is cut short, or a date beyond Python's.
            return False
        return span is not None and test.fails_within(*span)

    def _always_fits(self, group: int, column: int) -> bool:
        given, wanted = self._flat[column][0], self._reader.schema.field(column)
        widens = wanted.type in (BOOLEAN, INTEGER, FLOAT, TEXT, BYTES) and given.type != pa.uint64()
        fits = given.type == wanted.type or (widens and canonical(given.type) == wanted.type)
        if not fits or self._reader.columns[column].kind.narrow:
            return False
        if wanted.nullable or not given.nullable:
            return True
        statistics = self._statistics(group, column)
        return bool(statistics and statistics.has_null_count and not statistics.null_count)
