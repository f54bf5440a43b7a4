import dataclasses
import enum
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple, TypedDict
from uuid import UUID

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pydantic
import pytest
from hypothesis import given

from flowgraph.core import types
from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError, SchemaError
from flowgraph.core.rows import RowReader, RowWriter, schema_of
from tests.connectors.support import tables, utc


class Struct(msgspec.Struct):
    n: int
    note: str | None = None


@dataclasses.dataclass
class Dataclass:
    n: int
    note: str | None = None


class Model(pydantic.BaseModel):
    n: int
    note: str | None = None


class Named(NamedTuple):
    n: int
    note: str | None = None


class Typed(TypedDict):
    n: int
    note: str | None


class Colour(enum.Enum):
    RED = "red"


CLASSES = [Struct, Dataclass, Model, Named, Typed]


def through(spec, rows, zone=None):
    reader = RowReader(spec, zone)
    batch = reader.to_batch([reader.check(row) for row in rows])
    return RowWriter(reader.schema).dicts(batch)


@pytest.mark.parametrize("spec", [*CLASSES, {"n": int, "note": str | None}])
def test_every_kind_of_schema_takes_every_kind_of_row(spec):
    assert schema_of(spec) == pa.schema([pa.field("n", types.INTEGER, False), ("note", types.TEXT)])
    rows = [each(n=1, note="a") for each in CLASSES]
    rows += [(1, "a"), {"N": np.int32(1), " Note": "a", "other": 0}, {"n": 1.0, "note": "a"}]
    assert through(spec, rows) == [{"n": 1, "note": "a"}] * len(rows)


@given(tables())
def test_rows_become_the_columns_that_arrow_would_make_and_back(table):
    rows, reader = table.to_pylist(), RowReader(table.schema)
    checked, bad = reader.check_many(rows)
    batch, writer = reader.to_batch(checked), RowWriter(table.schema)
    assert not bad
    assert batch.to_arrow(table.schema).to_pylist() == rows
    assert writer.dicts(batch) == rows
    assert [msgspec.structs.asdict(row) for row in writer.structs(batch)] == rows


@pytest.mark.parametrize(
    ("hint", "given", "stored"),
    [
        (Colour, Colour.RED, "red"),
        (UUID, UUID(int=1), str(UUID(int=1))),
        (Decimal, Decimal("1.25"), Decimal("1.25")),
        (float, 2**53, 2.0**53),
        (bool, np.True_, True),
        (list[int], np.arange(2), [0, 1]),
        (Struct, Dataclass(1), {"n": 1, "note": None}),
        (Struct, {"n": 1, "NOTE": "a"}, {"n": 1, "note": "a"}),
        (timedelta, timedelta(days=-1), timedelta(days=-1)),
        (datetime, datetime(2024, 1, 1), utc(2024, 1, 1)),
        (datetime, datetime(2024, 1, 1, 2, tzinfo=timezone(timedelta(hours=2))), utc(2024, 1, 1)),
        (datetime, pd.Timestamp("2024-01-01", tz=UTC), utc(2024, 1, 1)),
        (datetime, np.datetime64("2024-01-01", "ns"), utc(2024, 1, 1)),
        (datetime | None, pd.NaT, None),
        (int | None, pd.NA, None),
    ],
)
def test_values_are_stored_as_their_column_type(hint, given, stored):
    assert through({"x": hint}, [{"x": given}] * 20) == [{"x": stored}] * 20


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (int, 2**63),
        (int, 1.5),
        (int, "1"),
        (int, True),
        (int, None),
        (float, 10**400),
        (str, "\ud800"),
        (Literal["a"], "b"),
        (Annotated[float, msgspec.Meta(le=90)], 91.0),
        (Annotated[int, msgspec.Meta(ge=-(2**63), lt=0)], 0),
        (Decimal, Decimal("1e-30")),
        (list[int], [1, "x"]),
        (datetime, pd.NaT),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_column(hint, value):
    with pytest.raises(SchemaError, match="column speed"):
        RowReader({"speed": hint}).check({"speed": value})


def test_a_time_with_no_zone_is_in_the_given_one():
    rows = through({"ts": datetime}, [{"ts": datetime(2024, 7, 1, 12)}], "Europe/Rome")
    assert rows == [{"ts": utc(2024, 7, 1, 10)}]


def test_a_row_may_change_after_it_was_checked():
    class Tagged(msgspec.Struct):
        tags: list[int]

    reader, row = RowReader(Tagged), Tagged([1])
    checked = reader.check(row)
    row.tags.append(2)
    assert reader.to_batch([checked]).row(0) == [[1]]


def test_a_missing_column_suggests_the_key_that_was_meant():
    checked, bad = RowReader({"speed": float}).check_many([{"speed": 1}, {"sped": 1}])
    assert (len(checked), list(bad)) == (1, [1])
    assert "Did you mean sped" in bad[1]


def test_tables_get_the_defaults_and_limits_of_the_class():
    class Fix(pydantic.BaseModel):
        lat: float = pydantic.Field(le=90)
        kind: str = "gps"

    batch, bad = RowReader(Fix).conform(pa.record_batch({"LAT": [None, 91, 45]}))
    assert (batch.size, batch.row(0), sorted(bad)) == (1, [45.0, "gps"], [0, 1])


@pytest.mark.parametrize("spec", [{"x": dict}, {"x": int | str}, {"a": int, "A": int}, {}, int])
def test_what_is_no_schema_is_refused(spec):
    with pytest.raises(PlanError, match=r"column|schema"):
        schema_of(spec)


def test_output_rows_answer_to_any_column_name():
    names = ["count_star()", "class", "_column0"]
    writer = RowWriter(pa.schema(dict.fromkeys(names, types.INTEGER)))
    [row] = writer.structs(Batch.of([pa.array([n]) for n in range(3)]))
    assert [getattr(row, name) for name in names] == [0, 1, 2]
