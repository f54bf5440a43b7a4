import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.isolation import isolated, why_not_isolated

ROOT = Path(__file__).parents[2]
SAMPLE = "(sql_cases and lost) or many_files or only_on_loopback or test_report or lost_machine"
"""Each new worker takes seconds to start, so the rest runs only with `make test-all`."""


@pytest.mark.timeout(900)
def test_on_two_ray_nodes_with_only_loopback():
    if reason := why_not_isolated():
        pytest.skip(f"Ray is not tested, as {reason}")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "tests/cluster/inside",
        *(() if os.environ.get("FLOWGRAPH_ALL_RAY") else ("-k", SAMPLE)),
    ]
    done = subprocess.run(isolated(command), cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-5000:]
    assert "skipped" not in done.stdout.splitlines()[-1], done.stdout
