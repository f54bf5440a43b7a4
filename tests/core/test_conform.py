from datetime import date, time
from decimal import Decimal

import pyarrow as pa
import pytest

from flowgraph.core.conform import conform, conform_table
from flowgraph.core.errors import SchemaError
from flowgraph.core.parse import Spelling, parse
from flowgraph.core.types import BOOLEAN, DATE, FLOAT, INTEGER, TEXT, TIME, TIMESTAMP
from tests.connectors.support import utc


@pytest.mark.parametrize(
    ("array", "type_"),
    [
        (pa.array([1, None], pa.uint8()), INTEGER),
        (pa.array([1.5, None], pa.float32()), FLOAT),
        (pa.array(["a", None], pa.large_string()), TEXT),
        (pa.array(["a", None], pa.string_view()), TEXT),
        (pa.array(["a", None]).dictionary_encode(), TEXT),
        (pa.array([date(2024, 1, 1), None], pa.date64()), DATE),
        (pa.array([time(1, 2), None], pa.time32("s")), TIME),
        (pa.array([utc(2024, 1, 1), None], pa.timestamp("ns", "Asia/Tokyo")), TIMESTAMP),
        (pa.array([[0], [1], None], pa.large_list(pa.int8()))[1:], pa.list_(INTEGER)),
        (pa.array([[1], None], pa.list_(pa.int8(), 1)), pa.list_(INTEGER)),
        (pa.array([{"x": 1}, None], pa.struct({"x": pa.int8()})), pa.struct({"x": INTEGER})),
    ],
)
def test_any_arrow_type_is_widened_with_its_values(array, type_):
    column = conform_table(pa.table({"x": array}))["x"]
    assert (column.type, column.to_pylist()) == (type_, array.to_pylist())


@pytest.mark.parametrize(
    ("array", "type_", "kept"),
    [
        (pa.array([1, 2**63], pa.uint64()), INTEGER, 1),
        (pa.array([1.0, 1.5]), INTEGER, 1),
        (pa.array([1.0, float("nan")]), INTEGER, 1),
        (pa.array([1_704_067_200_000, 5]), TIMESTAMP, utc(2024, 1, 1)),
        (pa.array([1, 2]), BOOLEAN, True),
        (pa.array([1.25, 1.255]), pa.decimal128(5, 2), Decimal("1.25")),
        (pa.array([utc(2024, 1, 1), utc(2024, 1, 1, 5)]), DATE, date(2024, 1, 1)),
        (pa.array([["1"], ["x"]]), pa.list_(INTEGER), [1]),
    ],
)
def test_a_value_that_would_change_is_refused_alone(array, type_, kept):
    batch, bad = conform(pa.record_batch({"X": array}), pa.schema({"x": type_}))
    assert (batch.column(0).to_pylist(), list(bad)) == ([kept], [1])


def test_a_table_with_a_value_that_fits_nowhere_names_its_row():
    with pytest.raises(SchemaError, match="row 2: column x"):
        conform_table(pa.table({"x": pa.array([1, 2**63], pa.uint64())}))


@pytest.mark.parametrize(
    ("text", "type_", "value"),
    [
        (" +1,234 ", INTEGER, 1234),
        ("3.0", INTEGER, 3),
        ("1,23", INTEGER, None),
        ("+-1", INTEGER, None),
        ("9223372036854775807", INTEGER, 2**63 - 1),
        ("\u22121e3", FLOAT, -1000.0),
        ("Yes", BOOLEAN, True),
        ("12:30 AM", TIME, time(0, 30)),
        ("2024/2/9", DATE, date(2024, 2, 9)),
        ("2024-02-30", DATE, None),
        ("0000-01-01", DATE, None),
        ("1704067200.5", TIMESTAMP, utc(2024, 1, 1, 0, 0, 0, 500_000)),
        ("1704067200000001999", TIMESTAMP, utc(2024, 1, 1, 0, 0, 0, 1)),
        ("20240101000000", TIMESTAMP, None),
        ("03/04/2024", DATE, None),
        ("March 4th, 2024 12:30 pm", TIMESTAMP, utc(2024, 3, 4, 12, 30)),
        ("Mon, 04 Mar 2024 01:02:03 +0100", TIMESTAMP, utc(2024, 3, 4, 0, 2, 3)),
        ("2024-03-04T01:02:03.123456789Z", TIMESTAMP, utc(2024, 3, 4, 1, 2, 3, 123456)),
    ],
)
@pytest.mark.parametrize("others", [[], ["junk"]])
def test_text_reads_the_same_whatever_lies_beside_it(text, type_, value, others):
    assert parse(pa.array([text, *others]), type_, Spelling())[0].as_py() == value
