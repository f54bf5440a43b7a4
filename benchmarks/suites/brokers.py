"""W1 through each broker, beside what its bare client reads and decodes with msgspec."""

import asyncio

import msgspec

import flowgraph as fg
from benchmarks import bare_clients, servers, workloads
from benchmarks.contestants.rows import Agent
from benchmarks.harness import OURS, Bench, Goal, figure, report
from benchmarks.trial import Case, Rows, Trial, timed
from flowgraph.connectors.mqtt import client_id_of

BROKERS: dict[str, tuple[type[servers.Server], int]] = {
    "Redis Streams": (servers.Redis, 30),
    "NATS JetStream": (servers.Nats, 20),
    "MQTT": (servers.Mosquitto, 5),
}
"""Each with the seconds of the agents' reports that it carries."""
_TOPIC = "agents"
_REPEATS = 3
_W1 = """SELECT regionId, avg(speed) AS speed, count(*) AS n FROM stream(agent, 1000)
         WHERE on_road_flag GROUP BY regionId"""


def _bare(server: servers.Server, count: int, session: str) -> Trial:
    def work() -> Rows:
        decode, sizes = msgspec.json.Decoder(Agent).decode, list[int]()
        topic = session if server.scheme == "mqtt" else _TOPIC
        bare_clients.read(
            server, topic, count, lambda some: sizes.append(len([*map(decode, some)]))
        )
        return [(sum(sizes),)]

    return timed(work)


def _ours(server: servers.Server, count: int, group: str) -> Trial:
    """Messages arrive while a flow starts, so that is timed too."""
    flow = fg.Flow()
    flow.source("agent", f"{server.url}/{_TOPIC}", Agent, group=group, lateness="0s")
    view = flow.sql(_W1)

    async def work() -> Rows:
        async with flow:
            while flow.stats().sources["agent"].read < count:
                await asyncio.sleep(0.005)
        return [(sum(view.to_arrow()["n"].to_pylist()),)]

    return timed(lambda: asyncio.run(work()))


def through(kind: type[servers.Server], count: int) -> Trial:
    """Both read the same stored messages, in turns. The server runs in this process's network."""
    agents = workloads.agents(-(-count // workloads.AGENTS))[:count]
    runs = [f"run{number}" for number in range(_REPEATS)]
    with kind() as server:
        if isinstance(server, servers.Mosquitto):
            for session in (*runs, *(client_id_of(each, _TOPIC) for each in runs)):
                bare_clients.subscribe(server, _TOPIC, session)
        bare_clients.publish(server, _TOPIC, list(map(msgspec.json.encode, agents.to_pylist())))
        pairs = [(_ours(server, count, each), _bare(server, count, each)) for each in runs]
    ours, bare = (min(trials, key=lambda trial: trial.cost) for trials in zip(*pairs, strict=True))
    rates = {"ours": count / ours.cost, "bare": count / bare.cost}
    return Trial(
        ours.cost, [(*ours.answer[0], *bare.answer[0])], rates | {"share": bare.cost / ours.cost}
    )


def run(bench: Bench) -> None:
    cases, expected = {}, {}
    for label in bench.chosen(BROKERS):
        kind, seconds = BROKERS[label]
        count = bench.scale(seconds * workloads.AGENTS)
        cases[label] = Case(f"{__name__}:through", {"kind": kind, "count": count})
        on_road = workloads.agents(-(-count // workloads.AGENTS))["on_road_flag"][:count]
        expected[label] = [(int(on_road.to_numpy().sum()), count)]
    results = bench.race([OURS], cases, runs=1) if cases else {}
    bench.check(results, expected)
    report(
        "W1 through a broker / its bare client with msgspec, in thousand messages/s",
        results,
        lambda trial: f"{trial.figures['ours'] / 1e3:.0f} / {trial.figures['bare'] / 1e3:.0f}",
        [
            Goal(f"{label}, against its bare client", figure(results, OURS, label, "share"), 0.7)
            for label in cases
        ],
    )
