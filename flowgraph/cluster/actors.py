"""Starting and ending actors. Those of a flow that has ended wait a while for the next one."""

import threading
from collections.abc import Sequence
from typing import Any

import ray

from flowgraph.cluster.worker import Worker

_IDLE_SECONDS = 60
_Actor = ray.remote(scheduling_strategy="SPREAD")(Worker)
_idle: dict[Any, threading.Timer] = {}
_lock = threading.Lock()


def recruit(count: int) -> list[Any]:
    with _lock:
        actors = [*_idle][:count]
        for each in actors:
            _idle.pop(each).cancel()
    return actors + [_Actor.remote() for _ in range(count - len(actors))]


def dismiss(actors: Sequence[Any]) -> None:
    with _lock:
        for each in actors:
            timer = _idle[each] = threading.Timer(_IDLE_SECONDS, _forget, [each])
            timer.daemon = True
            timer.start()


def kill(actors: Sequence[Any]) -> None:
    for each in actors:
        ray.kill(each)


def _forget(actor: Any) -> None:
    """Ray ends an actor to which nobody refers."""
    with _lock:
        _idle.pop(actor, None)
