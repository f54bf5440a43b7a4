"""The shared graph, for people and for tools."""

import json
import re
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

from flowgraph.core.errors import PlanError, suggest
from flowgraph.plan.exchanges import exchanges, is_summarized
from flowgraph.plan.graph import Graph, Query
from flowgraph.plan.node import Node, listed, walk
from flowgraph.plan.rowwise import Filter, Scan

Described = dict[str, Any]


def explain(
    graph: Graph,
    format: str,
    analysis: Mapping[int, Described] | None = None,
    sharded: bool = False,
) -> str:
    """`analysis` has further fields for each id: what was estimated, and what was measured."""
    writers = {"text": _text, "mermaid": _mermaid, "json": _json}
    if format not in writers:
        raise PlanError(f"explain has no format {format}. {suggest(format, writers)}")
    entries, more = _describe(graph), analysis or {}
    entries = _with_exchanges(entries, graph) if sharded else entries
    return writers[format]([each | more.get(each["id"], {}) for each in entries])


def numbered(graph: Graph) -> dict[Node | Query, int]:
    """The id of each operator, with each view right after the operator that it shows."""
    views: dict[Node, list[Query]] = {}
    for query, node in graph.ends.items():
        views.setdefault(node, []).append(query)
    parts = [each for node in graph.nodes for each in (node, *views.get(node, ()))]
    sizes = (len(each.conditions) if isinstance(each, Filter) else 1 for each in parts)
    return dict(zip(parts, accumulate(sizes), strict=True))


def _describe(graph: Graph) -> list[Described]:
    ids = numbered(graph)

    def entry(part: Node | Query) -> Described:
        if isinstance(part, Query):
            head, edges = ("view", part.name), [(graph.ends[part], listed(part.names))]
            more: Described = {"emits": _emits(part, graph), "notes": list(part.notes)}
        else:
            head = part.kind, part.detail
            edges = [(each, part.edge(port)) for port, each in enumerate(part.inputs)]
            more = {"unbounded": _unbounded(part, graph)}
        inputs, labels = [ids[node] for node, _ in edges], [label for _, label in edges]
        described = {"id": ids[part], "kind": head[0], "detail": head[1], "inputs": inputs}
        return described | {"edges": labels} | more

    return [each for part in ids for each in _by_condition(part, entry(part))]


def _with_exchanges(entries: list[Described], graph: Graph) -> list[Described]:
    """They are numbered after all else, so that an operator's id does not depend on the workers."""
    ids, by_id = numbered(graph), {each["id"]: each for each in entries}
    before: dict[int, list[Described]] = {}
    for own, ((node, port), keys) in enumerate(exchanges(graph.nodes).items(), len(entries) + 1):
        inputs, detail = by_id[ids[node]]["inputs"], f"by {listed(keys)}"
        detail += ", after a partial aggregate" * is_summarized(node)
        entry = {"id": own, "kind": "exchange", "detail": detail, "inputs": [inputs[port]]}
        before.setdefault(ids[node], []).append(entry | {"edges": [""], "unbounded": False})
        inputs[port] = own
    return [each for entry in entries for each in (*before.get(entry["id"], ()), entry)]


def _by_condition(part: Node | Query, entry: Described) -> list[Described]:
    """A filter is shown a condition at a time, though it chooses their order as it runs."""
    if not isinstance(part, Filter):
        return [entry]
    ids = [*entry["inputs"], *range(entry["id"] - len(part.conditions) + 1, entry["id"] + 1)]
    return [
        entry | {"id": own, "detail": text, "inputs": [below], "edges": [text]}
        for (below, own), text in zip(pairwise(ids), map(str, part.conditions), strict=True)
    ]


def _unclocked(node: Node) -> list[str]:
    """The finite sources under a node that may lie in any order, and so are read to their end."""
    origins = (each.origin for each in walk([node], by_clock=True) if isinstance(each, Scan))
    return [
        each.name for each in origins if each.finite and each.lateness is None and not each.replay
    ]


def _unbounded(node: Node, graph: Graph) -> bool:
    return node.unbounded or bool(node.waits_for and _unclocked(node))


def _emits(query: Query, graph: Graph) -> str:
    waiting = [each for each in walk([graph.ends[query]], by_clock=True) if each.waits_for]
    if not waiting:
        return "at once" if query.grows else "at every change, revising earlier rows"
    when = f"when its {waiting[-1].waits_for} is complete"
    if files := _unclocked(waiting[-1]):
        when += f" (at the latest at the end of {listed(files)}, which has no lateness)"
    return when if query.grows else f"{when}, revising earlier rows"


def _json(entries: list[Described]) -> str:
    return json.dumps({"nodes": entries}, indent=2, ensure_ascii=False)


def _title(entry: Described) -> str:
    return f"{entry['kind']} {entry['detail']}".strip() + " [unbounded state]" * bool(
        entry.get("unbounded")
    )


def _findings(entry: Described) -> list[str]:
    lines = []
    if "rows" in entry:
        estimate = "?" if entry["estimated_rows"] is None else f"{entry['estimated_rows']:,}"
        line = f"rows {entry['rows']:,} (estimated {estimate})"
        line += f", {entry['seconds'] * 1e3:,.1f} ms" * bool(entry["inputs"])
        state = (
            f", state up to {entry['state_rows']:,} rows in {entry['state_bytes'] / 1e6:,.2f} MB"
        )
        lines.append(line + state * bool(entry["state_bytes"]))
    if "rules" in entry:
        lines.append(f"rules fired: {listed(entry['rules']) or 'none'}")
    return lines


def _text(entries: list[Described]) -> str:
    lines = []
    for entry in entries:
        lines.append(f"#{entry['id']:<3} {_title(entry)}")
        edges = zip(entry["inputs"], entry["edges"], strict=True)
        below = [
            f"<- #{source}" + f" ({label})" * (label not in ("", entry["detail"]))
            for source, label in edges
        ]
        below += [f"emits {entry['emits']}"] if "emits" in entry else []
        below += [f"note: {note}" for note in entry.get("notes", ())]
        lines += [f"       {line}" for line in (*below, *_findings(entry))]
    return "\n".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line) for line in lines)


def _mermaid(entries: list[Described]) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r"[^\w ,.:=*+/()'!\[\]-]", lambda m: f"#{ord(m[0])};", text) + '"'

    lines = ["flowchart TD"]
    for entry in entries:
        shape = {"source": "[({})]", "view": "([{}])"}.get(entry["kind"], "[{}]")
        title = ": ".join([_title(entry), *_findings(entry)])
        lines.append(f"  n{entry['id']}{shape.format(quoted(title))}")
        for source, label in zip(entry["inputs"], entry["edges"], strict=True):
            arrow = f"-->|{quoted(label)}|" if label else "-->"
            lines.append(f"  n{source} {arrow} n{entry['id']}")
    return "\n".join(lines)
