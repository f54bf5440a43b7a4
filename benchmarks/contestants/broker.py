"""A Kafka topic of agents, keyed by region, within the contestant's own network namespace."""

import functools
import subprocess
from pathlib import Path

_servers: list[subprocess.Popen[str]] = []
"""Each ends when this process does, and so closes its standard input."""


@functools.cache
def address_of(path: Path, python: str) -> str:
    command = [python, "-m", "benchmarks.kafka_cluster", str(path)]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    _servers.append(server)
    assert server.stdout is not None
    return server.stdout.readline().strip()
