"""A flow's operators, with the rates that follow from their counters."""

import json
from collections import deque
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from flowgraph.live.feed import Feed, Look, Panel, State
from flowgraph.live.reading import spelled
from flowgraph.runtime.stats import OperatorStats, Stats

if TYPE_CHECKING:
    from flowgraph.api import Flow

_RATE_SECONDS = 2


def graph(flow: "Flow") -> Panel:
    past: deque[tuple[float, Stats]] = deque()

    def look() -> Look:
        now, stats = monotonic(), flow.stats()
        if stats.status == "new":
            return Look([each._query for each in flow.views.values()], partial(_planned, flow))
        if past and _shape(past[-1][1]) != _shape(stats):  # The same id is another operator now.
            past.clear()
        past.append((now, stats))
        while len(past) > 2 and past[1][0] < now - _RATE_SECONDS:
            past.popleft()
        then, before = past[0]
        per_second = 1 / (now - then) if now > then and stats.status == "running" else 0
        return Look(now, partial(_state, stats, before, per_second, flow.errors.count))

    return Panel("graph", (Feed(look),), flow._run)


def _planned(flow: "Flow") -> State:
    nodes = json.loads(flow.explain("json"))["nodes"]
    idle = [OperatorStats(e["id"], e["kind"], e["detail"], e["inputs"]) for e in nodes]
    stats = replace(flow.stats(), operators=idle)
    return _state(stats, stats, 0, 0)


def _shape(stats: Stats) -> list[object]:
    return [(each.id, each.kind, each.detail) for each in stats.operators]


def _state(stats: Stats, before: Stats, per_second: float, errors: int) -> State:
    nodes = [
        {
            "id": now.id,
            "kind": now.kind,
            "detail": spelled(now.detail),
            "inputs": now.inputs,
            "rows": _rows(now.kind, now.rows_in, now.rows_out),
            "rate": per_second
            * _rows(now.kind, now.rows_in - then.rows_in, now.rows_out - then.rows_out),
            "busy": per_second * (now.seconds - then.seconds),
            "queue": now.queue_fill,
            "stateRows": now.state_rows,
            "stateBytes": now.state_bytes,
            "lag": now.lag,
        }
        for now, then in zip(stats.operators, before.operators, strict=True)
    ]
    read, read_before = (sum(each.read for each in of.sources.values()) for of in (stats, before))
    links = {name: each.link for name, each in stats.sources.items()} | dict(stats.sinks)
    outages = [f"{name}: {link.error}" for name, link in links.items() if link and link.error]
    return {
        "kind": "graph",
        "status": stats.status,
        "alerts": [spelled(each) for each in (stats.error, *outages) if each],
        "read": read,
        "rate": per_second * (read - read_before),
        "rejected": sum(each.rejected for each in stats.sources.values()),
        "errors": errors,
        "stateBytes": stats.state_bytes,
        "checkpointAge": stats.checkpoint and stats.checkpoint.age,
        "nodes": nodes,
    }


def _rows(kind: str, rows_in: int, rows_out: int) -> int:
    return rows_in if kind == "view" else rows_out
