import asyncio
import threading

import pytest


@pytest.fixture(autouse=True)
async def nothing_is_left_behind():
    threads = set(threading.enumerate())
    yield
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert set(threading.enumerate()) <= threads
