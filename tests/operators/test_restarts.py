"""Other files' tests, with every operator restored after every step.

A seeded sample of them runs. Set FLOWGRAPH_ALL_RESTARTS=1 for all.
"""

import os
import random
import re

import pytest

from tests.operators import test_as_of, test_over, test_windows
from tests.operators.restarts import restart_after_every_step
from tests.operators.streams import KEEPING, PLAIN
from tests.sql import test_cases

CASES = [case for case in test_cases.read_cases() if not case.refused]


@pytest.fixture(autouse=True)
def restarts(monkeypatch):
    restart_after_every_step(monkeypatch)


def some(names, choices, count):
    if not os.environ.get("FLOWGRAPH_ALL_RESTARTS"):
        choices = random.Random(0).sample(choices, count)
    return pytest.mark.parametrize(names, choices, ids=lambda each: getattr(each, "name", None))


@some("case", CASES, 14)
async def test_cases_on_streams(case):
    await test_cases.test_rows_within_their_lateness_give_the_batch_answer(case)


@some("case", [each for each in CASES if not re.search(r"stream\(|DESCRIPTOR", each.script)], 6)
@pytest.mark.parametrize("retracting", [False, True])
async def test_cases_on_tables(case, retracting):
    await test_cases.test_each_step_gives_the_batch_answer(case, retracting)


@some(("size", "slide"), test_windows.HOPS, 1)
@pytest.mark.parametrize("calls", [PLAIN, KEEPING], ids=["plain", "keeping"])
async def test_hopping_windows(size, slide, calls):
    test = test_windows.test_hopping_aggregates_come_out_in_order_as_windows_close
    await test(size, slide, calls, 7)


@pytest.mark.parametrize("calls", [PLAIN, KEEPING], ids=["plain", "keeping"])
async def test_sessions(calls):
    await test_windows.test_sessions_come_out_when_no_row_could_join(5, calls, 7)


async def test_windows_of_rows():
    await test_windows.test_windows_of_rows_come_out_when_the_watermark_passes_their_last(25, 7)


@pytest.mark.parametrize("sign", test_as_of.SIGNS)
async def test_as_of_joins(sign):
    await test_as_of.test_each_row_gets_its_nearest_once_that_is_certain(sign, "LEFT", True, 15)


@some(("ours", "theirs"), test_over.ANY, 2)
async def test_over_on_tables(ours, theirs):
    await test_over.test_right_after_every_upsert_and_delete(ours, theirs)


@some(("ours", "theirs"), test_over.LOOKING_BACK, 2)
async def test_over_on_streams(ours, theirs):
    await test_over.test_a_stream_is_answered_as_the_watermark_passes(ours, theirs)
