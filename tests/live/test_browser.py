"""The dashboard and real JupyterLab, in Chromium."""

import asyncio
import re
import secrets
import socket
import sys
from pathlib import Path

import nbformat
import pytest
import uvicorn
from fastapi import FastAPI
from playwright.async_api import expect

from tests.live.support import HOSTILE, ping, trucks_flow

START = f"""
import asyncio, sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from tests.live.support import ping, trucks_flow

flow, pings = trucks_flow()

async def drive(pings):
    for second in range(5000):
        await pings.send(ping(second))
        await asyncio.sleep(0.4)

await flow.start()
driving = asyncio.create_task(drive(pings))
flow
"""


def card(page, title):
    return page.locator(".card:visible").filter(has=page.get_by_role("heading", name=title))


async def changes(locator):
    await expect(locator).to_be_visible()
    await expect(locator).not_to_have_text(await locator.text_content())


async def test_a_mounted_dashboard_keeps_up_and_shows_text_as_text(page):
    flow, pings = trucks_flow()
    app = FastAPI()
    app.mount("/ops/flow", flow.dashboard(HOSTILE, shade="entries"))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="websockets-sansio"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with flow, asyncio.TaskGroup() as tasks:
            tasks.create_task(server.serve([listener]))
            await page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/ops/flow")
            await expect(card(page, "Map")).to_contain_text("2 regions")
            await pings.send_many([ping(0), ping(1), ping(2), (None, HOSTILE, 0, 0)])
            await expect(card(page, "entries").locator(".value")).to_have_text(["1", "1"])
            await pings.send(ping(3))
            await expect(card(page, "entries").locator(".value")).to_have_text(["2", "1"])
            await expect(card(page, "Graph")).to_contain_text("5 rows read")
            for title in ("entries", "events", "Map"):
                await expect(card(page, title)).to_contain_text(HOSTILE)
            await expect(card(page, "rejected")).to_contain_text("<script>")

            await card(page, "Map").get_by_role("button", name="H3").click()
            await card(page, "Map").locator(".map").hover(position={"x": 280, "y": 200})
            tip = card(page, "Map").locator(".tip")
            await expect(tip).to_contain_text(re.compile(f"{re.escape(HOSTILE)}n1H3, resolution"))

            flow.sql("CREATE VIEW added AS SELECT ts, region_id, lon FROM events")
            flow.sql("CREATE VIEW tiny AS SELECT truck, 'x' k, if(lon > 1, 1e-9, 2.5) v FROM pings")
            flow.drop("entries")
            await pings.send_many([ping(4), ping(5)])
            await expect(card(page, "added").locator(".legend")).to_contain_text(HOSTILE)
            await card(page, "added").locator(".u-over").hover()
            await expect(card(page, "added").locator(".tip")).to_contain_text(HOSTILE)
            await expect(card(page, "tiny").locator("td.number")).to_have_text(["1.0e-9", "2.500"])
            await expect(card(page, "entries")).to_have_count(0)
            await expect(card(page, "Graph")).to_contain_text("added")
            await card(page, "Graph").get_by_text("added").hover()
            await expect(card(page, "Graph").locator(".tip")).to_contain_text("watermark lag")

            await page.emulate_media(color_scheme="dark")
            await expect(card(page, "Map")).to_have_attribute("data-theme", "dark")
            assert await page.evaluate("window.hacked") is None
            await page.goto("about:blank")
            server.should_exit = True


@pytest.fixture
async def lab(tmp_path):
    """The form of a notebook's URL in a JupyterLab that asks nothing of the outside."""
    token = secrets.token_hex()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        *("--port=0", f"--IdentityProvider.token={token}", f"--ServerApp.root_dir={tmp_path}"),
        *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LanguageServerManager.autodetect=False",
        stderr=asyncio.subprocess.PIPE,
    )
    log = await process.stderr.readuntil(b"Use Control-C")
    yield re.search(r"http://127.0.0.1:\d+/lab", log.decode())[0] + f"/tree/{{}}?token={token}"
    process.terminate()
    await process.communicate()


async def choose(page, menu, *items):
    await page.get_by_role("menuitem", name=menu, exact=True).click()
    for item in items:
        await page.get_by_role("menu").get_by_text(item, exact=True).click()


async def test_widgets_change_after_their_cells_have_returned(lab, page, tmp_path):
    """`page` comes last, so that it closes before its server does."""
    sources = [START, 'flow["entries"].plot()', 'flow.show_map(shade="entries")']
    sources += ["%%flowgraph\nCREATE VIEW later AS SELECT ts, region_id FROM events", "'returned'"]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = list(map(nbformat.v4.new_code_cell, sources))
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / "a.ipynb")

    await page.set_viewport_size({"width": 900, "height": 2400})
    await page.goto(lab.format("a.ipynb"))
    await expect(page.get_by_text("| Idle")).to_be_visible()
    for run in (1, 2):
        await choose(page, "Run", "Run All Cells")
        await expect(page.locator(".jp-OutputPrompt").last).to_have_text(f"[{5 * run}]:")
        await changes(card(page, "Graph").locator(".note"))
        await changes(card(page, "entries").locator(".value").first)
        await changes(card(page, "Map").locator(".ticker"))
        await changes(card(page, "later").locator(".note"))
    await expect(card(page, "later")).to_contain_text(HOSTILE)
    await expect(page.locator(".card")).to_have_count(4)
    await expect(page.locator("[class^=flowgraph-still]:visible")).to_have_count(0)
    assert await page.evaluate("window.hacked") is None

    await choose(page, "Settings", "Theme", "JupyterLab Dark")
    await expect(card(page, "Map")).to_have_attribute("data-theme", "dark")
    await page.keyboard.press("Control+s")
    while "image/svg+xml" not in (saved := (tmp_path / "a.ipynb").read_text()):
        await asyncio.sleep(0.1)
    assert "<table" in saved
