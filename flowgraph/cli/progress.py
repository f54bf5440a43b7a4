"""How a run is going, and how it went."""

import re
from collections import Counter, defaultdict

from rich.console import RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from flowgraph.api import Flow, View
from flowgraph.cli.tables import shown_rows
from flowgraph.core.text import counted, inert

_SAMPLE = 10_000
_KINDS_SHOWN = 5
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|-?\b\d[\w.:+-]*( (us|ms|s|min|h|d)\b)?""")


def bars(flow: Flow) -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    for name, source in flow.stats().sources.items():
        share = source.progress
        grid.add_row(
            Text(inert(name), "bold"),
            ProgressBar(None if share is None else 1, share or 0, width=24),
            "" if share is None else f"{share:4.0%}",
            counted(source.read, "row"),
            Text(f"{source.rejected:,} rejected" if source.rejected else "", "yellow"),
        )
    return grid


def totals(flow: Flow, outcome: str, seconds: float) -> Text:
    sources = flow.stats().sources.values()
    read = counted(sum(each.read for each in sources), "row")
    accepted, rejected = (sum(getattr(s, n) for s in sources) for n in ("accepted", "rejected"))
    return Text.assemble(
        (outcome, "bold"),
        f" in {seconds:.1f} s: {read} read, {accepted:,} accepted, {rejected:,} rejected.",
    )


def reasons(left_out: View, what: str, where: str) -> Text:
    """The commonest reasons in `flow.rejected` or `flow.errors`, each by one of its rows."""
    rows = shown_rows(left_out, _SAMPLE)
    kinds = defaultdict[tuple[str, str], list[str]](list)
    for origin, *position, reason, _content in rows:
        example = f"{', '.join([origin, *position])}: {reason}"
        kinds[origin, _PARTICULARS.sub("", reason)].append(example)
    counts = Counter({examples[0]: len(examples) for examples in kinds.values()})

    among = f" among the last {len(rows):,}" if len(rows) < left_out.count else ""
    text = Text(f"{counted(left_out.count, 'row')} {what}. The commonest reasons{among}:", "yellow")
    for example, count in counts.most_common(_KINDS_SHOWN):
        text.append(f"\n{count:>8,}  {'like ' if count > 1 else ''}{inert(example)}", "default")
    return text.append(f"\n{inert(where)}", "default")
