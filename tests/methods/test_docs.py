"""The manual's examples run as they are written."""

import re
from pathlib import Path

from tests.support import assert_same, at


def examples(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    names = {"__name__": __name__}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    return names


async def test_methods():
    names = examples("methods.md")
    flow, ping = names["flow"], names["Ping"]
    async with flow:
        await names["pings"].send_many([ping(at(0), "a", 100), ping(at(900), "a", 83.91)])
    assert_same(flow["fastest"], [(at(0), "a", 100)])
    assert_same(flow["legs"], [(at(0), "A", 2)])
    assert_same(flow["silent"], [(at(600), "a")])
    assert_same(flow["spreads"], [("a", 10)])
    assert_same(flow["seen"], [(2,)])


async def test_testing():
    first, second = (each for name, each in examples("testing.md").items() if name[:5] == "test_")
    await first()
    await second()
