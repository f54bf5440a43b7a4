import pyarrow as pa
import pytest

from benchmarks.nexmark.events import generate
from benchmarks.nexmark.queries import QUERIES
from benchmarks.suites.nexmark import define, require_same
from tests.support import assert_same, duck


@pytest.fixture(scope="module")
def tables():
    return generate(3000, per_second=40)  # Slow, so that there are many windows and sessions.


def test_the_generator_is_seeded_and_keeps_the_proportions(tables):
    assert tables == generate(3000, per_second=40) != generate(3000, per_second=40, seed=1)
    assert [len(tables[name]) for name in ("person", "auction", "bid")] == [60, 180, 2760]


@pytest.mark.parametrize("name", [f"q{number}" for number in range(23)])
async def test_query_equals_batch_sql(name, tables):
    expected = duck(QUERIES[name].twin, tables)
    assert len(expected)
    for batch_size in (97, 10_000):
        flow = define(name, tables, batch_size=batch_size)
        await flow.run()
        assert_same(flow[name], expected)
        assert not flow.errors.count + flow.rejected.count


def test_the_benchmark_notices_a_wrong_answer():
    right = pa.table({"id": [1, 2], "price": [0.1, 0.2]})
    require_same(right.take([1, 0]), right)
    for wrong in (right[:1], right.take([0, 0]), right.set_column(1, "price", [[0.2, 0.1]])):
        with pytest.raises(ValueError, match="WRONG ANSWER"):
            require_same(wrong, right)
