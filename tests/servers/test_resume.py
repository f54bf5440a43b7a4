"""Brokers and databases as sources under a checkpoint, against real servers."""

import random

import nats
import pytest
import redis

from flowgraph.connectors import open_source
from flowgraph.core.connector import Terms
from flowgraph.core.errors import CheckpointError, ConnectorError, PlanError
from tests.connectors.support import after_chunks, has, resume, stored
from tests.servers.test_brokers import BY_SECOND, only, topic  # noqa: F401
from tests.servers.test_databases import postgres, sqlite, table  # noqa: F401

# ruff: noqa: F811
logs = only(["redis", "nats"])


def source(topic, **options):
    return open_source(topic.url, {"n": int}, options)


def numbers(found):
    return [row[0] for row in found.rows]


async def delete(topic):
    if topic.server.scheme == "redis":
        with redis.Redis.from_url(topic.server.url) as client:
            client.delete(topic.name)
    else:
        async with await nats.connect(topic.server.url) as client:
            await client.jetstream().delete_stream(topic.name)


@logs
async def test_a_log_resumes_after_any_chunk_wherever_its_group_is(topic):
    rng, found = random.Random(0), []
    await topic.publish([-1])
    _, positions = await resume(source(topic, start="latest"), until=after_chunks(1))
    for first in range(0, 40, 5):
        await topic.publish(range(first, first + 5))
        assert await topic.drain(group="g")
        own = source(topic, group="g", start="latest", batch_size=rng.choice([None, 1, 3]))
        wanted = rng.randint(1, 4) if first < 35 else 40 - len(found)
        part, last = await resume(own, stored(positions), has(wanted))
        found, positions = found + numbers(part), last
    assert found == list(range(40))


@logs
@pytest.mark.parametrize("read", [0, 3])
async def test_only_trimming_past_the_position_is_an_error(topic, read):
    await topic.publish(range(read))
    _, positions = await resume(source(topic, start="latest", stop="latest"))
    await topic.publish(range(10, 14))
    await topic.trim(keep=4)
    found, _ = await resume(source(topic, stop="latest"), stored(positions))
    assert numbers(found) == [10, 11, 12, 13]
    await topic.trim(keep=3)
    with pytest.raises(ConnectorError, match="dropped messages"):
        await resume(source(topic, stop="latest"), stored(positions))


@logs
@pytest.mark.parametrize("count", [1, 9])
async def test_a_log_that_was_made_anew_is_refused_unless_it_is_skipped(topic, count):
    await topic.publish(range(3))
    _, positions = await resume(source(topic, stop="latest"))
    await delete(topic)
    await topic.publish(range(count))
    with pytest.raises(CheckpointError, match=r"made anew.*lost=skip"):
        await resume(source(topic, stop="latest"), stored(positions))
    found, _ = await resume(source(topic, stop="latest", lost="skip"), stored(positions))
    assert numbers(found) == list(range(count))


@logs
async def test_what_a_run_without_a_checkpoint_settled_does_not_count(topic):
    await topic.publish([0])
    await topic.publish([1], second=5)
    flow, _ = topic.flow(BY_SECOND, group="g", stop="latest")
    await flow.run()
    own, terms = source(topic, group="g"), Terms(stateful=True, checkpointed=True)
    await own.open(terms)
    await own.close()
    assert terms.settled == Terms().settled


@only(["mqtt"])
async def test_mqtt_needs_a_group_and_ignores_an_earlier_runs_position(topic):
    with pytest.raises(PlanError, match="Add group="):
        await resume(source(topic))
    await topic.publish(range(5))
    _, positions = await resume(source(topic, group="g"), until=has(5))
    await (second := source(topic, group="g")).open(Terms(checkpointed=True))
    await anext(chunks := second.read(None))
    await second.acknowledge("", stored(positions)[""], ())
    await chunks.aclose()
    await second.close()
    found, _ = await resume(source(topic, group="g"), until=has(5))
    assert numbers(found) == list(range(5))


def rows_of(table, **options):
    return open_source(table.url, {"id": int, "v": int}, {"table": table.name, **options})


def fill(table):
    values = ", ".join(f"({n}, {n})" for n in range(9))
    table.run(f"CREATE TABLE {{t}} (id int, v int); INSERT INTO {{t}} VALUES {values}, (9, NULL)")


@pytest.mark.parametrize("stop", [1, 3, 7])
async def test_an_interrupted_snapshot_goes_on_as_it_was_taken(table, stop):
    fill(table)
    first, positions = await resume(rows_of(table, batch_size=2), until=after_chunks(stop))
    table.run("DELETE FROM {t} WHERE id < 6; INSERT INTO {t} VALUES (20, 20)")
    second, positions = await resume(rows_of(table), positions)
    assert sorted(first.rows + second.rows) == [(n, n) for n in range(9)]
    assert len(first.rejected + second.rejected) == 1
    assert not (await resume(rows_of(table), positions))[0].rows


async def test_a_refreshed_table_gives_what_changed_while_the_flow_was_down(table):
    fill(table)
    key = {"primary_key": ("id",)}
    _, positions = await resume(rows_of(table, refresh="1h"), None, has(9), **key)
    table.run("DELETE FROM {t} WHERE id = 1; UPDATE {t} SET v = 0 WHERE id = 2")
    found, _ = await resume(rows_of(table, refresh="1h"), positions, has(3), **key)
    weights = [weight for chunk in found.chunks for weight in chunk.batch.counts()]
    changes = sorted(zip(found.rows, weights, strict=True))
    assert changes == [((1, 1), -1), ((2, 0), 1), ((2, 2), -1)]
    assert not found.rejected
    with pytest.raises(CheckpointError, match="refresh="):
        rows_of(table).seek(positions)
