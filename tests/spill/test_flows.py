"""Flows whose state is many times their budget."""

import asyncio
import errno
import io
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import flowgraph as fg
from flowgraph.core.batch import Batch
from flowgraph.core.time import BEGINNING, END
from flowgraph.runtime.memory import LIMITS, Budget
from flowgraph.runtime.spill.wrapper import Wrapper
from tests.flow_settings import flow_settings
from tests.sql import test_cases
from tests.support import TIMESTAMP, assert_same, duck

BUDGET = 2**18
GROUPS = "SELECT k, count(*) AS n, sum(v) AS total FROM t GROUP BY k"
WINDOW = "SELECT ts, k, sum(v) AS total FROM stream(t, INTERVAL '{0}' SECOND) GROUP BY k"
IN_BATCH = "SELECT time_bucket(INTERVAL '{0}' SECOND, ts), k, sum(v) FROM t GROUP BY ALL"
BAND = "SELECT a.v, b.v FROM {} a JOIN {} b ON b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' SECOND"
QUERIES = {
    "groups": (GROUPS, GROUPS),
    "groups of groups": (f"SELECT total, count(*) FROM ({GROUPS}) GROUP BY total",) * 2,
    "windows": (WINDOW.format(10), IN_BATCH.format(10)),
    "one huge window": (WINDOW.format(86400), IN_BATCH.format(86400)),
    "join": ("SELECT t.v, u.v FROM t FULL JOIN u USING (k)",) * 2,
    "look-up": (
        "SELECT a.v, u.v FROM stream(t) a LEFT JOIN u USING (k)",
        "SELECT t.v, u.v FROM t LEFT JOIN u USING (k)",
    ),
    "look-up in itself": (
        "SELECT a.v, b.v FROM stream(u) a JOIN u b USING (k)",
        "SELECT a.v, b.v FROM u a JOIN u b USING (k)",
    ),
    "band": (BAND.format("stream(t)", "stream(u)"), BAND.format("t", "u")),
    "as of": ("SELECT t.v, u.ts FROM t ASOF JOIN u ON t.ts >= u.ts",) * 2,
    "top": ("SELECT k, v FROM t QUALIFY row_number() OVER (PARTITION BY k ORDER BY v) < 3",) * 2,
    "over": ("SELECT v, rank() OVER (PARTITION BY k ORDER BY v) FROM u",) * 2,
}


@pytest.fixture(autouse=True)
def cramped():
    with flow_settings("memory=1"):
        yield


def table(size, seed, hot=True):
    """In no order. With `hot`, one key has half of the rows."""
    random = np.random.default_rng(seed)
    keys = random.integers(size, size=size) * random.integers(1 - hot, 2, size=size)
    times = pa.array(1_700_006_400_000_000 + random.integers(3_000_000_000, size=size), TIMESTAMP)
    return pa.table({"ts": times, "k": keys, "v": random.permutation(size), "note": ["x"] * size})


TABLES = {"t": table(12_000, 0), "u": table(8_000, 1, hot=False)}


def make(query, **options):
    flow = fg.Flow(**{"memory": BUDGET} | options)
    for name, rows in TABLES.items():
        flow.source(name, rows, batch_size=500)
    return flow, flow.sql(query)


def stateful(flow):
    return flow._run.engine.conductor.workforce.stateful.values()


@pytest.fixture
def roomy(monkeypatch):
    """Shards of hundreds of rows, rather than a few."""
    monkeypatch.setattr(LIMITS, "least_piece", 2**16)


@pytest.mark.usefixtures("roomy")
@pytest.mark.parametrize("name", QUERIES)
async def test_the_answer_is_exact(name):
    query, in_batch = QUERIES[name]
    flow, view = make(query)
    await flow.run()
    assert any(isinstance(each.operator, Wrapper) for each in stateful(flow))
    # The join's three hash tables stay in memory, and take 512 kB each from a thousand rows on.
    most = 4 * BUDGET + (3 * 2**19 + BUDGET) * (name == "band")
    assert max(each.meter.most_bytes for each in stateful(flow)) < most
    assert_same(view, duck(in_batch, TABLES))


