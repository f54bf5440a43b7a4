"""Whatever a function is given, it is refused with a PlanError or gives its declared type."""

import contextlib
import itertools
import random

import pytest

from flowgraph import functions
from flowgraph.core.batch import Batch
from flowgraph.core.errors import PlanError
from flowgraph.core.expr import compute
from tests.functions import oracle

_SQL = """i n x p s ts d span m l words r ts::TIME [l] [r] [x] [m] [p] [ts] [NULL] [] NULL 2 -1 1.5
    'day' '' '%' 9223372036854775807 NULL::VARCHAR 'a'::BLOB"""
ARGUMENTS = [oracle.bound(each) for each in _SQL.split()]
ARGUMENTS.append(functions.call("interval", functions.literal("1 month")))


@pytest.mark.parametrize("name", functions.names())
@pytest.mark.filterwarnings("error")
def test_arguments_are_refused_or_give_a_valid_column(name):
    rng, batch = random.Random(name), Batch.from_arrow(oracle.TABLE.slice(3, 12))
    pairs = rng.sample(list(itertools.product(ARGUMENTS, repeat=2)), 60)
    triples = [rng.choices(ARGUMENTS, k=3) for _ in range(20)]
    for args in [(), *zip(ARGUMENTS), *pairs, *triples]:
        expr = None
        with contextlib.suppress(PlanError):
            expr = functions.call(name, *args)
        if expr is not None:
            _, values, failures = compute([expr], batch)
            values.column(0).validate(full=True)
            assert values.column(0).type == expr.type, str(expr)
            assert expr.can_fail or not failures, str(expr)
