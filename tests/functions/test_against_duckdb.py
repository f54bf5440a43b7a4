"""Every function gives DuckDB's answer, and fails in the rows where DuckDB does."""

import random
import re
from pathlib import Path

import pyarrow as pa
import pytest

from flowgraph import functions
from flowgraph.core.batch import Batch
from flowgraph.functions import registry
from tests.functions import oracle, test_geometry

_LINES = Path(__file__).with_name("cases.txt").read_text(encoding="utf-8").splitlines()
CASES = [case for line in _LINES if line and line[0] != "#" for case in line.split(" ;; ")]


@pytest.fixture(scope="module")
def tables():
    made = [(oracle.connect(data), data) for data in map(oracle.table, range(3))]
    yield made
    for connection, _ in made:
        connection.close()


@pytest.mark.parametrize("case", CASES)
def test_edge_values_and_random_values_give_duckdbs_answer(tables, case):
    for connection, data in tables:
        assert oracle.differences(connection, data, *case.split(" <=> "))[:3] == []


@pytest.mark.parametrize("case", CASES)
def test_scalars_and_empty_batches_agree_with_columns(case):
    expr, rng = oracle.bound(case.partition(" <=> ")[0]), random.Random(case)
    answers, reads = oracle.ours(expr), sorted(expr.reads())
    for row in rng.sample(range(len(answers)), 8):
        fixed = rng.sample(reads, rng.randint(min(1, len(reads)), len(reads)))
        assert repr(oracle.with_constants(expr, oracle.TABLE, row, fixed)) == repr(answers[row])
    nothing = Batch.from_arrow(oracle.TABLE.slice(0, 0))
    assert expr.evaluate(nothing) == pa.array([], expr.type)


def test_every_function_has_a_case(monkeypatch):
    class Watched(dict):
        def get(self, name, default=None):
            called.add(name)
            return super().get(name, default)

    called = set()
    monkeypatch.setattr(registry, "_builders", Watched(registry._builders))
    for case in CASES:
        oracle.bound(case.partition(" <=> ")[0])
    called |= set(re.findall(r"(\w+)\(", " ".join(test_geometry.CASES).lower()))
    assert set(functions.names()) - called == set()
