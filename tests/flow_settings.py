"""Other defaults for every Flow of a test: FLOWGRAPH_TEST_SETTINGS="workers=4 memory=1MB"."""

import os
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from benchmarks.isolation import is_isolated
from flowgraph import Flow
from flowgraph.runtime import memory, spreading

EAGER = spreading.Thresholds(1, 0, 1e-9, 0, 0, 0, 0, 0, hottest=1)
"""So that even single rows take the paths that are meant for large batches."""
CRAMPED = {"least_piece": 2048, "fan": 4, "few_rows": 0}
"""So that a few rows are enough to fill runs and split shards."""


@contextmanager
def flow_settings(text):
    pairs = (each.split("=") for each in text.split())
    settings = {name: int(value) if value.isdigit() else value for name, value in pairs}
    assert settings.keys() <= Flow.__init__.__kwdefaults__.keys()
    if settings.get("engine") == "ray":
        assert is_isolated(), "Ray runs only without a network: use python -m benchmarks.isolation"
    with ExitStack() as patches:
        patches.enter_context(patch.dict(Flow.__init__.__kwdefaults__, settings))
        if "workers" in settings:
            patches.enter_context(patch.object(spreading, "THRESHOLDS", EAGER))
        if "memory" in settings:
            patches.enter_context(patch.multiple(memory.LIMITS, **CRAMPED))
        yield


_from_environment = flow_settings(os.environ.get("FLOWGRAPH_TEST_SETTINGS", ""))
_from_environment.__enter__()
