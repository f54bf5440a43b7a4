import asyncio
import contextvars
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
from nbclient import NotebookClient

import flowgraph as fg
from flowgraph.live import notebook as transport
from flowgraph.live.cells import _retire
from flowgraph.live.widget import Widget

EXAMPLES = Path(__file__).parents[2] / "examples"
SHOWN = {
    "1_traffic": ["on_road_flag", 'alt="Lines"', "<th>traveledTime</th>"],
    "2_trucks_and_towns": [
        "<td>enter</td>",
        "84 regions",
        "shaded by inflow",
        "km  crosses  Leganés",
        'alt="Bars"',
    ],
    "3_running_stream": ["<td>coffee</td>", "<td>favourites</td>", "SourceStats(accepted="],
}
START = """
import asyncio, gc, weakref
import flowgraph as fg

async def count():
    for n in range(10**6):
        yield {"n": n}
        await asyncio.sleep(0.002)

flow = fg.Flow()
flow.source("numbers", count(), {"n": int})
flow.sql("CREATE VIEW total AS SELECT count(*) AS n FROM numbers")
await flow.start()
made = [*globals().get("made", []), weakref.ref(flow)]
flow["total"]
"""
LEFT = """
await asyncio.sleep(0.5)
gc.collect()
names = [task.get_name() for task in asyncio.all_tasks() - earlier]
print([bool(each()) for each in made], names.count("flowgraph"), names.count("flowgraph widget"))
"""
KEEP = """
import asyncio
import flowgraph as fg
from flowgraph.live import cells

written, started = [], {}

async def write(row):
    await asyncio.sleep(0.01 if row.n >= 0 else 3600)
    written.append(row.n)

async def launch(name, values=(), **options):
    flow = fg.Flow(**options)
    numbers = flow.input("numbers", {"n": int})
    flow.sink(flow.sql("FROM numbers"), write)
    await flow.start()
    started.setdefault(name, []).append(flow)
    await numbers.send_many([(n,) for n in values])
    return flow

def report(name):
    print(*(each.stats().status for each in started[name]))
"""


@pytest.fixture(scope="module")
def kernel(own_jupyter):
    """One for all, since it is slow to start."""
    client = NotebookClient(nbformat.v4.new_notebook(), resources={"metadata": {"path": EXAMPLES}})
    with client.setup_kernel():
        yield client


def notebook_of(*sources):
    return nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, sources)])


def execute(kernel, notebook):
    """The text of each code cell's outputs. It starts with no variables."""
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    kernel.nb = notebook
    kernel.execute(cleanup_kc=False)
    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    assert not [each for cell in outputs for each in cell if each.get("name") == "stderr"]
    return [
        "".join(e.get("text") or " ".join(map(str, e.data.values())) for e in cell)
        for cell in outputs
    ]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_tutorial_runs_and_leaves_stills(kernel, path):
    notebook = nbformat.read(path, 4)
    notebook.cells.append(nbformat.v4.new_code_cell("await flow.stop()\nawait asyncio.sleep(0.6)"))
    text = "".join(execute(kernel, notebook))
    assert "cannot be shown" not in text
    for each in SHOWN[path.stem]:
        assert each in text


def test_running_a_cell_again_replaces_what_it_made(kernel):
    add = "%%flowgraph\nSELECT n FROM numbers; CREATE VIEW most AS SELECT max(n) FROM numbers"
    again = "await flow.start()\nprint(*flow.views)"
    first = "import asyncio\nearlier = asyncio.all_tasks()"
    notebook = notebook_of(first, START, START, START + "# Edited", LEFT, add, add, again)
    *_, left, _, _, views = execute(kernel, notebook)
    assert left == "[False, False, True] 1 1\n"
    assert len(views.split()) == 3


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_replaced_flow_flushes_its_sinks_and_frees_its_checkpoint(
    kernel, has_checkpoint, tmp_path
):
    folder = str(tmp_path) if has_checkpoint else None
    cell = f"flow = await launch('a', range(20), checkpoint={folder!r})"
    last = "await flow.stop()\nprint(written)"
    assert execute(kernel, notebook_of(KEEP, cell, cell, last))[-1] == f"{[*range(20)] * 2}\n"


def test_a_replaced_flow_that_is_stuck_is_cancelled_with_a_warning(kernel):
    setup = """
        import logging, sys
        patience, cells.PATIENCE_SECONDS = cells.PATIENCE_SECONDS, 0.1
        logging.getLogger("flowgraph").addHandler(handler := logging.StreamHandler(sys.stdout))
        values = [[], [-1]]
    """
    cell = "flow = await launch('a', values.pop())"
    last = """
        cells.PATIENCE_SECONDS = patience
        logging.getLogger("flowgraph").removeHandler(handler)
        report('a')
    """
    *_, said, left = execute(kernel, notebook_of(KEEP, setup, cell, cell, last))
    assert "its sinks may lack rows" in said
    assert left == "ended running\n"


@pytest.mark.parametrize("has_checkpoint", [False, True])
async def test_a_replaced_flow_does_not_read_on_through_its_files(has_checkpoint, tmp_path):
    (path := tmp_path / "days.csv").write_text("ts,n\n2025-01-01 00:00,1\n2025-02-01 00:00,2\n")
    flow = fg.Flow(checkpoint=tmp_path / "state" if has_checkpoint else None)
    flow.source("days", path, replay="1x", lateness="0s")
    view = flow.sql("FROM days")
    await flow.start()
    while not view.count:
        await asyncio.sleep(0.01)
    await _retire(flow)
    assert (flow.stats().status, view.count) == ("ended", 1)


def test_flows_that_are_put_aside_run_on(kernel):
    loop = """
        for _ in range(2):
            flow = fg.Flow()
            started.setdefault('loop', []).append(flow)
            await flow.start()
    """
    pair = "await asyncio.gather(launch('pair'), launch('pair'));"
    one, listed = "one = await launch('one')", "two = await launch('listed')"
    sources = [loop, pair, pair, one, "kept = one", one, listed, "flows = {'a': two}", listed]
    last = "for name in started:\n    report(name)"
    assert execute(kernel, notebook_of(KEEP, *sources, last))[-1].splitlines() == [
        "running running",
        "ended ended running running",
        *["running running"] * 2,
    ]


async def test_frames_stop_until_a_browser_answers(monkeypatch):
    monkeypatch.setattr(transport, "FRAME_SECONDS", 0)
    monkeypatch.setattr(transport, "still", str)
    feed = SimpleNamespace(json=b"0", poll=lambda: setattr(feed, "json", feed.json + b"0"))
    panel = SimpleNamespace(kind="table", feeds=[feed], is_over=False)
    cells = SimpleNamespace(is_busy=False, context=contextvars.Context())
    widget, picture = Widget(panel, "still"), SimpleNamespace(update=lambda *_, raw: None)
    pump = asyncio.create_task(transport._pump(panel, widget, picture, cells))
    for answer, frames in ((0, 30), (10, 40), (40, 70)):
        widget._handle_custom_msg(answer, [])
        for _ in range(200):
            await asyncio.sleep(0)
        assert widget.frame == frames
    pump.cancel()
    widget.close()
