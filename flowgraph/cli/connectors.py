"""`flowgraph connectors`: the URL schemes that are installed, with their options."""

from argparse import Namespace
from collections.abc import Iterator

from flowgraph.cli.ending import Status
from flowgraph.connectors import connector_for, schemes
from flowgraph.connectors.options import FLOW_OPTIONS
from flowgraph.core.text import inert


def main(args: Namespace) -> Status:
    chosen = args.scheme and args.scheme.lower().removesuffix("://")
    if chosen:
        connector_for(chosen)  # Says so if there is none.
    for scheme in [chosen] if chosen else schemes():
        print(*map(inert, _described(scheme)), "", sep="\n")
    print(f"Every source also takes: {', '.join(FLOW_OPTIONS)}, batch_size.")
    print("Every sink also takes: mode, delivery.")
    return Status.CLEAN


def _described(scheme: str) -> Iterator[str]:
    try:
        connector = connector_for(scheme)
    except Exception as error:  # One broken plugin must not hide the others.
        yield from (scheme, f"  cannot be loaded: {error}")
        return
    yield scheme
    yield from (f"  {line}" for line in (connector.summary, connector.missing) if line)
    delivery = "exactly once with a checkpoint" if connector.exactly_once else "at least once"
    for role, make, options in (
        ("source", connector.source, connector.source_options),
        (f"sink, {delivery}", connector.sink, connector.sink_options),
    ):
        if make:
            yield f"  as a {role}{':' * bool(options)}"
            yield from (f"    {name:<14} {meaning}" for name, meaning in options.items())
