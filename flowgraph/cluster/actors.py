"""Starting and ending actors. Those of a flow that has ended wait a while for the next one."""

import threading
from collections.abc import Sequence
from typing import Any

import ray

from flowgraph.cluster.worker import Worker

_IDLE_SECONDS = 60
_Actor = ray.remote(scheduling_strategy="SPREAD")(Worker)
_idle: dict[Any, tuple[str, object]] = {}
"""Each with the connection that it belongs to, and a mark of when it was dismissed."""
_lock = threading.Lock()


def recruit(count: int) -> list[Any]:
    with _lock:
        actors = [each for each, (owner, _) in _idle.items() if owner == _connection()][:count]
        for each in actors:
            del _idle[each]
    return actors + [_Actor.remote() for _ in range(count - len(actors))]


def dismiss(actors: Sequence[Any]) -> None:
    with _lock:
        _idle.update(dict.fromkeys(actors, mark := (_connection(), object())))
    timer = threading.Timer(_IDLE_SECONDS, _forget, [mark])
    timer.daemon = True
    timer.start()


def kill(actors: Sequence[Any]) -> None:
    for each in actors:
        ray.kill(each)


def _connection() -> str:
    return str(ray.get_runtime_context().get_worker_id())


def _forget(mark: object) -> None:
    """Ray ends an actor to which nobody refers."""
    with _lock:
        for each in [actor for actor, own in _idle.items() if own == mark]:
            del _idle[each]
