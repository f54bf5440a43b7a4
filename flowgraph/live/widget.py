"""The notebook's transport."""

import anywidget
import traitlets

from flowgraph.live import STATIC
from flowgraph.live.feed import Panel


class Widget(anywidget.AnyWidget):
    """Each feed's whole state is a trait, so a page that is opened later misses nothing."""

    feed0 = traitlets.Bytes().tag(sync=True)
    feed1 = traitlets.Bytes().tag(sync=True)
    feed2 = traitlets.Bytes().tag(sync=True)
    frame = traitlets.Int().tag(sync=True)
    still = traitlets.Unicode().tag(sync=True)
    """The class of the element that it hides."""

    def __init__(self, panel: Panel, still: str) -> None:
        self._esm = (STATIC / f"{panel.kind}.js").read_text("utf-8")
        super().__init__(still=still, **_traits(panel))
        self.answered = 0
        """The last frame that a browser has drawn."""
        self.on_msg(_note_answer)

    def send_frame(self, panel: Panel) -> None:
        if news := {key: new for key, new in _traits(panel).items() if getattr(self, key) != new}:
            with self.hold_sync():
                for key, new in news.items():
                    setattr(self, key, new)
                self.frame += 1


def _traits(panel: Panel) -> dict[str, bytes]:
    return {f"feed{number}": feed.json for number, feed in enumerate(panel.feeds)}


def _note_answer(widget: Widget, frame: int, _buffers: object) -> None:
    widget.answered = max(widget.answered, frame)
