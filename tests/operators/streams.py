"""Random streams that come out of order, and feeding them to a flow a few rows at a time."""

import random
from collections import namedtuple

import numpy as np
import pyarrow as pa

import flowgraph as fg
from tests.support import TIMESTAMP, at, duck

SCHEMA = pa.schema([("ts", TIMESTAMP), ("k", pa.string()), ("v", pa.int64())])
LATENESS = 6
Row = namedtuple("Row", "second k v")

PLAIN = "COUNT(*), COUNT(v), SUM(v), AVG(v * 0.5), MIN(v), MAX(k || v), VAR_POP(v)"
KEEPING = "COUNT(DISTINCT v), MEDIAN(v), LIST(v ORDER BY v), SUM(v) FILTER (WHERE v > 2)"


def disordered(seed, count=90):
    """With ties, repeats, NULLs, pauses and a few rows that are late. They begin before 1970."""
    rng, now, rows = random.Random(seed), -20, []
    for _ in range(count):
        now += rng.choice([0, 0, 0, 1, 1, 1, 2, 3, 5]) + 40 * (rng.random() < 0.03)
        second = now - rng.choice([0, 0, 0, 1, 2, 4, LATENESS, LATENESS + 3])
        row = Row(second, rng.choice(["a", "a", "b", "c", None]), rng.choice([*range(6), None]))
        rows += [row] * rng.choice([1, 1, 1, 2])
    return rows


def moment(second):
    return at(second - int(at(0).timestamp()))


def table_of(rows):
    dicts = [{"ts": moment(row.second), "k": row.k, "v": row.v} for row in rows]
    return pa.Table.from_pylist(dicts, SCHEMA)


class Feed:
    """An input, and what it should have made of the rows sent so far."""

    def __init__(self, flow, name="t"):
        self.input = flow.input(name, SCHEMA, lateness=f"{LATENESS}s")
        self.accepted, self.watermark = [], -(10**9)

    async def send(self, rows):
        for row in rows:
            if row.second >= self.watermark:
                self.accepted.append(row)
                self.watermark = max(self.watermark, row.second - LATENESS)
        await self.input.send_many(table_of(rows))


async def steps(query, rows, size):
    """Yields the flow, the view and the feed after each `size` rows, and then after the end."""
    flow = fg.Flow()
    feed = Feed(flow)
    view = flow.sql(query)
    await flow.start()
    for start in range(0, len(rows), size):
        await feed.send(rows[start : start + size])
        await flow.sync()
        yield flow, view, feed
    await feed.input.close()
    await flow.stop()
    feed.watermark = 10**9
    yield flow, view, feed


def batch_answer(query, rows):
    return duck(query, {"t": table_of(rows)})


def large(count, keys, seconds, seed=0):
    """A table of rows in no order."""
    rng = np.random.default_rng(seed)
    times = pa.array(rng.integers(0, seconds, count) * 10**6, TIMESTAMP)
    return pa.table(
        {"ts": times, "k": rng.integers(0, keys, count), "v": rng.integers(0, 99, count)}
    )
