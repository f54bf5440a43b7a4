"""Flows, views and maps as they change: in notebooks, and on a page."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flowgraph.live.cells import Cells

STATIC = Path(__file__).with_name("static")
"""Built from the sources in `web`."""


def notebook_cells() -> "Cells | None":
    """None unless this is a notebook's kernel. The first call gives that `%%flowgraph`."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if not hasattr(shell, "kernel"):
        return None
    from flowgraph.live.cells import Cells

    return Cells.of(shell)
