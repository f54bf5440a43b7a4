"""Operators that are replaced after every step by new ones, restored from what they saved."""

from collections import Counter
from functools import partial

import numpy as np

from flowgraph.core.batch import BATCH_ROWS, Batch
from flowgraph.core.order import comparable
from flowgraph.core.state.keys import SlotColumn
from tests.support import round_trip

NOT_RESTORED = {
    "KeyTable": {"_capacity", "_entries", "_spare", "_text", "_columns"},
    "Lanes": {"_capacity", "_columns"},
    "Cells": {"_text"},
    "Pile": {"nbytes", "_runs"},
    "Ranking": {"_leaders", "_led", "_bounds"},
    "Aggregate": {"_places"},
    "Summarizer": {"_pause"},
    "Distinct": {"_last_seen"},
    "First": {"_best"},
    "Top": {"_bars"},
    "WindowTop": {"_cut_at"},
    "_Side": {"known"},
}
"""Spare room, scratch space and caches. Every other attribute must come back as it was."""


def assert_alike(old, new, path):
    """Follows the attributes themselves, so it finds one that `kept` forgets."""
    kind = type(old)
    if old is new:
        return
    assert kind is type(new) or np.isscalar(old), path
    if kind is SlotColumn:
        assert_alike(old.save(), new.save(), path)
    elif kind is np.ndarray:
        assert (old.shape, old.tobytes()) == (new.shape, new.tobytes()), path
    elif kind is Batch:
        assert added_up([old]) == added_up([new]), path
    elif isinstance(old, list | tuple):
        for place, pair in enumerate(zip(old, new, strict=True)):
            assert_alike(*pair, f"{path}[{place}]")
    elif isinstance(old, dict):
        assert old.keys() == new.keys(), path
        for name in old:
            assert_alike(old[name], new[name], f"{path}.{name}")
    elif kind.__module__.startswith(("flowgraph.operators", "flowgraph.core.state")):
        for name in vars(old).keys() - {"state", *NOT_RESTORED.get(kind.__name__, ())}:
            assert_alike(getattr(old, name), getattr(new, name), f"{path}.{name}")
    elif old is None or np.isscalar(old) or isinstance(old, set):
        assert old == new, path


def added_up(batches):
    total = Counter()
    for batch in batches:
        columns = [each.to_pylist() for each in batch.columns()]
        for weight, *row in zip(batch.counts().tolist(), *columns, strict=True):
            total[comparable(row)] += weight
    return {row: count for row, count in total.items() if count}


def restarting(make, *arguments):
    """The operator that `make` gives. What it recalls is checked against what has passed."""
    operator, emitted, taken, lent = make(*arguments), [], ([], []), []
    plain = type(operator)

    def noted(outputs):
        for each in outputs:
            emitted.extend([each] if isinstance(each, Batch) else [])
            yield each

    def check_recall(pieces, passed):
        pieces = list(pieces)
        assert all(isinstance(each, Batch) and each.size <= BATCH_ROWS for each in pieces)
        lent.append((pieces, added_up(passed)))

    def check_lent():
        while lent:
            pieces, expected = lent.pop()
            assert added_up(pieces) == expected

    class Restarting(plain):
        def on_batch(self, port, batch):
            taken[min(port, 1)].append(batch)
            return noted(super().on_batch(port, batch))

        def on_step(self, watermarks):
            yield from noted(super().on_step(watermarks))
            check_lent()  # A step late, as they must outlast a change of the state.
            old = plain.__new__(plain)
            vars(old).update(vars(self))
            new = round_trip(old, make(*arguments))
            new.calls_python = old.calls_python
            assert_alike(old, new, plain.__name__)
            assert_alike(old.save(), new.save(), "saved")
            vars(self).update(vars(new))
            if self.recalls:
                check_recall(self.contents(), emitted)
            for port in filter(self.recalls_input, (0, 1)):
                check_recall(self.input_contents(port), taken[port])

    operator.__class__, operator.calls_python = Restarting, False
    return operator


def restart_after_every_step(monkeypatch):
    from flowgraph.runtime import build

    for name in ("_build", "build_python"):
        monkeypatch.setattr(build, name, partial(restarting, getattr(build, name)))