@pytest.mark.parametrize(
    "case",
    [each for each in test_cases.read_cases() if not each.refused][::25],
    ids=lambda e: e.name,
)
async def test_a_sample_of_the_sql_cases(case):
    await test_cases.test_rows_within_their_lateness_give_the_batch_answer(case)


async def test_changes_that_cancel_out_on_disk_are_not_shown():
    case = next(each for each in test_cases.read_cases() if each.name == "select: offset, in order")
    await test_cases.test_each_step_gives_the_batch_answer(case, retracting=False)


@pytest.mark.usefixtures("roomy")
async def test_a_file_makes_few_steps_while_state_is_on_disk():
    flow, _ = make(GROUPS)
    await flow.run()
    assert flow._run.sequencer.issued < 12


@pytest.mark.usefixtures("roomy")
async def test_a_source_that_stalls_holds_no_rows_back():
    async def rows():
        for each in TABLES["t"].to_pylist():
            yield each
        await asyncio.Event().wait()

    flow = fg.Flow(memory=BUDGET)
    flow.source("t", rows(), TABLES["t"].schema, finite=True)
    view = flow.sql(GROUPS)
    running = asyncio.create_task(flow.run())
    async with asyncio.timeout(30):
        while view.count < len(TABLES["t"]["k"].unique()) and not running.done():
            await asyncio.sleep(0.05)
    assert_same(view, duck(GROUPS, TABLES))
    running.cancel()
    await asyncio.wait([running])


@pytest.mark.usefixtures("roomy")
async def test_a_final_table_is_written_in_order_and_changes_retractions_first(tmp_path):
    flow, view = make(query := f"{GROUPS} ORDER BY n DESC, k")
    flow.sink(view, str(tmp_path / "table.parquet"))
    flow.sink(view, f"{tmp_path / 'changes.parquet'}?mode=changes")
    await flow.run()
    assert_same(pq.read_table(tmp_path / "table.parquet"), duck(query, TABLES), ordered=True)
    held = {}
    for row in pq.read_table(tmp_path / "changes.parquet").to_pylist():
        assert (row["k"] in held) == (row["_diff"] < 0)
        held[row["k"]] = row["k"], row["n"], row["total"]
        if row["_diff"] < 0:
            del held[row["k"]]
    assert_same(held.values(), duck(query, TABLES))


async def test_a_row_that_fails_is_reported_with_all_its_columns():
    flow, _ = make("SELECT ts, sum(CAST(if(v = 7, note, '1') AS INT)) FROM stream(t, 1000)")
    await flow.run()
    [error] = flow.errors.rows()
    assert '"v":7,"note":"x"' in error.content


async def feed(queries, rows, state, **options):
    flow = fg.Flow(**{"memory": BUDGET, "checkpoint": state} | options)
    events = flow.input("t", rows.schema, lateness="1h")
    for name, query in queries.items():
        flow.sql(f"CREATE VIEW {name} AS {query}")
    await flow.start()
    for piece in rows.to_batches(1000):
        await events.send_many(piece)
        await flow.sync()
    return flow


@pytest.mark.usefixtures("roomy")
async def test_state_on_disk_is_restored_to_disk_previewed_and_recalled(tmp_path):
    queries, rows = {"g": GROUPS, "w": WINDOW.format(10)}, TABLES["t"]
    await (await feed(queries, rows[:9000], tmp_path)).stop()
    flow = await feed(queries, rows[:0], tmp_path)
    assert flow.stats().state_bytes < 2 * BUDGET < 40 * flow.stats().state_rows
    await flow.stop()
    flow = await feed(queries, rows[9000:], tmp_path)
    assert_same(flow["g"], duck(GROUPS, TABLES))
    assert_same(flow["w"].partial(), duck(IN_BATCH.format(10), TABLES))
    flow.drop("w")
    later = flow.sql(query := f"SELECT n, count(*) FROM ({GROUPS}) GROUP BY n")
    await flow.sync()
    assert_same(later, duck(query, TABLES))
    await flow.stop()


