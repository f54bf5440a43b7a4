"""Random tables, and what is sent to them at each step."""

import math
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pyarrow as pa

from tests.support import TIMESTAMP, at

TYPES = {
    "int": pa.int64(),
    "float": pa.float64(),
    "text": pa.string(),
    "bool": pa.bool_(),
    "time": TIMESTAMP,
    "date": pa.date32(),
    "decimal": pa.decimal128(9, 2),
    "list": pa.list_(pa.int64()),
}
# The floats are few bits long, so that their sums are exact in any order.
_VALUES = {
    "int": [0, 1, 2, 3, -1, -2, 5, 8],
    "float": [0.0, -0.0, 0.5, 1.0, 2.0, -1.25, 7.75, 100.0],
    "text": ["", "a", "b", "ab", "A", "Città", "a long common start 1", "a long common start 2"],
    "bool": [True, False],
    "time": [at(seconds) for seconds in (0, 1, 2.5, 7, -90000)],
    "date": [date(2024, 1, 1), date(2024, 2, 29), date(1969, 12, 31)],
    "decimal": [Decimal(each) for each in ("0.00", "1.00", "1.25", "-0.01", "12.34")],
    "list": [[], [1], [1, 1], [2, None], [3, 1, 2]],
}
_MANY_VALUES = {
    "int": range(-600, 2000),
    "float": [each / 4 for each in range(-2000, 2000)],
    "text": [f"{start}{each}" for start in ("", "a long common start ") for each in range(99)],
}
STEPS = 3


@dataclass(frozen=True)
class Table:
    name: str
    kind: str
    """`growing`; `keyed`; `loaded`, a keyed input that changes only at first; or `finite`."""
    columns: dict[str, str]
    size: int
    streams: bool
    lateness: int
    batch_size: int

    @property
    def schema(self):
        return pa.schema({name: TYPES[type_] for name, type_ in self.columns.items()})

    @property
    def is_keyed(self):
        return self.kind in ("keyed", "loaded")

    @property
    def is_steady(self):
        """Whether a look-up finds the same rows whenever it is made."""
        return self.kind in ("loaded", "finite")


@dataclass(frozen=True)
class Event:
    step: int
    table: str
    row: dict
    deletes: bool = False


def make_tables(random):
    kinds = [random.choice(["growing", "growing", "keyed", "finite"])]
    kinds += [random.choice(["growing", "growing", "keyed"]), random.choice(["growing", "keyed"])]
    kinds += [random.choice(["finite", "finite", "loaded"])]
    sizes = [random.choice([*[20] * 10, 300, 1200]), 14, 8, 6]
    tables = []
    for number, (kind, size) in enumerate(zip(kinds, sizes, strict=True)):
        types = ["int", *random.choices([*TYPES, "int", "int", "float", "text"], k=3)]
        columns = {"id": "int"} if kind in ("keyed", "loaded") else {"ts": "time"}
        columns |= {f"{type_[0]}{place}": type_ for place, type_ in enumerate(types)}
        # A finite stream would flow before a live table has been loaded.
        streams = kind == "growing" or (kind == "finite" and "loaded" not in kinds)
        lateness, batch_size = random.choice([0, 1, 3]), random.choice([size // 5, size // 2, 1000])
        tables.append(Table(f"t{number}", kind, columns, size, streams, lateness, batch_size))
    return tables


def make_events(random, tables):
    """Step 0 has the rows of the steady tables, and nothing else."""
    events = [each for table in tables for each in _events_of(random, table)]
    return sorted(events, key=lambda event: event.step)


def _events_of(random, table):
    pools = {name: _pool(random, type_, table.size) for name, type_ in table.columns.items()}
    count = random.choice([0, 1, *[table.size] * 12])
    steps = [0] * count if table.is_steady else sorted(random.choices(range(1, STEPS + 1), k=count))
    row = None
    for place, step in enumerate(steps):
        if row is None or random.random() > 0.15:
            row = {name: random.choice(pool) for name, pool in pools.items()}
            if "ts" in row:
                behind = random.choice([0, 0, 0, 0.5, 1, 1, 2, 3, 4])
                now = random.randrange(16) if table.kind == "finite" else 16 * place // count
                row["ts"] = at(now - behind)
        if table.is_keyed:
            row = row | {"id": random.randrange(table.size * 2 // 3)}
        yield Event(step, table.name, row, table.is_keyed and random.random() < 0.1 + step / 10)


def _pool(random, type_, size):
    if size > 100 and type_ in _MANY_VALUES and random.random() < 0.7:
        return [None] * 40 + list(_MANY_VALUES[type_])
    values = _VALUES[type_]
    values = values[: random.randint(2, len(values))] if type_ == "int" else values
    odd = [math.nan, math.inf, -math.inf] * (type_ == "float" and random.random() < 0.1)
    return [*values, *odd, *[None] * random.choice([0, 1, 1, 2])]
