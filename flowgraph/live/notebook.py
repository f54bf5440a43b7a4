"""A panel in a notebook: a widget, and a still that shows wherever the widget does not."""

import asyncio
import uuid
from importlib.util import find_spec
from time import monotonic, thread_time
from typing import TYPE_CHECKING, Any

from IPython.display import DisplayHandle, display

from flowgraph.live import notebook_cells
from flowgraph.live.cells import Cells
from flowgraph.live.feed import FRAME_SECONDS, Panel
from flowgraph.live.still import still

if TYPE_CHECKING:
    from flowgraph.live.widget import Widget

_UNANSWERED_FRAMES = 30
_UNANSWERED_WHILE_BUSY = 3000
"""A kernel may not hear from the browser while a cell runs."""
_STILL_SECONDS, _STILL_SHARE = 1, 0.005


def show(panel: Panel, text: str) -> None:
    for feed in panel.feeds:
        feed.refresh()
    if not (cells := notebook_cells()) or not find_spec("anywidget"):
        hint = "<p>To see this live, use Jupyter with flowgraph's notebook extra.</p>"
        _display({"text/html": still(panel) + hint, "text/plain": text})
        return
    from flowgraph.live.widget import Widget

    widget = Widget(panel, f"flowgraph-still-{uuid.uuid4().hex}")
    shown = {"version_major": 2, "version_minor": 1, "model_id": widget.model_id}
    _display({"application/vnd.jupyter.widget-view+json": shown, "text/plain": ""})
    picture = _display(_still(panel, widget), display_id=True)
    pump = asyncio.create_task(_pump(panel, widget, picture, cells), name="flowgraph widget")
    cells.until_run_again(widget, pump)


def _display(bundle: dict[str, Any], **options: Any) -> Any:
    return display(bundle, raw=True, **options)  # type: ignore[no-untyped-call]


def _still(panel: Panel, widget: "Widget") -> dict[str, str]:
    # Without its kernel, JupyterLab would say that the widget above is missing.
    missing = f".jp-OutputArea-child:has(+ * .{widget.still}) > .jupyter-widgets:not(:has(*))"
    style = f"<style>{missing} {{ display: none }}</style>"
    html = f'<div class="{widget.still}">{style}{still(panel)}</div>'
    return {"text/html": html, "text/plain": f"<{panel.kind}>"}


async def _pump(panel: Panel, widget: "Widget", picture: DisplayHandle, cells: Cells) -> None:
    """Send frames while a browser answers. Jupyter would keep those that nobody reads."""
    still_due, still_frame, is_over = 0.0, widget.frame, False
    while not is_over:
        await asyncio.sleep(FRAME_SECONDS)
        allowed = _UNANSWERED_WHILE_BUSY if cells.is_busy else _UNANSWERED_FRAMES
        if is_over := panel.is_over:
            for feed in panel.feeds:
                await feed.catch_up()
            widget.send_frame(panel)
        elif widget.frame - widget.answered < allowed:
            for feed in panel.feeds:
                feed.poll()
            widget.send_frame(panel)
        if widget.frame > still_frame and (is_over or monotonic() > still_due):
            started, still_frame = thread_time(), widget.frame
            cells.context.copy().run(picture.update, _still(panel, widget), raw=True)
            still_due = monotonic() + max(_STILL_SECONDS, (thread_time() - started) / _STILL_SHARE)
