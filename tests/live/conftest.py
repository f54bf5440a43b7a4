import os
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.async_api import async_playwright, expect


@pytest.fixture(autouse=True, scope="module")
def own_jupyter(tmp_path_factory):
    """No test reads or writes the user's settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name)))
        yield


@pytest.fixture
async def page():
    """A browser's page, which must log no error and ask for nothing beyond loopback."""
    if not (chromium := shutil.which("chromium")):
        stop = pytest.fail if os.environ.get("FLOWGRAPH_REQUIRE_SERVERS") else pytest.skip
        stop("install chromium")
    expect.set_options(timeout=60_000)
    errors, urls = [], []
    async with async_playwright() as playwright:
        # A GPU that is emulated costs more than none.
        browser = await playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = await browser.new_page(viewport={"width": 1400, "height": 2400})
        page.on("console", lambda said: said.type == "error" and errors.append(said.text))
        page.on("pageerror", lambda error: errors.append(error.stack))
        for kind in ("request", "websocket"):
            page.on(kind, lambda asked: urls.append(urlsplit(asked.url)))
        page.set_default_timeout(60_000)
        yield page
        await browser.close()
    assert not errors
    assert {each.hostname for each in urls if each.scheme not in ("blob", "data")} == {"127.0.0.1"}
