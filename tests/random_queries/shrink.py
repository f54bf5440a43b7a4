"""Makes a failing scenario as small as it can, while it still fails in the same way."""

from dataclasses import replace
from time import process_time

from tests.random_queries.queries import make_query


def shrink(scenario, fails, seconds=20):
    """`fails` tells whether a scenario still has the fault."""
    deadline = process_time() + seconds

    def still_fails(candidate):
        return process_time() < deadline and fails(candidate)

    while True:
        smaller = _fewer(scenario, "queries", still_fails)
        for place in range(len(smaller.queries)):
            smaller = _simpler(smaller, place, still_fails)
        smaller = _fewer(smaller, "events", still_fails)
        if smaller is scenario:
            return scenario
        scenario = smaller


def _fewer(scenario, field, fails):
    """Leaves out runs of the list, long ones first."""
    length = len(getattr(scenario, field))
    while length:
        start = 0
        while start < len(items := getattr(scenario, field)):
            candidate = replace(scenario, **{field: items[:start] + items[start + length :]})
            if fails(candidate):
                scenario = candidate
            else:
                start += length
        length //= 2
    return scenario


def _simpler(scenario, place, fails):
    """Forgets the choices under each path in turn, so that the simplest are made there."""
    choices = scenario.queries[place].choices
    for prefix in sorted({path[:end] for path in choices for end in range(1, len(path) + 1)}):
        query = scenario.queries[place]
        kept = {path: each for path, each in query.choices.items() if path[: len(prefix)] != prefix}
        if len(kept) < len(query.choices):
            queries = list(scenario.queries)
            queries[place] = make_query(query.name, scenario.tables, choices=kept)
            candidate = replace(scenario, queries=queries)
            if len(queries[place].script) < len(query.script) and fails(candidate):
                scenario = candidate
    return scenario