@pytest.mark.usefixtures("roomy")
async def test_a_full_disk_names_the_operator_and_leaves_the_checkpoint_good(tmp_path, monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    queries, rows, state = {"g": GROUPS}, TABLES["t"], tmp_path / "state"
    await (await feed(queries, rows[:100], state)).stop()
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "TemporaryFile", lambda **_: Full())
        with pytest.raises(fg.SpillError, match=r"aggregate count.*scratch: No space left"):
            await feed(
                queries, rows[100:], state, spill=tmp_path / "scratch", checkpoint_interval="1h"
            )
    flow = await feed(queries, rows[:0], state)
    done = sum(row.n for row in flow["g"].rows())
    await flow.inputs["t"].send_many(rows[done:])
    await flow.stop()
    assert done >= 100
    assert_same(flow["g"], duck(GROUPS, TABLES))


async def room_of(query):
    """For driving the query's one operator by hand."""
    flow = fg.Flow(memory=BUDGET)
    for name, rows in TABLES.items():
        flow.source(name, rows[:1])
    flow.sql(query)
    await flow.run()
    [running] = stateful(flow)
    return running.room, running.sharding


def batch_of(rows):
    return Batch.from_arrow(rows.to_batches()[0])


@pytest.mark.usefixtures("roomy")
async def test_windows_stay_in_order_in_the_step_that_splits_the_first_shard():
    room, sharding = await room_of(WINDOW.format(1000))
    list((operator := sharding.make()).on_batch(0, batch_of(TABLES["u"])))
    closed = Batch.concat(list(room.paged(operator, [BEGINNING]).on_step([END])))
    starts = closed.column(0).to_pylist()
    assert len(set(starts)) > 2
    assert starts == sorted(starts)


@pytest.mark.usefixtures("roomy")
async def test_rows_that_wait_for_a_table_hold_the_watermark_back_after_a_split():
    room, sharding = await room_of(QUERIES["look-up"][0])
    join = room.wrapped(sharding.make(), [BEGINNING] * 2)
    list(join.on_step([BEGINNING] * 2))
    list(join.on_batch(0, batch_of(TABLES["u"])))
    assert not list(join.on_step([5, BEGINNING]))
    assert join.watermark([5, BEGINNING]) == BEGINNING


@pytest.mark.usefixtures("roomy")
async def test_a_look_up_with_a_clusters_shards_loses_no_rows_as_it_moves_to_disk():
    room, sharding = await room_of(QUERIES["look-up"][0])
    join, rows = sharding.divided(sharding.make(), 2), TABLES["t"].take([0] * 9000)
    assert not [*join.on_batch(0, batch_of(rows)), *room.settle(join, [BEGINNING] * 2)]
    joined = room.wrapped(join, [BEGINNING] * 2).on_step([END, END])
    assert sum(each.size for each in joined) == 9000


@pytest.mark.parametrize(("limit_mb", "state_mb"), [(100, 25), (1024, 480)])
def test_a_small_budget_leaves_more_of_itself_to_the_allocators(limit_mb, state_mb):
    budget = Budget(limit_mb * 2**20)
    for extra in (0, 1):
        budget.update("state", "holder", state_mb * 2**20 + extra, can_spill=True)
        assert budget.is_exceeded_by("holder") == bool(extra)


async def test_a_live_join_of_tables_within_a_time_bound_shows_its_pairs_at_once(tmp_path):
    query, rows = BAND.replace("b.v", "b.v AS w").format("t", "t"), TABLES["t"][:200]
    flow = await feed({"pairs": query}, rows, tmp_path, memory=1)
    await flow.inputs["t"].send_many(TABLES["t"][200:400])
    await flow.sync()
    assert_same(flow["pairs"], duck(query, {"t": TABLES["t"][:400]}))
    await flow.stop()
