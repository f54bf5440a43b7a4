import pyarrow as pa
import pytest

import flowgraph as fg
from tests.support import assert_same, at, duck

ROWS = pa.table({"ts": [at(n) for n in range(40)], "k": [n % 3 for n in range(40)], "x": range(40)})
SCRIPT = """CREATE VIEW seen AS SELECT * FROM rows;
    CREATE VIEW sums AS SELECT k, sum(x) AS total FROM rows GROUP BY k ORDER BY max(x)"""


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*), max(total) FROM sums",
        "SELECT x, total FROM seen LEFT JOIN sums USING (k) WHERE x % 7 = 0 ORDER BY ts DESC",
        "SELECT k FROM sums WHERE total > (SELECT avg(total) FROM sums) ORDER BY k LIMIT 1",
        "SELECT x, sum(x) OVER (PARTITION BY k ORDER BY ts) FROM seen ORDER BY x",
        "SELECT k FROM seen EXCEPT SELECT 1 ORDER BY k",
        "SELECT 1 + 1",
    ],
)
async def test_a_query_gives_the_batch_answer_on_the_views_as_they_are(sql):
    flow = fg.Flow()
    rows = flow.input("rows", ROWS.schema)
    flow.sql(SCRIPT)
    async with flow:
        for start in (40, 0, 20):
            await rows.send_many(ROWS.slice(start, 20))
            await flow.sync()
            expected = duck(sql, {name: view.to_arrow() for name, view in flow.views.items()})
            assert_same(flow.query(sql), expected, ordered=True)
    assert list(flow.views) == ["seen", "sums"]


async def test_parameters_windows_and_mistakes():
    flow = fg.Flow()
    flow.source("rows", ROWS)
    flow.sql(SCRIPT)
    await flow.run()
    assert flow.query("SELECT total FROM sums WHERE k = ?", [1])[0].total == 247
    windows = await flow.query("SELECT ts, count(*) FROM stream(seen, '30s') JOIN sums USING (k)")
    assert_same(windows, [(at(0), 30), (at(30), 10)])
    assert_same(flow.query("SELECT count(*) FROM rejected"), [(0,)])
    with pytest.raises(fg.QueryError, match=r"fails on 40 row.*TRY_CAST"):
        flow.query("SELECT CAST('n' || x AS INT) FROM seen")
    with pytest.raises(fg.PlanError, match="rows are not kept"):
        flow.query("SELECT * FROM rows")
    with pytest.raises(fg.PlanError, match="one SELECT"):
        flow.query("CREATE VIEW v AS SELECT 1")
