from dataclasses import replace

import pytest

from flowgraph.operators.join import Join
from tests.random_queries.campaign import campaign
from tests.random_queries.queries import make_query
from tests.random_queries.runner import Oracle, check, make_scenario
from tests.random_queries.shrink import shrink


@pytest.mark.parametrize("seed", range(2))
def test_random_queries_give_the_batch_answer_after_every_step(seed):
    examples = []
    tally = campaign(200, seed, examples.append, examples=1, seconds=5)
    assert not tally.faults, "\n".join(examples)
    assert tally.skipped.total() <= 4, tally
    assert tally.counts["comparisons with rows"] > 300
    assert tally.counts["join orders replaced"] > 10


def test_a_query_is_made_again_from_its_choices():
    scenario = make_scenario(0, 0, 100)
    for query in scenario.queries:
        assert make_query(query.name, scenario.tables, choices=query.choices) == query


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    monkeypatch.setattr(Join, "_count_partners", lambda *_: ())
    oracle = Oracle()

    def wrong(scenario):
        return [each.query for each in check(scenario, oracle).faults if each.kind == "wrong rows"]

    scenario = next(filter(wrong, (make_scenario(0, number, 10) for number in range(20))))
    name = wrong(scenario)[0]
    [query] = [each for each in scenario.queries if each.name == name]
    small = shrink(replace(scenario, queries=[query]), wrong)
    assert wrong(small) == [name]
    assert len(small.events) <= 4
    assert len(small.queries[0].script) < len(query.script)
