"""The saved trees, and state that only large or odd inputs make."""

import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import flowgraph as fg
from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.errors import CheckpointError
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.pile import Pile
from flowgraph.core.time import END
from flowgraph.operators.count_rows import CountRows
from flowgraph.operators.memo import Memo
from flowgraph.operators.upsert import Upsert
from flowgraph.runtime import build
from tests.methods import test_python
from tests.operators import test_as_of, test_windows
from tests.operators.restarts import added_up, restart_after_every_step
from tests.operators.streams import KEEPING, PLAIN, Feed, disordered
from tests.support import assert_same, duck, round_trip, stored

STATEFUL = [
    f"SELECT k, {PLAIN}, {KEEPING} FROM t GROUP BY k",
    "SELECT COUNT(*) FROM stream(t, 9000) GROUP BY k",
    "SELECT COUNT(*) FROM stream(t, 9000, slide => 3000) GROUP BY k",
    "SELECT LIST(v) FROM stream(t, 9000, slide => 3000) GROUP BY k",
    "SELECT COUNT(*) FROM stream(t, gap => 4000) GROUP BY k",
    "SELECT * FROM t ORDER BY v LIMIT 3",
    "SELECT t.v, u.v AS w FROM t LEFT JOIN u USING (k)",
    test_as_of.query(">="),
    test_as_of.query("<="),
    "SELECT COUNT(*) FROM stream(t, rows => 7)",
    "SELECT * FROM stream(t, 9000)",
    "SELECT * FROM stream(t, 9000) ORDER BY v LIMIT 2",
    "SELECT sum(v) OVER () FROM stream(t, 9000)",
    "SELECT sum(v) OVER (ORDER BY ts RANGE INTERVAL 9 SECONDS PRECEDING) FROM stream(t)",
    "SELECT rank() OVER w, lag(k) OVER w, first_value(k) OVER w FROM t WINDOW w AS (ORDER BY v)",
    "SELECT sum(DISTINCT v) OVER w, median(v) OVER w FROM t WINDOW w AS (ORDER BY ts)",
]


def built_operators(monkeypatch):
    """Each operator that is built from now on, and the way to make another."""
    built, plain = [], build._build

    def noting(node):
        built.append((plain(node), lambda: plain(node)))
        return built[-1][0]

    monkeypatch.setattr(build, "_build", noting)
    return built


@pytest.fixture
async def saved(monkeypatch):
    """The tree of each operator of STATEFUL in mid-run, and the way to make a new one."""
    built, flow = built_operators(monkeypatch), fg.Flow()
    feeds = [Feed(flow, name) for name in "tuab"]
    for query in STATEFUL:
        flow.sql(query)
    async with flow:
        for seed, feed in enumerate(feeds):
            await feed.send(disordered(seed, 40))
        await flow.sync()
        return [(stored(each.save()), make) for each, make in built if each.kept]


def leaves(tree, path=""):
    if isinstance(tree, dict | list):
        for name, part in tree.items() if isinstance(tree, dict) else enumerate(tree):
            if not (isinstance(part, dict) and "left" in part):  # A pile's runs come and go.
                yield from leaves(part, f"{path}.{name}")
        yield from [] if isinstance(tree, dict) else [f"{path} list"]
    elif isinstance(tree, np.ndarray):
        widths = () if path.endswith("words") else tree.shape[1:]  # Those depend on the plan.
        yield f"{path} {tree.dtype}" + "".join(f" x {cells}" for cells in widths)
    else:
        yield f"{path} {type(tree).__name__}"


def test_the_stored_format_stays_as_it_is(saved):
    found = {leaf for tree, make in saved for leaf in leaves(tree, type(make()).__name__)}
    assert sorted(found) == Path(__file__).with_name("saved.txt").read_text().splitlines()


