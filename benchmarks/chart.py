"""Draws docs/images/speed.svg from the tables of docs/speed.md.

python -m benchmarks.chart
"""

import re
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.harness import OURS

DOCS = Path(__file__).parents[1] / "docs"
PANELS = {
    "W1 memory": "Windowed group-by, from memory",
    "W2 memory": "Top-k and join, from memory",
    "Crossings, whole": "Border crossings, whole",
    "W1 JSON Lines": "Windowed group-by, from JSON Lines",
    "W2 JSON Lines": "Top-k and join, from JSON Lines",
    "Crossings, by 1,000": "Border crossings, by 1,000 pings",
}
"""The heading of each column that is drawn, and its title."""
BATCH = "duckdb"
COLOURS = {OURS: "#1f6feb", BATCH: "#d8dee4"}


def rates(page: str, heading: str) -> dict[str, float]:
    """Each contestant's figure, in the first table that has this column."""
    for table in re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE):
        header, _, *rows = (
            [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()
        )
        if heading in header:
            cells = {row[0]: row[header.index(heading)].replace(",", "") for row in rows}
            return {name: float(cell) for name, cell in cells.items() if cell[:1].isdigit()}
    raise SystemExit(f"No table of docs/speed.md has a column {heading!r}: see PANELS.")


def draw(axes: Axes, title: str, figures: dict[str, float], room: int) -> None:
    names = sorted(figures, key=figures.__getitem__)
    bars = axes.barh(
        [f"{name} (batch)" if name == BATCH else name for name in names],
        [figures[name] for name in names],
        color=[COLOURS.get(name, "#8c959f") for name in names],
    )
    axes.bar_label(bars, fmt="%.3g", padding=3)
    axes.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    axes.set(xticks=[], xmargin=0.18, ylim=(len(names) - room - 0.5, len(names) - 0.5))
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    page = (DOCS / "speed.md").read_text()
    figure = Figure(figsize=(12, 5.5), layout="constrained")
    figure.suptitle("Million rows a second: longer is faster, and each panel has its own scale")
    panels = {title: rates(page, heading) for heading, title in PANELS.items()}
    for place, (title, figures) in enumerate(panels.items(), 1):
        draw(figure.add_subplot(2, 3, place), title, figures, max(map(len, panels.values())))
    with rc_context({"svg.hashsalt": OURS}):  # So that equal figures give an equal file.
        figure.savefig(DOCS / "images" / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
