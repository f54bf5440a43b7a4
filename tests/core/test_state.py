import numpy as np
import pyarrow as pa
import pytest

from flowgraph.core.batch import Batch
from flowgraph.core.order import stable_order
from flowgraph.core.state.bag import Bag
from flowgraph.core.state.keys import KeyTable
from flowgraph.core.state.netting import consolidate


@pytest.mark.parametrize("size", [1, 2, 100, 70_000])
@pytest.mark.parametrize("runs", [0, 0.01, 0.6])
def test_stable_order_equals_lexsort(size, runs):
    random = np.random.default_rng(size)
    far = random.choice([-(2**63), -(2**40), 0, 2**62, 2**63 - 9], size)
    starts = np.append(True, random.random(size - 1) < runs)
    for words in (far + random.integers(9, size=size), random.integers(-5, 5, size)):
        found = stable_order(words, starts if runs else None)
        assert (found == np.lexsort((words, starts.cumsum()))).all()


def test_texts_that_differ_in_any_one_byte_are_different_keys():
    texts = ["a" * at + "b" + "a" * (size - at) for size in range(26) for at in range(size + 1)]
    texts += ["", None]
    twice, table = Batch.of([pa.array(texts * 2)]), KeyTable([pa.string()])
    assert table.intern(twice).tolist() == table.find(twice).tolist() == [*range(len(texts))] * 2
    net = consolidate([twice])
    assert (net.column(0).to_pylist(), set(net.weights)) == (texts, {2})


def test_keys_can_be_read_after_their_slots_went_to_others():
    table, first = KeyTable([pa.string()]), ["one", None, "three"]
    slots = table.intern(Batch.of([pa.array(first)]))
    keys = table.keys(slots)
    table.free(slots)
    for size in (3, 1000):
        table.intern(Batch.of([pa.array([f"other {each}" for each in range(size)])]))
    assert keys.take(np.array([2, 1, 2])).column(0).to_pylist() == ["three", None, "three"]
    assert keys.column(0).to_pylist() == first


def test_members_come_by_group_and_oldest_first():
    random, table = np.random.default_rng(0), KeyTable([pa.int64()])
    table.intern(Batch.of([pa.array(range(200))]))
    bag, groups = Bag(table, [pa.int64()]), random.geometric(0.03, 2000) % 200
    bag.add(groups, Batch.of([pa.array(range(2000))]))
    asked = random.integers(200, size=300)
    expected = [
        (at, row) for at, each in enumerate(asked) for row in np.flatnonzero(groups == each)
    ]
    assert list(zip(*bag.members(asked), strict=True)) == expected
