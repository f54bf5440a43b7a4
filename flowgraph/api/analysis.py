"""`explain(analyze=True)`: the graph that runs, with its estimates beside its measures."""

from flowgraph.core.errors import FlowStateError
from flowgraph.plan.cost.analysis import estimates
from flowgraph.plan.cost.statistics import Statistics
from flowgraph.plan.explain import Described, explain, numbered
from flowgraph.plan.graph import Query
from flowgraph.runtime.driver import Meter
from flowgraph.runtime.engine import Engine
from flowgraph.runtime.stats import Stats


def analysis(engine: Engine | None, stats: Stats, statistics: Statistics, format: str) -> str:
    if not (engine and (network := engine.conductor.network)):
        raise FlowStateError(
            "explain(analyze=True) shows what has been measured, and the flow has not run. "
            "Call it after flow.run_sync(), or while the flow runs."
        )
    graph, measured = network.job.graph, {each.id: each for each in stats.operators}
    expected, findings = estimates(graph, statistics), dict[int, Described]()
    for part, number in numbered(graph).items():
        if isinstance(part, Query):
            findings[number] = {"rules": graph.fired[part]}
        elif each := measured.get(number):
            most = driver.running.meter if (driver := network.drivers.get(part)) else Meter()
            findings[number] = {
                "estimated_rows": expected.get(part),
                "rows": each.rows_out,
                "seconds": each.seconds,
                "state_rows": max(each.state_rows, most.most_rows),
                "state_bytes": max(each.state_bytes, most.most_bytes),
            }
    return explain(graph, format, findings)
