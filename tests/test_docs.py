"""The manual's examples run and print what they say, it names all that is public, and links hold.

A page's blocks run in order, in one namespace, in a copy of docs/samples. The host of every URL in
them is replaced by a server that the test starts on loopback.
"""

import argparse
import ast
import asyncio
import inspect
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import ExitStack, closing
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import ModuleType

import pytest

import flowgraph as fg
from benchmarks import servers
from benchmarks.kafka_cluster import MockCluster
from flowgraph import cli
from flowgraph.cli.arguments import parser

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
NOT_RUN = (
    "make ",  # CI itself, and the benchmarks.
    "python -m benchmarks",
    "pytest ",
    "pip install",
    "--ui",  # It waits for Ctrl-C.
    "--engine ray",  # Ray runs only where there is no network.
)
"""Shell lines that hold one of these are left out. Flowgraph's arguments are still checked."""
IN_THE_PROCESS = {"count", "memory", "sqlite"}
SERVERS = {
    kind.scheme: kind for kind in (servers.Redis, servers.Nats, servers.Mosquitto, servers.Postgres)
}


def blocks(name):
    return re.findall(r"^```(python|sh|sql)\n(.*?)^```", PAGES[name].read_text(), re.S | re.M)


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204)
        self.end_headers()


@pytest.fixture
def on_loopback():
    """Rewrites the URLs in a text. A server starts when its scheme is first met."""

    @cache
    def serve(scheme):
        if scheme == "kafka":
            cluster = running.enter_context(closing(MockCluster()))
            for topic in ("trips", "hourly", "shop.customers"):
                cluster.create(topic, 1)
            return f"kafka://{cluster.address}"
        if scheme == "https":
            hook = running.enter_context(HTTPServer((servers.HOST, 0), Hook))
            threading.Thread(target=hook.serve_forever).start()
            running.callback(hook.shutdown)
            return f"http://{servers.HOST}:{hook.server_port}"
        if not SERVERS[scheme].find() and not os.environ.get("FLOWGRAPH_REQUIRE_SERVERS"):
            pytest.skip(f"{SERVERS[scheme].program} is not installed")
        return running.enter_context(SERVERS[scheme]()).url

    def replace(url):
        return url[0] if url[1] in IN_THE_PROCESS else serve(url[1])

    with ExitStack() as running:
        yield lambda text: re.sub(r"(\w+)://[^/\s\"']*", replace, text)


@pytest.fixture
def samples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "docs" / "samples", tmp_path, dirs_exist_ok=True)
    for folder in ("docs", "examples", "flowgraph"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("NO_PROXY", servers.HOST)


def run_python(block, names, loop):
    """It may await at the top level, as in a notebook. Tests that it defines are run too."""
    code = compile(block, "<example>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if inspect.iscoroutine(outcome := eval(code, names)):
        loop.run(outcome)
    for test in re.findall(r"^async def (test_\w+)", block, re.M):
        loop.run(names[test]())


def run_shell(block):
    """A plain `flowgraph` command runs in this process, which saves loading the kernels again."""
    for line in block.replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if any(each in line for each in NOT_RUN):
            assert program != "flowgraph" or parser().parse_args(arguments)
        elif program == "flowgraph":
            assert cli.main(arguments) == 0, line
        else:
            subprocess.run(["bash", "-o", "pipefail", "-c", line], check=True)


def run_sql(block):
    if block.startswith("-- In your database"):
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute(block)
        return
    flow = fg.Flow()
    flow.source("pings", "trucks.csv")
    flow.source("towns", "towns.geojson")
    flow.source("orders", "orders.csv")
    view = flow.sql(block)
    flow.run_sync()
    assert view.count and not flow.rejected.count and not flow.errors.count


async def finish(flow):
    """An example may only define its flow, or leave it running."""
    if flow.stats().status == "new":
        await flow.start()
    await flow.stop()


@pytest.mark.parametrize("page", [name for name in PAGES if blocks(name)])
def test_examples_run_and_print_what_they_say(page, samples, on_loopback, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
    with asyncio.Runner() as loop:
        for language, block in blocks(page):
            capsys.readouterr()
            if language == "sql":
                run_sql(block)
            elif language == "sh":
                run_shell(on_loopback(block))
            else:
                run_python(on_loopback(block), vars(module), loop)
                said = re.findall(r"print\(.*\)  # (.*)", block)
                assert capsys.readouterr().out.splitlines() == said
        flow = vars(module).get("flow")
        if flow and flow.stats().status != "ended":
            loop.run(finish(flow))


def flags(command):
    for action in command._actions:
        yield from (each for each in action.option_strings if each.startswith("--"))
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from (name, *flags(inner))


def public(kind):
    return [name for name in dir(kind) if not name.startswith("_")]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("api.md", [*fg.__all__, *inspect.signature(fg.Flow).parameters, *public(fg.Flow)]),
        ("cli.md", list(flags(parser()))),
        ("benchmarks.md", [each.stem for each in ROOT.glob("benchmarks/suites/[!_]*.py")]),
        ("README.md", [f"docs/{name}" for name in PAGES if name != "README.md"]),
    ],
    ids=["api", "commands", "suites", "pages"],
)
def test_the_reference_is_complete(page, names):
    marked = " ".join(re.findall(r"```.*?```|`[^`]*`|\]\([^)]*", PAGES[page].read_text(), re.S))
    assert set(names) - set(re.findall(r"docs/[\w.-]+|[\w-]+", marked)) == set()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {"", *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)}


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
