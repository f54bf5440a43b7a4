"""`flow.stats()` for Prometheus."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from flowgraph.live.reading import spelled

if TYPE_CHECKING:
    from flowgraph.api import Stats

_OF_OPERATORS = {
    "rows_in": ("rows_in_total", "Rows that it has taken."),
    "rows_out": ("rows_out_total", "Rows that it has emitted."),
    "seconds": ("seconds_total", "Time that it has worked."),
    "queue_fill": ("queue_fill_ratio", "How full its input channels are."),
    "state_rows": ("state_rows", "Keys and rows that it holds."),
    "state_bytes": ("state_bytes", "Memory that it holds."),
    "lag": ("lag_seconds", "How far its watermark is behind that of its sources."),
}
_OF_SOURCES = {
    "accepted": ("accepted_rows_total", "Rows that it has accepted."),
    "rejected": ("rejected_rows_total", "Rows that it has rejected."),
    "progress": ("progress_ratio", "The share of a finite source that has been read."),
}
_OF_CHECKPOINTS = {
    "count": ("writes_total", "Checkpoints written."),
    "bytes": ("bytes", "The size of the last checkpoint."),
    "seconds": ("duration_seconds", "How long the last checkpoint took."),
    "age": ("age_seconds", "The time since the last checkpoint."),
}


@dataclass(frozen=True)
class Figures(Collector):
    stats: "Stats"
    errors: int

    def collect(self) -> Iterator[Metric]:
        stats = self.stats
        yield _family("up", "Whether the flow is running.", [({}, stats.status == "running")])
        yield _family("errors_total", "Rows that failed in a view.", [({}, self.errors)])
        yield _family("state_rows", "Keys and rows of all operators.", [({}, stats.state_rows)])
        yield _family("state_bytes", "Memory of all operators.", [({}, stats.state_bytes)])
        operators = [
            ({"id": str(each.id), "kind": each.kind, "detail": each.detail}, each)
            for each in stats.operators
        ]
        sources = [({"source": name}, each) for name, each in stats.sources.items()]
        for prefix, figures, owners in (
            ("operator", _OF_OPERATORS, operators),
            ("source", _OF_SOURCES, sources),
            ("checkpoint", _OF_CHECKPOINTS, [({}, stats.checkpoint)] if stats.checkpoint else []),
        ):
            for field, (name, meaning) in figures.items():
                samples = [(labels, getattr(each, field)) for labels, each in owners]
                yield _family(f"{prefix}_{name}", meaning, samples)
        marks = [(labels, each.watermark and each.watermark / 1e6) for labels, each in operators]
        yield _family("operator_watermark_seconds", "Its watermark, from the epoch.", marks)
        links = [(labels, each.link) for labels, each in sources]
        links += [({"sink": url}, link) for url, link in stats.sinks.items()]
        ups = [(labels, link.error is None) for labels, link in links if link]
        yield _family("connection_up", "Whether a source or a sink is connected.", ups)


def _family(
    name: str, meaning: str, samples: Iterable[tuple[Mapping[str, str], float | None]]
) -> Metric:
    name = f"flowgraph_{name}"
    family = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(name, meaning)
    for labels, value in samples:
        if value is not None:
            family.add_sample(name, {key: spelled(text) for key, text in labels.items()}, value)
    return family
