"""A seeded sample of the other suites. FLOWGRAPH_TEST_SETTINGS=workers=4 runs all of one."""

import random

from tests.random_queries.campaign import campaign
from tests.spatial import test_geofencing as geofencing
from tests.spatial import test_joins as spatial_joins
from tests.sql import test_cases as sql
from tests.support import assert_same, duck, run


async def test_sql_cases(workers):
    tables = sql.as_tables(sql.make_rows())
    cases = [each for each in sql.read_cases() if not each.refused]
    for case in random.Random(workers).sample(cases, 5 * workers):
        flow = await run(case.script, tables, batch_size=7)
        assert_same(sql.last_view(flow), duck(case.expected, tables), case.is_ordered)


def test_random_queries(workers):
    examples = []
    tally = campaign(15, 10 + workers, examples.append, examples=1, seconds=5)
    assert not tally.faults, "\n".join(examples)
    assert tally.counts["comparisons with rows"] > 10


async def test_spatial_properties(workers):
    await geofencing.test_visits_are_the_passes_of_the_whole_tracks(7)
    await geofencing.test_beginnings_and_ends_alternate_whatever_changes(False, 0)
    await spatial_joins.test_whole_routes_pass_regions_in_order()
