"""Flows on the two nodes, and the loss of their workers."""

import os
import signal
from contextlib import contextmanager
from itertools import count
from unittest.mock import patch

import pyarrow.parquet as pq

import flowgraph as fg


def on_ray(workers=2, **settings):
    return fg.Flow(engine="ray", workers=workers, **settings)


def saved(table, path, group_rows):
    pq.write_table(table, path, row_group_size=group_rows)
    return str(path)


def small_spans(rows):
    """So that a small file takes many steps, and all the workers."""
    return patch("flowgraph.cluster.pump.SPAN_ROWS", rows)


def kill_worker(crew, number=-1):
    """Once it has done what it was sent so far."""
    crew._actors[number].__ray_call__.remote(lambda _: os.kill(os.getpid(), signal.SIGKILL))


def crew_of(flow):
    return flow._cluster.crew


@contextmanager
def losing(*turns, method="step", lose=kill_worker):
    """Lose a worker just before each of these turns at sending calls of a method."""
    from flowgraph.cluster.crew import Crew

    send, turn, lost = Crew.send, count(), []

    def sending(crew, calls):
        calls = list(calls)
        if calls and calls[0].method == method and next(turn) in turns:
            lost.append(crew)
            lose(crew)
        return send(crew, calls)

    with patch.object(Crew, "send", sending):
        yield
    assert len(lost) == len(turns)
    assert all(crew.stats.recoveries for crew in lost)
