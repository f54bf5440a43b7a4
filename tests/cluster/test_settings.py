import subprocess
import sys

import pytest

import flowgraph as fg


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"engine": "Rey"}, "Did you mean ray"),
        ({"engine": "local", "address": "head:6379"}, "--engine ray"),
        ({"engine": "ray", "address": 6379}, "Write HOST:PORT"),
        ({"engine": "ray", "workers": 0}, "whole number"),
    ],
)
def test_a_wrong_setting_is_refused(settings, message):
    with pytest.raises(fg.PlanError, match=message):
        fg.Flow(**settings)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(fg.PlanError, match=r"pip install '\.\[ray\]'"):
        fg.Flow(engine="ray")


def test_ray_is_not_imported_until_a_flow_starts_on_it():
    code = "import sys, flowgraph as fg; fg.Flow(engine='ray'); sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