def misshapen(tree):
    """Each tree that differs from this in the shape of one part."""
    yield 1.5
    if isinstance(tree, dict):
        yield tree | {"more": 1}
        for name, part in tree.items():
            yield {other: tree[other] for other in tree if other != name}
            yield from (tree | {name: each} for each in misshapen(part))
    elif isinstance(tree, list):
        yield [*tree, 1]
        for place, part in enumerate(tree):
            yield from ([*tree[:place], each, *tree[place + 1 :]] for each in misshapen(part))
    elif isinstance(tree, np.ndarray):
        yield from (tree.astype(np.float32), tree[..., None])


def test_a_tree_of_another_shape_is_refused(saved):
    for tree, make in saved:
        for wrong in misshapen(tree):
            with pytest.raises(CheckpointError, match=r"the saved state.* is not"):
                make().restore(stored(wrong))


def test_a_column_of_another_length_is_refused_with_its_place():
    old, new = (Upsert([pa.int64()], [0]) for _ in range(2))
    old.on_batch(0, Batch.of([pa.array([1, 2, 3])]))
    tree = stored(old.save())
    tree["latest"]["places"] = tree["latest"]["places"][:2]
    with pytest.raises(CheckpointError, match=r"\['latest'\]\['places'\] is not an array of 3"):
        new.restore(tree)


async def test_an_attribute_that_is_not_kept_is_noticed(monkeypatch):
    restart_after_every_step(monkeypatch)
    monkeypatch.setattr(CountRows, "kept", ("_unsorted", "_numbered", "_open_since"))
    with pytest.raises(AssertionError, match=r"CountRows\._counted"):
        await test_windows.test_windows_of_rows_come_out_when_the_watermark_passes_their_last(4, 7)


def test_a_table_saves_its_own_arrays_and_no_spare_room():
    table = KeyTable([pa.string()])
    counts = table.column(np.int64)
    table.intern(Batch.of([pa.array(["a", "bc", None])]))
    tree, column = table.save(), counts.save()
    counts.values[1] = 7
    assert column.tolist() == [0, 7, 0]
    assert (len(tree["words"]), bytes(tree["text"])) == (3, b"abc")
    assert np.shares_memory(tree["words"], table.save()["words"])


def test_a_run_that_is_partly_released_is_saved_as_the_same_batch():
    pile = Pile()
    pile.add(Batch.of([pa.array(list("abcde"))]), np.arange(5))
    [before] = pile.save()
    list(pile.release(2))
    [after] = pile.save()
    assert after["rows"] is before["rows"]
    [(rows, times)] = round_trip(pile, Pile()).release(END)
    assert (rows.column(0).to_pylist(), times.tolist()) == (list("cde"), [2, 3, 4])


def test_results_are_remembered_while_calls_run_ahead():
    memo, calls = Memo([pa.int64()], [pa.int64()]), iter(range(9))
    changes = [Batch.of([pa.array([5])], np.array([weight])) for weight in (1, 1, -2, 1, -1, 1)]
    assert [memo.expect(each).size for each in changes] == [1, 0, 0, 1, 0, 1]

    def made(new):
        results = pa.array([next(calls) for _ in range(new.size)], pa.int64())
        return np.arange(new.size), Batch.of([results])

    emitted = [memo.change(each, made)[1] for each in changes]
    assert [(each.row(0)[0], *each.weights) for each in emitted] == [
        *[(0, 1), (0, 1), (0, -2)],
        *[(1, 1), (1, -1), (2, 1)],
    ]
    memo = round_trip(memo, Memo([pa.int64()], [pa.int64()]))
    assert memo.expect(changes[0]).size == 0
    assert added_up(results for _, results in memo.contents()) == added_up(emitted)


@pytest.mark.parametrize("method", ["map", "flat_map", "filter"])
async def test_a_fickle_functions_results_survive(method, monkeypatch):
    restart_after_every_step(monkeypatch)
    test = test_python.test_a_retraction_takes_back_what_the_row_gave_even_if_the_function_is_fickle
    await test(method)


