"""Every version must carry on from a checkpoint of format 1. Once released, it is never made anew.

It was made by `python -m tests.checkpoint.test_format_1`.
"""

import asyncio
import csv
import json
import shutil
import tempfile
from pathlib import Path

import flowgraph as fg
from tests.checkpoint.job import SCRIPT, write_inputs
from tests.support import assert_same

FIXTURE = Path(__file__).with_name("flow-format-1")
PING = {"ts": int, "truck": int, "load": int, "note": str, "lon": float, "lat": float}


async def play(inputs, checkpoint, files, last):
    flow = fg.Flow(checkpoint=checkpoint)
    pings = flow.input("pings", PING, lateness="2s")
    fuel = flow.input("fuel", {"ts": int, "truck": int, "litres": int}, lateness="2s")
    flow.source("towns", inputs / "towns.geojson")
    flow.sql(SCRIPT)
    async with flow:
        for number in files:
            lines = (inputs / "pings" / f"{number:03}.jsonl").read_text().splitlines()
            await pings.send_many(json.loads(line) for line in lines if line != "{broken")
            rows = csv.DictReader((inputs / "fuel" / f"{number:03}.csv").read_text().splitlines())
            await fuel.send_many({name: int(text) for name, text in e.items()} for e in rows)
        for each in (pings, fuel) if last else ():
            await each.close()
    return flow


async def test_a_checkpoint_of_format_1_opens_whole(tmp_path):
    write_inputs(inputs := tmp_path / "inputs", files=4)
    whole = await play(inputs, None, range(4), last=True)
    resumed = await play(inputs, shutil.copytree(FIXTURE, tmp_path / "state"), [2, 3], last=True)
    for name, view in whole.views.items():
        assert view.count and resumed[name].since is None
        assert_same(resumed[name].to_arrow(), view.to_arrow())
    assert resumed.rejected.to_dicts() == whole.rejected.to_dicts() != []


if __name__ == "__main__":
    shutil.rmtree(FIXTURE, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch), files=4)
        asyncio.run(play(Path(scratch), FIXTURE, [0, 1], last=False))
