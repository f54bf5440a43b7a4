"""UNNEST, the set operations that repeat rows, and primary keys."""

import random

import numpy as np
import pyarrow as pa
import pytest

import flowgraph as fg
from flowgraph.core.batch import BATCH_ROWS
from flowgraph.core.order import spread, spread_in_pieces
from tests.support import assert_same, duck, run

SCHEMA = pa.schema([("id", pa.string()), ("v", pa.int64()), ("items", pa.list_(pa.int64()))])
QUERIES = [
    "SELECT * FROM t",
    "SELECT id, UNNEST(items) FROM t",
    "SELECT v FROM t EXCEPT ALL SELECT v + 1 FROM t",
    "SELECT v FROM t INTERSECT ALL SELECT UNNEST(items) FROM t",
]


@pytest.mark.parametrize("batch", [1, 6, 50])
async def test_views_follow_upserts_and_deletes_in_the_order_sent(batch):
    flow, rng, rows = fg.Flow(), random.Random(batch), {}
    table = flow.input("t", SCHEMA, primary_key="id")
    views = [flow.sql(query) for query in QUERIES]
    async with flow:
        for _ in range(12):
            for _ in range(batch):
                key = rng.choice("abcdefg")
                if rng.random() < 0.3:
                    rows.pop(key, None)
                    await table.delete(key)
                else:
                    items = rng.choice([None, [], [1], [1, 1, None, 2]])
                    rows[key] = {"id": key, "v": rng.choice([None, 1, 1, 2]), "items": items}
                    await table.upsert(rows[key])
            await flow.sync()
            tables = {"t": pa.Table.from_pylist(list(rows.values()), SCHEMA)}
            for view, query in zip(views, QUERIES, strict=True):
                assert_same(view, duck(query, tables))
        for key in rows:
            await table.delete(key)
        await flow.sync()
        assert flow.stats().state_rows == 0


async def test_a_list_longer_than_a_batch_is_unnested_whole():
    lists = [[1], list(range(2 * BATCH_ROWS)), None, [2, 3]]
    tables = {"t": pa.table({"id": range(4), "items": lists})}
    query = "SELECT id, COUNT(*), SUM(x) FROM (SELECT id, UNNEST(items) AS x FROM t) GROUP BY id"
    assert_same((await run(query, tables))["q1"], duck(query, tables))


@pytest.mark.parametrize("seed", range(10))
def test_spreading_in_pieces_is_spreading(seed):
    counts = np.random.default_rng(seed).choice([0, 0, 1, 5, BATCH_ROWS - 1, 2 * BATCH_ROWS], 9)
    pieces = list(spread_in_pieces(counts))
    assert all(len(owners) <= BATCH_ROWS for owners, _ in pieces)
    assert np.array_equal(np.concatenate(pieces, axis=1), spread(counts))
