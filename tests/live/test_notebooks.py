import asyncio
import contextvars
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
from nbclient import NotebookClient

from flowgraph.live import notebook as transport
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
names = [task.get_name() for task in asyncio.all_tasks()]
print([bool(each()) for each in made], names.count("flowgraph"), names.count("flowgraph widget"))
"""


def execute(notebook):
    """The text of each code cell's outputs."""
    NotebookClient(notebook, resources={"metadata": {"path": EXAMPLES}}).execute()
    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    assert not [each for cell in outputs for each in cell if each.get("name") == "stderr"]
    return [
        "".join(e.get("text") or " ".join(map(str, e.data.values())) for e in cell)
        for cell in outputs
    ]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_tutorial_runs_and_leaves_stills(path):
    notebook = nbformat.read(path, 4)
    notebook.cells.append(nbformat.v4.new_code_cell("await flow.stop()\nawait asyncio.sleep(0.6)"))
    text = "".join(execute(notebook))
    assert "cannot be shown" not in text
    for each in SHOWN[path.stem]:
        assert each in text


def test_running_a_cell_again_replaces_what_it_made():
    add = "%%flowgraph\nSELECT n FROM numbers; CREATE VIEW most AS SELECT max(n) FROM numbers"
    again = "await flow.start()\nprint(*flow.views)"
    cells = map(
        nbformat.v4.new_code_cell, [START, START, START + "# Edited", LEFT, add, add, again]
    )
    *_, left, _, _, views = execute(nbformat.v4.new_notebook(cells=list(cells)))
    assert left == "[False, False, True] 1 1\n"
    assert len(views.split()) == 3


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