async def test_large_groups_and_wild_floats_survive(monkeypatch):
    restart_after_every_step(monkeypatch)
    flow, draw, held = fg.Flow(), random.Random(0), {}
    rows = flow.input("t", {"id": int, "v": int, "x": float}, primary_key="id")
    queries = [
        "SELECT id % 2, median(v), min(v), max(x) FROM t GROUP BY 1",
        "SELECT id, v FROM t ORDER BY v, id LIMIT 3",
    ]
    views, total = [flow.sql(each) for each in queries], flow.sql("SELECT sum(x) FROM t")
    async with flow:
        for step in range(4):
            changed = [(id, draw.randrange(10**6), 0.5) for id in draw.sample(range(1500), 1300)]
            wild = [float("inf"), 1e300, 1e200, 1e100, 1e-100] if step < 3 else [0.5] * 5
            changed += [(2000 + place, 0, x) for place, x in enumerate(wild)]
            held |= {row[0]: dict(zip(("id", "v", "x"), row, strict=True)) for row in changed}
            await rows.send_many(changed)
            await flow.sync()
            for query, view in zip(queries, views, strict=True):
                assert_same(view, duck(query, {"t": pa.Table.from_pylist(list(held.values()))}))
    assert_same(total, [(len(held) / 2,)])


async def test_rows_that_failed_are_not_recalled_until_they_mend(monkeypatch):
    restart_after_every_step(monkeypatch)
    flow = fg.Flow()
    rows = flow.input("t", {"id": int, "v": int}, primary_key="id")
    running = flow.sql("SELECT id, sum(v) OVER (ORDER BY id) FROM t")
    total = flow.sql("SELECT sum(v) FROM t")
    async with flow:
        for row in [(1, 2**62), (2, 2**62), (3, 1), (2, 1)]:
            await rows.send(row)
            await flow.sync()
    assert_same(running, [(1, 2**62), (2, 2**62 + 1), (3, 2**62 + 2)])
    assert_same(total, [(2**62 + 2,)])
    assert all("overflows" in each.reason for each in flow.errors.rows())
    assert len(flow.errors.rows()) == 4


async def test_a_join_recalls_a_side_only_while_it_holds_every_row(monkeypatch):
    built, flow = built_operators(monkeypatch), fg.Flow()
    left = flow.input("l", {"id": int, "k": str | None}, primary_key="id")
    right = flow.input("r", {"n": int})
    flow.sql("SELECT * FROM l LEFT JOIN r ON CAST(k AS BIGINT) + id = n")

    async def recalled(change):
        await change
        await flow.sync()
        [join] = (each for each, _ in built if type(each).__name__ == "Join")
        sides = (join.recalls_input(port) and join.input_contents(port) for port in (0, 1))
        return [each and sum(added_up(each).values()) for each in sides]

    async with flow:
        await right.send_many([(1,), (1,), (2,)])
        assert await recalled(left.send_many([(1, "1"), (2, None)])) == [2, 3]
        assert await recalled(left.send((3, "three"))) == [False, 3]
        assert await recalled(left.delete(3)) == [2, 3]
        assert await recalled(right.close()) == [False, 3]


async def test_large_contents_come_in_pieces(monkeypatch):
    built, flow, count = built_operators(monkeypatch), fg.Flow(), BATCH_ROWS + 5
    rows = flow.input("t", {"id": int}, primary_key="id")
    flow.sql("SELECT id, count(*) FROM t GROUP BY id")
    flow.sql("SELECT id, rank() OVER (ORDER BY id) FROM t")
    flow.sql("SELECT id FROM t QUALIFY rank() OVER (ORDER BY id // 1000000) = 1")
    async with flow:
        await rows.send_many(pa.table({"id": np.arange(count)}))
        await flow.sync()
        found = {
            type(each).__name__: [piece.size for piece in each.contents()]
            for each, _ in built
            if each.recalls
        }
    assert found == {name: [BATCH_ROWS, 5] for name in ("Upsert", "Aggregate", "Over", "Top")}
